"""Several homes on one real MLflow server. No Ray runs here."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import mlflow.pyfunc
import numpy as np
import pytest
from mlflow import MlflowClient

import own_loop
import scene_toys
import shiftune
import toys
from homes import contents, search_here, search_with
from shiftune.commands.results import leaders
from shiftune.jobs.client import new_job_id
from shiftune.state import locations
from shiftune.state.own_search import identified, own_id
from shiftune.state.storage import Storage
from shiftune.system.environment import mlflow_environment
from shiftune.tracking import layout
from shiftune.tracking.artifacts import Artifacts
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.mlflow_store import local_uri, open_client
from shiftune.tracking.reader import StoredSearch
from shiftune.tracking.sender import Sender
from shiftune_models.methods import METHODS


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    command += ["--artifacts-destination", str(folder / "artifacts")]
    environment, uri = mlflow_environment({}) | dict(os.environ), f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, env=environment, cwd=folder) as process:
        try:
            while True:
                try:
                    client = open_client(uri)
                    break
                except shiftune.ShiftuneError:
                    assert process.poll() is None
                    time.sleep(0.1)
            yield SimpleNamespace(uri=uri, client=client, artifacts=folder / "artifacts")
        finally:
            process.terminate()


@pytest.fixture
def use(monkeypatch):
    return lambda home: monkeypatch.setenv("SHIFTUNE_HOME", str(home))


def spec_on(server, data, name, lr=0.01, method="dann", search=None, **tracking):
    search = {"trials": 1, "baselines": 0, "space": {"lr": lr}, "stopping": {"enabled": False}} | (
        search or {}
    )
    return toys.spec_for(data, name, method, 5, search=search, tracking={"uri": server.uri} | tracking)


@pytest.fixture(scope="module")
def users(server, vectors, tmp_path_factory):
    """Each has a search `toy`: Ada and Bob in one experiment, and Cy in another."""
    folder, found = tmp_path_factory.mktemp("users"), {}
    with pytest.MonkeyPatch.context() as patch:
        for user, lr, experiment in (("ada", 0.01, "ours"), ("bob", 0.02, "ours"), ("cy", 0.03, "it's Cy's")):
            patch.setenv("SHIFTUNE_HOME", str(folder / user))
            best = search_here(spec_on(server, vectors, "toy", lr, experiment=experiment))
            found[user] = SimpleNamespace(home=folder / user, lr=lr, best=best, id=own_id("toy"))
    return SimpleNamespace(**found)


def as_in_version_1(home, name):
    for file in (home / "searches" / name).glob("*.json"):
        kept = {key: x for key, x in json.loads(file.read_text()).items() if key not in ("home", "search_id")}
        file.write_text(json.dumps(kept | {"version": 1}))
    (home / "places.json").unlink()


def parent_of(server, best):
    return server.client.get_run(server.client.get_run(best.trial.run_id).data.tags[layout.PARENT])


@pytest.mark.parametrize("is_old", [False, True], ids=["version 2", "version 1"])
def test_users_with_one_name_each_get_their_own_winner(users, use, tmp_path, is_old):
    for name, user in vars(users).items():
        use(home := shutil.copytree(user.home, tmp_path / name))
        if is_old:
            as_in_version_1(home, "toy")
        assert shiftune.best("toy") == user.best
        assert shiftune.trials("toy") == leaders("toy") == [user.best.trial]
        assert (
            shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "model")).config.params["lr"] == user.lr
        )
        assert identified("toy") == f"toy@{user.id}"


def test_elsewhere_the_name_is_an_error_that_lists_how_to_name_each(server, users, tmp_path):
    with pytest.raises(shiftune.InputError, match=r"3 searches .* are called toy") as raised:
        shiftune.best("toy", tracking_uri=server.uri)
    named = re.findall(r"toy@\w+", str(raised.value))
    assert {shiftune.best(each, tracking_uri=server.uri).trial.params["lr"] for each in named} == {
        0.01,
        0.02,
        0.03,
    }
    assert "it's Cy's" in str(raised.value)
    page = shiftune.report(named[0], tmp_path / "report.html", tracking_uri=server.uri).read_text()
    assert f"shiftune best {named[0]}" in page
    with pytest.raises(shiftune.InputError, match="There is no search toy@00000000"):
        shiftune.best("toy@00000000", tracking_uri=server.uri)
    with pytest.raises(shiftune.InputError, match="cannot name a search"):
        shiftune.best("toy@' OR ''='", tracking_uri=server.uri)


def test_a_submitter_finds_its_search_by_the_id_or_in_version_1_by_the_experiment(server, users):
    locations.remember_search("toy", server.uri, users.bob.id)
    assert shiftune.best("toy").trial == users.bob.best.trial
    locations.remember("toy", "tracking", uri=server.uri)
    link = f"{server.uri}/#/experiments/{parent_of(server, users.cy.best).info.experiment_id}"
    locations.remember("toy", "job", address="http://127.0.0.1:1", mlflow_link=link)
    assert shiftune.best("toy").trial == users.cy.best.trial


def test_a_submitter_that_never_heard_the_id_finds_the_search_of_its_job_and_no_other(server, users):
    job_id = new_job_id("toy")
    locations.remember_search("toy", server.uri, None)
    locations.remember("toy", "job", address="http://127.0.0.1:1", job_id=job_id)
    with pytest.raises(shiftune.InputError, match="This home's search toy is not in"):
        shiftune.best("toy")
    server.client.set_tag(parent_of(server, users.bob.best).info.run_id, layout.job_tag(job_id), job_id)
    assert shiftune.best("toy").trial == users.bob.best.trial


def test_a_namesake_never_stands_in_for_a_search_that_the_store_lacks(server, users):
    locations.remember_search("toy", server.uri, "f" * 32)
    with pytest.raises(
        shiftune.InputError, match=f"(?s)This home's search toy is not in.*{users.ada.id[:8]}"
    ):
        shiftune.best("toy")


def test_status_and_stop_mean_this_homes_search(users, use):
    use(users.ada.home)
    assert shiftune.status(f"toy@{users.ada.id[:8]}").trials == {"complete": 1}
    with pytest.raises(shiftune.InputError, match="was started from here"):
        shiftune.stop(f"toy@{users.bob.id}")


def test_start_from_takes_this_homes_search_or_the_one_named(server, users, vectors, use):
    use(users.ada.home)
    for name, other, lr in (("mine", "toy", 0.01), ("theirs", f"toy@{users.bob.id[:8]}", 0.02)):
        spec = spec_on(server, vectors, name, {"low": 0.001, "high": 0.1}, search={"start_from": other})
        assert search_here(spec).trial.params["lr"] == lr


def test_a_training_is_logged_beside_the_search_of_its_config(server, users, use):
    use(users.ada.home)
    nameless = replace(users.ada.best.config, origin=replace(users.ada.best.config.origin, search_id=None))
    shiftune.train(users.cy.best.config, device="cpu")
    shiftune.train(nameless, device="cpu")
    experiments = [each.experiment_id for each in server.client.search_experiments()]
    runs = server.client.search_runs(experiments, f"tags.`{layout.TRIAL_RUN}` != ''")
    assert {run.data.tags[layout.TRIAL_RUN] for run in runs} == {
        user.best.trial.run_id for user in (users.cy, users.ada)
    }


def test_promote_takes_neither_anothers_model_nor_their_alias(server, users, use, tmp_path, caplog):
    def champion():
        return server.client.get_model_version_by_alias("toy", "champion").run_id

    use(users.ada.home)
    shiftune.promote("toy", alias="champion")
    model = shiftune.Predictor.load(shiftune.pull("toy", tmp_path / "adas"))
    origin = replace(model.config.origin, search_id=None)
    replace(model, config=replace(model.config, origin=origin)).save(tmp_path / "of_version_1")
    assert shiftune.promote("toy", alias="champion", model=tmp_path / "of_version_1").version == 2
    assert "moves away" not in caplog.text
    use(users.bob.home)
    for folder in ("adas", "of_version_1"):
        with pytest.raises(shiftune.InputError, match="did not come from the search"):
            shiftune.promote("toy", alias="champion", model=tmp_path / folder, registered_name="bobs")
    for alias in ("champion", "unused"):
        with pytest.raises(shiftune.InputError, match="--as NAME"):
            shiftune.promote("toy", alias=alias)
    assert champion() == users.ada.best.trial.run_id
    shiftune.promote("toy", alias="champion", registered_name="toy")
    assert (champion(), "champion moves away" in caplog.text) == (users.bob.best.trial.run_id, True)


def test_a_moved_home_keeps_its_search_and_a_copy_gets_one_of_its_own(server, vectors, use, home, tmp_path):
    spec = spec_on(server, vectors, "copied")
    first = search_here(spec)
    model = shiftune.pull("copied", tmp_path / "model")
    use(moved := home.rename(tmp_path / "moved"))
    search_here(spec, trials=2)
    records, before = shiftune.trials("copied"), contents(moved)
    assert (own_id("copied"), home.exists()) == (first.config.origin.search_id, False)
    use(tmp_path / "nowhere")
    assert shiftune.trials("copied", tracking_uri=server.uri) == records  # the only one of its name

    use(shutil.copytree(moved, tmp_path / "copy"))
    search_here(spec, trials=3)
    *copies, _ = shiftune.trials("copied")
    assert [replace(x, run_id=None) for x in copies] == [replace(x, run_id=None) for x in records]
    curves = [server.client.get_metric_history(x[0].run_id, "label_loss") for x in (copies, records)]
    assert [x.value for x in curves[0]] == [x.value for x in curves[1]] != []
    pulled = shiftune.pull("copied", tmp_path / "pulled", trial=0)
    assert (pulled / "weights.safetensors").read_bytes() == (model / "weights.safetensors").read_bytes()
    assert StoredSearch("copied").is_origin_of(first.config)
    assert contents(moved) == before
    use(moved)
    assert shiftune.trials("copied") == records


def test_of_copies_on_two_machines_one_writes_and_the_other_loses_nothing(
    server, vectors, use, home, tmp_path, monkeypatch
):
    monkeypatch.setattr("shiftune.state.own_search.former_homes", list)  # neither can see the other's disk
    search_here(spec_on(server, vectors, "twins"))
    ours = spec_on(server, vectors, "twins", 0.03)

    def meanwhile():
        use(shutil.copytree(home, tmp_path / "other"))
        search_here(spec_on(server, vectors, "twins", 0.02), trials=2)
        use(home)

    def rates():
        return [record.params["lr"] for record in shiftune.trials("twins")]

    with pytest.raises(shiftune.ShiftuneError, match="Another copy of this home"):
        search_with(meanwhile, ours, trials=2)
    assert rates() == [0.01, 0.02]  # nor does reading send ours
    search_here(ours, trials=2)
    assert rates() == [0.01, 0.03]
    use(tmp_path / "other")
    assert rates() == [0.01, 0.02]


def test_a_backup_made_during_a_search_does_not_overwrite_what_came_after(server, vectors, home, tmp_path):
    spec = spec_on(server, vectors, "restored")
    finished = search_with(lambda: shutil.copytree(home, tmp_path / "backup"), spec)
    shutil.rmtree(home)
    (tmp_path / "backup").rename(home)
    assert shiftune.best("restored") == finished
    assert parent_of(server, finished).info.status == "FINISHED"
    assert search_here(spec).config.origin.search_id != finished.config.origin.search_id
    assert shiftune.best(finished.config.origin.reference).trial == finished.trial


def test_joining_a_search_through_a_shared_study_is_said(server, vectors, use, tmp_path, caplog):
    shared = {"study": f"sqlite:///{tmp_path}/study.db", "storage": str(tmp_path / "storage")}
    first = search_here(spec_on(server, vectors, "joined") | shared)
    use(tmp_path / "new_head")
    search_here(spec_on(server, vectors, "joined") | shared, trials=2)
    assert own_id("joined") == first.config.origin.search_id
    assert "which another home began" in caplog.text


def thumbnails_in(page):
    return re.findall(r'<img src="([^"]+)" alt="">', Path(page).read_text())


def stored_files(server, best):
    folder = server.artifacts / parent_of(server, best).info.experiment_id
    return {file.name: file for file in folder.rglob("*") if file.is_file()}


def test_no_sample_reaches_a_server_and_a_report_beside_the_data_shows_them(server, use, home, tmp_path):
    data = toys.write_domains(tmp_path, toys.shapes, count=30)
    best = search_here(spec_on(server, data, "private", method="dsn"), report=True)
    files = stored_files(server, best)
    assert [name for name in files if name.endswith(".png") or name == layout.THUMBNAILS] == ["losses.png"]
    assert "<img" not in files["report.html"].read_text().split("<script")[0]
    assert len(list(home.rglob("0/reconstructions.png"))) == 1

    def reported():
        return thumbnails_in(shiftune.report("private", tmp_path / "report.html", tracking_uri=server.uri))

    use(tmp_path / "submitter")
    from_data = reported()
    toys.save(data["target"], *toys.shapes(30, 9))
    assert reported() == []  # these are other images now
    use(home)
    assert reported() == from_data and len(from_data) == layout.LEAST_CERTAIN


@pytest.mark.parametrize("may_send", [False, True])
def test_a_texts_words_reach_a_server_only_when_asked_for(server, text, may_send):
    spec = spec_on(server, text, f"words_{may_send}", method="tfidf", send_samples=may_send)
    spec["search"].pop("space")
    best = search_here(spec | {"model": {"backbone": "tfidf"}}, report=True)
    pages = [file.read_bytes() for file in stored_files(server, best).values()]
    assert any(b"superb" in page for page in pages) == may_send


def test_samples_are_sent_when_asked_for(server, images):
    best = search_here(spec_on(server, images, "shown", method="dsn", send_samples=True), report=True)
    files = stored_files(server, best)
    assert {"reconstructions.png", layout.THUMBNAILS} <= files.keys()
    assert len(thumbnails_in(files["report.html"])) == layout.LEAST_CERTAIN


def test_overlays_stay_at_home_unless_samples_may_be_sent(server, use, home, tmp_path):
    data = dict(zip(("source", "target", "test"), map(str, scene_toys.write_pair(tmp_path, 8)), strict=True))
    spec = spec_on(server, data, "masks", search={"baselines": 1})
    spec |= {"model": {"backbone": "tiny", "image_size": 64}, "train": {"steps": 20}}

    def overlays_in(page):
        return re.findall(r'<img src="data:image/jpeg;([^"]+)"', Path(page).read_text())

    def reported():
        return overlays_in(shiftune.report("masks", tmp_path / "report.html", tracking_uri=server.uri))

    files = stored_files(server, search_here(spec, report=True))
    assert [name for name in files if name.endswith(".png") or name == layout.THUMBNAILS] == ["losses.png"]
    assert overlays_in(files["report.html"]) == [] and len(list(home.rglob(layout.OVERLAYS))) == 1
    at_home = reported()
    use(tmp_path / "submitter")
    assert reported() == at_home and len(at_home) == 18  # It draws them again from the data.

    spec |= {"name": "shown_masks", "tracking": {"uri": server.uri, "send_samples": True}}
    files = stored_files(server, search_here(spec, report=True))
    assert layout.OVERLAYS in files and len(overlays_in(files["report.html"])) == 18


def test_what_a_function_wrote_is_sent_when_asked_for_and_goes_with_a_copy(
    server, use, home, tmp_path, monkeypatch
):
    spec = own_loop.write_project(tmp_path / "project")
    spec["search"] |= {"trials": 1, "baselines": 0}
    spec["tracking"] = {"uri": server.uri, "send_samples": True}
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.syspath_prepend(tmp_path / "project")
    original = search_here(spec).trial
    use(shutil.copytree(home, tmp_path / "copy"))
    copied = search_here(spec).trial
    assert copied.run_id != original.run_id
    assert Artifacts(server.client, server.client.get_run(copied.run_id)).walk("run") == [
        "run/notes/width.txt"
    ]


def test_pictures_that_wait_in_a_journal_stay_too_unless_they_show_no_sample(server, tmp_path):
    journal = Journal(Storage(str(tmp_path / "storage")))
    journal.add(Write(PARENT_RUN, "waiting"), {layout.THUMBNAILS: b"{}"})
    journal.add(Write(0, without_samples=["weights.png"]), {"weights.png": b"", "inputs.png": b""})
    journal.add(Write(0), {f"{layout.RUN_FOLDER}/dumps/batch.npy": b""})
    experiment = server.client.create_experiment("waiting")
    Sender(journal, server.client, experiment, "id", pictures=tmp_path / "kept").send()
    assert [file.name for file in (server.artifacts / experiment).rglob("*.*")] == ["weights.png"]
    kept = {file.name for file in (tmp_path / "kept").rglob("*.*")}
    assert kept == {"inputs.png", "batch.npy", layout.THUMBNAILS}


def test_a_local_search_is_registered_on_the_server_that_the_environment_names(server, vectors, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", server.uri)
    best = search_here(spec_on(server, vectors, "apart") | {"tracking": {}})
    promoted = shiftune.promote("apart", alias="champion")
    assert (
        MlflowClient(server.uri).get_model_version_by_alias("apart", "champion").run_id == best.trial.run_id
    )
    assert MlflowClient(local_uri(), local_uri()).search_registered_models() == []
    monkeypatch.setenv("MLFLOW_TRACKING_URI", local_uri())
    assert len(mlflow.pyfunc.load_model(promoted.uri).predict(toys.blobs(4, 0)[0])) == 4


def test_a_file_that_a_server_lacks_is_told_from_a_server_that_fails(server, vectors, monkeypatch):
    best = search_here(spec_on(server, vectors, "lost"))
    stored = StoredSearch("lost")
    stored.trials()
    stored_files(server, best)[layout.CONFIG].unlink()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(shiftune.ShiftuneError, match=r"has no config\.yaml in MLflow\. The file is gone"):
        stored.config(best.trial)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "no header may hold\nthis")
    with pytest.raises(shiftune.ShiftuneError, match=r"cannot read its curves\.json"):
        stored.curves(best.trial)


def test_labels_from_two_machines_at_once_are_all_kept(server, vectors):
    search_here(spec_on(server, vectors, "labelled"))
    ada, bob = StoredSearch("labelled"), StoredSearch("labelled")
    assert ada.labels == bob.labels == {}
    first, second, third, *_ = ada.data.target_ids
    ada.give_labels({first: 0, second: 1}, forgets=False)
    bob.give_labels({third: 2}, forgets=False)
    assert StoredSearch("labelled").labels == bob.labels == {0: 0, 1: 1, 2: 2}
    assert shiftune.best("labelled").estimate.labels == 3


def test_a_colleague_with_the_data_trains_on_labels_and_the_search_goes_on(
    server, vectors, tmp_path, monkeypatch
):
    search_here(spec_on(server, vectors, "refitted"))
    rows = enumerate(toys.blobs(240, 1, shifted=True)[1][:30])
    (tmp_path / "labels.csv").write_text("id,label\n" + "".join(f"{row},{x}\n" for row, x in rows))
    with monkeypatch.context() as patch:
        patch.setenv("SHIFTUNE_HOME", str(tmp_path / "colleague"))
        shiftune.best("refitted", labels=tmp_path / "labels.csv", tracking_uri=server.uri)
    before = StoredSearch("refitted")
    assert before.refit.labels == 30
    assert shiftune.pull("refitted", tmp_path / "model", trial=before.refit.number).exists()
    assert search_here(spec_on(server, vectors, "refitted"), trials=2).estimate.labels == 30
    assert StoredSearch("refitted").id == before.id  # It has not taken the colleague for another driver.


def test_labels_run_no_code_that_a_server_names_and_the_next_search_trains_on_them(
    server, vectors, tmp_path, own_methods, caplog
):
    code, mark = tmp_path / "mine.py", tmp_path / "ran"
    code.write_text(
        "from shiftune_models.methods import METHODS, register\n"
        "register(type('Mine', (METHODS['dann'],), {'name': 'mine'}))\n"
        f"open({str(mark)!r}, 'w').close()\n"
    )
    spec = spec_on(server, vectors, "coded", method="mine") | {"code": [str(code)]}
    search_here(spec)
    mark.unlink()
    del METHODS["mine"]  # as in a new process
    truth = np.load(vectors["target"])["y"]
    rows = "".join(f"{row},{truth[int(row)]}\n" for row in shiftune.suggest_labels("coded"))
    (tmp_path / "labels.csv").write_text(f"id,label\n{rows}")
    best = shiftune.best("coded", labels=tmp_path / "labels.csv")

    assert (best.estimate.labels, best.trial.labels, mark.exists()) == (30, 0, False)
    assert "run the search again" in caplog.text
    search_here(spec)
    assert StoredSearch("coded").refit.labels == 30


def test_a_colleagues_promotion_while_delete_asks_keeps_the_search(server, vectors):
    search_here(spec_on(server, vectors, "wanted"))
    with pytest.raises(shiftune.InputError, match="the registry needs its files"):
        shiftune.delete("wanted", confirm=lambda question: bool(shiftune.promote("wanted", alias="champion")))
    server.client.delete_registered_model("wanted")
    assert shiftune.best("wanted").trial.number == 0
    assert shiftune.delete("wanted")
