"""What a search's result means for the person who decides, in plain words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shiftune.records import Estimate, Selection
from shiftune_models.configuration.decision import Decision
from shiftune_models.estimate import ERRORS, title_of

_ENOUGH_LABELS = 30
_ALIKE_AUC, _APART_AUC = 0.6, 0.9
_NAMED, _NEARLY_ALL = 5, 0.85


@dataclass(frozen=True)
class Step:
    text: str
    commands: Sequence[str] = ()


@dataclass(frozen=True)
class Advice:
    answer: str  # ship, check or stop
    headline: str
    reason: str
    steps: list[Step]


def advise(
    name: str,
    selection: Selection,
    estimate: Estimate | None,
    trivial: float,
    rule: Decision | None,
    unlabelled: float = math.inf,
) -> Advice:
    """`trivial` is the estimate's figure for a model that always gives the same answer."""
    look = Step("Look for wrong labels, and for columns that leak.", ["shiftune doctor spec.yaml"])
    if not selection.finalists and selection.verdict != "no_gain" and selection.winner is not None:
        again = Step("Let it finish, or run it again to continue it.", ["shiftune search spec.yaml"])
        return Advice("check", "Do not ship yet", "The search has not finished.", [again])
    if selection.winner is None or estimate is None:
        reasons = Step("Read why each trial ended.", [f"shiftune trials {name}"])
        return Advice("stop", "Do not ship", "The search has no usable model.", [reasons, look])
    sign = -1 if estimate.metric in ERRORS else 1
    worst = estimate.high if sign < 0 else estimate.low
    constant = f"Always giving the same answer would reach about {estimate.shown(trivial)}"
    count = 100 if rule and rule.is_fitted else max(_ENOUGH_LABELS, estimate.labels)
    count = int(min(count, unlabelled))
    file = (
        f"labels-{estimate.labels + count}.csv" if estimate.labels else "labels.csv"
    )  # the earlier one stays
    label = [
        Step(
            f"Label {count} {'more ' * bool(estimate.labels)}samples of the target: fill in this file.",
            [f"shiftune suggest-labels {name} --count {count} -o {file}"],
        ),
        Step(
            "Let those labels choose the winner and measure it, and read this report again.",
            [f"shiftune best {name} --labels {file}", f"shiftune report {name}"],
        ),
    ]
    if not count:
        label = [
            Step(
                "All of the target is labelled. Collect more of it, and search again.",
                [f"shiftune adapt {name} MORE_DATA"],
            )
        ]
    more = Step("For a better model, search again with labelled samples of the target as data.target_train.")
    ship = [
        Step(
            "Take the model, or register it.",
            [f"shiftune pull {name} -o model", f"shiftune promote {name} --alias champion"],
        ),
        Step("Check each new batch of data against it.", ["shiftune drift model NEW_DATA"]),
    ]
    if rule and rule.catch:  # such a rule gives up accuracy on purpose
        if not rule.labels:
            reason = "No labels of the target have set its threshold, so it may miss more than you asked."
            return Advice("check", "Do not ship yet", reason, label)
        if (rule.flagged or 0) > _NEARLY_ALL * rule.catch:
            reason = (
                f"To catch {100 * rule.catch:g}%, it flags {rule.flagged:.0%} of all samples, which is "
                "little better than flagging at random. More labels let the threshold be less cautious."
            )
            return Advice("check", "Do not ship yet", reason, [*label, more])
    elif sign * estimate.value <= sign * trivial and estimate.labels >= _ENOUGH_LABELS:
        return Advice("stop", "Do not ship", f"{constant}, and this model does no better.", [look, more])
    elif sign * worst <= sign * trivial:
        return Advice("check", "Do not ship yet", f"{constant}, and this model may do no better.", label)
    enough = f"Ship it, if {_figure(estimate, worst)} is good enough"
    if rule and rule.catch:
        reason = (
            f"Its threshold rests on {rule.labels:,} labelled samples of the kind that you want to catch."
        )
        return Advice(
            "ship",
            f"Ship it, if you can handle {rule.flagged:.0%} of the samples being flagged",
            reason,
            ship,
        )
    if estimate.labels >= _ENOUGH_LABELS:
        return Advice(
            "ship",
            enough,
            f"That is the cautious end of what {estimate.labels:,} labels show. {constant}.",
            ship,
        )
    if selection.domain_auc is not None and selection.domain_auc <= _ALIKE_AUC:
        reason = "The target looks like the source, so what holds on the source should hold on it."
        return Advice("ship", enough, reason, ship)
    reason = "The target differs from the source, and without its labels all trials could share a mistake."
    return Advice("check", "Check it on a few labels before you ship", reason, [*label, ship[0]])


def _figure(estimate: Estimate, value: float) -> str:
    article = "a" if estimate.metric in ("balanced_accuracy", "macro_f1") else "an"
    return f"{article} {title_of(estimate.metric)} of {estimate.shown(value)}"


def trivial_figure(metric: str, shares: Sequence[float], deviation: float) -> float:
    """Of a constant answer, if the target has these shares of the classes, or this deviation."""
    top, count = max(shares), sum(share > 0 for share in shares)
    figures = {"accuracy": top, "auroc": 0.5, "macro_f1": 2 * top / (1 + top) / count}
    return (figures | {"rmse": deviation, "mae": 0.8 * deviation}).get(metric, 1 / count)


def did_it_help(selection: Selection) -> str:
    return {
        "helped": "Yes: the winner beats a model that did not adapt.",
        "no_gain": "No: a model that did not adapt does as well, so that one is the winner.",
        "unsure": "It is not clear that the winner beats a model that did not adapt.",
    }[selection.verdict]


def what_moved(domain_auc: float | None, changes: Sequence[Mapping[str, Any]] | None) -> str:
    parts = []
    if domain_auc is not None:
        how = "hard" if domain_auc <= _ALIKE_AUC else "possible" if domain_auc < _APART_AUC else "easy"
        parts.append(f"It is {how} to tell a sample of the target from one of the source.")
    if changes:
        named = ", ".join(f"{x['name']} ({x['direction']})" for x in changes[:_NAMED])
        more = f", and {len(changes) - _NAMED:,} more" * (len(changes) > _NAMED)
        parts.append(f"The largest changes in the target: {named}{more}.")
    elif changes is not None:
        parts.append("Nothing that was measured differs by more than chance.")
    return " ".join(parts) or "This search did not compare the two domains."
