import psutil
import pytest

from servers import wait_for
from shiftune import InputError
from shiftune.ray_backend.local_head import expects_ray, head_in_advance, local_head
from shiftune.specs.spec import load_spec


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "ray"))
    return tmp_path / "ray"


def test_a_head_started_in_advance_is_taken_over_and_ends_with_its_user(folder):
    with head_in_advance(), head_in_advance():
        (started,) = folder.iterdir()
        with local_head() as head:
            assert head.folder.resolve() == started
        assert head.process.poll() is not None and not any(folder.iterdir())


def test_bad_input_leaves_nothing_of_a_head_that_is_still_starting(folder):
    def children():
        return set(psutil.Process().children(recursive=True))

    before = children()
    with pytest.raises(InputError), head_in_advance():
        assert wait_for(lambda: len(children() - before) > 2, 60)  # it has begun to start its own
        started = children() - before
        raise InputError("The spec is wrong.")
    assert wait_for(lambda: not any(x.is_running() and x.status() != "zombie" for x in started), 10)
    assert not any(folder.iterdir())


def test_no_head_is_started_for_a_cluster_that_is_named(folder, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    with head_in_advance():
        assert not folder.exists()


@pytest.mark.parametrize(
    ("source", "keys", "expected"),
    [
        ("old.csv", {}, False),
        ("old.csv", {"method": "dann"}, True),
        ("photos", {}, True),
        (f"s3://bucket/{'long' * 2000}/old.npz", {}, True),
    ],
    ids=["table", "method", "folder", "long"],
)
def test_ray_is_expected_unless_it_is_a_default_search_of_a_table(source, keys, expected):
    spec = load_spec({"name": "a", "data": {"source": source, "target": "new.csv"}, **keys})
    assert expects_ray(spec) == expected
