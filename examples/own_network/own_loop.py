"""A training loop of your own, driven by a searched config: DANN with its alpha, schedule and lambda."""

import sys
from pathlib import Path

import torch
from my_net import build
from torch import nn
from torchvision.io import decode_image

from shiftune_models import Config, GradientReversal, alpha_at, domain_loss, lr_at

config = Config.load(sys.argv[1])
params, steps, size = config.params, config.train.steps, config.train.batch_size
torch.manual_seed(config.train.seed)

files = sorted(Path(config.data.source).glob("*/*.jpg"))
classes = sorted({file.parent.name for file in files})
labels = torch.tensor([classes.index(file.parent.name) for file in files])
source = torch.stack([decode_image(file) for file in files]) / 255
target = torch.stack([decode_image(file) for file in sorted(Path(config.data.target).glob("*.jpg"))]) / 255

body, width = build(**config.model.architecture["args"]), config.model.architecture["width"]
head, reversal = nn.Linear(width, len(classes)), GradientReversal()
discriminator = nn.Sequential(reversal, nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(
    nn.ModuleList([body, head, discriminator]).parameters(), momentum=params["momentum"]
)

for step in range(config.train.selected_step or steps):
    progress = step / steps
    reversal.alpha = alpha_at(progress, params["alpha_max"], params["alpha_schedule"], params["alpha_warmup"])
    optimizer.param_groups[0]["lr"] = lr_at(progress, params["lr"], params["lr_schedule"])
    rows = torch.randint(len(source), (size,))
    features = body(torch.cat([source[rows], target[torch.randint(len(target), (size,))]]))
    label_loss = nn.functional.cross_entropy(head(features[:size]), labels[rows])
    loss = label_loss + params["lambda_domain"] * domain_loss(*discriminator(features).split(size))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"Trained for {step + 1} steps, to a label loss of {label_loss.item():.3f}.")
