"""What can be shown of Apple's GPU without one. Each method's operators are in its contract."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from pretend_gpu import PretendGpu, runs_on_mps
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inputs import KINDS
from shiftune_models.methods.losses import shrunk
from shiftune_models.nets import runtime
from shiftune_models.training.gradient import checkpoints
from toys import config_for, trainer_for

MPS = torch.device("mps")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x[0, 0] @ torch.ones(4, 4),
        lambda x: functional.linear(x, torch.ones(4, 4)),
        lambda x: functional.conv2d(x, torch.ones(1, 1, 3, 3)),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: x.double(),
    ],
    ids=["mm", "linear", "conv2d", "index_select", "float64"],
)
def test_the_pretend_gpu_refuses_what_a_real_one_would(mistake):
    with PretendGpu(), pytest.raises(AssertionError, match=r"on the CPU|float64"):
        mistake(torch.ones(2, 1, 4, 4, device="meta"))


def test_mps_has_the_kernels_of_augmentation_and_of_the_fused_optimisers():
    with PretendGpu() as gpu:
        for augment in KINDS["images"].augmentations.transforms.values():
            augment(torch.ones(2, 3, 8, 8, device="meta"))
    names = [*gpu.operators, "_fused_sgd_", "_fused_adam_", "_fused_adamw_", "cudnn_convolution"]
    assert [name for name in names if not runs_on_mps(name)] == ["cudnn_convolution"]


@pytest.mark.parametrize("size", [(224, 224), (72, 65), (128, 64)])
def test_dsn_shrinks_images_as_adaptive_pooling_does(size):
    images = torch.rand(2, 3, *size)
    torch.testing.assert_close(shrunk(images, (64, 64)), functional.adaptive_avg_pool2d(images, 64))


@pytest.mark.parametrize("method", ["dsn", "l2t_ww"])
def test_nothing_is_channels_last_there(method, images, tiny_resnet, teacher, monkeypatch, tmp_path):
    model = ModelConfig(tiny_resnet, (3, 32, 32), teachers=(teacher,) * (method == "l2t_ww"))
    config = config_for(method, images, steps=2, model=model)
    expected = list(trainer_for(config, tmp_path).run())
    monkeypatch.setattr(runtime, "_ROW_MAJOR_DEVICES", ("cpu",))
    trainer, seen = trainer_for(config, tmp_path), []
    for layer in trainer.method.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.Conv2d):
            layer.register_forward_hook(lambda _, inputs, output: seen.extend([*inputs, output]))
    for found, usual in zip(trainer.run(), expected, strict=True):
        assert found.curves["label_loss"] == pytest.approx(usual.curves["label_loss"], abs=0.02)
    assert seen and all(x.is_contiguous() for x in [*seen, *trainer.method.parameters()])


def test_a_run_has_its_own_random_stream_there(monkeypatch):
    generator = torch.Generator().manual_seed(5)
    before = generator.get_state()
    monkeypatch.setattr(torch.mps, "_get_default_mps_generator", lambda: generator)
    stream, drawn = runtime.RandomStream(3, MPS), []
    for _ in range(2):
        with stream.active():
            drawn.append(torch.rand(1, generator=generator))
    assert torch.equal(torch.cat(drawn), torch.rand(2, generator=torch.Generator().manual_seed(3)))
    assert torch.equal(generator.get_state(), before)


def test_a_checkpoint_from_another_kind_of_gpu_keeps_this_ones_stream():
    theirs, ours = (runtime.RandomStream(seed, torch.device("cpu")) for seed in range(2))
    theirs.states.append(torch.zeros(16, dtype=torch.uint8))
    ours.states.append(own := torch.ones(44, dtype=torch.uint8))
    checkpoints.load(checkpoints.save(1, nn.ReLU(), [], theirs), nn.ReLU(), [], ours)
    assert torch.equal(ours.states[0], theirs.states[0]) and ours.states[1] is own


def test_bf16_is_its_own_and_only_on_request():
    assert not runtime.has_bf16(MPS)
    with runtime.in_bf16(MPS, True):
        assert (torch.is_autocast_enabled("mps"), torch.is_autocast_enabled("cpu")) == (True, False)
        with runtime.in_bf16(MPS, False):
            assert not torch.is_autocast_enabled("mps")
