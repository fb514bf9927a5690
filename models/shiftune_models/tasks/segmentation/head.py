"""A segmenter's last layer: a logit for each class and pixel."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array
from shiftune_models.tasks.maps import MapHead, Size
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask

if TYPE_CHECKING:
    from torch import Tensor

    from shiftune_models.io.onnx_nodes import Nodes

_LANDMARKS = 64  # of each class in a picture
_MEASURED_MASKS = 64


@dataclass(frozen=True)
class MaskHead(MapHead):
    width: int  # the number of classes
    # Under a shift, models miss small things more often than they invent them. So a class's probability is
    # lowered by this much of its share of the picture.
    discount: float = 1 / 3
    stride = 1
    padding = IGNORED

    def targets(self, label: Mask, size: Size) -> Array:
        return label.resized(size)[None]

    def landmarks(self, targets: Array) -> Array:
        found = [np.empty((0, 3), int)]
        for number in np.flatnonzero(np.bincount(targets.ravel())[: self.width]):
            cells = np.flatnonzero(targets == number)
            rows, columns = np.divmod(cells[:: len(cells) // _LANDMARKS + 1], targets.shape[2])
            found.append(np.stack([np.full_like(rows, number), rows, columns], axis=1))
        return np.concatenate(found)

    def loss(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Add the cross-entropy and the soft Dice loss, in which each class of the batch counts the same."""
        import torch

        labels = labels.reshape(len(labels), 1, -1)
        numbers = torch.arange(self.width, dtype=labels.dtype, device=labels.device)
        truth = (labels == numbers[:, None]).float()
        logs = logits.float().contiguous().flatten(2).log_softmax(1)
        shares = logs.exp() * (labels != IGNORED)
        areas = truth.sum((0, 2))
        cross_entropy = -(logs * truth).sum() / areas.sum().clamp(min=1)
        dice = (2 * (shares * truth).sum((0, 2)) + 1) / (shares.sum((0, 2)) + areas + 1)
        is_present = areas > 0
        return cross_entropy + ((1 - dice) * is_present).sum() / is_present.sum().clamp(min=1)

    def chance_loss(self, labels: Array, balanced: bool, weights: Array | None = None) -> float:
        """Return the loss of a map that has the classes' shares everywhere. Each one's Dice is its share."""
        areas = np.sum([label.areas(self.width) for label in labels[:_MEASURED_MASKS]], axis=0)
        shares = areas[areas > 0] / areas.sum()
        return float(-(shares * np.log(shares)).sum() + 1 - 1 / max(len(shares), 1))

    def activate(self, logits: "Tensor") -> "Tensor":
        return logits.contiguous().softmax(-3)

    def activate_onnx(self, nodes: "Nodes", logits: str) -> str:
        return nodes.add("Softmax", logits, axis=-3)

    def decode(self, maps: "Tensor", size: Size, own_size: Size) -> Mask:
        """The probabilities are resized and not the classes, so that edges stay smooth."""
        import torch
        from torch.nn import functional

        maps = maps[:, : size[0], : size[1]].float()
        best, classes = maps.new_full(own_size, -1), maps.new_zeros(own_size, dtype=torch.uint8)
        surest = maps.new_zeros(maps.shape[1:])
        for number, own in enumerate(maps):  # A copy of all classes of a large picture may not fit in memory.
            own = own.contiguous()
            surest = surest.maximum(own)
            own = own * (1 - self.discount * own.mean())
            if size != own_size:
                own = functional.interpolate(own[None, None], own_size, mode="bilinear")[0, 0]
            classes = classes.maximum((own > best).to(torch.uint8) * number)
            best = best.maximum(own)
        return Mask.of(classes.cpu().numpy(), surest.mean().item())

    def decode_onnx(self, nodes: "Nodes", maps: str, size: str, own_size: str) -> dict[str, str]:
        shares = nodes.add("GlobalAveragePool", maps)
        discounts = nodes.add("Mul", shares, nodes.constant(self.discount, np.float32))
        maps = nodes.add("Mul", maps, nodes.add("Sub", nodes.constant(1, np.float32), discounts))
        shape = nodes.add("Concat", nodes.integers(1, self.width), own_size, axis=0)
        classes = nodes.add("ArgMax", nodes.add("Resize", maps, "", "", shape, mode="linear"), axis=1)
        return {"mask": nodes.cast(nodes.add("Reshape", classes, own_size), np.uint8)}
