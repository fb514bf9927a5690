import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch.nn import functional

from pretend_gpu import PretendGpu, runs_on_mps
from shiftune_models import InputError, Predictor, train
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.data import batches
from shiftune_models.inputs.images.backbones import BACKBONES
from shiftune_models.inputs.images.convolutional import digits
from shiftune_models.inputs.networks import build_encoder, fetch_backbone
from shiftune_models.nets import pretrained
from shiftune_models.nets.pretrained import Encoder, FrozenBody
from shiftune_models.nets.runtime import BlankParameters
from toys import config_for, same_weights, trained, trainer_for, write_timm_model

RGB = (3, 32, 32)


@pytest.fixture(scope="module")
def tiny_vit(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("hf")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    preset = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3, "size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(preset))
    return str(folder)


@pytest.mark.parametrize("name", [*BACKBONES, "test_resnet", "test_vit", "torchvision/squeezenet1_1"])
def test_each_kind_of_backbone_trains_and_reopens(name, images, tmp_path):
    config = config_for("dann", images, steps=2, model=ModelConfig(name, RGB), train={"batch_size": 2})
    expected = train(config, tmp_path / "model", device="cpu").probabilities(images["few"])
    assert np.array_equal(Predictor.load(tmp_path / "model", "cpu").probabilities(images["few"]), expected)


def test_frozen_features_are_timms_own(tiny_resnet):
    pixels = np.random.default_rng(0).integers(0, 256, (3, *RGB), dtype=np.uint8)
    encoder = build_encoder(*fetch_backbone(ModelConfig(tiny_resnet, RGB, pretrained=True, frozen=True)))
    theirs = timm.create_model("test_resnet").eval()
    theirs.load_state_dict(safetensors.torch.load_file(f"{tiny_resnet}/model.safetensors"))
    maps = theirs.forward_features((torch.tensor(pixels) / 255 - 0.4) / 0.3)
    assert encoder.encode(pixels) == pytest.approx(maps.mean((2, 3)).detach().numpy(), abs=1e-4)


def test_frozen_features_are_transformers_own(tiny_vit):
    import transformers

    pixels = np.random.default_rng(0).integers(0, 256, (3, *RGB), dtype=np.uint8)
    encoder = build_encoder(*fetch_backbone(ModelConfig(tiny_vit, RGB, pretrained=True, frozen=True)))
    theirs = transformers.ViTForImageClassification.from_pretrained(tiny_vit).vit
    hidden = theirs((torch.tensor(pixels) / 255 - 0.5) / 0.25).last_hidden_state
    assert encoder.encode(pixels) == pytest.approx(hidden[:, 0].detach().numpy(), abs=1e-4)


def test_blank_parameters_draw_nothing_and_leave_other_tensors_random():
    before = torch.get_rng_state()
    with BlankParameters():
        torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3), torch.nn.Conv2d(1, 2, 3))
        assert torch.equal(torch.get_rng_state(), before)
        assert torch.zeros(100).uniform_(1, 2).min() >= 1


@pytest.mark.parametrize("frozen", [False, True])
def test_a_model_opens_without_the_files_that_it_started_from(frozen, images, tiny_vit, tmp_path):
    start = shutil.copytree(tiny_vit, tmp_path / "start")
    model = ModelConfig(str(start), RGB, pretrained=True, frozen=frozen)
    made = train(config_for("dann", images, steps=2, model=model), tmp_path / "model", device="cpu")
    shutil.rmtree(start)
    opened = Predictor.load(tmp_path / "model", "cpu")
    assert np.array_equal(opened.probabilities(images["few"]), made.probabilities(images["few"]))


def test_features_are_computed_once_for_the_same_weights(images, tmp_path, monkeypatch):
    folder = write_timm_model(tmp_path / "net")
    config = config_for("dann", images, steps=2, model=ModelConfig(folder, RGB, pretrained=True, frozen=True))
    encoded, encode = [], FrozenBody.encode
    monkeypatch.setattr(
        FrozenBody, "encode", lambda self, rows: encoded.append(len(rows)) or encode(self, rows)
    )
    for method in ("dann", "cdan"):
        train(replace(config, method=method), cache=tmp_path / "cache", device="cpu")
    assert encoded == [240, 240]
    write_timm_model(tmp_path / "other", seed=1)
    (tmp_path / "other" / "model.safetensors").replace(tmp_path / "net" / "model.safetensors")
    train(config, cache=tmp_path / "cache", device="cpu")
    assert len(encoded) == 4


def test_fine_tuning_starts_from_the_weights_and_moves_them_more_slowly(images, tiny_resnet, tmp_path):
    config = config_for("dann", images, model=ModelConfig(tiny_resnet, RGB, pretrained=True))
    start = safetensors.torch.load_file(f"{tiny_resnet}/model.safetensors")["conv1.0.weight"]

    def moved(**params):
        trainer = trained(replace(config, params=params).ending_at(1), tmp_path)
        return (trainer.network.backbone.body.network.conv1[0].weight - start).norm().item()

    assert moved() == pytest.approx(0.1 * moved(backbone_lr_scale=1.0), rel=1e-2)
    assert moved() > moved(backbone_lr_scale=0.0) == 0


@pytest.mark.parametrize("batch_norm", ["per_domain", "joint", "none"])
def test_a_fine_tuned_step_runs_on_the_meta_device(batch_norm, images, tiny_resnet, tmp_path):
    model = ModelConfig(tiny_resnet, RGB, pretrained=True)
    trainer = trainer_for(config_for("dsn", images, model=model, batch_norm=batch_norm), tmp_path, "meta")
    trainer.steps_done = 10  # past the warm-up
    with PretendGpu() as gpu:
        assert trainer.step()["label_loss"].is_meta
    assert [name for name in gpu.operators if not runs_on_mps(name)] == []


def test_streamed_and_resident_data_train_alike(images, tmp_path, monkeypatch):
    config = config_for("dann", images, steps=4)
    streamed = trained(config, tmp_path)
    monkeypatch.setattr(batches, "_fits", lambda samples, device: True)
    assert same_weights(streamed.network, trained(config, tmp_path).network)


def test_missing_weights_are_an_error(tmp_path):
    folder = write_timm_model(tmp_path / "net")
    (tmp_path / "net" / "model.safetensors").unlink()
    for name in (folder, "test_resnet"):  # tests run with the hub offline
        with pytest.raises(InputError, match="Cannot get the weights"):
            fetch_backbone(ModelConfig(name, RGB, pretrained=True))


def test_an_unknown_backbone_or_layer_is_refused_by_name(images, tmp_path):
    with pytest.raises(InputError, match="Unknown backbone 'resnet5O'"):
        fetch_backbone(ModelConfig("resnet5O", RGB))
    with pytest.raises(InputError, match=r"Unknown layer 'conv9'.*conv1, conv2, features"):
        trainer_for(config_for("dann", images, discriminator_layer="conv9"), tmp_path)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [(28, 28), (32, 32), (28, 20), (48, 48)])
def test_the_digit_network_is_convolution_pooling_and_relu(size, training):
    network = digits((1, *size), Recipe(batch_norm="none")).double().train(training)
    expected = images = torch.randn(2, 1, *size, dtype=torch.float64)
    for layer in (network["conv1"][0], network["conv2"][0]):
        expected = functional.max_pool2d(functional.conv2d(expected, layer.weight, layer.bias).relu(), 2)
    torch.testing.assert_close(network(images)["conv2"], expected)


@pytest.mark.parametrize(("long", "error", "batches"), [(0, 0, 1), (0, 1, 3), (1000, 0, 3)])
def test_onnx_runtime_takes_over_long_work_if_it_agrees(long, error, batches, monkeypatch):
    monkeypatch.setattr(pretrained, "_LONG_SECONDS", long)
    network, seen = torch.nn.Linear(4, 2), []
    weights = safetensors.torch.save(network.state_dict())
    encoder = FrozenBody(ModelConfig("own", (4,), frozen=True), weights, lambda model: network)
    on_torch = encoder.encode_batch
    monkeypatch.setattr(
        encoder, "encode_batch", lambda rows: seen.append(len(rows)) or on_torch(rows) + error
    )
    samples = np.random.default_rng(0).random((2 * pretrained.ENCODER_ROWS + 7, 4), np.float32)
    found = encoder.encode(samples)
    assert len(seen) == batches
    assert found == pytest.approx(Encoder.encode(encoder, samples), abs=1e-5)
