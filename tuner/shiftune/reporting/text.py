"""Trials as text. Everything is `Text`, so that no user's string is read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from shiftune.records import Best, TrialRecord
from shiftune_models.configuration.settings import Value

_COLOURS = {"running": "cyan", "complete": "green", "failed": "red", "diverged": "red"}


def _value(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def describe_settings(record: TrialRecord, names: Iterable[str]) -> str:
    return " ".join(f"{name}={_value(record.params[name])}" for name in names if name in record.params)


def _kind(record: TrialRecord) -> str:
    return f"{record.method} (baseline)" if record.is_baseline else record.method


def _figures(record: TrialRecord) -> list[str]:
    score = [] if record.score is None else [f"score {record.score:.3f}"]
    return score + ([] if record.audited is None else [f"audit {record.audit_metric} {record.audit_figure}"])


def varied_settings(records: Sequence[TrialRecord]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record.params)
    return [name for name in names if len({r.params[name] for r in records if name in r.params}) > 1]


def by_rank(records: Iterable[TrialRecord], finalists: Sequence[int] = ()) -> list[TrialRecord]:
    """Finalists in their order, then the other trials by score, then the baselines."""

    def place(record: TrialRecord) -> tuple[float, ...]:
        final = finalists.index(record.number) if record.number in finalists else len(finalists)
        unfinished, unscored = record.state != "complete", record.score is None
        return final, record.is_baseline, unfinished, unscored, -(record.score or 0)

    return sorted(records, key=place)


def trial_table(records: Sequence[TrialRecord], settings: Sequence[str], reasons: bool) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    audited = any(record.audited is not None for record in records)
    for heading in ("trial", "method", "state", "score", *["audit"] * audited, "steps"):
        side: Any = "left" if heading in ("method", "state") else "right"
        table.add_column(heading, justify=side, min_width=len(heading))
    table.add_column("settings", overflow="fold" if reasons else "ellipsis", ratio=1)
    for record in records:
        details = Text(describe_settings(record, settings), no_wrap=not reasons)
        if reasons and record.reason:
            details.append(f"\n{record.reason}", style="dim")
        state = Text(record.state, style=_COLOURS.get(record.state, "yellow"))
        figures = ["" if record.score is None else f"{record.score:.3f}", *[record.audit_figure] * audited]
        table.add_row(str(record.number), Text(_kind(record)), state, *figures, str(record.steps), details)
    for column in table.columns[:-1]:
        column.no_wrap = True
    table.expand = True
    return table


def trial_line(record: TrialRecord, settings: Sequence[str]) -> str:
    title = f"Trial {record.number} {_kind(record)} {record.state}"
    parts = [title, *_figures(record), describe_settings(record, settings)]
    return ", ".join(filter(None, parts)) + (f". {record.reason}" if record.reason else "")


def summary(result: Best) -> str:
    def line(record: TrialRecord | None) -> str:
        if record is None:
            return "none finished"
        mixed = (
            f" of {len(result.members)} trials" if record == result.trial and result.config.members else ""
        )
        return ", ".join([f"trial {record.number} ({record.method}{mixed})", *_figures(record)])

    name, doubt, winner = result.search, "", line(result.trial)
    if result.baseline and result.config.members and (result.trial.score or 0) < (result.baseline.score or 0):
        winner += ". An ensemble wins for being seldom far off, and not by its score"
    expected = f"Expect:   {result.estimate}\n" if result.estimate else ""
    expected += f"Decision: {rule}.\n" if (rule := result.config.decision) else ""
    expected += f"Advice:   {result.advice}\n" if result.advice else ""
    if result.verdict == "unsure" or not (result.advice or "Ship").startswith("Ship"):
        doubt = (
            f"To know:  shiftune suggest-labels {name}{' --count 100' * bool(rule)} -o labels.csv, fill it "
            f"in, then shiftune best {name} --labels labels.csv\n"
        )
    return (
        f"Winner:   {winner}\n"
        f"Baseline: {line(result.baseline)}\n"
        f"Verdict:  {result.verdict}. {result.evidence}\n{expected}{doubt}"
        f"Next:     shiftune pull {name} -o model, or for its config: shiftune best {name} -o best.yaml"
    )
