"""Teaching a decoder the target: by an ensemble's guesses, and by a few labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation

import box_toys
import scene_toys
from shiftune_models.arrays import ragged
from shiftune_models.configuration.config import Member
from shiftune_models.data.scenes import Scene
from shiftune_models.inference.models import load_model
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.training.refit.configs import refit_config
from shiftune_models.training.resolution import start_learner
from toys import drafted, trained

CPU = torch.device("cpu")
TINY = {"backbone": "tiny", "image_size": 64}
SMALL = {"crop": 48, "decoder_width": 32}
MEMBERS = Member(0, 1, "source_only", SMALL, 0), Member(1, 2, "matched", {**SMALL, "input_norm": "fixed"}, 1)


def masks(folder):
    """Return the places, and the target's pictures with labels that are drawn more widely."""
    source, target, _ = scene_toys.write_pair(folder, tint=0)
    scenes = [scene_toys.scene((1, number)) for number in range(12)]
    wide = [(pixels, Mask.of(binary_dilation(mask, iterations=3))) for pixels, mask in scenes]
    return {"source": source, "target": target}, wide


def boxes(folder):
    places = {
        name: box_toys.write_boxes(folder / name, seed=n) for n, name in enumerate(["source", "target"])
    }
    pictures, labels = box_toys.box_scenes(seed=1)
    wide = [replace(x, corners=(x.corners + np.array([-5, -5, 5, 5])).clip(0, [64, 48] * 2)) for x in labels]
    return places, list(zip(pictures, wide, strict=True))


@pytest.fixture(scope="module", params=[masks, boxes])
def ensemble(request, tmp_path_factory):
    """Return its learner, and a label for each of the target's rows."""
    folder = tmp_path_factory.mktemp("pair")
    places, labelled = request.param(folder)
    config = drafted("ensemble", places, 60, TINY)
    learner = trained(replace(config, members=MEMBERS, train=replace(config.train, batch_size=4)), folder)
    by_pixels = {pixels.tobytes(): label for pixels, label in labelled}
    return learner, ragged([by_pixels[Scene.of(row).pixels.tobytes()] for row in scenes_of(learner)])


def scenes_of(learner):
    return learner.open_array(learner.prepared.domains.target.digest)


def on_top(learner, config, labels=()):
    """Start a learner that is given the members, as a search does."""
    prepared = replace(learner.prepared, target_labels=dict(labels))
    found = start_learner(config, prepared, learner.open_array, CPU)
    found.combine(lambda trial: ("scene", learner.model.models[trial].weights()))
    return found


def score(learner, model, rows, labels):
    outputs = model.infer(scenes_of(learner)[rows]).outputs
    return learner.task.metrics.score(learner.task.metrics.primary_name, outputs, labels[rows])


def test_a_student_learns_its_teacher_and_reopens(ensemble):
    learner, _ = ensemble
    taught = on_top(learner, replace(learner.config, params={"student": 0.5}))
    guesses = learner.task.outputs.predict(learner.model.infer(scenes_of(learner)).outputs)
    assert [member.weight for member in taught.model.members] == [1, 2, 3]
    assert score(learner, taught.model.models[-1], np.arange(12), guesses) > 0.8
    opened = load_model(taught.config, taught.task, (taught.model.name, taught.model.weights()), CPU)
    rows = scenes_of(learner)[:2]
    assert [*opened.infer(rows).outputs] == [*taught.model.infer(rows).outputs]


def test_a_few_labels_teach_another_way_of_drawing(ensemble):
    learner, labels = ensemble
    config = refit_config(learner.config, 0, learner.task.defaults.served)
    longer = replace(config, train=replace(config.train, steps=150))
    refit, others = on_top(learner, longer, enumerate(labels[:5])), np.arange(5, 12)
    assert score(learner, refit.model, others, labels) > score(learner, learner.model, others, labels) + 0.05
    assert [x.weights() for x in refit.model.models[:2]] == [x.weights() for x in learner.model.models]


def test_a_label_changes_every_out_of_fold_output_but_its_own(ensemble):
    learner, labels = ensemble
    config = refit_config(learner.config, 0, learner.task.defaults.served)
    shorter = replace(config, train=replace(config.train, steps=12))
    first, second = (on_top(learner, shorter, {7: labels[row], 2: labels[2]}).out_of_fold() for row in (7, 9))
    assert first[0] == second[0] and first[1] != second[1]
