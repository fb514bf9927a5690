"""Numbers that stand for a missing value, such as -9999, told from measurements."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import MissingCodes
from shiftune_models.io.spellings import bare

if TYPE_CHECKING:  # a served model does without
    from shiftune_models.io.onnx_nodes import Nodes

logger = logging.getLogger(__name__)

EVERY_COLUMN = "*"

_NINES = [float("9" * count + end) for count in range(2, 10) for end in ("", ".9", ".99", ".999")]
_REPEATED = [float(digit * count) for digit in "78" for count in range(4, 8)]
_HUGE = [1e9, 1e10, 1e20, 9.999e20, *(10.0**power for power in range(30, 39)), 9.9e37, 9.91e37, 1.70141e38]
_FILL_VALUES = [9.96921e36, 9.969209968386869e36, 9.9692e36, 9.97e36, 3.4e38, 3.40282e38, 3.4028235e38]
_EITHER_SIGN = [*_NINES, *_REPEATED, *_HUGE, *_FILL_VALUES, 9998, 2**15 - 1, 2**31 - 1, 2**63, np.inf]
_NEGATIVE = [1, 9, 200, 777, 888, 998, 999.25, 6999, 7999, 9997, 2**15, 3276.8, 1e6]
_UNSIGNED = [2**16 - 1, 6553.5, 655.35, 2**32 - 1]
# Stored models read this list, so it cannot change. It is in float32, as many of the files that hold them.
_USUAL = np.unique(np.array([*_EITHER_SIGN, *_UNSIGNED, *np.negative(_EITHER_SIGN + _NEGATIVE)], np.float32))
# These are ordinary values too, so they count only where they recur in training.
_ROUND = [*range(1, 10), 9.9, 9.99, 100, 127, 128, 300, 500, 900, 1e3, 9990, 1e4, 1e5]
_OF_SURVEYS = [77, 88, 97, 98, 777, 888, 997, 998, 9997]
_PATTERNS = [float(digit * count) for digit in "123456" for count in range(3, 7)]
_PLAUSIBLE = np.array(
    [*_USUAL, 255, *_OF_SURVEYS, *np.negative(_ROUND + _OF_SURVEYS + _PATTERNS)], np.float32
)
_FEWEST_REPEATS = 3
_FEWEST_VALUES, _MANY_VALUES, _TAIL_VALUES = 5, 20, 100  # distinct ones
_NEAREST_BOUND = 50.0


def is_code(values: Array, codes: MissingCodes) -> Array:
    """Return which values are gaps. Each answer depends on its own value alone."""
    found = np.isin(values, _spellings(codes))
    if codes.bounds:
        low, high = np.array(codes.bounds)
        is_outside = (values < low) | (values > high)
        if is_outside.any():
            found[is_outside] |= np.isin(_single(values[is_outside]), _USUAL)
    return found


def is_code_onnx(nodes: "Nodes", values: str, codes: Sequence[MissingCodes], shape: Shape = (-1,)) -> str:
    """Mirror `is_code` on doubles. The codes of each column take this `shape`, and are broadcast."""

    def compared(operator: str, numbers: Sequence[float] | Array) -> str:
        return nodes.add(operator, values, nodes.constant(np.reshape(numbers, shape), np.float64))

    bounds = np.array([own.bounds or (-np.inf, np.inf) for own in codes])
    is_outside = nodes.add("Or", compared("Less", bounds[:, 0]), compared("Greater", bounds[:, 1]))
    is_usual = nodes.add(
        "LabelEncoder",
        nodes.cast(values, np.float32),
        domain="ai.onnx.ml",
        keys_floats=_USUAL.tolist(),
        values_int64s=[1] * len(_USUAL),
        default_int64=0,
    )
    found = nodes.add("And", is_outside, nodes.cast(is_usual, bool))
    spellings = [_spellings(own) for own in codes]
    for rank in range(max(map(len, spellings))):
        row = [own[rank] if rank < len(own) else np.nan for own in spellings]
        found = nodes.add("Or", found, compared("Equal", row))
    return found


def stated_codes(data: DataConfig, column: str) -> Sequence[float] | None:
    """Return the codes that the user gave for a column, or None if they are to be found."""
    stated = {bare(name): codes for name, codes in (data.missing_codes or {}).items() if name != EVERY_COLUMN}
    return stated.get(bare(column), (data.missing_codes or {}).get(EVERY_COLUMN))


def fit_codes(
    source: Array, target: Array | None, stated: Sequence[float] | None, earlier: MissingCodes
) -> MissingCodes:
    """Return a column's codes. Without the target, those of an `earlier` fit stand in for what it showed."""
    if stated is not None:
        return MissingCodes(tuple(map(float, stated)))
    own = find_codes(source)
    if not own.bounds:  # the source has no measurement to compare with
        return earlier
    other = earlier if target is None else find_codes(np.append(source, target))
    bounds = [*own.bounds, *other.bounds]
    return MissingCodes(tuple(sorted({*own.values, *other.values})), (min(bounds), max(bounds)))


def find_codes(values: Array) -> MissingCodes:
    """Return one column's codes, and the bounds beyond which a usual code in later data is one too.

    A code looks like one, and lies far outside the other values. If it recurs, it may lie nearer.
    """
    distinct, counts = np.unique(values[np.isfinite(values)].astype(np.float64), return_counts=True)
    singles = _single(distinct)
    is_suspect = np.isin(singles, _PLAUSIBLE)
    for single in np.unique(singles[is_suspect]):  # in float32, all of 1e9 ± 0.2 would look like a code
        is_suspect[singles == single] = (singles == single).sum() <= 2 or np.isinf(single)
    sizes = np.abs(distinct)
    if len(distinct) >= _MANY_VALUES:  # no measurement recurs so far out, whatever it looks like
        low, high = distinct[[_FEWEST_VALUES - 1, -_FEWEST_VALUES]]
        is_far = (distinct < min(low - 10 * (high - low), 0)) | (distinct > max(high + 100 * (high - low), 0))
        is_suspect |= is_far & (100 * counts > counts.sum())
        is_suspect |= sizes / 1e6 > np.sort(sizes)[-_FEWEST_VALUES]
    if is_suspect.all():
        is_suspect &= sizes >= _NEAREST_BOUND
    if is_suspect.all():
        return MissingCodes()
    is_real = ~is_suspect
    low, high = distinct[is_real][[0, -1]]
    is_real |= (low < distinct) & (distinct < high)
    # A suspect that turns out to be a measurement widens the range for those beyond it.
    for index in sorted(np.flatnonzero(~is_real), key=lambda index: abs(distinct[index] - low)):
        is_real[index] = not _stands_apart(distinct[index], counts[index], distinct[is_real], counts[is_real])
    real, real_counts = distinct[is_real], counts[is_real]
    found = distinct[((distinct < real[0]) | (distinct > real[-1])) & (counts >= _FEWEST_REPEATS)]
    bounds = -_bound(-real[::-1], real_counts[::-1]), _bound(real, real_counts)
    return MissingCodes(tuple(found.tolist()), bounds)


def say_codes(path: Path, found: Mapping[str, Array]) -> None:
    """Name the codes that were read as gaps, which `found` holds by column."""
    named = [f"{list_codes(codes)} in column {name!r}" for name, codes in found.items() if len(codes)]
    if named:
        more = f", and codes in {len(named) - 5:,} more columns" if len(named) > 5 else ""
        logger.warning(
            "%s: read as a missing value: %s%s. To say which numbers are codes, set data.missing_codes.",
            *(path, ", ".join(named[:5]), more),
        )


def list_codes(codes: Array) -> str:
    return " and ".join(f"{code:.7g}" if code % 1 else f"{code:.10g}" for code in np.unique(codes))


def _single(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _spellings(codes: MissingCodes) -> Array:
    """Return the codes in both precisions, since a file of float32 holds -99.9 as another number."""
    return np.union1d(codes.values, _single(np.array(codes.values)))


def _stands_apart(value: float, count: int, real: Array, counts: Array) -> bool:
    """Judge a suspect against the distinct measurements, which are sorted."""
    is_negative = value < 0
    is_usual = _single(np.array(value)) in _USUAL
    if is_negative:  # mirrored, so that a code always lies above
        value, real, counts = -value, -real[::-1], counts[::-1]
    if is_usual and value > _bound(real, counts):
        return True
    if count < _FEWEST_REPEATS or len(real) < _FEWEST_VALUES or value < real[-1]:
        return False
    gap, middle = value - real[-1], np.median(real)
    is_isolated = gap > 5 * np.median(np.diff(real[-10:]))
    is_varied = len(real) >= _MANY_VALUES
    if is_negative and real[-1] <= 0 and (is_varied or -middle >= 10 * value):  # such as -1 among amounts
        return bool(is_isolated or (is_varied and count > 5 * counts[-5:].mean()))
    if is_negative and is_usual and value > _NEAREST_BOUND:
        return bool(is_isolated and gap > real[-1] - middle)
    if value < _NEAREST_BOUND and real[-1] > 0:  # among small changes of either sign, -1 is a total loss
        return False
    return bool(value > _reach(real, counts))


def _reach(real: Array, counts: Array) -> float:
    """Return how high measurements like these may plausibly go."""
    top = float(real[-1])
    quarter, middle = map(float, np.quantile(real, [0.75, 0.5]))
    growth = 1.5
    is_sparse = real[0] == 0 and 2 * counts[0] > counts.sum()  # so its few amounts say little of the tail
    if len(real) < _FEWEST_VALUES or is_sparse or (real[0] >= 0 and _are_prices(real)):
        growth = 10.0
    elif real[0] >= 0:  # amounts with a long tail grow by factors
        growth = float(np.clip(min(top / quarter, 10) ** 3, growth, 5 if len(real) >= _TAIL_VALUES else 10))
    return max(top + 3 * (top - middle), top * growth)


def _are_prices(real: Array) -> bool:
    """Beside 199 and 24.99, a value of 999 is nothing special."""
    highest = real[-_MANY_VALUES:]
    return 2 * sum(f"{value:.10g}".endswith("9") for value in highest) > len(highest) >= _FEWEST_VALUES


def _bound(real: Array, counts: Array) -> float:
    """Return the value above which a usual code is a gap even if it occurs once."""
    top = float(real[-1])
    if top > 0:  # 99 is so common a number that it has to lie further out
        bound = max(_reach(real, counts), _NEAREST_BOUND, min(10 * top, 500))
        return min(float(f"{bound:.3g}"), float(np.finfo(np.float64).max))
    middle = float(np.median(real))
    is_far_from_zero = (
        top <= -10 and len(real) >= _FEWEST_VALUES and (middle <= -100 or -top > 4 * (top - middle))
    )
    return 0.5 if is_far_from_zero else _NEAREST_BOUND
