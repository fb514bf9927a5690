"""Whether a target's pictures of another size show as much as the source's, or show things as large."""

from dataclasses import replace

import numpy as np

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import warn_once
from shiftune_models.inputs.scenes.samples import scenes_of, sizes_of
from shiftune_models.inputs.scenes.sizes import Sizing, resized, typical_side

_UNLIKE = 1.9  # times the source's longer side, or that much less
_MOSAIC = 2.9  # times the longer side of the pictures that a model knows
_GLANCE, _FAR, _MOST_SIDE = 8, 16, 2048


def fit_sizing(model: ModelConfig, opened: Opened, same_scale: bool | None) -> Sizing:
    source, target = opened[leading_role(opened)], opened.get("target")
    sizes = sizes_of(source)
    ours, side = typical_side(sizes), model.input_shape[-1]
    theirs = typical_side(sizes_of(target)) if target else ours
    scale = side / ours
    if same_scale is not None:
        return Sizing(scale, most=0) if same_scale else Sizing(scale)
    usual = Sizing(scale, most=max(int(_MOSAIC * ours), int(np.max(sizes))))
    if not target or 1 / _UNLIKE < theirs / ours < _UNLIKE:
        return usual
    grain = _grain(source, scale, model)
    kept, fitted = (abs(_grain(target, x, model) - grain) for x in (scale, side / theirs))
    found = (
        f"The target's pictures are {theirs / ours:.2g} times as large as the source's, and by their detail"
    )
    if fitted <= kept:
        warn_once(
            f"{found} they show as much, so both are brought to one size. If they are mosaics or crops at "
            "the source's scale, set data.same_scale: true."
        )
        return replace(usual, most=max(usual.most, int(_MOSAIC * theirs)))
    warn_once(
        f"{found} they are mosaics or crops at the source's scale, which they keep. If they show as much as "
        "the source's, set data.same_scale: false."
    )
    between = int(np.sqrt(ours * theirs))
    if theirs > ours:
        return replace(usual, most=max(between, int(np.max(sizes))))
    return replace(usual, least=min(between, int(np.max(sizes, axis=1).min())))


def _grain(samples: Samples, scale: float, model: ModelConfig) -> float:
    """Return how much neighbouring pixels differ at this scale, beside far ones. Shrinking raises it."""
    part = scenes_of(samples)[0]
    ratios = []
    for number in range(0, len(part.ids), 1 + len(part.ids) // _GLANCE):
        most = int(_MOST_SIDE / scale)
        pixels = part.pixels(number, model)[:most, :most]
        height, width = (max(round(scale * side), 2 * _FAR) for side in pixels.shape[:2])
        grey = resized(pixels, (height, width)).mean(axis=2, dtype=np.float32)
        near, far = (sum(np.abs(x[step:] - x[:-step]).mean() for x in (grey, grey.T)) for step in (1, _FAR))
        ratios.append(np.log((near + 1e-3) / (far + 1e-3)))
    return float(np.mean(ratios))
