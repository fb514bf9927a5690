"""A training loop of your own. The three marked lines are all that shiftune needs."""

import torch
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

EPOCHS = 12


class MyNet(nn.Module):
    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        stages = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
            for inputs, outputs in ((3, 16), (16, 32), (32, 32))
        ]
        self.body = nn.Sequential(*stages, nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(32, 3))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(images))


def train(run) -> MyNet:
    training, held_out = random_split(ImageFolder("old_camera", ToTensor()), [0.8, 0.2], torch.Generator())
    loader = DataLoader(training, batch_size=24, shuffle=True)
    model = MyNet(run.params["dropout"]).to(run.device)
    steps = EPOCHS * len(loader)
    adapter = run.adapt(model, layer="body", target="new_camera", validation=held_out, steps=steps)  # 1
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], run.params["lr"])  # 2
    for _ in range(EPOCHS):
        for images, labels in loader:
            loss = nn.functional.cross_entropy(model(images.to(run.device)), labels.to(run.device))
            loss = adapter(loss)  # 3
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model
