"""Images deeper than 8 bits keep their levels, and a sample gets one answer in any batch."""

import json
from dataclasses import replace

import imagecodecs
import numpy as np
import onnxruntime
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from shiftune_models import Predictor, export, train
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig, PixelRange
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.images.pixels import as_floats
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.serving import Served
from toys import config_for, opened_for, save, shapes

RAMP = np.linspace(0, 1, 1024).reshape(32, 32)
COLOURED = np.stack([RAMP, RAMP.T, 1 - RAMP], -1)
PLAIN = ModelConfig("digits", (1, 32, 32))


def write(place, *images, form="tif"):
    if form == "npz":
        return save(place.with_suffix(".npz"), np.stack(images))
    place.mkdir()
    for number, image in enumerate(images):
        if form == "png":
            (place / f"{number}.png").write_bytes(imagecodecs.png_encode(image))
        else:
            tifffile.imwrite(place / f"{number}.tif", image, compression="lzw")
    return str(place)


def encoded(samples, model):
    return as_floats(np.concatenate(list(samples.chunks(model))))


def read(*places):
    opened = {
        role: open_samples(place, role) for role, place in zip(("source", "target"), places, strict=False)
    }
    model = choose_model(ModelChoices(), opened, DataConfig(*places))
    return model, *(encoded(samples, model) for samples in opened.values())


@pytest.mark.parametrize("form", ["png", "tif", "npz"])
@pytest.mark.parametrize("picture", [RAMP, COLOURED], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_16_bit_files_keep_the_levels_of_their_data(bits, picture, form, tmp_path):
    white = 2**bits - 1
    model, found = read(write(tmp_path / "a", np.uint16((0.9 * picture * white).round()), form=form))
    assert model.pixel_ranges == (PixelRange("uint16", 0, white),)
    assert np.allclose(found[0], 0.9 * np.atleast_3d(picture).transpose(2, 0, 1), atol=0.6 / white)


@pytest.mark.parametrize("form", ["tif", "npz"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("int32", 0, 2**20 - 1), ("uint32", 0, 2**32 - 1), ("int16", -1024, 3071), ("int8", -128, 127)),
        *(("float32", 0, 1), ("float16", 0, 1), ("float64", 0, 255), ("float32", 0, 4095)),
        *(("float32", 280, 310), ("float32", -50, 50), ("float32", 0, 1e-6)),
    ],
)
def test_signed_wide_and_float_pixels_span_black_to_white(dtype, black, white, form, tmp_path):
    _, found = read(write(tmp_path / "a", (black + RAMP * (white - black)).astype(dtype), form=form))
    assert np.allclose(found[0, 0], RAMP, atol=0.005)


@pytest.mark.parametrize(
    ("dtype", "white", "stray"),
    [("uint16", 4095, 65535), ("float32", 1, 1e4), ("float32", 1, -9999), ("float32", 255, np.nan)],
)
def test_a_stray_pixel_does_not_set_the_range(dtype, white, stray, tmp_path):
    image = (RAMP * white).astype(dtype)
    image[5, 5] = stray
    _, found = read(write(tmp_path / "a", image, image))
    assert np.allclose(found[0, 0, 6:], RAMP[6:], atol=0.001) and np.abs(found).max() <= 16


@pytest.mark.parametrize(
    "target", [("uint16", 4095), ("uint16", 65535), ("float32", 255), ("float32", 1), ("uint8", 255)]
)
@pytest.mark.parametrize("source", [("uint8", 255), ("float32", 1), ("int64", 255)])
def test_domains_of_different_depths_come_out_alike(source, target, tmp_path):
    pairs = zip("ab", (source, target), strict=True)
    places = [
        write(tmp_path / name, (RAMP * white).astype(kind), form="npz") for name, (kind, white) in pairs
    ]
    assert np.allclose(read(*places)[1:], RAMP, atol=0.005)


def test_a_darker_domain_of_the_same_type_stays_darker(tmp_path):
    _, dark, bright = read(*(write(tmp_path / str(peak), np.uint16(RAMP * peak)) for peak in (1000, 4000)))
    assert (dark.max(), bright.max()) == pytest.approx((1000 / 4095, 4000 / 4095))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_upright_and_laid_on_white(orientation, tmp_path):
    rgba = np.uint8(255 * np.dstack([COLOURED, RAMP > 0.3]))
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.uint16(rgba.transpose(2, 0, 1)) * 257,
        photometric="rgb",
        planarconfig="separate",
        extratags=tags,
    )
    picture = Image.fromarray(rgba)
    picture.getexif()[274] = orientation
    ImageOps.exif_transpose(picture).save(tmp_path / "b.png")
    assert np.allclose(*read(str(tmp_path / "a.tif"), str(tmp_path / "b.png"))[1:], atol=1e-6)


@pytest.mark.parametrize("form", ["tif", "npz"])
def test_the_store_tells_ranges_apart(form, tmp_path):
    samples, store = (
        open_samples(write(tmp_path / "a", np.uint16(RAMP * 1023), form=form), "source"),
        ArrayStore(tmp_path),
    )
    for white in (1023, 4095):
        model = replace(PLAIN, pixel_ranges=(PixelRange("uint16", 0, white),))
        assert store.open(store.prepare(samples, model).digest).max() == pytest.approx(1023 / white)


def test_a_model_without_a_range_reads_what_it_did(images, tmp_path):
    assert not train(config_for("dann", images, steps=1), device="cpu").config.model.pixel_ranges
    deep = np.uint16(RAMP * 65535)
    assert np.array_equal(
        encoded(open_samples(write(tmp_path / "a", deep), "input"), PLAIN)[0, 0],
        (deep >> 8) / np.float32(255),
    )
    mixed = write(tmp_path / "b", RAMP, RAMP * 255, RAMP * 40, RAMP * 5 - 2, form="npz")
    expected = [RAMP, RAMP, RAMP * 40 / 255, RAMP * 5 - 2]
    assert np.allclose(encoded(open_samples(mixed, "input"), PLAIN)[:, 0], expected, atol=1e-6)


def test_a_baseline_keeps_the_range_that_the_search_measured_on_the_target(images, tmp_path):
    data = images | {"target": write(tmp_path / "a", np.uint16(RAMP * 4095))}
    config = config_for("source_only", data, steps=1)
    config = replace(config, model=opened_for(config.data, config.model)[1])
    assert train(config, device="cpu").config.model.pixel_ranges == (PixelRange("uint16", 0, 4095),)


@pytest.fixture(scope="module", params=[("uint16", 4095), ("float32", 255), ("int16", -3000), ("uint8", 255)])
def deployed(request, tmp_path_factory):
    """A stored model of an 8-bit source and a deeper target, and samples from dark to bright."""
    (dtype, white), folder = request.param, tmp_path_factory.mktemp("deep")
    x = (shapes(60, 1)[0] / 255 * white * np.geomspace(0.02, 1, 60)[:, None, None]).astype(dtype)
    data = {"source": save(folder / "source.npz", *shapes(60, 0)), "target": save(folder / "target.npz", x)}
    train(config_for("dann", data, steps=10), folder / "model", device="cpu")
    model = Predictor.load(folder / "model")
    return model, onnxruntime.InferenceSession(export(model, folder / "m.onnx")), x, model.probabilities(x)


@settings(max_examples=10)
@given(rows=st.lists(st.integers(0, 59), min_size=1, max_size=5))
def test_predict_onnx_and_the_served_model_agree_whatever_the_batch(deployed, rows):
    model, session, x, expected = deployed
    assert np.allclose(model.probabilities(x[rows]), expected[rows], atol=1e-5)
    for request in (x[rows], x[rows].tolist()):
        assert np.allclose(Served(model).predict(request)["confidence"], expected[rows].max(1), atol=1e-4)
    facts = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    scale = facts.get("scales", [{"subtract": 0, "divide_by": 255, "clip": (0, 1)}])[-1]
    batch = np.float32((x[rows, None] - scale["subtract"]) / scale["divide_by"]).clip(*scale["clip"])
    assert np.allclose(session.run(["probabilities"], {"images": batch})[0], expected[rows], atol=1e-4)


def test_the_range_is_measured_where_some_samples_have_no_label(tmp_path):
    x, y = shapes(30, 0)
    source = save(tmp_path / "a.npz", x.astype(np.uint16) * 16, np.where(np.arange(30) < 3, np.nan, y))
    opened = open_domains(DataConfig(source))
    assert [own.white for own in choose_model(ModelChoices(), opened, opened.data).pixel_ranges] == [4095]
