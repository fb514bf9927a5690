"""Dates in a table are no inputs, and say which rows are held out."""

import pandas as pd
import pytest

from column_toys import DAYS, FRAME, INPUTS, domains, inputs
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError

DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS, "D")


SPELLINGS = [
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%-d %b %Y",
    "%B %-d, %Y",
    "%d-%b-%y",
    "%Y%m%d",
    "%Y%m%d%H%M%S",
    "%Y%m%dT%H%M%S",
    "%Y/%m/%d %H:%M",
]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "serial", "gap"])
def test_a_date_is_no_input_and_the_latest_rows_are_held_out(spelling, tmp_path):
    cells = {"serial": 45292 + DAYS, "gap": DATES.strftime("%d/%m/%Y").where(DAYS != 50, "")}.get(spelling)
    frame = FRAME.assign(seen=DATES.strftime(spelling) if cells is None else cells, heat=DAYS + 0.5)
    config, found = domains(tmp_path, frame)
    assert (inputs(config), config.data.time_column) == (INPUTS, "seen")
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert found.source.held_out[heat.argsort()].tolist() == [False] * 180 + [True] * 20


def test_dates_whose_order_is_in_doubt_are_refused(tmp_path):
    with pytest.raises(InputError, match="may have the day or the month first"):
        domains(tmp_path, FRAME.assign(seen=[f"{1 + n % 11}/{1 + n % 7}/24" for n in range(200)]))


def test_a_date_and_a_time_of_day_order_the_rows_together(tmp_path):
    moments = pd.Timestamp("2024-01-01") + pd.to_timedelta(DAYS * 17, "min")
    clock = {"Date": moments.strftime("%Y-%m-%d"), "Time": moments.strftime("%H:%M")}
    config, found = domains(tmp_path, FRAME.assign(**clock, heat=DAYS + 0.5))
    assert (inputs(config), config.data.time_column, config.data.id_column) == (
        INPUTS,
        ("Date", "Time"),
        None,
    )
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert found.source.held_out[heat.argsort()].tolist() == [False] * 180 + [True] * 20


def test_a_date_without_separators_is_known_by_its_name(tmp_path):
    config, found = domains(tmp_path, FRAME.assign(date=DATES.strftime("%d%m%Y"), heat=DAYS + 0.5))
    heat = ArrayStore(tmp_path / "store").open(found.source.digest)[:, 0]
    assert inputs(config) == INPUTS and found.source.held_out[heat.argsort()][180:].all()
