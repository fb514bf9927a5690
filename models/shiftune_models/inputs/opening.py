"""From a place to samples: the file decides what holds them, and a kind of input claims that."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from shiftune_models.configuration.config import DataConfig, ModelConfig, each_place
from shiftune_models.data.samples import Joined, Opened, Samples, leading_role
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS, kind_of
from shiftune_models.inputs.base import Container
from shiftune_models.io.array_files import open_arrays
from shiftune_models.io.files import PathLike
from shiftune_models.io.public_data import PUBLIC, SCHEME, open_public
from shiftune_models.io.remote import downloaded, is_uri
from shiftune_models.io.sheets import is_sheet, read_pages, read_sheet

_PLAIN = DataConfig()


def _formats() -> str:
    return f"Give {'; or '.join(kind.formats for kind in reversed(KINDS.values()))}."


def _locate(place: PathLike, role: str) -> Path:
    path = downloaded(str(place), role) if is_uri(place) else Path(os.path.expanduser(place))
    if not path.exists():
        name = path.name.lower()
        cure = f"For torchvision's, give {SCHEME}{name}." if name in PUBLIC else _formats()
        raise InputError(f"The {role} data {path} does not exist. {cure}")
    return path


def _container(place: PathLike, role: str) -> Container:
    if str(place).lower().startswith(SCHEME):
        return open_public(str(place))
    path = _locate(place, role)
    if (path / "x.npy").is_file() or (path.is_file() and path.suffix.lower() in (".npz", ".npy")):
        return open_arrays(path)
    return read_sheet(path) if is_sheet(path) else path


def _read(place: PathLike, role: str, data: DataConfig) -> Samples:
    found = _container(place, role)
    for kind in reversed(KINDS.values()):
        if samples := kind.read(found, data):
            return samples
    raise InputError(f"Cannot read the {role} data {place}. {_formats()}")


def open_samples(
    places: PathLike | Sequence[str], role: str, data: DataConfig = _PLAIN, model: ModelConfig | None = None
) -> Samples:
    """`role` names the data in messages: source, target, audit. With a `model`, they have to suit that."""
    parts = [_read(place, role, data) for place in each_place(places)]
    samples = parts[0] if len(parts) == 1 else Joined(parts)
    check_contents(samples, model or parts[0])
    return samples


def check_contents(samples: Samples, like: ModelConfig | Samples) -> None:
    def contents(of: ModelConfig | Samples) -> str:
        if isinstance(of, Samples):
            return KINDS[of.kind].contents(of.natural_shape())
        return kind_of(of).contents(of.input_shape)

    for part in samples.parts():
        if contents(part) != contents(like):
            raise InputError(
                f"{part.path} holds {contents(part)}, but the model reads {contents(like)}. Give the same "
                "kind of data everywhere."
            )


def open_pages(place: PathLike, data: DataConfig, model: ModelConfig) -> Iterator[Samples]:
    """For one pass. A long sheet is not held whole."""
    if (kind := kind_of(model)).reads_pages and is_sheet(path := _locate(place, "input")):
        yield from filter(None, (kind.read(page, data) for page in read_pages(path)))
    else:
        yield open_samples(place, "input", data, model)


def open_domains(data: DataConfig) -> Opened:
    opened = {role: open_samples(places, role, data) for role, places in data.places().items()}
    for samples in opened.values():
        check_contents(samples, opened[leading_role(opened)])
    if data.id_column and "target" in opened:
        ((name, count),) = Counter(opened["target"].ids).most_common(1)
        if count > 1:
            raise InputError(
                f"{opened['target'].path}, column {data.id_column!r}: {count} rows have the id {name!r}. For "
                "a column that rows share, use data.group_column."
            )
    return opened
