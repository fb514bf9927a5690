"""Fine-tuning a scene's backbone with a mean teacher."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import scene_toys
from pretend_gpu import PretendGpu
from shiftune_models import Predictor, train
from toys import drafted, same_weights, trainer_for

TINY = {"backbone": "tiny", "image_size": 64, "frozen": False}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    source, target, _ = scene_toys.write_pair(tmp_path_factory.mktemp("pair"))
    found = drafted("matched", {"source": source, "target": target}, 10, TINY, decoder_width=16)
    return replace(found, train=replace(found.train, batch_size=4))


def test_the_teacher_is_a_running_mean_of_a_backbone_that_learns(config, tmp_path):
    learner = trainer_for(replace(config, params=config.params | {"teacher_decay": 0.05}), tmp_path)
    before = next(learner.pyramid.parameters()).clone()
    learner.step()
    after, mean = (next(network.pyramid.parameters()) for network in (learner.student, learner.teacher))
    assert (after - before).abs().max() > 1e-4
    torch.testing.assert_close(mean, 0.05 * before + 0.95 * after, atol=1e-6, rtol=0)


def test_it_resumes_exactly_and_reopens(config, tmp_path):
    whole, resumed = (trainer_for(config, tmp_path) for _ in range(2))
    for report in whole.run():
        assert ("teacher_loss" in report.curves) == (report.step > 5)
        if report.step == 6:
            resumed.restore(whole.checkpoint())
    assert [report.step for report in resumed.run()] == [7, 8, 9, 10]
    assert same_weights(whole.teacher, resumed.teacher)
    Predictor(whole.config, whole.task, whole.model).save(tmp_path / "model")
    opened, rows = Predictor.load(tmp_path / "model", "cpu"), whole.target.scenes[:2]
    assert [*opened.infer(rows)] == [*whole.model.infer(rows).outputs]


def test_the_baseline_has_no_teacher(config, tmp_path):
    assert all(
        set(x.curves) == {"label_loss", "lr"}
        for x in trainer_for(replace(config, method="source_only"), tmp_path).run()
    )


def test_a_step_never_waits_for_the_device(config, tmp_path):
    learner = trainer_for(replace(config, method="dann"), tmp_path, "meta")
    with PretendGpu():
        assert {value.device.type for value in learner.step().values()} == {"meta"}


def test_the_teacher_adapts_it_to_a_grainy_target(config, tmp_path):
    random = np.random.default_rng(0)
    scenes = [scene_toys.scene((2, number)) for number in range(16)]
    grainy = [
        (pixels + random.normal(0, 100, pixels.shape)).clip(0, 255).astype(np.uint8) for pixels, _ in scenes
    ]
    for number, pixels in enumerate(grainy):
        scene_toys.save(pixels, tmp_path / "target" / f"{number:02}.png")
    config = replace(config.stretched(100), data=replace(config.data, target=str(tmp_path / "target")))

    def overlap(weight):
        model = train(replace(config, params=config.params | {"lambda_teacher": weight}), device="cpu")
        found = np.array([mask.array() for mask in model.probabilities(tmp_path / "target")])
        truth = np.array([mask for _, mask in scenes])
        return (found & truth).sum() / (found | truth).sum()

    untaught, taught = overlap(0.0), overlap(1.0)
    assert taught > untaught + 0.03 > 0.5
