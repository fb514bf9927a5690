"""Ranking, mixing and stopping trials whose outputs are masks or boxes."""

from dataclasses import replace

import numpy as np
import pytest

import box_toys
import scene_toys
from shiftune.engine.stopping import EarlyStopper
from shiftune.records import Trial
from shiftune.selection.mixing import Mixer
from shiftune.specs.spec import StoppingSpec
from shiftune_models.arrays import ragged
from shiftune_models.tasks.detection.task import Detection
from shiftune_models.tasks.evidence import Candidate
from shiftune_models.tasks.segmentation.mask import Mask
from shiftune_models.tasks.segmentation.task import Segmentation
from shiftune_models.tasks.selector import Contest

COUNT = 24


def masks(seed, kept):
    """Return the true masks, of which only the columns up to the share `kept` are found, and some noise."""
    truth = np.array([scene_toys.scene(n)[1] for n in range(COUNT)])
    truth[:, :, round(kept * truth.shape[2]) :] = 0
    return ragged([*map(Mask.of, truth * (np.random.default_rng(seed).random(truth.shape) > 0.1))])


def boxes(seed, kept):
    """Return the true boxes, of which only those of the first pictures are found."""
    random, labels = np.random.default_rng(seed), box_toys.box_scenes(COUNT)[1]
    found = [replace(x, scores=random.uniform(0.25, 1, len(x.scores))) for x in labels]
    return ragged([x.only(np.full(len(x.scores), n < kept * COUNT)) for n, x in enumerate(found)])


@pytest.fixture(params=["masks", "boxes"])
def case(request):
    if request.param == "masks":
        return Segmentation(("ground", "red")), masks
    return Detection(box_toys.CLASSES), boxes


def candidates(make, shares):
    return [Candidate(n, 0.9, lambda n=n: make(n, shares[n])) for n in range(len(shares))]


@pytest.mark.parametrize("weak", [0, 0.3])
def test_a_majority_that_misses_the_same_things_does_not_outvote_the_others(case, weak):
    task, make = case
    merits = task.selector.merits(candidates(make, [weak, weak, 1, weak, 1]))
    assert set(np.argsort(merits)[-2:]) == {2, 4}


def test_one_that_finds_things_everywhere_ranks_last():
    task, noise = Segmentation(("ground", "red")), np.random.default_rng(0).random((COUNT, 48, 64)) < 0.5
    wild = Candidate(3, 0.99, lambda: ragged([*map(Mask.of, noise)]))
    assert task.selector.merits([*candidates(masks, [1, 1, 0.7]), wild]).argmin() == 3


def test_the_baseline_is_mixed_by_the_ensembles_rule_and_a_broken_run_joins_neither(case):
    trials = [
        Trial(n, n < 4, "source_only" if n < 4 else "dann", {"lr": n}, usable=True, measures={"score": merit})
        for n, merit in enumerate([0.8, 0.8, 0.8, 0.3, *[0.8] * 5, 0.3])
    ]
    mixer = Mixer(case[0], are_pixels=True, are_features=True)
    assert mixer.baseline_weights(trials) == dict.fromkeys(range(3), 0.3333)
    assert mixer.weights(trials) == dict.fromkeys([0, 1, 2, 4, 5, 6, 7, 8], 0.125)
    assert mixer.params(None) and not replace(mixer, are_features=False).params(None)


def test_without_labels_no_gain_is_claimed(case):
    task, make = case
    baseline, pick = candidates(make, [0.2, 1])
    assert task.selector.verdict(Contest(pick, [baseline], [pick]), None)[0] == "unsure"
    assert task.selector.verdict(Contest(pick, [pick], [pick]), None)[0] == "no_gain"


@pytest.mark.parametrize(
    ("on_source", "on_target", "sees_target", "state"),
    [(1, 0, True, "collapsed"), (1, 1 / COUNT, True, None), (0, 0, True, None), (1, 0, False, None)],
)
def test_a_trial_has_collapsed_only_if_it_adapts_and_no_target_picture_holds_anything(
    case, on_source, on_target, sees_target, state
):
    task, make = case
    found = make(0, 1)
    found[round(on_target * COUNT) :] = make(0, 0)[round(on_target * COUNT) :]
    curves = {"label_loss": 0.1} | task.selector.curves(make(0, on_source), found)
    stopper = EarlyStopper(StoppingSpec(window=1), 300, 1.0, lambda: 0.5, sees_target, 0.0)
    stop = stopper.check(150, curves)
    assert (stop and stop.state) == state
