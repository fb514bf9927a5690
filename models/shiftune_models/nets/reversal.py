"""The gradient reversal layer of Ganin et al. Its alpha follows `alpha_at`, in configuration/schedules.py."""

from typing import Any

import torch
from torch import Tensor, nn


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, alpha: float | Tensor) -> Tensor:
        ctx.alpha = alpha
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.alpha, None


def reverse_gradient(features: Tensor, alpha: float | Tensor = 1.0) -> Tensor:
    """Return the features unchanged. On the way back, their gradient is multiplied by -alpha.

    >>> x = torch.ones(1, requires_grad=True)
    >>> reverse_gradient(x, 0.5).backward()
    >>> x.grad.item()
    -0.5
    """
    return _Reversal.apply(features, alpha)


class GradientReversal(nn.Module):
    """This is `reverse_gradient` as a layer. Set `alpha` as training goes on."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def forward(self, features: Tensor) -> Tensor:
        return reverse_gradient(features, self.alpha)
