"""Torch's optimisers, without the decorators that guard them from `torch.compile`.

Those import the compiler, which costs each worker about as much time as torch itself, and 160 MB.
"""

from inspect import unwrap

import torch
from torch import optim


class _Unguarded(optim.Optimizer):
    add_param_group = unwrap(optim.Optimizer.add_param_group)
    zero_grad = unwrap(optim.Optimizer.zero_grad)
    state_dict = unwrap(optim.Optimizer.state_dict)
    load_state_dict = unwrap(optim.Optimizer.load_state_dict)


class SGD(_Unguarded, optim.SGD):
    step = torch.no_grad()(unwrap(optim.SGD.step))


class AdamW(_Unguarded, optim.AdamW):
    step = torch.no_grad()(unwrap(optim.AdamW.step))
