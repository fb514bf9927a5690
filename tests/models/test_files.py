"""The one routine that writes files."""

import ast
import errno
import os
import re
import resource
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import shiftune
import shiftune_models
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.io import files

OLD, NEW = {"a": b"old", "b": b"old"}, {"a": b"new", "c": b"new"}

# It ends the process, with no clearing up, just before the operation on files that has the given number.
DYING = """
import os, sys
from pathlib import Path
from shiftune_models.io import files

left = int(sys.argv[2])
def count(event, arguments):
    global left
    if event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"):
        left -= 1
        if left < 0:
            os._exit(9)
import fcntl
if sys.argv[3] == "False":
    files._exchange = lambda first, second: False
sys.addaudithook(count)
files.write_folder(Path(sys.argv[1]), {"a": b"new", "c": b"new"})
os._exit(0)
"""


def read(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@contextmanager
def room_for(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_moment_leaves_the_old_folder_or_the_new(can_exchange, tmp_path):
    folder, seen = tmp_path / "model", []
    for moment in range(100):
        files.write_folder(folder, OLD)
        assert os.listdir(tmp_path) == ["model"]  # noqa: PTH208  # the last kill's leftovers are gone
        done = subprocess.run([sys.executable, "-c", DYING, folder, str(moment), str(can_exchange)])
        seen.append(folder.exists())
        files.recover(folder)
        assert read(folder) in (OLD, NEW)
        if done.returncode != 9:
            break
    assert (done.returncode, read(folder)) == (0, NEW)
    assert len(seen) > 10 and seen.count(False) == (not can_exchange)


def test_a_full_disk_keeps_the_file_and_names_it(tmp_path):
    files.write_text(path := tmp_path / "best.yaml", "old")
    with pytest.raises(OSError, match=r"best\.yaml"), room_for(10):
        files.write_text(path, "new" * 100)
    assert read(tmp_path) == {"best.yaml": b"old"}


def test_a_disk_that_is_found_full_only_on_flushing_keeps_the_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    files.write_text(path := tmp_path / "best.yaml", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="quota"):
        files.write_text(path, "new")
    assert read(tmp_path) == {"best.yaml": b"old"}


def test_a_small_array_is_not_cut_short_in_silence(tmp_path):
    store = ArrayStore(tmp_path)
    with pytest.raises(OSError, match="too large"), room_for(400):
        store.put(np.arange(100.0))
    assert store.open(store.put(np.arange(100.0))).tolist() == [*range(100)]


def test_links_permissions_and_long_names_are_kept(tmp_path):
    real, link = tmp_path / ("n" * 250 + ".csv"), tmp_path / "latest.csv"
    files.write_text(real, "old")
    real.chmod(0o640)
    link.symlink_to(real)
    files.write_text(link, "new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o640)
    files.write_text(real, "secret", mode=0o600)
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_a_pipe_is_no_output(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        files.check_output_file(tmp_path / "pipe", "best.yaml")


def test_changes_under_the_lock_are_all_kept(tmp_path):
    files.write_text(path := tmp_path / "count", "0")
    start = threading.Barrier(4)

    def add(_):
        start.wait()
        for _ in range(25):
            with files.locked(path):
                files.write_text(path, str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(4)))
    assert read(tmp_path) == {"count": b"100"}


def test_a_file_system_without_locks_can_be_written_to(tmp_path, monkeypatch):
    def refuse(descriptor, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    files.write_folder(tmp_path / "model", OLD)
    files.write_folder(tmp_path / "model", NEW)
    assert ([*tmp_path.iterdir()], read(tmp_path / "model")) == ([tmp_path / "model"], NEW)


WRITING = re.compile(
    r".*\.(write_text|write_bytes|touch|tofile|to_csv|to_parquet|to_excel|to_pickle|savefig|save_pretrained)"
    r"|(np|torch|onnx)\.save\w*|.*\.(save_file|save_model|ParquetWriter|write_table|FileHandler)"
    r"|shutil\.(copy\w*|move)|os\.(rename|replace|link)|.*\.(open_output_stream|copy_files|log_artifacts?)"
)
# Each of these writes to memory, to a scratch path that its caller has, or to somewhere that says why not.
EXCEPTIONS = {
    "inference/prediction_files.py": {"_write_csv", "_write_parquet"},  # to the scratch path of `predict`
    "inputs/memory.py": {"_write", "_items"},  # to a temporary folder
    "inputs/images/kind.py": {"save_sample"},  # to the same
    "inputs/scenes/memory.py": {"save", "_save", "_save_mask"},  # to the same
    "tasks/detection/results.py": {"write"},  # to the scratch path of `predict`
    "reporting/overlays.py": {"draw_sheet"},  # to memory
    "cli/job_start.py": {"own_copy"},  # to a temporary folder, before the package can be imported
    "reporting/png.py": {"draw"},  # to memory
    "selection/outputs.py": {"to_bytes"},  # to memory
    "selection/labelled.py": {"to_bytes"},  # to memory
    "reporting/progress.py": {"note"},  # appends to the log
    "ray_backend/local_head.py": {"_new_head"},  # Ray's log, in a temporary folder
    "state/new_database.py": {"create_if_missing"},  # links a whole file, so as to replace none
    "state/storage.py": {"_write", "pack"},  # to an object store, and to memory
    "tracking/artifacts.py": {"write", "write_folder"},  # to a server
    "tracking/model_registry.py": {"_save"},  # to a temporary folder
}


def writes_directly(call):
    name = ast.unparse(call.func)
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    modes = [x.value for x in given if isinstance(x, ast.Constant) and isinstance(x.value, str)]
    if re.search(r"(open|ZipFile|open_memmap)$", name):
        return any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", mode) for mode in modes)
    return bool(WRITING.fullmatch(name))


def direct_writes(node, function=None):
    """Yield the function around each write that is not within `with staged(...)`."""
    if isinstance(node, ast.With) and any("staged(" in ast.unparse(item) for item in node.items):
        return
    if isinstance(node, ast.Call) and writes_directly(node):
        yield function
    if isinstance(node, ast.FunctionDef):
        function = function or node.name
    for child in ast.iter_child_nodes(node):
        yield from direct_writes(child, function)


def test_nothing_in_the_source_writes_but_through_staged():
    found = {}
    for root in (Path(package.__file__).parent for package in (shiftune, shiftune_models)):
        for path in set(root.rglob("*.py")) - {Path(files.__file__)}:
            functions = set(direct_writes(ast.parse(path.read_bytes())))
            found |= {path.relative_to(root).as_posix(): functions} if functions else {}
    assert found == EXCEPTIONS
