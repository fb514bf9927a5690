"""A search tries and picks what it did when `picks.json` was recorded.

These bounds hold on any processor: AVX2 in place of AVX-512 moves a figure by up to 0.005. To compare two
commits exactly, run `stored/picks.py` at both on one machine.
"""

import json
from pathlib import Path

import pytest

from stored import picks

PINNED = json.loads(Path(picks.__file__).with_suffix(".json").read_text())
UNGUIDED_TRIALS = 5


def roughly(values, bound):
    return {key: pytest.approx(x, bound, bound) if isinstance(x, float) else x for key, x in values.items()}


def assert_same_trials(found, pinned):
    assert [facts for *facts, _ in found] == [facts for *facts, _ in pinned]
    assert [params for *_, params in found] == [roughly(params, 1e-9) for *_, params in pinned]


@pytest.mark.parametrize("case", sorted(PINNED.keys() - {"images"}))
def test_a_search_picks_what_it_did(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, pinned = picks.summarise(picks.search(case)), PINNED[case]
    assert_same_trials(found["choices"].pop("trials"), pinned["choices"].pop("trials"))
    assert found["choices"] == pinned["choices"]
    assert found["figures"] == roughly(pinned["figures"], 0.01)


def test_a_search_of_images_starts_as_it_did(tmp_path, monkeypatch):
    """Convolutions magnify rounding, so another processor's scores lead the sampler elsewhere."""
    monkeypatch.chdir(tmp_path)
    found = picks.summarise(picks.search("images"))["choices"]["trials"]
    assert_same_trials(found[:UNGUIDED_TRIALS], PINNED["images"]["choices"]["trials"][:UNGUIDED_TRIALS])
