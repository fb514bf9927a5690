"""Whether a backbone's features can be trusted. It runs once, where the backbone is fetched."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from shiftune_models.configuration.model import Architecture, ModelConfig
from shiftune_models.errors import InputError, first_words
from shiftune_models.nets.normalisation import ByDomain
from shiftune_models.nets.pretrained import Body
from shiftune_models.nets.runtime import RandomStream, dump_weights, laid_out

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-3  # of the largest feature


@torch.no_grad()
def checked(
    model: ModelConfig, architecture: Architecture, original: nn.Module, build: Callable[[], nn.Module]
) -> tuple[ModelConfig, bytes]:
    """Return the model with its checked architecture, and its weights.

    The `original` is as its maker loaded it, and `build` makes it again, as a trial does.
    """
    weights = dump_weights(original)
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
        if fault and architecture.checked:
            raise InputError(
                f"The backbone {model.backbone} cannot be used: {fault}. Mend it, or use another."
            )
        if fault:
            logger.warning(
                "The backbone %s is unsound, and a new search would refuse it: %s.", model.backbone, fault
            )
        mixes_domains = architecture.checked and not _keeps_domains_apart(body, pair, alone)
    if mixes_domains:
        logger.warning(
            "The batch norms of %s do not see samples in order, so batch_norm cannot be per_domain.",
            model.backbone,
        )
    return model.with_architecture(replace(architecture, mixes_domains=mixes_domains)), weights


def _fault(body: Body, original: nn.Module, pair: Tensor, alone: Tensor) -> str | None:
    if not _agree(_features(body, pair[:1]), alone):
        return "the same input gives other features at each call, even in evaluation mode"
    if not _agree(_features(body, pair.flip(0))[1:], alone):
        return "a sample's features depend on the others in its batch, even in evaluation mode"
    if not _agree(original(pair[:1]), alone):
        return "it gives other features once it is built again from its settings and weights"
    return None


def _keeps_domains_apart(body: Body, pair: Tensor, alone: Tensor) -> bool:
    """Return whether each domain of a joint batch gets its own statistics. This spoils the target's."""
    norms = [module for module in body.modules() if isinstance(module, ByDomain)]
    if not norms:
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
