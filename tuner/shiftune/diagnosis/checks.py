"""The checks that train: of the classifier, the shift and the reversal, and a sweep of alpha by decades."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from statistics import fmean

import numpy as np
import torch

from shiftune.diagnosis.findings import Check, Course, SweepRun
from shiftune.diagnosis.short_runs import ShortRuns, validate
from shiftune_models.arrays import Array
from shiftune_models.configuration.settings import Role
from shiftune_models.methods.adversarial import Adversarial
from shiftune_models.training.gradient.trainer import Trainer
from shiftune_models.training.learner import Learner
from shiftune_models.validation.measures import probe_accuracy

SHUFFLES, SIGNIFICANT = 2000, 0.005
FEWEST_HELD_OUT = 12
_COMPARED_ROWS, _NO_SHIFT = 2000, 0.58
_REVERSED_STEPS, _REVERSED_LR = 10, 0.003
DECADES = (0.001, 0.01, 0.1, 1.0, 10.0)
_LOWEST_ALPHA = 1e-5
_MOVED = 0.02  # of the domain loss
_KEPT_ACCURACY = 0.75  # of the classifier's own

NOT_FINITE = Check("classifier", "fault", "Without any adaptation, its loss is not finite. Lower lr.")


def check_classifier(trainer: Trainer) -> Check:
    if not all(report.finite for report in trainer.run()):
        return NOT_FINITE
    cause = "The labels may be shuffled or wrong: compare them with the contact sheet."
    return check_learning(trainer, f"{cause} If they are right, try another backbone or lr.")


def check_learning(learner: Learner, cure: str) -> Check:
    """It has learnt if shuffled predictions almost never do as well as its own."""
    predictions, labels = validate(learner)
    metrics = learner.task.metrics
    random = np.random.default_rng(0)
    shuffled = (random.permutation(predictions) for _ in range(SHUFFLES))
    accuracy = metrics.primary(predictions, labels, balanced=True)
    by_chance = np.array([metrics.primary(each, labels, balanced=True) for each in shuffled])
    found, chance = metrics.beside_chance(accuracy, by_chance.mean())
    figures = f"{found} on {len(labels)} held-out samples after {learner.steps_done} steps; {chance}"
    if (by_chance >= accuracy - 1e-9).mean() < SIGNIFICANT:
        return Check("classifier", "ok", f"It learns alone: {figures}.")
    if len(labels) < FEWEST_HELD_OUT:
        return Check("classifier", "warning", f"Too few samples to tell whether it learns: {figures}.")
    return Check("classifier", "fault", f"It does not learn: {figures}. {cure}")


def check_overlap(source: Array, target: Array) -> Check | None:
    known = {hash(row.tobytes()) for row in source}
    share = np.mean([hash(row.tobytes()) in known for row in target[:_COMPARED_ROWS]])
    found = f"The target is the source: {share:.0%} of its samples are copies of source samples"
    message = f"{found}, so there is nothing to adapt to. Check data.target."
    return Check("shift", "fault", message) if share > 0.5 else None


def check_shift(learner: Learner, *domains: Array) -> Check:
    return shift_by_probe(*(learner.model.infer(x, keep_features=True).features for x in domains))


def shift_by_probe(source: Array, target: Array) -> Check:
    if min(len(source), len(target)) < FEWEST_HELD_OUT:
        return Check("shift", "warning", "There are too few samples to compare the domains.")
    accuracy = probe_accuracy(source, target)
    figure = f"a fresh probe tells the domains apart {accuracy:.0%} of the time"
    if accuracy > _NO_SHIFT:
        return Check("shift", "ok", f"The domains differ: {figure}.")
    return Check("shift", "warning", f"The target looks like the source: {figure}. Adapting may not gain.")


def check_reversal(trainer: Trainer) -> Check:
    """With the reversal layer after the last layer, every gradient is reversed, so descent has to climb."""
    assert isinstance(trainer.method, Adversarial)
    network = trainer.network.eval()
    batch = trainer.batch(0)
    losses = []
    optimizer = torch.optim.SGD(network.parameters(), _REVERSED_LR)
    for _ in range(_REVERSED_STEPS):
        logits = network(batch.source(batch.inputs), len(batch.labels)).logits
        loss = network.task.head.loss(trainer.method.reverse(logits, 1.0), batch.labels)
        losses.append(loss.item())
        optimizer.zero_grad()
        if loss.requires_grad:
            loss.backward()
        optimizer.step()
    change = f"from {losses[0]:.3f} to {losses[-1]:.3f}"
    if not losses[-1] <= losses[0]:  # also where it rose past every number
        return Check("reversal", "ok", f"Reversal after the last layer makes the loss rise, {change}.")
    cause = "has the wrong sign" if losses[-1] < losses[0] else "passes no gradient"
    found = f"The reversal layer of {trainer.method.name} {cause}"
    why = f"after the last layer it should make the loss rise, and that went {change}"
    return Check("reversal", "fault", f"{found}: {why}. It must multiply the gradient by -alpha.")


def try_alpha(short_runs: ShortRuns, method: str, alpha: float, accuracy_alone: float) -> SweepRun:
    trainer = short_runs.trainer(method, {Role.ALPHA_CEILING: alpha, Role.ALPHA_SCHEDULE: "sigmoid"})
    losses = []
    for report in trainer.run():
        if not report.finite:
            return SweepRun(alpha, "breaks the classifier", None, None, None)
        losses += [report.curves["domain_loss"]] if "domain_loss" in report.curves else []
    accuracy = trainer.task.metrics.primary(*validate(trainer))
    lowest, last = min(losses), fmean(losses[-3:])
    course: Course = "falls, then rises" if last > lowest + _MOVED else "falls"
    if lowest > report.curves["domain_chance"] - _MOVED:
        course = "stays at chance"
    if accuracy < _KEPT_ACCURACY * accuracy_alone:
        course = "breaks the classifier"
    return SweepRun(alpha, course, lowest, last, accuracy)


def suggest_range(runs: Sequence[SweepRun]) -> tuple[float, float]:
    """Range from the last alpha that the discriminator outruns to a decade past the last that it follows."""
    sound = list(takewhile(lambda run: run.course != "breaks the classifier", runs))
    if not sound:
        return _LOWEST_ALPHA, runs[0].alpha_max
    followed = [run.alpha_max for run in sound if run.course != "stays at chance"]
    outrun = [run.alpha_max for run in sound if run.course == "falls"]
    high = min(10 * max(followed, default=sound[0].alpha_max), sound[-1].alpha_max)
    low = min(max(outrun, default=sound[0].alpha_max / 10), high / 10)
    return float(f"{low:g}"), float(f"{high:g}")


@contextmanager
def warnings_as_checks() -> Iterator[list[Check]]:
    """Collect the warnings that reading the data gives, since they belong in the diagnosis."""
    found: list[Check] = []
    loggers = [logging.getLogger(name) for name in ("shiftune_models", "shiftune.engine.functions")]
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: found.append(Check("data", "warning", record.getMessage()))  # type: ignore[method-assign]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield found
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
