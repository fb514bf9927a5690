"""The papers' losses, as pure functions. None waits for the device, and none takes probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from shiftune_models.nets.runtime import in_bf16

# Bousmalis et al.'s code uses these as variances, although their paper calls them deviations.
DSN_VARIANCES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 5, 10, 15, 20, 25, 30, 35, 100, 1e3, 1e4, 1e5, 1e6)
_BANDWIDTHS = (1 / 8, 1 / 4, 1 / 2, 1, 2)


def domain_loss(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Return DANN's loss for a training loop of your own: binary cross-entropy, with the target as 1.

    >>> round(domain_loss(torch.zeros(4), torch.zeros(4)).item(), 3)  # chance
    0.693
    """
    domains = torch.cat([torch.zeros_like(source_logits), torch.ones_like(target_logits)])
    return functional.binary_cross_entropy_with_logits(torch.cat([source_logits, target_logits]), domains)


def certainty_weights(logits: Tensor) -> Tensor:
    """Return 1 + exp(-H(p)) for each row, scaled to a mean of 1. They carry no gradient."""
    logs = logits.detach().log_softmax(1)
    weights = 1 + (logs.exp() * logs).sum(1).exp()
    return weights / weights.mean()


def class_confusion(logits: Tensor, temperature: float) -> Tensor:
    """Return MCC (Jin et al. 2020): the sum of the confusion matrix C's off-diagonal entries, over K classes.

    With q = softmax(z / T), C is sum_i w_i q_i q_i^T, and its rows are scaled to sum to 1.
    """
    scaled = logits / temperature
    soft = scaled.softmax(1)
    weighted = soft * certainty_weights(scaled)[:, None]
    # A row of C sums to its class's weighted mass, so the matrix itself is never needed.
    off_diagonal = (weighted * (1 - soft)).sum(0)
    return (off_diagonal / (weighted.sum(0) + 1e-12)).mean()


def self_training(logits: Tensor, guide: Tensor, threshold: float) -> Tensor:
    """Return the cross-entropy against the classes that `guide` predicts. An unconfident row counts as 0."""
    confidence, labels = guide.detach().softmax(1).max(1)
    return (functional.cross_entropy(logits, labels, reduction="none") * (confidence >= threshold)).mean()


def is_spread(guide: Tensor, source_labels: Tensor) -> Tensor:
    """Return False if one class takes over half of the guesses that its source share leaves to the rest."""
    classes = torch.arange(guide.shape[1], device=guide.device)
    guessed, usual = ((x[:, None] == classes).float().mean(0) for x in (guide.argmax(1), source_labels))
    return (guessed - usual <= (1 - usual) / 2).all()


def _exact_product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply without bf16, for results that are subtracted from one another or summed to a small loss."""
    with in_bf16(left.device, False):
        return left @ right


def shrunk(images: Tensor, size: Sequence[int]) -> Tensor:
    """Do adaptive average pooling, which MPS does only where one size divides the other."""

    def means(new: int, old: int) -> Tensor:
        parts, pixels = (torch.arange(count, device=images.device) for count in (new, old))
        overlaps = ((pixels + 1) * new > parts[:, None] * old) & (pixels * new < (parts[:, None] + 1) * old)
        return (overlaps / overlaps.sum(1, keepdim=True)).to(images.dtype)

    *down, across = map(means, size, images.shape[2:])
    return _exact_product(_exact_product(down[0], images) if down else images, across.T)


def squared_distances(rows: Tensor) -> Tensor:
    products = _exact_product(rows, rows.T)
    norms = products.diagonal()
    return (norms[:, None] + norms[None] - 2 * products).clamp(min=0)


def gaussian_kernel(distances: Tensor, variances: Sequence[float | Tensor]) -> Tensor:
    """Return sum_v exp(-d^2 / 2v), from squared distances."""
    return torch.stack([(distances / (-2 * variance)).exp() for variance in variances]).sum(0)


def adaptive_kernel(rows: Tensor) -> Tensor:
    """Return the sum of five Gaussians, with variances from an eighth to twice the mean squared distance."""
    distances = squared_distances(rows)
    mean = distances.detach().mean() + 1e-12
    return gaussian_kernel(distances, [factor * mean for factor in _BANDWIDTHS])


def mmd(kernel: Tensor, source_rows: int, biased: bool = False) -> Tensor:
    """Return mean k(s, s') + mean k(t, t') - 2 mean k(s, t). Unbiased, it skips each row's own pair."""

    def within(block: Tensor) -> Tensor:
        count = len(block)
        return block.mean() if biased else (block.sum() - block.diagonal().sum()) / (count * (count - 1))

    source, target = slice(source_rows), slice(source_rows, None)
    return within(kernel[source, source]) + within(kernel[target, target]) - 2 * kernel[source, target].mean()


def coral(source: Tensor, target: Tensor) -> Tensor:
    """Return the loss of Deep CORAL (Sun and Saenko 2016): |Cov_s - Cov_t|_F^2 / 4 D^2."""

    def covariance(rows: Tensor) -> Tensor:
        centred = rows - rows.mean(0)
        return _exact_product(centred.T, centred) / (len(rows) - 1)

    return (covariance(source) - covariance(target)).square().mean() / 4


def scale_invariant_mse(output: Tensor, wanted: Tensor) -> Tensor:
    """Return the variance of each sample's errors. Despite the name, what it ignores is a constant offset."""
    return (output - wanted).flatten(1).var(1, correction=0).mean()


def difference(shared: Tensor, private: Tensor) -> Tensor:
    """Return the mean squared entry of Q^T C, with centred columns and with rows of unit length."""
    shared, private = (functional.normalize(code - code.mean(0), eps=1e-6) for code in (shared, private))
    return _exact_product(private.T, shared).square().mean()


def separation(centres: Tensor, known: Tensor, pairs: str) -> Tensor:
    """Return (1 + cos) / 2 between known class centres: of each and its nearest, the closest two, or all."""
    unit = functional.normalize(centres, eps=1e-6)
    counted = known[:, None] & known[None] & ~torch.eye(len(known), dtype=torch.bool, device=known.device)
    similarity = (1 + _exact_product(unit, unit.T)) / 2 * counted
    if pairs == "closest":
        return similarity.max()
    if pairs == "all":
        return similarity.sum() / counted.sum().clamp(min=1)
    return similarity.amax(1).sum() / known.sum().clamp(min=1)


def channel_errors(
    student: Tensor, teacher: Tensor, teacher_power: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    """Return the spatial mean of (r(student) - teacher)^2 by sample and channel, for a 1 x 1 convolution r.

    Maps are (samples, channels, positions), and `teacher_power` is the spatial mean of teacher^2.
    """
    channels, positions = student.shape[1:]
    if positions <= channels:
        return (weight @ student + bias[:, None] - teacher).square().mean(2)
    # On large maps the square is expanded into moments, so that r(student) is never held.
    student = functional.pad(student, (0, 0, 0, 1), value=1)
    regressor = torch.cat([weight, bias[:, None]], 1)
    moments = regressor @ (student @ student.mT) - 2 * (teacher @ student.mT)
    return (moments * regressor).sum(2) / positions + teacher_power
