"""How large a lead the verdict on classes has to ask for, by replaying the corpus."""

from functools import partial

import numpy as np
import pandas as pd

import task_list as tasks
from corpus import recording
from harness import Bench, Job, Record, Rows, Table
from searches import Search
from shiftune_models.tasks.classification.selector import CLEAR_LEAD, ClassSelector
from shiftune_models.tasks.evidence import Candidate
from shiftune_models.tasks.selector import SHIFTED_AUC, Contest

_LEADS = (0, 0.01, 0.02, CLEAR_LEAD, 0.04, 0.06, 0.1, 1)


def _checked(search: Search, bench: Bench) -> Record:
    found = recording(search, bench)
    selection, selector, shift = found.stored.selection, found.plan.task.selector, found.workload.domain_shift
    assert isinstance(selector, ClassSelector) and shift and selection.baseline is not None
    numbers = selection.finalists[0], selection.baseline
    pick, baseline = (Candidate(n, 0, found.outputs(n).copy) for n in numbers)
    lead, by_vote, _ = selector.checks(Contest(pick, [baseline], [pick], found.plan.metric), shift)
    gain = 100 * (found.figure(pick.outputs()) - found.figure(baseline.outputs()))
    return {"lead": lead, "may_claim": by_vote > 0 and shift.domain_auc > SHIFTED_AUC, "gain": gain}


def _rows(records: pd.DataFrame) -> Rows:
    leads = records["lead"].where(records["may_claim"].astype(bool), -np.inf)
    losses, gains = records["gain"] < -1, records["gain"] > 3

    def fitted(group: str) -> float:
        """Return the least lead that claims none of the other sets' losses."""
        return next(x for x in _LEADS if not (leads[losses & (records["group"] != group)] > x).any())

    claims = {f"{100 * x:g}": leads > x for x in _LEADS[:-1]}
    claims["Fitted without the set"] = leads > records["group"].map(fitted)
    parts = {"`helped` of losses": losses, "`helped` of gains over 3": gains}
    return [
        {"Lead in points": title} | {name: f"{helped[x].sum()} of {x.sum()}" for name, x in parts.items()}
        for title, helped in claims.items()
    ]


_JOBS = [Job(f"verdict.{x.name}", partial(_checked, Search(x)), {"group": x.group}) for x in tasks.TABLES]
TABLES = [Table("verdicts", _JOBS, _rows)]
