"""torch's `meta` device, made as strict as a GPU."""

import functools
from pathlib import Path

import torch
import torchgen
import yaml
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_COPIES = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put_, aten.index_put)  # their indices may be on the CPU


class PretendGpu(TorchDispatchMode):
    """Refuses operands on two devices, and float64, and records the operators that ran on the device."""

    def __init__(self, may_wait=False):
        super().__init__()
        self.operators, self._may_wait = set(), may_wait

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, packet = kwargs or {}, operator.overloadpacket
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if self._may_wait and given and given[0].is_meta:  # the device has no values, so the host gets ones
            if packet is aten._to_copy and kwargs.get("device") == torch.device("cpu"):
                return torch.ones(given[0].shape, dtype=kwargs.get("dtype") or given[0].dtype)
            if packet is aten._local_scalar_dense:
                return 1
        if any(x.is_meta for x in given) and packet not in _COPIES:
            operands = given[:1] if packet in _INDEXING else given
            assert all(x.is_meta or not x.ndim for x in operands), f"{operator} has an operand on the CPU"
        result = operator(*args, **kwargs)
        if made := [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.is_meta]:
            assert all(x.dtype != torch.float64 for x in made), f"{operator} gives float64, which MPS lacks"
            self.operators.add(operator.name().removeprefix("aten::"))
        return result


@functools.cache
def _declared():
    listing = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {
        entry["func"].partition("(")[0]: entry for entry in yaml.load(listing.read_text(), yaml.CSafeLoader)
    }


def runs_on_mps(name):
    """By torch's own list: it has a kernel for MPS, or one for every device."""
    entry = _declared()[name]
    kernels = " ".join(entry.get("dispatch", ())).replace(",", " ").split()
    if any(kernel == "MPS" or kernel.startswith("Composite") for kernel in kernels):
        return True
    if "structured_delegate" in entry:
        return runs_on_mps(entry["structured_delegate"])
    return not kernels and "ufunc_inner_loop" not in entry
