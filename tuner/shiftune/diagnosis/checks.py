"""The checks that come before the sweep."""

import numpy as np
import torch

from shiftune.diagnosis.findings import Check
from shiftune.diagnosis.short_runs import ShortRuns
from shiftune_models.arrays import Array
from shiftune_models.methods.adversarial import Adversarial
from shiftune_models.training.gradient.trainer import Trainer
from shiftune_models.validation.measures import probe_accuracy

_SHUFFLES, _SIGNIFICANT = 2000, 0.005
_FEWEST_HELD_OUT = 12
_COMPARED_ROWS, _NO_SHIFT = 2000, 0.58
_REVERSED_STEPS, _REVERSED_LR = 10, 0.003


def check_classifier(short_runs: ShortRuns, trainer: Trainer) -> Check:
    """Trains it. It has learnt if shuffling the held-out labels almost never does as well."""
    if not all(report.finite for report in trainer.run()):
        return Check("classifier", "fault", "Without any adaptation, its loss is not finite. Lower lr.")
    predictions, labels = short_runs.validate(trainer)
    task, random = trainer.network.task, np.random.default_rng(0)
    shuffled = [random.permutation(predictions) for _ in range(_SHUFFLES)]
    accuracy = task.accuracy(predictions, labels, balanced=True)
    by_chance = np.array([task.accuracy(each, labels, balanced=True) for each in shuffled])
    figures = (
        f"{accuracy:.0%} balanced accuracy on {len(labels)} held-out samples after {trainer.steps_done} "
        f"steps; chance is {by_chance.mean():.0%}"
    )
    if (by_chance >= accuracy - 1e-9).mean() < _SIGNIFICANT:
        return Check("classifier", "ok", f"It learns alone: {figures}.")
    if len(labels) < _FEWEST_HELD_OUT:
        return Check(
            "classifier", "warning", f"There are too few samples to tell whether it learns: {figures}."
        )
    return Check(
        "classifier",
        "fault",
        f"It does not learn: {figures}. The labels may be shuffled or wrong: compare them with the contact "
        "sheet. If they are right, try another backbone or lr.",
    )


def check_overlap(source: Array, target: Array) -> Check | None:
    known = {hash(row.tobytes()) for row in source}
    share = np.mean([hash(row.tobytes()) in known for row in target[:_COMPARED_ROWS]])
    if share <= 0.5:
        return None
    return Check(
        "shift",
        "fault",
        f"The target is the source: {share:.0%} of its samples are copies of source samples, so there is "
        "nothing to adapt to. Check data.target.",
    )


def check_shift(short_runs: ShortRuns, classifier: Trainer) -> Check:
    domains = short_runs.prepared.domains
    assert domains.target is not None
    source, target = (
        classifier.network.infer(short_runs.store.open(part.digest), keep_features=True).features
        for part in (domains.labelled, domains.target)
    )
    if min(len(source), len(target)) < _FEWEST_HELD_OUT:
        return Check("shift", "warning", "There are too few samples to compare the domains.")
    accuracy = probe_accuracy(source, target)
    figure = f"a fresh probe tells the domains apart {accuracy:.0%} of the time"
    if accuracy > _NO_SHIFT:
        return Check("shift", "ok", f"The domains differ: {figure}.")
    return Check(
        "shift", "warning", f"The target looks like the source: {figure}. Adapting may gain nothing."
    )


def check_reversal(trainer: Trainer) -> Check:
    """With the reversal layer after the last layer, every gradient is reversed, so descent has to climb."""
    assert isinstance(trainer.method, Adversarial)
    network, batch, losses = trainer.network.eval(), trainer.batch(0), []
    optimizer = torch.optim.SGD(network.parameters(), _REVERSED_LR)
    for _ in range(_REVERSED_STEPS):
        logits = network(batch.source(batch.inputs), len(batch.labels)).logits
        loss = network.task.loss(trainer.method.reverse(logits, 1.0), batch.labels)
        losses.append(loss.item())
        optimizer.zero_grad()
        if loss.requires_grad:
            loss.backward()
        optimizer.step()
    change = f"from {losses[0]:.3f} to {losses[-1]:.3f}"
    if not losses[-1] <= losses[0]:  # also where it rose past every number
        return Check("reversal", "ok", f"Reversal after the last layer makes the loss rise, {change}.")
    cause = "has the wrong sign" if losses[-1] < losses[0] else "passes no gradient"
    return Check(
        "reversal",
        "fault",
        f"The reversal layer of {trainer.method.name} {cause}: after the last layer it should make the loss "
        f"rise, and that went {change}. It must multiply the gradient by -alpha.",
    )
