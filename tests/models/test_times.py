"""Cells as times."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shiftune_models.errors import InputError
from shiftune_models.io.sheets import frame_sheet
from shiftune_models.io.times import SECONDS, read_clock, read_times

MOMENTS = pd.date_range("2020-01-30 21:00", periods=80, freq="90min")


def seconds(columns):
    times = read_clock(frame_sheet(pd.DataFrame(columns), Path("x")), list(columns), ".")
    return (times.values - times.values[0]) * SECONDS[times.unit]


@pytest.mark.parametrize(
    "forms",
    [
        {"at": "%Y-%m-%dT%H:%M:%SZ"},
        {"at": "%Y%m%d%H%M"},
        {"at": "%Y%m%dT%H%M%S"},
        {"at": "%d.%m.%Y %H:%M"},
        {"at": "%H:%M"},
        {"at": "%I:%M:%S %p"},
        {"Date": "%Y%m%d", "Time": "%H:%M:%S"},
        {"Date": "%d/%m/%Y", "Time": "%H.%M.%S"},
        {"Date": "%m/%d/%Y", "Time": "%H%M"},
        {"Date": "%Y-%m-%d", "Time": "1899-12-30 %H:%M"},
        {"Date": "%Y-%m-%d", "hour": "%H", "minute": "%M"},
        {"Year": "%Y", "Month": "%m", "Day": "%d", "Hour": "%H", "Minute": "%M"},
    ],
    ids=lambda forms: " ".join(forms.values()),
)
def test_each_way_of_writing_gives_the_same_times(forms):
    found = seconds({name: MOMENTS.strftime(form) for name, form in forms.items()})
    assert np.array_equal(found, 5400 * np.arange(80))


@pytest.mark.parametrize(
    "columns",
    [
        {"t": MOMENTS},
        {"t": MOMENTS - MOMENTS[0]},
        {"t": (MOMENTS - MOMENTS[0]).astype(str)},
        {"t": 1.6e12 + 5.4e6 * np.arange(80)},
        {"Time (min)": 90 * np.arange(80)},
        {"t": [f"{90 * n} min" for n in range(80)]},
        {"date": 43860 + np.arange(80) / 16},
    ],
)
def test_units_come_from_the_cells_or_the_name(columns):
    assert np.allclose(seconds(columns), 5400 * np.arange(80))


def test_a_shuffled_night_starts_before_midnight():
    assert seconds({"t": ["23:58", "00:01", "23:59", "00:02", "00:00"]}).tolist() == [0, 180, 60, 240, 120]


def test_days_that_follow_each_other_show_whether_the_day_is_first():
    days = pd.date_range("2021-03-01", periods=5)
    for form in ("%d/%m/%Y", "%m/%d/%Y"):
        found = seconds({"date": days.strftime(form)})
        assert (np.diff(found) == 86400).all()
    sheet = frame_sheet(
        pd.DataFrame({"date": ["01/05/2021", "03/02/2021", "04/02/2021", "05/11/2021"]}), Path()
    )
    with pytest.raises(InputError, match="may have the day or the month first"):
        read_times(sheet, "date", ".")
