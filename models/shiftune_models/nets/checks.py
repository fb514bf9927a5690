"""Whether a backbone's features can be trusted. It runs once, where the backbone is fetched."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.errors import InputError, first_words
from shiftune_models.nets.normalisation import ByDomain
from shiftune_models.nets.pretrained import Body
from shiftune_models.nets.runtime import RandomStream, laid_out

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-3  # of the largest feature


@torch.no_grad()
def checked(
    model: ModelConfig, original: nn.Module, weights: bytes, build: Callable[[], nn.Module]
) -> ModelConfig:
    """The `original` is as its maker loaded it, and `build` makes it again, as a trial does."""
    # A frozen backbone is always built from the seed 0, as the original was. Any other is not.
    with RandomStream(0 if model.frozen else 1, torch.device("cpu")).active():
        try:
            body = Body(build(), model.input_shape, weights, "joint" if model.frozen else "per_domain")
            body.eval().to(memory_format=torch.channels_last)
            pair = torch.rand(2, *model.input_shape)
            alone = _features(body, pair[:1])
            fault = _fault(body, original.eval(), pair, alone)
        except Exception as error:  # the network's own
            fault = f"it fails once it is built again from its settings and weights ({first_words(error)})"
        if fault and not model.predates_checks:
            raise InputError(
                f"The backbone {model.backbone} cannot be used: {fault}. Mend it, or use another."
            )
        if fault:
            logger.warning(
                "The backbone %s is unsound, and a new search would refuse it: %s.", model.backbone, fault
            )
        if model.predates_checks or _parts_domains(body, pair, alone):
            return model
    logger.warning(
        "The batch norms of %s do not see samples in order, so batch_norm cannot be per_domain.",
        model.backbone,
    )
    return replace(model, architecture=model.architecture | {"mixes_domains": True})


def _fault(body: Body, original: nn.Module, pair: Tensor, alone: Tensor) -> str | None:
    if not _agree(_features(body, pair[:1]), alone):
        return "the same input gives other features at each call, even in evaluation mode"
    if not _agree(_features(body, pair.flip(0))[1:], alone):
        return "a sample's features depend on the others in its batch, even in evaluation mode"
    if not _agree(original(pair[:1]), alone):
        return "it gives other features once it is built again from its settings and weights"
    return None


def _parts_domains(body: Body, pair: Tensor, alone: Tensor) -> bool:
    """In a joint batch, each domain has to get its own statistics. This spoils the target's."""
    if not (norms := [module for module in body.modules() if isinstance(module, ByDomain)]):
        return True
    for norm in norms:
        norm.get_buffer("running_var").mul_(1.5)
        norm.get_buffer("running_mean").sub_(0.1 * norm.get_buffer("running_var").sqrt())
    target = _features(body, pair[1:])
    for norm in norms:
        norm.source_rows, norm.rows = 1, 2
    try:
        joint = _features(body, pair)
    except (RuntimeError, ValueError):
        return False
    return _agree(joint[:1], alone) and _agree(joint[1:], target)


def _features(body: Body, inputs: Tensor) -> Tensor:
    return body(laid_out(inputs))["pooled"]


def _agree(found: Tensor, expected: Tensor) -> bool:
    most = _TOLERANCE * float(expected.nan_to_num().abs().max())
    return found.shape == expected.shape and torch.allclose(found, expected, 0, most, equal_nan=True)
