"""Commands that change one search or model at the same time lose nothing. No Ray runs here."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pandas as pd
import pytest

import shiftune
import toys
from homes import search_here
from shiftune.tracking import layout, model_registry
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.reader import StoredSearch
from shiftune_models.inference import deciding, model_folder


@pytest.fixture(scope="module")
def finished_home(tables, tmp_path_factory):
    """It is moved away from where it was made, so that each copy of it is the only one."""
    folder = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(folder / "made"))
        search_here(toys.spec_for(tables, method="linear"))
    return (folder / "made").rename(folder / "kept")


@pytest.fixture(autouse=True)
def searched(finished_home, home):
    shutil.copytree(finished_home, home)
    shiftune.trials("toy")  # The first command after a move rewrites the database's paths.


@pytest.fixture
def rounds(searched, tables, tmp_path):
    """Return three files of ten labels each."""
    labels = pd.read_csv(tables["target"])["label"].rename_axis("id")
    labels = labels[[*map(int, StoredSearch("toy").data.target_ids)]]
    for number in range(3):
        labels.iloc[10 * number : 10 * number + 10].to_csv(tmp_path / f"{number}.csv")
    return [tmp_path / f"{number}.csv" for number in range(3)]


@pytest.fixture
def without_locks(monkeypatch):
    """Commands see the search as they opened it, as on several machines with one server."""
    monkeypatch.setattr(StoredSearch, "changing", lambda self: nullcontext())


def labels_after(**options):
    shiftune.best("toy", **options)
    return len(StoredSearch("toy").labels)


def first(monkeypatch, owner, name, action):
    """Have `action` happen just before the next call of this function."""
    original = getattr(owner, name)

    def preceded(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, preceded)


def test_rounds_of_labels_at_once_are_all_kept(rounds):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: shiftune.best("toy", labels=path), rounds))
    assert labels_after() == 30
    assert [each["number"] for each in StoredSearch("toy").label_rounds.rounds] == [0, 1, 2]


def test_rounds_are_all_kept_where_nothing_can_be_locked(rounds, without_locks, monkeypatch):
    shiftune.best("toy", labels=rounds[0])
    first(monkeypatch, StoredSearch, "store_labels", lambda: shiftune.best("toy", labels=rounds[1]))
    assert labels_after(labels=rounds[2]) == 30
    assert labels_after() == StoredSearch("toy").refit.labels == 30
    assert labels_after(forget_labels=True) == 0
    assert labels_after(labels=rounds[1]) == 10


def test_a_server_that_cuts_the_gathered_rounds_short_loses_none(rounds, home):
    for path in rounds[:2]:
        expected = shiftune.best("toy", labels=path)
    next(home.rglob(layout.DECISIONS)).write_bytes(b"")
    assert shiftune.best("toy") == expected


@pytest.mark.parametrize(("share", "left"), [(0, 0), (0.5, 10), (1, 20)])
def test_labels_that_the_last_release_cut_short_open_as_far_as_they_go(share, left, rounds, home, caplog):
    for path in rounds[:2]:
        shiftune.best("toy", labels=path)
    search, file = StoredSearch("toy"), next(home.rglob(layout.DECISIONS))
    for key in search.parent.data.tags:
        if key.startswith(layout.ROUND):
            search.client.delete_tag(search.parent.info.run_id, key)
    stored = json.loads(file.read_bytes())
    for each in stored["rounds"]:
        del each["number"]
    text = json.dumps(stored)
    file.write_text(text[: round(share * 1.1 * text.index('"basis"'))])
    assert labels_after() == left
    assert "cut short" in caplog.text
    assert labels_after(labels=rounds[2]) == left + 10
    file.write_bytes(b"")
    assert labels_after() == left + 10


def champion_files():
    search = StoredSearch("toy")
    version = search.client.get_model_version_by_alias("toy", "champion")
    return Artifacts(search.client, search.client.get_run(version.run_id)).names(layout.PROMOTED)


def test_a_model_that_is_promoted_while_delete_asks_keeps_its_files(rounds):
    with pytest.raises(shiftune.InputError, match="the registry needs its files"):
        shiftune.delete("toy", confirm=lambda question: bool(shiftune.promote("toy", alias="champion")))
    assert len(champion_files()) == 1
    assert labels_after(labels=rounds[0]) == 10


@pytest.mark.parametrize("moment", ["register_model", "_save"])
def test_a_search_that_is_deleted_during_promote_gets_no_champion(moment, monkeypatch, request):
    client = StoredSearch("toy").client
    if moment == "_save":
        request.getfixturevalue("without_locks")
        first(monkeypatch, model_registry, moment, lambda: shiftune.delete("toy"))
    else:
        first(monkeypatch, StoredSearch, "changing", lambda: shiftune.delete("toy"))
    with pytest.raises(shiftune.InputError, match="has just been deleted"):
        shiftune.promote("toy", alias="champion")
    assert not client.search_model_versions()


def test_a_pull_during_decide_does_not_lose_the_rule(tmp_path, monkeypatch):
    folder = shiftune.pull("toy", tmp_path / "model")
    with ThreadPoolExecutor(1) as pool:
        pulls = []

        def pull():
            pulls.append(pool.submit(shiftune.pull, "toy", folder, trial=0))
            threading.Event().wait(1)

        first(monkeypatch, deciding, "_with_rule", pull)
        rule = shiftune.decide(folder, costs={"=bad": 5}).config.decision
    assert "costs that the new one lacks" in str(pulls[0].exception())
    assert shiftune.Predictor.load(folder).config.decision == rule


def test_a_model_that_is_replaced_while_it_loads_is_not_mixed(tmp_path, monkeypatch):
    folder = shiftune.pull("toy", tmp_path / "model", trial=0)
    first(monkeypatch, model_folder, "stored_task", lambda: shiftune.pull("toy", folder, trial=1))
    assert shiftune.Predictor.load(folder).config.origin.trial == 1
