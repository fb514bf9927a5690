"""What a job takes to the cluster: shiftune, the spec, the user's code and any data named by a relative path.

It is zipped here, since Ray's own packing drops whatever a .gitignore names.
"""

import json
import os
import posixpath
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import shiftune
import shiftune_models
from shiftune.jobs.credentials import forwarded, holds_secrets
from shiftune.specs.spec import Spec
from shiftune.system.user_modules import imported_beside
from shiftune_models.configuration.config import ROLES, each_place, top_module
from shiftune_models.errors import InputError
from shiftune_models.io.files import staged

JOB_FILE, BOOTSTRAP = "shiftune-job.json", "shiftune-job.py"
CHECKED = "The spec, the data and the cluster are in order. The search is "
MOST_BYTES = 100 * 2**20 - 2**10  # Ray's Jobs API takes no more.
PYTHON = sys.version_info[:2]
_ZIP: dict[str, Any] = {"compression": zipfile.ZIP_DEFLATED, "compresslevel": 1, "strict_timestamps": False}


def uploads_of(spec: Spec, local: Set[str], folder: Path = Path()) -> dict[str, str]:
    """Return where in the package each of this machine's inputs goes. `folder` is the spec's."""
    uploads: dict[str, str] = {}
    for place, key in spec.inputs().items():
        path = Path(place)
        if place not in local and not (key == "code" and path.exists()):
            continue
        if not path.exists():
            raise InputError(
                f"{key}: {place} does not exist. A relative path is uploaded from this machine; for one on "
                "the cluster, give its absolute path."
            )
        # Every node imports from the top of the package.
        is_package = key == "code" and path.is_dir()
        # An upload lies deep enough that a manifest's `../images` stays within its own upload.
        climbs = [Path(os.path.normpath(x)).parts.count("..") for x in _linked(spec, place)]
        inside = "/".join(Path(os.path.normpath(path)).parts[1:][-1 - max(climbs, default=0) :])
        uploads[place] = path.name if is_package else f"uploads/{len(uploads)}/{inside}"
    uploads |= _beside_function(spec, uploads, folder)
    names = [*uploads.values(), "shiftune", "shiftune_models", "uploads"]
    twice = [name for name in names if names.count(name) > 1]
    if twice:
        raise InputError(f"code: the package name {twice[0]} is taken. Rename that folder.")
    return uploads


def _beside_function(spec: Spec, uploads: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Put a function's modules and `files` at the top of the package, where every node imports and works."""
    entries = {top_module(name) for name in (spec.function, spec.function and spec.model.factory) if name}
    modules = [Path(place) for place in spec.code if place in uploads and Path(place).stem in entries]
    found = {str(place): place.name for module in modules for place in imported_beside(module)}
    for typed in spec.files:
        name = Path(os.path.normpath(typed))
        if name.is_absolute() or name.parts[:1] in ((), ("..",)):
            raise InputError(
                f"files: {typed} does not lie inside the spec's folder. Move it there, or have the function "
                "open it by its absolute path on the cluster, and leave it out of `files`."
            )
        if not (folder / name).exists():
            raise InputError(f"files: {folder / name} does not exist. Correct the path.")
        found[str(folder.resolve() / name)] = name.as_posix()
    return found


def _linked(spec: Spec, place: str) -> list[Path]:
    """Return the files that go with some data, from the folder above. Absolute ones are the cluster's."""
    path = Path(place)
    key = spec.inputs().get(place, "")
    if not key.startswith("data."):
        return []
    from shiftune_models.inputs import KINDS  # slow to import

    data = spec.data.to_config(spec.task)
    named = []
    for kind in KINDS.values():
        named += kind.linked_files(path, data) if path.is_file() else []
        labels = kind.reader.label_files(path, data) if _is_labelled(spec, place) else []
        named += [Path(os.path.relpath(file, path.parent)) for file in labels]
    for file in named:
        if file.is_absolute() and os.path.isfile(file):  # noqa: PTH113  # no error for a long name
            raise InputError(
                f"{key}: {place} names {file} by its absolute path, so that is not uploaded. Write paths "
                f"that start at {path.parent}, or give the absolute path of {path.name} on the cluster."
            )
        if not file.is_absolute() and not os.path.isfile(path.parent / file):  # noqa: PTH113
            raise InputError(f"{key}: {place} names {file}, which is not in {path.parent}. Correct the path.")
    return [file for file in dict.fromkeys(named) if not file.is_absolute()]


def _is_labelled(spec: Spec, place: str) -> bool:
    others = (getattr(spec.data, role) or () for role in (*ROLES, "audit") if role != "target")
    return any(place in each_place(places) for places in others)


def _own_files(spec: Spec, place: str) -> Iterable[Path]:
    """Return the files at a place. An unlabelled target's masks and boxes stay here."""
    path = Path(place)
    if spec.inputs().get(place) != "data.target" or not path.is_dir() or _is_labelled(spec, place):
        return _files(path)
    from shiftune_models.inputs import KINDS  # slow to import

    found = (kind.reader.sample_files(path, spec.data.to_config(spec.task)) for kind in KINDS.values())
    return next(filter(None, found), None) or _files(path)


def request_of(spec: Spec, uri: str | None, environment: Mapping[str, str]) -> dict[str, Any]:
    given = spec.model_dump(mode="json", exclude_unset=True)
    return {"spec": given, "uri": uri, "credentials": forwarded(environment)}


def write_package(
    path: Path, spec: Spec, uploads: Mapping[str, str], job_id: str, request: Mapping[str, Any]
) -> None:
    """Write the zip file. A `request` that holds secrets is left out, and the driver asks for it."""
    shipped_request = None if holds_secrets(request) else request
    job = {"id": job_id, "uploads": uploads, "python": PYTHON, "request": shipped_request}
    own = {str(Path(str(x.__file__)).parent): x.__name__ for x in (shiftune, shiftune_models)}
    installed = metadata.distribution("shiftune")
    keys = spec.inputs()
    with staged(path) as scratch, zipfile.ZipFile(scratch, "w", **_ZIP) as archive:
        archive.writestr(JOB_FILE, json.dumps(job))
        archive.write(Path(shiftune.__file__).parent / "cli" / "job_start.py", BOOTSTRAP)
        described = installed.read_text("METADATA") or ""
        archive.writestr(f"shiftune-{installed.version}.dist-info/METADATA", described)
        for place, name in (own | dict(uploads)).items():
            files = {Path(name, file.relative_to(place)).as_posix(): file for file in _own_files(spec, place)}
            for file in _linked(spec, place):
                files[posixpath.normpath(f"{name}/../{file.as_posix()}")] = Path(place).parent / file
            for inside in sorted(files.keys() - archive.namelist()):
                with files[inside].open("rb") as source, archive.open(inside, "w") as target:
                    for part in iter(partial(source.read, 2**20), b""):  # A huge file is refused quickly.
                        target.write(part)
                        _check_size(scratch, keys.get(place, name))
    _check_size(path, "the last file")


def _files(place: Path) -> Iterator[Path]:
    """Yield the files at `place`, without hidden ones such as .env and .git, where secrets are kept."""
    if place.is_file():
        yield place
    for folder, folders, names in os.walk(place, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")


def _check_size(package: Path, key: str) -> None:
    if package.stat().st_size > MOST_BYTES:
        raise InputError(
            f"With {key}, the upload passes 100 MiB zipped, which is all that Ray takes. Copy the data to "
            "the cluster's head and give its absolute path there, or give a URI such as s3://bucket/folder."
        )
