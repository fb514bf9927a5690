"""What a search's result means for the person who decides, in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from shiftune.records import Estimate, Selection, TrialRecord
from shiftune.selection.choice import ALIKE_AUC, Constant, are_alike
from shiftune.selection.comparison import more_labels
from shiftune_models.configuration.decision import Decision
from shiftune_models.estimate import NO_ESTIMATE, title_of
from shiftune_models.tasks.budget import Budget

_LABELS_FOR_THRESHOLD = 100
_USUAL, _NOTHING = Budget(), Constant()
_APART_AUC = 0.9
_NEARLY_ALL = 0.85
_NAMED_CHANGES, _LARGE_CHANGE = 5, 0.5

DID_IT_HELP = {
    "helped": "Yes: the winner beats a model that did not adapt.",
    "no_gain": "No: a model that did not adapt does as well, so that one is the winner.",
    "unsure": "It is not clear that the winner beats a model that did not adapt.",
}
MEANINGS = {
    "rmse": "RMSE is the usual size of an error, in the label's own unit, where large errors count for more.",
    "mae": "MAE is the average size of an error, in the label's own unit.",
    "auroc": "AUROC is the chance that it ranks a sample of a class above one of another. Guessing has 0.5.",
    "balanced_accuracy": "It is the mean of each class's accuracy, so a rare class counts as much as any.",
    "macro_f1": "F1 is 100% if a class is never missed and never wrongly named. This is the classes' mean.",
    "macro_ap": "AP is 100% if all samples with a label rank above all without. This is the labels' mean.",
    "dice": "The Dice score is the overlap of the predicted and the true area, over their mean size.",
    "miou": "mIoU is the overlap of the predicted and the true area over their union, as a mean of classes.",
    "ap50": "AP50 is 100% if every object gets a box that overlaps it by half, ahead of any false box.",
    "map": "mAP is 100% if every object gets a box that fits it closely, ahead of any false box.",
}

Step = tuple[str, ...]  # what to do, followed by the commands that do it
_CHECK = "Check it on a few labels before you ship"
_INSPECT = ("Look for wrong labels, and for columns that leak.", "shiftune doctor spec.yaml")
_IMPROVE = ("For a better model, label more. A network on pixels trains on them only as data.target_train.",)
_IMPROVE_FUNCTION = (
    "For a better model, add labelled samples of the target to what your function trains on.",
)


@dataclass(frozen=True)
class Advice:
    answer: Literal["ship", "check", "stop"]
    headline: str
    reason: str
    steps: list[Step]
    to_beat: float | None = None  # a constant answer's figure, if all that is lacking is to beat it
    is_audited: bool = False


def advise(
    name: str,
    selection: Selection,
    estimate: Estimate | None,
    rule: Decision | None,
    constant: Constant = _NOTHING,
    unlabelled: int = _LABELS_FOR_THRESHOLD,
    is_function: bool = False,
    budget: Budget = _USUAL,
) -> Advice:
    """Say whether to ship the winner."""
    if selection.winner is None:
        read = ("Read why each trial ended.", f"shiftune trials {name}")
        return Advice("stop", "Do not ship", "The search has no usable model.", [read, _INSPECT])
    if not selection.finalists and selection.verdict != "no_gain":
        finish = ("Let it finish, or run it again to continue it.", "shiftune search spec.yaml")
        return _not_yet("The search has not finished.", [finish])
    labelled = estimate.labels if estimate else 0
    wanted = _to_clear(estimate, constant.figure) if estimate and constant.is_known else 0
    label = _labelling(name, labelled, rule, unlabelled, wanted or selection.wanted, budget)
    pull, promote = f"shiftune pull {name} -o model", f"shiftune promote {name} --alias champion"
    improve = _IMPROVE_FUNCTION if is_function else _IMPROVE
    reference = " --reference TARGET_DATA" if is_function else ""  # Its model has no profile of the target.
    ship: list[Step] = [
        ("Take the model, or register it.", pull, promote),
        ("Check each new batch of data against it.", f"shiftune drift model NEW_DATA{reference}"),
    ]
    if estimate is None:
        return _not_yet(NO_ESTIMATE, label)
    if rule and rule.catch:  # such a rule gives up accuracy on purpose
        return _advise_on_catching(rule, rule.catch, label, ship, improve)

    title = title_of(estimate.metric)
    first = title[0].upper() if title[1:3] != title[1:3].lower() else title[0]  # Capitals are spelt out.
    named = f"{'an' if first in 'aeiouAEFHILMNORSX' else 'a'} {title}"
    compared = f"Always giving the same answer would reach {named} of about {estimate.shown(constant.figure)}"
    if not constant.is_known:
        compared += " on the source"
        if estimate.lead(estimate.worst, constant.figure) <= 0:
            reason = "Only labels from all over the target can show that it beats a constant answer there."
            return Advice("check", _CHECK, reason, label)
    if estimate.lead(estimate.value, constant.figure) <= 0 and labelled >= budget.labels:
        reason = f"{compared}, and on your labels this model does no better."
        return Advice("stop", "Do not ship", reason, [_INSPECT, *label, improve])
    if estimate.lead(estimate.worst, constant.figure) <= 0:
        more = f" About {wanted:,} more labels would settle that." if 0 < wanted <= unlabelled else ""
        doubt = _not_yet(f"{compared}, and this model may do no better.{more}", label)
        return replace(doubt, to_beat=constant.figure)
    if labelled >= budget.labels:
        reason = f"That is the cautious end of what {labelled:,} labels show. {compared}."
        if selection.wanted:
            reason += f" About {selection.wanted:,} more labels would show whether it beats the baseline."
    elif are_alike(selection):
        reason = (
            "The target's inputs look like the source's, so it should do as well there, unless the same "
            "inputs now have other labels. Only labels of the target can show that."
        )
    else:
        reason = (
            "The target differs from the source, and without its labels all trials could share a mistake."
        )
        return Advice("check", _CHECK, reason, [*label, ship[0]])
    return Advice(
        "ship", f"Ship it, if {named} of {estimate.shown(estimate.worst)} is good enough", reason, ship
    )


def audit_warning(estimate: Estimate | None, winner: TrialRecord, rival: TrialRecord | None) -> str:
    """Say where the audit contradicts the estimate, or the claim that the winner beats its `rival`.

    Only the page shows this, so that no choice and no script's answer rests on audit labels.
    """
    if estimate is None or estimate.metric not in winner.audit:
        return ""
    found, warnings = winner.audit[estimate.metric], []
    is_outside = not estimate.low <= found <= estimate.high
    if is_outside and estimate.shown(found) not in map(estimate.shown, (estimate.low, estimate.high)):
        how = "better" if estimate.lead(found, estimate.value) > 0 else "worse"
        figure = f"its {title_of(estimate.metric)} is {estimate.shown(found)}"
        warnings.append(f"On your audit labels {figure}, which is {how} than the range expected below.")
    if rival and estimate.lead(found, rival.audit.get(estimate.metric, found)) < 0:
        warnings.append("On your audit labels the baseline does better, so adapting may not have helped.")
    return " ".join(warnings)


def heeding_audit(advice: Advice, estimate: Estimate | None, winner: TrialRecord) -> Advice:
    """Return the page's advice, which neither promises nor doubts what the audit disproves."""
    if estimate is None or estimate.metric not in winner.audit:
        return advice
    found, reason = winner.audit[estimate.metric], advice.reason
    if advice.to_beat is not None and estimate.lead(found, advice.to_beat) > 0:
        reason = (
            f"That beats the {estimate.shown(advice.to_beat)} that was expected of always giving the same "
            "answer. Without your audit labels, the search could not have told."
        )
    elif advice.answer != "ship" or estimate.lead(found, estimate.worst) >= 0:
        return advice
    figure = f"{title_of(estimate.metric)} of {estimate.shown(found)}"
    headline = f"Ship it only if the audited {figure} is good enough"
    return Advice("check", headline, reason, advice.steps, is_audited=True)


def _to_clear(estimate: Estimate, constant: float) -> int:
    """Return how many more labels would narrow the interval until it clears the constant, or else 0."""
    lead, margin = estimate.lead(estimate.value, constant), estimate.lead(estimate.value, estimate.worst)
    if not (estimate.labels and 0 < lead <= margin):  # A guess does not show how fast labels narrow it.
        return 0
    return more_labels(estimate.labels, (margin / lead) ** 2)


def _advise_on_catching(
    rule: Decision, catch: float, label: list[Step], ship: list[Step], improve: Step
) -> Advice:
    if not rule.labels:
        reason = "No labels of the target have set its threshold, so it may miss more than you asked."
        return _not_yet(reason, label)
    if (rule.flagged or 0) > _NEARLY_ALL * catch:
        reason = (
            f"To catch {100 * catch:g}%, it flags {rule.flagged:.0%} of all samples, which is little better "
            "than flagging at random. More labels let the threshold be less cautious."
        )
        return _not_yet(reason, [*label, improve])
    headline = f"Ship it, if you can handle {rule.flagged:.0%} of the samples being flagged"
    reason = f"Its threshold rests on {rule.labels:,} labelled samples of the kind that you want to catch."
    return Advice("ship", headline, reason, ship)


def _not_yet(reason: str, steps: list[Step]) -> Advice:
    return Advice("check", "Do not ship yet", reason, steps)


def _labelling(
    name: str, labelled: int, rule: Decision | None, unlabelled: int, wanted: int, budget: Budget
) -> list[Step]:
    """Return the steps that get more labels. Each round has its own file, so that the earlier one stays."""
    usual = _LABELS_FOR_THRESHOLD if rule and rule.is_fitted else max(budget.labels, labelled)
    count = min(wanted if 0 < wanted <= unlabelled else usual, unlabelled)
    if not count:
        collect = "All of the target is labelled. Collect more of it, and search again."
        return [(collect, f"shiftune adapt {name} MORE_DATA")]
    file = f"labels-{labelled + count}.csv" if labelled else "labels.csv"
    some, suggest = f"{count} more" if labelled else count, f"shiftune suggest-labels {name} --count {count}"
    ask = (f"Label {some} samples of the target: fill in this file.", f"{suggest} -o {file}")
    if budget.label_form:
        ask, file = (
            (f"Label {some} target pictures, as {budget.label_form}. This names them.", suggest),
            "LABELS",
        )
    choose = "Let those labels find the best model and measure it, and read this report again."
    return [ask, (choose, f"shiftune best {name} --labels {file}", f"shiftune report {name}")]


def what_moved(domain_auc: float | None, changes: Sequence[Mapping[str, Any]] | None) -> str:
    parts = []
    is_plain = any(x["size"] >= _LARGE_CHANGE for x in changes or ())
    # The classifier is blind to some changes, such as a picture's brightness.
    if domain_auc is not None and not (is_plain and domain_auc <= ALIKE_AUC):
        how = "possible" if domain_auc < _APART_AUC else "easy"
        how = "hard" if domain_auc <= ALIKE_AUC else how
        parts.append(f"It is {how} to tell a sample of the target from one of the source.")
    if changes:
        named = ", ".join(map(_named, changes[:_NAMED_CHANGES]))
        more = f", and {len(changes) - _NAMED_CHANGES:,} more" if len(changes) > _NAMED_CHANGES else ""
        parts.append(f"The largest changes in the target: {named}{more}.")
    elif changes is not None:
        parts.append("No single thing that was measured differs by more than chance.")
    return " ".join(parts) or "This search did not compare the two domains."


def _named(change: Mapping[str, Any]) -> str:
    """An array's columns have only numbers for names."""
    return f"{'column ' * change['name'].isdigit()}{change['name']} ({change['direction']})"
