"""Trials as a table. Everything is `Text`, so that no user's string is read as markup."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shiftune.records import Selection, TrialRecord
from shiftune.reporting.text import by_rank, describe_settings, method_title, varied_settings

_COLOURS = {"running": "cyan", "complete": "green", "failed": "red", "diverged": "red"}


def trial_table(records: Sequence[TrialRecord], settings: Sequence[str], reasons: bool) -> Table:
    is_audited = any(record.audited is not None for record in records)
    headings = ["trial", "method", "state", "score", *["audit"] * is_audited, "steps"]
    table = Table(
        *(
            Column(x, justify="left" if x in ("method", "state") else "right", min_width=len(x), no_wrap=True)
            for x in headings
        ),
        Column("settings", overflow="fold" if reasons else "ellipsis", ratio=1),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
        expand=True,
    )
    for record in records:
        details = Text(describe_settings(record, settings), no_wrap=not reasons)
        if reasons and record.reason:
            details.append(f"\n{record.reason}", style="dim")
        state = Text(record.state, style=_COLOURS.get(record.state, "yellow"))
        figures = ["" if record.score is None else f"{record.score:.3f}", *[record.audit_figure] * is_audited]
        table.add_row(
            str(record.number), Text(method_title(record)), state, *figures, str(record.steps), details
        )
    return table


def print_leaderboard(records: Sequence[TrialRecord], selection: Selection) -> None:
    table = trial_table(by_rank(records, selection.finalists), varied_settings(records), reasons=True)
    Console(width=None if sys.stdout.isatty() else 180).print(table)
    if selection.winner is not None:
        print(f"\nWinner: trial {selection.winner}. Verdict: {selection.verdict}. {selection.evidence}")
