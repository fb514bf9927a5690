"""A LightningModule as it is. The marked line is all that shiftune needs."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from shiftune_models import adapt_lightning


class Parts(lightning.LightningModule):
    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
        stages = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in ((3, 16), (16, 32), (32, 32))
        ]
        self.body = nn.Sequential(*stages, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.head = nn.Linear(32, 3)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(images))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(self(images), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr)


def train(run) -> Parts:
    training, held_out = random_split(ImageFolder("old_camera", ToTensor()), [0.8, 0.2], torch.Generator())
    module = Parts(run.params["lr"])
    trainer = lightning.Trainer(max_epochs=10, accelerator=run.device.type, devices=1, barebones=True)
    adapt_lightning(run, trainer, layer="body", target="new_camera", validation=held_out)  # shiftune
    trainer.fit(module, DataLoader(training, batch_size=24, shuffle=True))
    return module
