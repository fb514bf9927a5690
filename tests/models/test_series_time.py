"""The time of a long table: finding it, and its recordings, gaps and rate."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from shiftune_models import drift, evaluate, export, train
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.serving import Served
from toys import drafted, save, waves

WINDOW, ROWS = 32, 768
ROW = np.arange(ROWS)
START = pd.Timestamp("2023-12-31 23:59:57")


def shaft(rate=100, seconds=ROWS / 100, noise=0.05, seed=0):
    """It turns at 3 or 9 Hz, and changes every 1.28 seconds."""
    time = np.arange(round(seconds * rate)) / rate
    is_fast = (time + 1e-9) // 1.28 % 2 == 1
    shake = np.sin(2 * np.pi * np.where(is_fast, 9, 3) * time)
    shake += np.random.default_rng(seed).normal(0, noise, len(time))
    return pd.DataFrame({"time": time, "shake": shake.round(4), "label": np.where(is_fast, "fast", "slow")})


SHAFT = shaft()
BARE = SHAFT.drop(columns="time")
EXPECTED = SHAFT["shake"].to_numpy(np.float32).reshape(-1, 1, WINDOW)


class Read:
    """What a search would make of these tables, of which the last is the target."""

    def __init__(self, folder, *tables, **keys):
        places = [str(folder / f"{number}.csv") for number in range(len(tables))]
        for table, place in zip(tables, places, strict=True):
            table.to_csv(place, index=False)
        opened = open_domains(
            DataConfig(tuple(places[:-1] or places), places[-1], **{"window": WINDOW} | keys)
        )
        self.data = opened.data
        self.model = choose_model(ModelChoices(), opened, opened.data)
        self.channels = [column.name for column in self.model.columns]
        self.source, self.target = opened["source"], opened["target"]

    def windows(self, role="target"):
        return np.concatenate(list(getattr(self, role).chunks(self.model)))


def stamps(step, form):
    return pd.date_range(START, periods=ROWS, freq=step).strftime(form)


CLOCKS = {
    "seconds": {"t": ROW / 100},
    "whole milliseconds": {"ms": 10 * ROW},
    "rounded milliseconds": {"Time (ms)": (ROW * 7.8125).round()},
    "jittering stamps": {"elapsed": (ROW + np.random.default_rng(0).uniform(-0.3, 0.3, ROWS)) / 100},
    "a name that mentions it": {"host_time": (ROW + np.random.default_rng(0).uniform(-0.3, 0.3, ROWS)) / 100},
    "epoch seconds": {"timestamp": 1.7e9 + ROW / 100},
    "epoch nanoseconds": {"logged": 1_700_000_000_000_000_000 + 10_000_000 * ROW},
    "a name that says nothing": {"k": 500 + 20 * ROW},
    "a counter": {"sample": ROW},
    "past midnight": {"clock": stamps("10ms", "%H:%M:%S.%f")},
    "ISO": {"when": stamps("10ms", "%Y-%m-%dT%H:%M:%S.%f")},
    "20200131": {"date": stamps("D", "%Y%m%d")},
    "143005": {"time": stamps("s", "%H%M%S").astype(int)},
    "months": {"period": stamps("MS", "%Y%m")},
    "two columns": {"Time": stamps("h", "%H:%M"), "Date": stamps("h", "%d/%m/%Y")},
    "a date and an hour": {"day": stamps("h", "%Y-%m-%d"), "hr": stamps("h", "%H")},
    "four columns": {
        x: stamps("h", f"%{y}") for x, y in zip(("year", "month", "day", "hour"), "YmdH", strict=True)
    },
    "seconds and nanoseconds": {"sec": 1_700_000_000 + ROW // 100, "nsec": ROW % 100 * 10_000_000},
    "two clocks": {"time": ROW / 100, "uptime_ms": 777 + 10 * ROW, "frame": ROW + 1},
}


@pytest.mark.parametrize("order", ["given", "reversed", "shuffled"])
@pytest.mark.parametrize("clock", CLOCKS)
def test_the_time_is_found_orders_the_rows_and_is_no_channel(clock, order, tmp_path):
    table = BARE.assign(**CLOCKS[clock])
    table = {"given": table, "reversed": table[::-1], "shuffled": table.sample(frac=1, random_state=0)}[order]
    read = Read(tmp_path, table)
    assert read.channels == ["shake"]
    assert np.array_equal(read.windows(), EXPECTED)
    assert read.source.labels() == SHAFT["label"][::WINDOW].tolist()


@pytest.mark.parametrize(
    "table",
    [
        BARE.assign(time=stamps("10ms", "%Y-%m-%d %H:%M:%S")),
        BARE.assign(time=stamps("10ms", "%H:%M:%S"))[::-1],
        BARE.assign(time=ROW // 8 * 0.08 + ROW % 8 * 1e-5),
        SHAFT.iloc[np.sort([*ROW, 5, 300, 301])],
        SHAFT.iloc[np.repeat(ROW, 2)],
        SHAFT.iloc[[*ROW[400:], *ROW[:400]]],
        SHAFT.sort_values("label", kind="stable"),
        SHAFT.sort_values("shake"),
        SHAFT.iloc[[*ROW[:50], *ROW[51:], 50]],
        SHAFT.assign(time=SHAFT["time"].mask(ROW % 100 == 7)),
        SHAFT.assign(time=10 * ROW),
        BARE.assign(time_ms=10 * ROW),
        BARE.assign(time=stamps("10ms", "%Y-%m-%d %H:%M:%S.%f")),
        BARE,
    ],
    ids=[
        *("whole seconds", "whole seconds reversed", "bursts", "some rows twice", "all rows twice"),
        *("halves swapped", "by label", "by value", "a late row", "empty stamps", "other unit", "other name"),
        *("dates", "no time"),
    ],
)
def test_a_target_that_is_stamped_or_ordered_otherwise_gives_the_same_windows(table, tmp_path):
    read = Read(tmp_path, SHAFT, table)
    assert (read.data.time_step, read.data.window) == (0.01, WINDOW)
    assert np.array_equal(read.windows(), EXPECTED)


@pytest.mark.parametrize("with_time", [True, False])
def test_channels_that_rise_or_are_named_like_a_time_stay(with_time, tmp_path):
    random = np.random.default_rng(0)
    channels = {
        "T": np.linspace(20, 80, ROWS) + random.normal(0, 0.01, ROWS),
        "gear": 1 + ROW // 64,
        "hour": ROW % 24,
        "odometer": 1000 + 3 * ROW,
        "response_time": random.uniform(1, 9, ROWS),
        "run": ROW // 64 % 2,
        "s1": random.uniform(0.9, 1.1, ROWS).cumsum(),
        "temperature": 20 + ROW / 100,
    }
    read = Read(tmp_path, (SHAFT if with_time else BARE).assign(**channels), window=16)
    assert set(read.channels) == {"shake", *channels}
    assert np.array_equal(read.windows()[:, read.channels.index("shake")], EXPECTED.reshape(-1, 16))


RUN, AGAIN = ROW // 48, ROW % 48 / 100  # a recording holds a window and a half
JITTER = np.random.default_rng(1).uniform(0, 0.002, ROWS)


@pytest.mark.parametrize(
    ("columns", "is_shuffled"),
    [
        ({"time": ROW / 100, "run": RUN + 1}, False),
        ({"time": ROW / 100, "Trial No": 7 * RUN % 16 + 100}, True),
        ({"time": ROW / 100, "k": RUN}, False),
        ({"session": RUN}, False),
        ({"time": AGAIN}, False),
        ({"time": ROW % 48 // 4}, False),
        ({"time": AGAIN + JITTER}, False),
        ({"time": AGAIN, "run": pd.Series(RUN).where(AGAIN == 0)}, False),
        ({"time": AGAIN + RUN / 1e4, "Pump ID": [f"p{x}" for x in RUN]}, True),
        ({"time": AGAIN + JITTER, "run": RUN}, True),
        ({"time": AGAIN, "k": 3 * RUN}, True),
        ({"time": AGAIN, "subject": RUN // 4, "trial": RUN % 4}, False),
        ({"time": AGAIN, "subject": RUN // 4, "trial": RUN % 4}, True),
        ({"time": ROW / 100 + 60 * RUN}, True),
        ({"time": ROW / 100 + 60 * RUN, "subject": 1}, False),
    ],
)
def test_no_window_crosses_from_one_recording_to_the_next(columns, is_shuffled, tmp_path):
    table = BARE.assign(**columns)
    read = Read(tmp_path, table.sample(frac=1, random_state=0) if is_shuffled else table)
    runs = SHAFT["shake"].to_numpy(np.float32).reshape(-1, 48)
    assert read.channels == ["shake"]
    assert sorted(read.windows()[:, 0].tolist()) == sorted([*runs[:, :32].tolist(), *runs[:, 16:].tolist()])


def test_two_recordings_whose_clocks_are_out_of_step_are_not_merged(tmp_path):
    read = Read(tmp_path, BARE.assign(time=ROW % 384 / 100 + 0.004 * (ROW >= 384)))
    assert np.array_equal(read.windows(), EXPECTED)


@pytest.mark.parametrize("name", ["Date", "Time"])
def test_a_time_column_that_is_half_of_the_time_gets_its_other_half(name, tmp_path):
    split = BARE.assign(**CLOCKS["two columns"]).sample(frac=1, random_state=0)
    whole = BARE.assign(**{name: stamps("h", "%Y-%m-%d %H:%M")})
    for source in (split, whole):
        assert np.array_equal(Read(tmp_path, source, split, time_column=name).windows(), EXPECTED)


def test_a_long_outage_takes_the_median_unless_the_channel_changes_slowly(tmp_path):
    table = SHAFT.assign(warmth=20 + ROW / 100)
    is_out = (ROW > 300) & (ROW < 500)
    out = table.assign(shake=table["shake"].mask(is_out, -9999), warmth=table["warmth"].mask(is_out))
    shake, warmth = Read(tmp_path, table, out).windows().transpose(1, 0, 2).reshape(2, -1)
    assert np.allclose(shake, table["shake"].mask(is_out, table["shake"][~is_out].median()))
    assert np.allclose(warmth, table["warmth"])


def test_missing_rows_cells_and_codes_are_filled_from_their_neighbours(tmp_path):
    is_lost = ROW % 20 == 5
    expected = SHAFT["shake"].mask(is_lost).interpolate().to_numpy().reshape(EXPECTED.shape)
    coded = SHAFT.assign(shake=SHAFT["shake"].mask(is_lost, -9999))
    for table in (SHAFT[~is_lost], SHAFT.assign(shake=SHAFT["shake"].mask(is_lost)), coded):
        assert np.allclose(Read(tmp_path, SHAFT, table).windows(), expected, atol=1e-6)
    assert np.allclose(Read(tmp_path, coded, SHAFT).windows("source"), expected, atol=1e-6)


def test_gaps_in_an_array_are_filled_from_their_neighbours(series, tmp_path):
    config, (x, _) = drafted("linear", series), waves(5, 0)
    expected = x.copy()
    expected[2, 1, 7], expected[3, 0, 9] = x[2, 1, [6, 8]].mean(), x[3, 0, [8, 10]].mean()
    x[2, 1, 7], x[3, 0, 9] = np.nan, -9999
    opened = open_domains(replace(config.data, target=save(tmp_path / "x.npz", x)), config.model)
    assert np.allclose(next(opened["target"].chunks(config.model)), expected)


def test_rows_too_few_for_a_window_are_named(tmp_path, caplog):
    read = Read(tmp_path, SHAFT.assign(time=ROW / 100 + (ROW >= 736) + (ROW >= 750)))
    assert np.array_equal(read.windows(), EXPECTED[:-1])
    assert "32 rows, such as row 738, are in recordings too short" in caplog.text


def tone(rate, time=None, extra=0):
    time = np.arange(8 * rate) / rate if time is None else time
    shake = 1000 + np.sin(2 * np.pi * 3 * time) + extra * np.sin(2 * np.pi * 40 * time)
    return pd.DataFrame({"time": time, "shake": shake, "label": np.where(time < 4.1, "early", "late")})


@pytest.mark.parametrize(
    ("rates", "step", "window"),
    [((100, 50), 0.02, 16), ((100, 250), 0.01, 32), ((128, 50, 100), 0.02, 12), ((100, 102), 0.01, 32)],
)
def test_all_inputs_come_to_the_slowest_rate_and_a_window_lasts_as_long(rates, step, window, tmp_path):
    read = Read(tmp_path, *map(tone, rates), stride=16)
    assert (read.data.time_step, read.data.window, read.data.stride) == (step, window, window // 2)
    for role, rate in (("source", rates[0]), ("target", rates[-1])):
        own = 1 / rate if rate == 102 else step  # so small a difference is none
        first = (int(own * rate + 1e-9) - 1) / rate
        expected = 1000 + np.sin(2 * np.pi * 3 * (first + own * np.arange(window, 2 * window)))
        assert np.allclose(read.windows(role)[2, 0], expected, atol=0.01)


def test_what_the_slower_rate_cannot_hold_does_not_come_back_as_an_alias(tmp_path):
    read = Read(tmp_path, tone(100, extra=1), tone(50, 0.01 + np.arange(400) / 50))
    assert np.allclose(read.windows("source")[1:-1], read.windows()[1:-1], atol=0.01)
    assert read.source.labels() == Read(tmp_path, tone(50), window=16).source.labels()
    assert read.source.ids[:2] == ["31", "63"] and read.source.ids[-1] == "799"


@pytest.mark.parametrize("rate", [50, 60])
def test_the_source_keeps_its_aliases_if_the_slower_device_does(rate, tmp_path):
    first = (100 // rate - 1) / 100
    read = Read(tmp_path, tone(100, extra=1), tone(rate, first + np.arange(8 * rate) / rate, extra=1))
    assert read.model.keeps_aliases
    assert np.allclose(read.windows("source")[1:-1], read.windows()[1:-1], atol=0.02)


def test_uneven_times_are_put_on_an_even_grid(tmp_path):
    time = np.append(0, np.random.default_rng(0).uniform(0.001, 0.009, 1600).cumsum())
    read = Read(tmp_path, tone(100), tone(None, time))
    assert np.allclose(read.windows()[1:20], read.windows("source")[1:20], atol=0.25)
    assert np.allclose(read.windows()[1], read.windows("source")[1], atol=0.05)


def test_each_recording_in_a_file_has_its_own_rate(tmp_path):
    read = Read(tmp_path, pd.concat([tone(100), tone(100), tone(40)]))
    first, _, slow = np.split(read.windows(), 3)
    assert np.allclose(first[1:-1], slow[1:-1], atol=0.01)


def test_a_step_that_may_be_another_unit_or_another_rate_is_refused(tmp_path, caplog):
    Read(tmp_path, SHAFT, SHAFT.assign(time=SHAFT["time"] * 1000))
    assert "taken for another unit" in caplog.text
    with pytest.raises(InputError, match="another rate, or another unit"):
        Read(tmp_path, SHAFT, SHAFT.assign(time=SHAFT["time"] / 60))
    seconds, minutes = BARE.assign(time_s=ROW), BARE.assign(time_min=ROW / 60)
    assert np.array_equal(Read(tmp_path, seconds, minutes).windows(), EXPECTED)


def test_a_long_table_that_is_saved_in_other_ways_gives_the_same_windows(tmp_path):
    table = BARE.assign(stamp=pd.date_range(START.floor("h"), periods=ROWS, freq="h"), run=1 + ROW // 128)
    read = Read(tmp_path, table)
    serials = (table["stamp"] - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    ways = {
        "german.csv": lambda to: table.to_csv(
            to, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False
        ),
        "american.tsv": lambda to: table.to_csv(to, sep="\t", date_format="%m/%d/%Y %I:%M %p"),
        "serials.csv": lambda to: table.assign(stamp=serials.round(6)).to_csv(to, index=False),
        "capitals.csv": lambda to: table.rename(columns=str.upper).to_csv(
            to, encoding="utf-8-sig", index=False
        ),
        "book.xlsx": lambda to: table.to_excel(to, index=False),
        "indexed.parquet": lambda to: table.set_index("stamp").tz_localize("Asia/Tokyo").to_parquet(to),
        "lines.jsonl": lambda to: table.to_json(to, orient="records", lines=True, date_format="iso"),
    }
    for name, write in ways.items():
        write(tmp_path / name)
        opened = open_domains(
            DataConfig(str(tmp_path / name), str(tmp_path / "0.csv"), window=WINDOW, decimal="")
        )
        model = choose_model(ModelChoices(), opened, opened.data)
        new = open_samples(tmp_path / name, "input", read.data)
        for chunks in (
            opened["source"].chunks(model),
            opened["target"].chunks(model),
            new.chunks(read.model),
        ):
            assert np.array_equal(next(chunks), EXPECTED), name


def model_of(folder, source, target):
    source.to_csv(folder / "old.csv", index=False)
    target.to_csv(folder / "new.csv", index=False)
    places = {"source": folder / "old.csv", "target": folder / "new.csv"}
    return train(drafted("linear", places, data_keys={"window": WINDOW}))


def test_a_model_keeps_its_rate_for_new_data(tmp_path):
    model = model_of(tmp_path, shaft(100, 30).rename(columns={"time": "time_s"}), shaft(50, 30, seed=1))
    assert Config.from_dict(model.config.to_dict()).data.time_step == 0.02
    for rate in (25, 50, 100, 333):
        table = shaft(rate, 10.24, seed=2)
        assert evaluate(model, table).accuracy == 1
        served = Served(model).predict(table.drop(columns="label"))
        assert served["label"].tolist() == (["slow"] * 4 + ["fast"] * 4) * 4
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    facts = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    assert (facts["time_step"], facts["time_unit"], facts["shape"]) == (0.02, "s", [1, 16])
    with pytest.raises(InputError, match="a row for every 25 of the model's steps"):
        model.predict(shaft(2, 30))


def test_drift_sees_codes_arrive_and_takes_a_faster_rate_for_no_change(tmp_path):
    old, new, later = (shaft(100, 60, 0.2, seed) for seed in range(3))
    model = model_of(tmp_path, old, new)
    coded = later.assign(shake=later["shake"].mask(np.random.default_rng(0).random(6000) < 0.04, -9999))
    assert not drift(model, later, reference=new).shifted
    assert drift(model, coded, reference=new).columns == ["shake"]
    for dead in (-9999, np.nan):
        assert drift(model, later.assign(shake=dead), reference=new).columns == ["shake"]
    with pytest.raises(InputError, match="has no value in 'shake'"):
        model.predict(later.assign(shake=np.nan))
    fast = shaft(400, 60, 0.4, 3)  # with the same noise in each hertz
    assert not drift(model, fast, reference=shaft(200, 60, 0.2 * 2**0.5, 4)).shifted


def test_a_model_without_a_rate_takes_the_rows_as_they_are(tmp_path):
    model = model_of(tmp_path, SHAFT, SHAFT)
    stored = replace(model, config=replace(model.config, data=replace(model.config.data, time_step=None)))
    uneven = SHAFT.assign(time=np.random.default_rng(0).uniform(0.01, 0.03, ROWS).cumsum())
    assert np.array_equal(stored.probabilities(uneven), model.probabilities(SHAFT))


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize(("level", "unit"), [(0, 1e-13), (1e7, 0.2)])
def test_tiny_units_and_large_offsets_are_learnt_and_exported(level, unit, is_long, tmp_path):
    table = shaft(100, 30.72)
    table = table.assign(
        shake=level + unit * table["shake"], warmth=np.random.default_rng(0).normal(20, 1, 3072)
    )
    x = table[["shake", "warmth"]].to_numpy().reshape(-1, WINDOW, 2).transpose(0, 2, 1)
    labels = table["label"].to_numpy(str)[::WINDOW]
    if is_long:
        model = model_of(tmp_path, table, table)
    else:
        model = train(
            drafted("linear", dict.fromkeys(("source", "target"), save(tmp_path / "x.npz", x, labels)))
        )
    encoded = next(model.read(table if is_long else x)).encoded[:, 0].ravel()
    assert np.corrcoef(encoded, shaft(100, 30.72)["shake"])[0, 1] > 0.99999
    assert (model.predict(x)["label"] == labels).all()
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    assert np.allclose(session.run(["probabilities"], {"series": x})[0], model.probabilities(x), atol=1e-3)
