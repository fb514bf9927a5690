"""Series: telling them from images, cutting a long table, and their features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal

from shiftune_models import evaluate, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.splits import prepare_domains
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs.opening import open_domains
from shiftune_models.inputs.series.augmentation import harm_test, sensor_tilt
from shiftune_models.inputs.series.kernels import RandomKernels
from shiftune_models.inputs.series.networks import _Spectrum
from shiftune_models.serving import Served
from toys import drafted, save, shapes, waves

KEYS = {"window": 48, "time_column": "t", "group_column": "unit"}


def kind_found(folder, x, **keys):
    return open_domains(DataConfig(save(folder / "x.npz", x, np.arange(len(x)) % 2), **keys))["source"].kind


@pytest.mark.parametrize("shape", [(9, 128), (1, 1024), (3, 10), (14, 60)])
def test_few_long_channels_are_series(shape, tmp_path):
    assert kind_found(tmp_path, np.random.default_rng(0).normal(size=(6, *shape))) == "series"


def test_pictures_stay_images_on_any_scale(tmp_path):
    x = shapes(6, 0)[0]
    smooth = np.random.default_rng(0).normal(size=(6, 30, 40)).cumsum(1).cumsum(2)
    for each in (x, x / 255, x[:, :8], smooth):
        assert kind_found(tmp_path, each) == "images"


@pytest.mark.parametrize("shape", [(32, 32), (64, 500), (14, 30), (128, 9)])
def test_where_it_may_be_either_the_user_is_asked(shape, tmp_path):
    x = np.random.default_rng(0).normal(size=(6, *shape))
    with pytest.raises(InputError, match=r"grey images .* or series .* data\.kind"):
        kind_found(tmp_path, x)
    assert [kind_found(tmp_path, x, kind=name) for name in ("images", "series")] == ["images", "series"]


def long_table(units=3, seed=0, windows=12):
    """Each unit's windows, end to end."""
    x, y = waves(units * windows, seed)
    table = pd.DataFrame(x.transpose(0, 2, 1).reshape(-1, 3), columns=["a", "b", "c"]).astype(float)
    times = np.tile(np.arange(48 * windows) * 0.02, units).round(2)
    return table.assign(unit=np.repeat(range(units), 48 * windows), t=times, label=np.repeat(y, 48)), x, y


def config_of(folder, table, method="linear", **keys):
    table.to_csv(folder / "long.csv", index=False)
    return drafted(method, dict.fromkeys(("source", "target"), folder / "long.csv"), data_keys=KEYS | keys)


def windows_of(config):
    samples = open_domains(config.data, config.model)["source"]
    return samples, np.concatenate(list(samples.chunks(config.model)))


def test_a_long_table_in_any_order_gives_its_windows(tmp_path):
    table, x, y = long_table()
    samples, found = windows_of(config_of(tmp_path, table))
    assert np.array_equal(found, x) and samples.labels() == [*map(str, y)]
    assert samples.ids[:2] == ["47", "95"]
    dated = table.assign(t=pd.Timestamp("2024-01-13") + pd.to_timedelta((table["t"] * 50).round(), "h"))
    for other in (table.sort_values(["t", "unit"]), dated):
        assert np.array_equal(windows_of(config_of(tmp_path, other))[1], x)


def test_no_row_is_left_out_and_a_window_takes_the_class_of_most_rows(tmp_path):
    table, _, _ = long_table()
    samples, found = windows_of(config_of(tmp_path, table, window=50))
    assert len(found) == 3 * 12 and np.allclose(found[-1].T, table[["a", "b", "c"]][-50:])
    assert samples.labels()[:3] == ["0", "1", "2"]


@pytest.mark.parametrize("units", [1, 2, 6])
@pytest.mark.parametrize("stride", [None, 7])
def test_no_row_is_in_two_groups_or_on_both_sides_of_the_split(units, stride, tmp_path):
    table, _, _ = long_table(units, windows=30)
    table["a"], table["b"] = np.arange(len(table)) + 0.5, table["unit"] + 0.5
    config = config_of(tmp_path, table, window=20, stride=stride)
    store = ArrayStore(tmp_path / "store")
    source = prepare_domains(open_domains(config.data, config.model), config.data, config.model, store)[
        0
    ].source
    windows = store.open(source.digest)
    assert not np.ptp(windows[:, 1], axis=1).any()
    assert not np.intersect1d(windows[source.held_out, 0], windows[~source.held_out, 0]).size
    assert set(source.labels[source.held_out]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign(t=x["t"].mask(x.index == 0)), r"row 2, column 't': an empty cell is no time"),
        (lambda x: x.assign(unit=0).sample(frac=1, random_state=0), "is the time of another row too"),
        (lambda x: x.assign(unit=x.index // 36), "a window takes 48 steps, and most rows .* at most 36"),
    ],
)
def test_a_broken_table_is_refused_by_its_place(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        config_of(tmp_path, change(long_table()[0]))


def test_broken_arrays_are_refused(series, tmp_path):
    x, y = waves(30, 0)
    shorter = save(tmp_path / "shorter.npz", x[..., :40])
    with pytest.raises(InputError, match=r"40 steps, but the model reads 3 and 48"):
        train(drafted("linear", series | {"target": shorter}))
    with pytest.raises(InputError, match="needs the same length"):
        drafted(
            "linear",
            series
            | {"source": save(tmp_path / "ragged.npz", np.fromiter([x[0], x[1, :, :9]], object), y[:2])},
        )
    tiny = save(tmp_path / "tiny.npz", 1e-30 * x.astype(float), y)
    with pytest.raises(InputError, match=r"channel 0 has .* far off the scale"):
        train(drafted("linear", {"source": tiny, "target": tiny})).predict(1e12 * x)


def test_a_model_of_a_long_table_serves_tables_and_windows(tmp_path):
    table, x, _ = long_table()
    served = Served(train(config_of(tmp_path, table)))
    expected = served.predictor.predict(tmp_path / "long.csv")
    found = served.predict(table.drop(columns="label"))
    assert (
        found.index.tolist() == [*range(47, len(table), 48)]
        and found["id"].tolist() == expected["id"].tolist()
    )
    for each in (
        found,
        served.predict(x),
        served.predict(x.tolist()),
        served.predict(table.to_dict("records")),
    ):
        assert np.allclose(each["confidence"], expected["confidence"])


def test_the_spectrum_is_welchs():
    x = np.random.default_rng(0).normal(size=(2, 3, 1024)).astype(np.float32)
    window = signal.windows.hann(258)[1:-1]
    power = signal.welch(x, window=window, detrend=False, return_onesided=False)[1][..., :129]
    expected = np.log(power * np.square(window).sum() / 256 + 1e-3) / 2
    assert np.allclose(_Spectrum(1024)(torch.tensor(x)), expected, atol=1e-3)


def test_kernel_features_are_the_shares_above_their_thresholds():
    x, _ = waves(100, 0)
    (kernels := RandomKernels(x.shape[1:])).fit(x)
    state, found = kernels.state, kernels.extract(x).reshape(100, 6, 4, 84)
    scaled = (x[0] - state["mean"][0]) / state["deviation"][0]
    by_hand = sum(np.correlate(a, b) for a, b in zip(scaled, state["kernels"][0, 5], strict=True))
    assert found[0, 0, 2, 5] == pytest.approx(
        (by_hand - state["thresholds"][0, 2, 5]).clip(0, 1).mean(), abs=1e-5
    )
    assert np.allclose(found.mean(axis=(0, 1, 3)), [0.875, 0.625, 0.375, 0.125], atol=0.03)


@pytest.mark.parametrize("signal", ["time", "frequency", "both"])
def test_each_view_learns(signal, series):
    assert evaluate(train(drafted("dann", series, steps=80, signal=signal)), series["test"]).accuracy > 0.9


@pytest.mark.parametrize("shape", [(1, 2), (2, 7), (4, 3001)])
@pytest.mark.parametrize("method", ["dann", "linear"])
def test_windows_of_any_length_train(shape, method, tmp_path):
    place = save(tmp_path / "x.npz", np.random.default_rng(0).normal(size=(24, *shape)), np.arange(24) % 2)
    config = drafted(method, {"source": place, "target": place}, steps=2, data_keys={"kind": "series"})
    config = replace(config, params={"augmentation": "sensor_tilt"} if method == "dann" else {})
    assert np.isfinite(train(config).probabilities(place)).all()


def test_a_tilt_keeps_each_sensors_magnitude(monkeypatch):
    monkeypatch.setattr("shiftune_models.inputs.series.augmentation.sensor", lambda x: x)
    x = torch.randn(5, 6, 20)
    turned = sensor_tilt(x)
    assert not torch.allclose(turned, x, atol=1e-2)
    assert torch.allclose(
        turned.unflatten(1, (2, 3)).norm(dim=2), x.unflatten(1, (2, 3)).norm(dim=2), atol=1e-5
    )


def test_an_augmentation_that_erases_the_classes_is_found():
    labels = np.arange(300) % 2
    close = np.sin(np.arange(64) * (0.5 + 0.01 * labels[:, None, None])).astype(np.float32)
    close += np.random.default_rng(0).normal(0, 0.02, close.shape).astype(np.float32)
    assert harm_test(close, labels)("sensor")
    assert not harm_test(*waves(300, 0))("sensor")


def test_time_and_groups_are_found_and_are_no_channels(tmp_path):
    table, x, _ = long_table()
    config = config_of(tmp_path, table.assign(remark="fine"), time_column=None, group_column=None)
    assert (config.data.time_column, config.data.group_column) == ("t", "unit")
    assert np.array_equal(windows_of(config)[1], x)
    with pytest.raises(InputError, match="must not decide where the target's windows lie"):
        config_of(tmp_path, table, time_column=None, group_column="label")


def test_a_remaining_life_is_a_number_although_windows_end_on_few_values(tmp_path):
    table, _, _ = long_table()
    config = config_of(tmp_path, table.assign(label=np.tile(np.arange(576)[::-1], 3)))
    assert config.data.task == "regression" and windows_of(config)[0].labels()[:2] == ["528", "480"]


def test_a_request_with_a_list_for_each_channel_is_read_by_name(tmp_path):
    table, x, _ = long_table()
    served = Served(train(config_of(tmp_path, table)))
    request = pd.DataFrame({name: x[:, "abc".index(name)].tolist() for name in "cab"})
    pd.testing.assert_frame_equal(served.predict(request), served.predict(x))
