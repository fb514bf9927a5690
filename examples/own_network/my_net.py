"""A network of your own. It gives features; shiftune adds the classifier."""

from torch import nn


def build(width: int = 16) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(stage(3, width), stage(width, 2 * width), nn.AdaptiveMaxPool2d(1), nn.Flatten())
