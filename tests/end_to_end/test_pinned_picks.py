"""A search tries and picks what it did when `picks.json` was recorded."""

import json
from pathlib import Path

import pytest

from stored import picks

PINNED = json.loads(Path(picks.__file__).with_suffix(".json").read_text())


@pytest.mark.parametrize("case", picks.SEARCHES)
def test_a_search_picks_what_it_did(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = picks.summarise(picks.search(case))
    assert found["choices"] == PINNED[case]["choices"]
    assert found["figures"] == pytest.approx(PINNED[case]["figures"], rel=1e-6)
