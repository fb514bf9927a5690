"""A backbone gives its library's own features, or is refused."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional
from torchvision import models

from shiftune_models import Config, InputError, Predictor, export, train
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.inputs.images import libraries
from shiftune_models.inputs.images.folders import ImageFolder
from shiftune_models.inputs.images.libraries import describe_backbone
from shiftune_models.inputs.images.pixels import resized
from shiftune_models.inputs.images.preprocessing import measure_preprocessing
from shiftune_models.inputs.networks import build_encoder, fetch_backbone, find_backbone
from shiftune_models.nets import checks
from shiftune_models.nets.factory import FACTORIES, build_own
from shiftune_models.nets.normalisation import ByDomain
from shiftune_models.nets.pretrained import Body
from shiftune_models.serving import _load_pyfunc
from shiftune_models.training.resolution import settings_for
from toys import config_for, trainer_for

RGB = (3, 32, 32)
PHOTO = Image.fromarray(np.random.default_rng(1).integers(0, 256, (9, 13, 3), np.uint8)).resize((83, 58))
SQUARE = {"height": 32, "width": 32}
VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT |= {"image_size": 32, "patch_size": 8}
# The model, its config, its processor, and that processor's settings.
TINY = {
    "mae": ("ViTMAE", VIT, "ViT", {"size": SQUARE}),
    "ijepa": ("IJepa", VIT, "ViT", {"size": SQUARE}),
    "mobilevit": (
        "MobileViT",
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1},
        "MobileViT",
        {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}},
    ),
    "efficientnet": (
        "EfficientNet",
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
        "EfficientNet",
        {"size": {"height": 40, "width": 40}, "crop_size": SQUARE, "resample": 0, "include_top": True},
    ),
    "levit": (
        "Levit",
        {"image_size": 64, "hidden_sizes": [16, 32, 48], "depths": [1, 1, 1], "key_dim": [4, 4, 4]},
        "Levit",
        {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}},
    ),
    "swin": (
        "Swin",
        {"image_size": 32, "patch_size": 2, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]}
        | {"window_size": 4},
        "ConvNext",
        {"size": {"shortest_edge": 32}, "crop_pct": 0.8},
    ),
}


def saved(name, folder):
    """A library's model and processor, which are also saved in the folder."""
    kind, sizes, processing, settings = TINY[name]
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(getattr(transformers, f"{kind}Config")(**sizes))
    for layer in model.modules():  # as they start, some pass next to nothing on
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
            layer.reset_parameters()
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    processor = getattr(transformers, f"{processing}ImageProcessor")(**settings)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def pretrained(folder, frozen=True, **facts):
    side = describe_backbone(str(folder))[0].image_size
    return ModelConfig(str(folder), (3, side, side), True, frozen, **facts)


@pytest.mark.parametrize("name", TINY)
def test_a_photos_features_are_transformers_own(name, tmp_path):
    theirs, processor = saved(name, tmp_path / "net")
    theirs.config.mask_ratio = 0.0
    outputs = theirs(**processor(PHOTO, return_tensors="pt"))
    tokens = outputs.last_hidden_state
    expected = tokens[:, 0] if name == "mae" else tokens.mean(1) if name == "ijepa" else outputs.pooler_output
    model, weights = fetch_backbone(pretrained(tmp_path / "net"))
    PHOTO.save(tmp_path / "photo.png")
    (pixels,) = ImageFolder(tmp_path / "photo.png").chunks(model)
    encoder = build_encoder(model, weights)
    found, other = encoder.encode(pixels), encoder.encode(pixels[:, ::-1].copy())
    assert np.array_equal(found, encoder.encode(pixels))
    assert abs(found - expected.detach().numpy()).max() < 0.02 * abs(found - other).max()


@pytest.mark.parametrize(
    "transform",
    [
        timm.data.create_transform(48, crop_pct=0.9, interpolation="bicubic"),
        timm.data.create_transform(48, crop_pct=0.9, crop_mode="squash"),
        timm.data.create_transform(48, crop_pct=1.0, crop_mode="border"),
        timm.data.create_transform(48, crop_pct=1.15),
        models.ResNet50_Weights.DEFAULT.transforms(),
    ],
    ids=["centre", "squash", "border", "padded", "torchvision"],
)
def test_a_photo_is_framed_as_timm_and_torchvision_frame_it(transform):
    found = measure_preprocessing(transform, rounds_down=False)
    mean, std = (np.array(found[key])[:, None, None] for key in ("mean", "std"))
    for photo in (PHOTO, PHOTO.rotate(90, expand=True)):
        pixels, shape = np.array(photo).transpose(2, 0, 1)[None], (3, *[found["image_size"]] * 2)
        expected = transform(photo).numpy() * std + mean
        assert resized(pixels, shape, found["framing"])[0] / 255 == pytest.approx(expected, abs=0.01)
        assert abs(resized(pixels / np.float32(255), shape, found["framing"])[0] - expected).mean() < 0.005


def test_preprocessing_that_cannot_be_followed_is_refused(tiny_resnet, monkeypatch):
    usual = timm.data.create_transform(32)
    monkeypatch.setattr(timm.data, "create_transform", lambda **_: lambda image: usual(image.rotate(20)))
    with pytest.raises(InputError, match=r"as timm does \(it does more than resize"):
        describe_backbone(tiny_resnet)


@pytest.mark.parametrize("frozen", [False, True])
def test_preprocessing_holds_in_training_and_wherever_the_model_goes(frozen, images, tmp_path):
    _, processor = saved("mobilevit", tmp_path / "net")
    config = config_for("dann", images, steps=1, model=pretrained(tmp_path / "net", frozen))
    made = train(config, tmp_path / "model", device="cpu")
    model, read = Predictor.load(tmp_path / "model", "cpu"), []
    body = model.encoder.body if frozen else model.model.network.backbone.body
    hook = body.network.model.register_forward_pre_hook(
        lambda _, a, given: read.append(given), with_kwargs=True
    )
    expected = model.probabilities([PHOTO])
    hook.remove()
    theirs = processor(PHOTO, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(read[0]["pixel_values"], theirs, atol=0.005, rtol=0)
    assert np.array_equal(made.probabilities([PHOTO]), expected)
    served = _load_pyfunc(str(tmp_path / "model")).predict(np.array(PHOTO)[None])
    assert served["confidence"][0] == pytest.approx(expected.max(), abs=1e-6)
    trainer = trainer_for(config, tmp_path)
    first = Image.fromarray(np.load(images["source"])["x"][0]).convert("RGB")
    wanted = (processor(first, return_tensors="np")["pixel_values"][:, ::-1] * 255).round()
    assert abs(trainer._labelled._samples - wanted).max((1, 2, 3)).min() <= 1


def test_onnx_answers_as_predict_does_when_it_is_fed_as_the_manual_shows(images, tmp_path, monkeypatch):
    saved("mae", tmp_path / "net")  # with MobileViT's preprocessing: that network takes long to export
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 40}, crop_size=SQUARE)
    processor.save_pretrained(tmp_path / "net")
    model = train(config_for("dann", images, steps=1, model=pretrained(tmp_path / "net")), device="cpu")
    export(model, tmp_path / "model.onnx")
    PHOTO.save(tmp_path / "photo.jpg", "PNG")
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs" / "production.md").read_text().split("## ONNX")[1]
    exec(manual.split("```python")[1].split("```")[0], found := {})
    assert found["framing"]["zoom"] == 1.25
    assert found["probabilities"] == pytest.approx(model.probabilities([PHOTO]), abs=2e-3)


def test_an_earlier_config_and_its_model_read_images_as_they_did(images, tmp_path, caplog):
    theirs, _ = saved("mobilevit", tmp_path / "net")
    earlier = pretrained(tmp_path / "net", architecture={"library": "transformers", "width": 8})
    stored = config_for("dann", images, steps=1, model=earlier).to_dict() | {"version": 1}
    del stored["model"]["kind"]
    train(Config.from_dict(stored), tmp_path / "model", device="cpu")
    assert "A new search uses its library's own preprocessing" in caplog.text
    model = Predictor.load(tmp_path / "model", "cpu")
    assert not Config.from_dict(model.config.to_dict()).model.network.checked
    mean, std = (torch.tensor(model.config.model.architecture[key])[:, None, None] for key in ("mean", "std"))
    pixels = torch.tensor(np.array(PHOTO)).permute(2, 0, 1)[None]
    whole = functional.interpolate(pixels, 64, mode="bilinear", antialias=True)
    features = theirs((whole / 255 - mean) / std).pooler_output.detach().numpy()
    assert model.probabilities([PHOTO]) == pytest.approx(model.model.infer(features).outputs, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "side", "sizes"),
    [
        ("levit_128s", 64, {"depth": (1, 1, 1)}),
        ("efficientvit_m0", 224, {"depth": (1, 1, 1)}),
    ],
)
def test_each_domain_has_its_own_batch_statistics_in_flattened_rows(name, side, sizes):
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=0, img_size=side, **sizes)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_parameters()  # timm starts some at zero, which hides whole blocks
    source, target = torch.rand(3, 3, side, side), torch.rand(4, 3, side, side) + 1
    expected = torch.cat([network(source), network(target)])
    body = Body(network, (3, side, side), None, "per_domain")
    for norm in body.modules():
        if isinstance(norm, ByDomain):
            norm.source_rows, norm.rows = 3, 7
    torch.testing.assert_close(body(torch.cat([source, target]))["pooled"], expected, atol=1e-3, rtol=1e-3)


def test_levit_trains_with_batch_norm_for_each_domain(images, tmp_path):
    saved("levit", tmp_path / "net")
    trainer = trainer_for(config_for("dann", images, model=pretrained(tmp_path / "net", False)), tmp_path)
    assert trainer.recipe.batch_norm == "per_domain"
    inputs, network = trainer.batch(0).inputs, trainer.network
    torch.testing.assert_close(
        network(inputs, 8).features[8:], network(inputs[8:]).features, atol=1e-3, rtol=0
    )


def test_swins_stages_are_its_librarys_feature_maps(tmp_path):
    images, sizes = torch.rand(2, *RGB), {"depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
    # The first stage is a cube, of 16 channels at 16 x 16.
    network = timm.models.SwinTransformer(32, 2, embed_dim=16, num_classes=0, **sizes)
    found = Body(network, RGB, None).eval()(images)
    expected = network.forward_intermediates(images, intermediates_only=True)
    torch.testing.assert_close([found["stage1"], found["stage2"]], expected)

    theirs, _ = saved("swin", tmp_path)
    found = build_encoder(*fetch_backbone(pretrained(tmp_path))).body(images)
    outputs = theirs(images, output_hidden_states=True, output_hidden_states_before_downsampling=True)
    assert [maps.shape[1:] for maps in found.values()] == [(8, 16, 16), (16, 8, 8), (16,)]
    torch.testing.assert_close(found["stage2"], outputs.reshaped_hidden_states[-1])


class Faulty(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.norm = fault, nn.BatchNorm1d(2)
        self.register_buffer("shift", torch.rand(8) * (fault == "unsaved"), persistent=False)

    def forward(self, rows):
        if self.fault == "time_major":
            steps = self.norm(rows.view(-1, 4, 2).transpose(0, 1).reshape(-1, 2))
            return steps.view(4, -1, 2).transpose(0, 1).flatten(1)
        rows = functional.dropout(rows, 0.5 * (self.fault == "random")) + self.shift
        return rows - rows.mean() if self.fault == "centred" else rows


@pytest.fixture
def faulty(monkeypatch):
    monkeypatch.setitem(FACTORIES, "own:faulty", Faulty)

    def fetch(fault, **facts):
        architecture = {"library": "factory", "name": "own:faulty", "args": {"fault": fault}}
        return build_own(ModelConfig("own:faulty", (8,), architecture=architecture | facts), "")[0]

    return fetch


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("random", "at each call"), ("centred", "others in its batch"), ("unsaved", "built again")],
)
def test_an_unsound_backbone_is_refused_with_the_cause_unless_it_is_in_use(fault, cause, faulty, caplog):
    with pytest.raises(InputError, match=cause):
        faulty(fault)
    assert not faulty(fault, checked=False).network.checked
    assert cause in caplog.text


def test_batch_norms_that_cannot_tell_the_domains_apart_are_shared(faulty, caplog):
    assert settings_for("dann", faulty("none"))["batch_norm"].default == Recipe().batch_norm
    shared = find_backbone(faulty("time_major")).recipe["batch_norm"]
    assert (shared.default, shared.search) == ("joint", None)
    assert "batch_norm cannot be per_domain" in caplog.text


def test_a_librarys_backbone_is_checked_once_and_not_by_trials(images, tiny_resnet, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(libraries, "checked", lambda *given: calls.append(1) or checks.checked(*given))
    model = pretrained(tiny_resnet, frozen=False)
    predictor = train(config_for("dann", images, steps=1, model=model), tmp_path / "model", device="cpu")
    Predictor.load(tmp_path / "model", "cpu")
    assert calls == [1] and predictor.config.model.network.checked
