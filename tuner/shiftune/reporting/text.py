"""Trials as text."""

from collections.abc import Iterable, Sequence

from shiftune.records import ENSEMBLE, Best, TrialRecord


def describe_settings(record: TrialRecord, names: Iterable[str]) -> str:
    if record.labels:
        return f"trained on {record.labels:,} labels"
    pairs = ((name, record.params[name]) for name in names if name in record.params)
    return " ".join(f"{name}={x:.3g}" if isinstance(x, float) else f"{name}={x}" for name, x in pairs)


def method_title(record: TrialRecord) -> str:
    return f"{record.method} (baseline)" if record.is_baseline else record.method


def _figures(record: TrialRecord) -> list[str]:
    score = [] if record.score is None else [f"score {record.score:.3f}"]
    return score + ([] if record.audited is None else [f"audit {record.audit_metric} {record.audit_figure}"])


def varied_settings(records: Sequence[TrialRecord]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record.params)
    return [name for name in names if len({r.params[name] for r in records if name in r.params}) > 1]


def by_rank(records: Iterable[TrialRecord], finalists: Sequence[int] = ()) -> list[TrialRecord]:
    """Put the finalists in their order, then the other trials by score, then the baselines."""

    def place(record: TrialRecord) -> tuple[float, ...]:
        final = finalists.index(record.number) if record.number in finalists else len(finalists)
        unfinished, unscored = record.state != "complete", record.score is None
        return final, record.is_baseline, unfinished, unscored, -(record.score or 0)

    return sorted(records, key=place)


def trial_line(record: TrialRecord, settings: Sequence[str]) -> str:
    title = f"Trial {record.number} {method_title(record)} {record.state}"
    parts = [title, *_figures(record), describe_settings(record, settings)]
    return ", ".join(filter(None, parts)) + (f". {record.reason}" if record.reason else "")


def summary(result: Best) -> str:
    """Return the lines that a search ends with."""
    name, rule, baseline = result.search, result.config.decision, result.baseline
    winner = _briefly(result.trial, len(result.config.members))
    if baseline and result.trial.method == ENSEMBLE and (result.trial.score or 0) < (baseline.score or 0):
        winner += ". An ensemble wins for being seldom far off, and not by its score"
    if result.trial.labels and not result.config.data.target_validation:
        winner += ". It is judged by the labels, and not by its score"
    needs_labels = result.verdict == "unsure" or not result.should_ship
    lines = {
        "Winner": winner,
        "Baseline": _briefly(baseline) if baseline else "none finished",
        "Verdict": f"{result.verdict}. {result.evidence}",
        "Expect": result.estimate or "unknown, until some of the target is labelled",
        "Decision": rule and f"{rule}.",
        "Advice": result.advice,
        "To know": needs_labels and _how_to_label(result),
        "Next": f"shiftune pull {name} -o model, or for its config: shiftune best {name} -o best.yaml",
    }
    return "\n".join(f"{title + ':':10}{text}" for title, text in lines.items() if text)


def _how_to_label(result: Best) -> str:
    suggest, give = f"shiftune suggest-labels {result.search}", f"shiftune best {result.search} --labels"
    from shiftune_models.tasks import task_named  # `--help` does without NumPy

    form = task_named(result.config.data.task).defaults.budget.label_form
    if form:
        return f"{suggest}, label those pictures as {form}, then {give} LABELS"
    file = "more-labels.csv" if result.estimate and result.estimate.labels else "labels.csv"
    count = " --count 100" if result.config.decision else ""
    return f"{suggest}{count} -o {file}, fill it in, then {give} {file}"


def _briefly(record: TrialRecord, members: int = 0) -> str:
    method = f"{record.method} of {members} trials" if members > 1 else record.method
    method += f" on {record.labels:,} labels" if record.labels else ""
    return ", ".join([f"trial {record.number} ({method})", *_figures(record)])
