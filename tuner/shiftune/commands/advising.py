"""The advice on a stored search's winner, which `best` and the report both give."""

from shiftune.records import Estimate
from shiftune.reporting.advice import Advice, advise
from shiftune.selection.choice import Constant
from shiftune.tracking import layout
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.decision import Decision


def advice_on(search: StoredSearch, estimate: Estimate | None, rule: Decision | None) -> Advice:
    if estimate is None and not search.has(layout.DATA):
        return advise(search.full_name, search.selection, None, rule)
    constant = search.labelled.candidates.constant(search.labels, estimate.metric) if estimate else Constant()
    unlabelled = len(set(search.data.target_ids).difference(search.label_rounds.labels))
    is_function, budget = "function" in search.spec(), search.data.task.defaults.budget
    return advise(
        search.full_name, search.selection, estimate, rule, constant, unlabelled, is_function, budget
    )
