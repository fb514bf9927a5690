"""Fail each write of each command in turn, by a full disk and by a kill, and check what is left.

Run it as `python tests/faults.py FOLDER [COMMAND ...]`. It prints a line of JSON for each command.
The project is opened after every fault, and the command is run again after those of every fourth write. With
RERUN_EVERY=1, it is run again after all. With ONCE_A_PLACE=1, only the last of a command's writes from one
place in the code fails.

A write is a file that is opened for writing, a transaction of SQLite, a renamed folder or a deleted entry of
the journal. The faults are the kernel's own. From the chosen write on, RLIMIT_FSIZE cuts files short, and the
write either fails or has its process killed by SIGXFSZ. Each attempt is a fork of this warm process,
which then checks what the fork has left.
"""

import functools
import gc
import json
import logging
import os
import re
import resource
import shutil
import signal
import sqlite3
import sys
import time
import traceback
import zipfile
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import alembic.util
import numpy as np
import onnx
import pandas as pd
import safetensors.numpy
import sqlalchemy
import tenacity
import torch
import yaml
from PIL import Image
from pyarrow import parquet

import shiftune
import toys
from homes import search_here, without_ray
from shiftune.commands.demo import write_demo
from shiftune.commands.results import best_of
from shiftune.state.storage import Storage
from shiftune.system.urls import local_path
from shiftune.tracking import sender
from shiftune.tracking.mlflow_store import local_uri, open_client
from shiftune.tracking.reader import HalfDeleted, StoredSearch
from shiftune_models.io import files

ROWS, ROUND = 60, 10
RERUN_EVERY = int(os.environ.get("RERUN_EVERY", "4"))
ONCE_A_PLACE = bool(os.environ.get("ONCE_A_PLACE"))
MOST_IN_A_FOLDER = 4  # `promote` copies hundreds of source files into one scratch folder
ENGINES = set()  # of SQLAlchemy, which this process has used


def spec(name, target="new.csv"):
    search = {"trials": 1, "baselines": 0, "concurrency": 1}
    data = {"source": "old.csv", "target": target}
    return {"name": name, "data": data, "method": "centroid", "search": search}


def set_up():
    """Make a project with the searches `pumps` and `valves`, labels, a model, outputs and a champion."""
    toys.readings(ROWS, 0).to_csv("old.csv", index=False)
    for name, seed in (("new", 1), ("march", 2)):
        toys.readings(ROWS, seed, shifted=True).to_csv(f"{name}.csv", index=False)
    labels = pd.read_csv("new.csv")["label"].rename_axis("id")
    labels[:ROUND].to_csv("first.csv")
    labels[ROUND : 2 * ROUND].to_csv("second.csv")
    search_here(spec("valves"))
    search_here(spec("pumps"), report=True)
    shiftune.best("pumps", labels="first.csv").config.save("best.yaml")
    shiftune.pull("pumps", "model")
    shiftune.report("pumps", "report.html")
    shiftune.promote("pumps", alias="champion")
    for output in ("answers.csv", "answers.parquet"):
        shiftune.predict("model", "new.csv", output)


def adapt():
    """The writes of its search are tried as those of `search`."""

    def uncounted(*arguments, **options):
        Fault.is_paused = True
        try:
            return shiftune.search(*arguments, **options)
        finally:
            Fault.is_paused = False

    with without_ray(), mock.patch.object(sys.modules[shiftune.adapt.__module__], "search", uncounted):
        shiftune.adapt("model", "march.csv", name="march", output="model", show_progress=False)


def doctor():
    """Its writes come before its short runs, which are slow."""

    def stop(message):
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        shiftune.doctor(spec("fans"), contact_sheet="sheet.png", on_progress=stop)


def decide_without_exchange():
    """Do as on NFS, where a folder is replaced by two renames."""
    with mock.patch.object(files, "_exchange", return_value=False):
        shiftune.decide("model", costs={"=bad": 5})


def delete():
    if Path(".shiftune/searches/valves").exists():
        shiftune.delete("valves")


def move():
    """Open a home that has moved, which rewrites the paths in its database."""
    shiftune.trials("pumps")


COMMANDS = {
    "init": lambda: shiftune.init("old.csv", "new.csv", output="spec.yaml"),
    "doctor": doctor,
    "demo": lambda: write_demo(Path(".shiftune/demo")),
    "search": lambda: search_here(spec("fans", "march.csv")),
    "adapt": adapt,
    "best": lambda: shiftune.best("pumps", labels="second.csv").config.save("best.yaml"),
    "suggest-labels": lambda: shiftune.suggest_labels("pumps", output="form.csv"),
    "report": lambda: shiftune.report("pumps", "report.html"),
    "pull": lambda: shiftune.pull("pumps", "model"),
    "train": lambda: shiftune.train("best.yaml", "model"),
    "predict": lambda: [shiftune.predict("model", "march.csv", f"answers.{x}") for x in ("csv", "parquet")],
    "decide": lambda: shiftune.decide("model", "march.csv", flag="=bad", catch=0.9),
    "decide-on-nfs": decide_without_exchange,
    "export": lambda: shiftune.export("model", "model.onnx"),
    "promote": lambda: shiftune.promote("pumps", alias="champion"),
    "clean": lambda: shiftune.clean(everything=True),
    "delete": delete,
    "move": move,
}


def place():
    """Return a number that stands for the line of shiftune that writes, and for the line that called it."""
    frames = traceback.walk_stack(sys._getframe())
    lines = [(frame.f_globals.get("__name__", ""), line) for frame, line in frames]
    own = [line for line in lines if line[0].startswith("shiftune")]
    helpers = [line for line in own if line[0] == files.__name__]
    return hash((*helpers, *[line for line in own if line not in helpers][:2]))


class Fault:
    """It counts writes, and fails the one with this number and all that follow."""

    is_paused = False

    def __init__(self, number, kills):
        self.number = number
        self.kills = kills
        self.places = []  # of each write so far
        self.project = str(Path.cwd())
        self.in_folder = {}
        self.has_changes = set()

    def install(self):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if self.kills else signal.SIG_IGN)
        sys.addaudithook(self.audit)
        sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", self.execute)
        sqlalchemy.event.listen(sqlalchemy.Engine, "commit", self.commit)
        # These write from C++, which raises no audit event.
        self.count_calls(parquet.ParquetWriter, "__init__", 8)
        self.count_calls(Storage, "delete", None)

    def count_calls(self, owner, name, room):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            self.write(room)
            return original(*arguments, **options)

        setattr(owner, name, counted)

    def write(self, room):
        """Files can grow to `room` bytes. With None, the fault comes before the write begins."""
        if self.is_paused:
            return
        self.places.append(place())
        if len(self.places) < self.number:
            return
        if len(self.places) > self.number or room is None:
            room = 0
            if self.kills:
                os.kill(os.getpid(), signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))

    def audit(self, event, arguments):
        if event not in ("open", "os.rename", "os.remove", "sqlite3.connect") or type(arguments[0]) is int:
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        if not path.startswith(self.project) or path.endswith((".lock", "/gate")):
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            folder = re.match(r".*-new(?=/)|.*", path)[0]
            self.in_folder[folder] = self.in_folder.get(folder, 0) + (folder != path)
            if self.in_folder[folder] <= MOST_IN_A_FOLDER:
                self.write(8)
        elif event == "sqlite3.connect" and "/.new-" in path:
            self.write(8)
        elif event == "os.remove" and arguments[1] == -1 and "-new" not in path:  # noqa: SIM114
            self.write(None)
        elif event == "os.rename" and Path(path).is_dir():
            self.write(None)

    def execute(self, connection, cursor, statement, *unused):
        if statement.lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE")):
            self.has_changes.add(connection)

    def commit(self, connection):
        """The first half of the database is written, so that SQLite has to roll it back."""
        database = Path(connection.engine.url.database)
        if connection in self.has_changes and database.is_file():
            self.has_changes.remove(connection)
            self.write(database.stat().st_size // 2)


def forked(action):
    """Return what `action` returns in a process of its own, or None if that is killed."""
    reading, writing = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            signal.alarm(120)
            gc.disable()  # a collection would copy every page
            result = {"value": action()}
        except BaseException:
            result = {"error": traceback.format_exc()[-1500:]}
        os.write(writing, json.dumps(result).encode())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as stream:
        sent = stream.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL, -signal.SIGXFSZ), status
    result = json.loads(sent or "{}")
    assert "error" not in result, result["error"]
    return result.get("value")


def run(command, number=sys.maxsize, kills=False):
    """Return the place of each write. An error has to be one that is shown without a traceback."""
    fault = Fault(number, kills)
    fault.install()
    try:
        COMMANDS[command]()
    except (shiftune.ShiftuneError, OSError):
        if len(fault.places) < number:
            raise
    if kills:  # the write was small enough to end
        os.kill(os.getpid(), signal.SIGKILL)
    return fault.places


def check_database(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


IS_WHOLE = {
    ".db": check_database,
    ".json": lambda path: "version" in json.loads(path.read_bytes()) or "promoted" in path.parts,
    ".yaml": lambda path: path.read_bytes().endswith(b"\n") and yaml.safe_load(path.read_bytes()),
    ".csv": lambda path: path.read_bytes().endswith(b"\n") and not pd.read_csv(path).empty,
    ".html": lambda path: path.read_bytes().rstrip().endswith(b"</html>"),
    ".npy": lambda path: np.load(path).size,
    ".npz": lambda path: zipfile.ZipFile(path).testzip() is None,
    ".zip": lambda path: zipfile.ZipFile(path).testzip() is None,
    ".safetensors": lambda path: safetensors.numpy.load_file(path),
    ".parquet": lambda path: parquet.read_table(path).num_rows == ROWS,
    ".png": lambda path: Image.open(path).load(),
    ".onnx": lambda path: onnx.load(path).graph.node,
}


def visible_files():
    """Return each file, but for scratch files and the source code in registered models."""
    found = []
    for folder, folders, names in os.walk("."):
        folders[:] = [x for x in folders if x == ".shiftune" or not x.startswith((".", "code"))]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return found


def state():
    """Open the project as a user would, and return what it holds."""
    searches = {}
    for search in shiftune.list_searches():
        if search.state == "deleting":
            try:
                shiftune.best(search.name)
            except HalfDeleted:
                continue
        finished = [x for x in shiftune.trials(search.name) if x.state == "complete" and not x.labels]
        if search.name in ("pumps", "valves") or search.state == "finished":
            stored = StoredSearch(search.name)
            refit = stored.refit and stored.model_files(stored.refit) and stored.refit.number
            searches[search.name] = [len(finished), len(stored.labels), refit, best_of(stored).verdict]
    champion = open_client(local_uri()).get_model_version_by_alias("pumps", "champion")
    assert (local_path(champion.source) / "MLmodel").is_file()
    model = shiftune.Predictor.load("model")
    return {
        "searches": searches,
        "model": [model.config.origin.search, str(model.config.decision), sorted(model.files())],
        **{name: Path(name).read_text() for name in ("answers.csv", "best.yaml", "old.csv", "first.csv")},
    }


def check(command, before, after, since, reruns):
    """Each part is as it was before or after the command, and running that again finishes the job."""
    for path in visible_files():
        is_checkpoint = path.parent.suffix == ".checkpoint"  # only its learner reads that, in the rerun
        if path.suffix in IS_WHOLE and path.stat().st_mtime > since and not is_checkpoint:
            assert IS_WHOLE[path.suffix](path), path
    for part, found in state().items():
        assert found in (before[part], after[part]), (part, found)
    if reruns:
        COMMANDS[command]()
        assert state() == after
        assert [path.name for path in Path().glob(".*")] == [".shiftune"]


def restore(pristine, project):
    """Files are linked where only a write in place could change the original, which is a fault too."""

    def link(source, place):
        (shutil.copy2 if source.endswith((".db", ".log")) else os.link)(source, place)

    while ENGINES:  # a connection must outlive neither its file nor a fork
        ENGINES.pop().dispose()
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(pristine, project, copy_function=link, ignore=shutil.ignore_patterns("code"))
    os.chdir(project)


def try_all(command, before, pristine, project):
    restore(pristine, project)
    COMMANDS[command]()  # once here, so that the forks have every import
    after = state()
    gc.freeze()
    restore(pristine, project)
    places = forked(lambda: run(command))
    last_of_each = sorted({place: number for number, place in enumerate(places, 1)}.values())
    numbers = last_of_each if ONCE_A_PLACE else range(1, len(places) + 1)
    failures = []
    for left, number in enumerate(reversed(numbers)):
        for is_kill in (False, True):
            restore(pristine, project)
            since = time.time() - 1
            try:
                writes = forked(lambda: run(command, number, is_kill))  # noqa: B023
                assert writes is None if is_kill else len(writes) >= number
                check(command, before, after, since, reruns=left % RERUN_EVERY == 0)
            except Exception:
                error = traceback.format_exc()[-2000:]
                failures.append(f"Write {number}, by {'a kill' if is_kill else 'a full disk'}: {error}")
    return {"command": command, "writes": len(places), "failed": len(numbers), "failures": failures}


def main(folder, commands):
    sys.dont_write_bytecode = True
    os.environ["SHIFTUNE_HOME"] = ".shiftune"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.disable()
    torch.set_num_threads(1)
    # Nothing waits for a disk to have room again, and the journal is sent at the same point in every run.
    tenacity.stop_after_delay = lambda seconds: tenacity.stop_after_attempt(1)
    sender._INTERVAL_SECONDS = 3600
    os.fsync = lambda descriptor: None  # a kill does not empty the kernel's cache
    alembic.util.load_python_file = functools.cache(alembic.util.load_python_file)  # Optuna's migrations
    sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", lambda used: ENGINES.add(used.engine))
    project, pristine = folder / "project", folder / "pristine"
    project.mkdir(parents=True)
    os.chdir(project)
    set_up()
    shutil.copytree(project, pristine)
    restore(pristine, project)
    before = state()
    for command in commands:
        found = try_all(command, before, pristine, folder / "moved" if command == "move" else project)
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or list(COMMANDS))
