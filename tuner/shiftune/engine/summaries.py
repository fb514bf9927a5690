"""What is kept of a search's data, for those who read its results without that data."""

from shiftune.engine.messages import Workload
from shiftune.engine.plan import Plan
from shiftune.selection.outputs import SearchData
from shiftune_models.arrays import OpenArray
from shiftune_models.data.domains import copies_of
from shiftune_models.inference.changes import Change, Comparison
from shiftune_models.inference.profiles import Gauged, Profiles, stored_gauges
from shiftune_models.validation.scoring import scored_rows


def described(plan: Plan, target_ids: list[str], open_array: OpenArray) -> SearchData:
    domains, labelled, rule = plan.prepared.domains, plan.prepared.domains.labelled, plan.template.decision
    assert domains.target is not None
    rows = scored_rows(plan.template, domains, open_array)
    scored, copies = [target_ids[row] for row in rows], copies_of(domains.target, rows)
    shares, sets_threshold = labelled.shares.tolist(), bool(rule and rule.is_fitted)
    return SearchData(labelled.task, shares, scored, len(target_ids), plan.metric, copies, sets_threshold)


def profiled(
    plan: Plan, workload: Workload, open_array: OpenArray
) -> tuple[Profiles | None, list[Change] | None]:
    """The target's profile, and what has moved on the way from the source to it."""

    def gauged(role: str) -> list[Gauged]:
        parts = (each.domains.by_role()[role] for each in (plan.prepared, workload.prepared))
        return list(stored_gauges(plan.template.model, *(open_array(part.digest) for part in parts)))

    target = gauged("target")
    profiles = Profiles.of(target, plan.prepared.target_columns)
    if plan.prepared.domains.source is None or (source := Profiles.of(gauged("source"))) is None:
        return profiles, None
    comparison = Comparison(source, plan.template)
    for chunk in target:
        comparison.add(chunk)
    return profiles, comparison.changes()
