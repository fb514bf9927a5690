"""DANN in plain PyTorch, on the same layers as shiftune's built-in networks."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

# The channels of the input and of both convolutions, then the widths of the dense layers.
NETWORKS = {"digits": ((1, 16, 32), (256,)), "dann_mnist": ((3, 32, 48), (100, 100))}
CLASSES = 10


class PerImageNorm(nn.Module):
    def forward(self, images):
        return functional.layer_norm(images, images.shape[2:], eps=1e-4)


class FixedNorm(nn.Module):
    def __init__(self, mean=0.5, deviation=0.3):
        super().__init__()
        self.mean, self.deviation = mean, deviation

    def forward(self, images):
        return (images - self.mean) / self.deviation


class Network(nn.Module):
    def __init__(self, features, width):
        super().__init__()
        self.features, self.width = features, width
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(width, CLASSES))

    def forward(self, images, sample_weight=None):
        return self.head(self.features(images))


def small_network(name, batch_norm, input_norm=None):
    channels, widths = NETWORKS[name]
    layers = [input_norm or FixedNorm()]
    for inputs, outputs in pairwise(channels):
        norm = [nn.BatchNorm2d(outputs)] if batch_norm else []
        layers += [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), *norm, nn.ReLU()]
    layers.append(nn.Flatten())
    for inputs, outputs in pairwise((16 * channels[-1], *widths)):
        norm = [nn.BatchNorm1d(outputs)] if batch_norm else []
        layers += [nn.Linear(inputs, outputs), *norm, nn.ReLU()]
    return Network(nn.Sequential(*layers), widths[-1])


def glyphs(batch_norm, input_norm):
    """For grey images of 28 pixels."""

    def normed(*layers, norm):
        return [*layers, *[norm] * batch_norm, nn.ReLU()]

    layers = [
        *normed(nn.Conv2d(1, 16, 5, 2, 1, bias=not batch_norm), norm=nn.BatchNorm2d(16)),
        *normed(nn.Conv2d(16, 32, 3, bias=not batch_norm), nn.MaxPool2d(2), norm=nn.BatchNorm2d(32)),
        *normed(nn.Conv2d(32, 64, 3, bias=not batch_norm), norm=nn.BatchNorm2d(64)),
        *normed(nn.Flatten(), nn.Linear(64 * 3 * 3, 256), norm=nn.BatchNorm1d(256)),
    ]
    return Network(nn.Sequential(input_norm, *layers), 256)


def discriminator(inputs):
    return nn.Sequential(
        nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1), nn.Flatten(0)
    )


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, features, alpha):
        ctx.alpha = alpha
        return features.view_as(features)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.alpha * gradient, None


def sgd(*modules, lr=0.01):
    parameters = [parameter for module in modules for parameter in module.parameters()]
    return torch.optim.SGD(parameters, lr, momentum=0.9, weight_decay=5e-4)


def dann_step(network, critic, optimizer, source, labels, target, alpha=1.0, weight=1.0, joint=False):
    """The label loss and the domain loss, as numbers to log. Only joint batch norm needs a joint pass."""
    parts = [torch.cat([source, target])] if joint else [source, target]
    features = torch.cat([network.features(part) for part in parts])
    label_loss = functional.cross_entropy(network.head(features[: len(source)]), labels)
    domains = (torch.arange(len(features), device=features.device) >= len(source)).float()
    domain_loss = functional.binary_cross_entropy_with_logits(
        critic(Reversal.apply(features, alpha)), domains
    )
    optimizer.zero_grad()
    (label_loss + weight * domain_loss).backward()
    optimizer.step()
    return label_loss.item(), domain_loss.item()
