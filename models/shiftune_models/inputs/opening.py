"""From a place to samples: the file decides what holds them, and a kind of input claims that."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from shiftune_models.arrays import Array
from shiftune_models.configuration.config import DataConfig, each_place
from shiftune_models.configuration.model import Column, MissingCodes, ModelConfig
from shiftune_models.data.bounds import bounded
from shiftune_models.data.missing_codes import is_code
from shiftune_models.data.samples import Joined, Samples, leading_role
from shiftune_models.data.unlabelled import as_numbers, fit_label_codes, labelled_only, without_codes
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS, kind_of, reads_columns
from shiftune_models.inputs.base import Container, SpecKeys, with_keys
from shiftune_models.inputs.sheet_files import IN_MEMORY, holds_table, read_table, table_pages, with_headers
from shiftune_models.io.array_files import ArrayFile, open_arrays
from shiftune_models.io.files import PathLike
from shiftune_models.io.headers import Known
from shiftune_models.io.public_data import PUBLIC, SCHEME, open_public
from shiftune_models.io.remote import downloaded, is_uri
from shiftune_models.io.spellings import GAPS, bare, plain
from shiftune_models.tasks import guess_task, task_named
from shiftune_models.tasks.base import Task, TypedLabels

logger = logging.getLogger(__name__)

_PLAIN = DataConfig()


def _formats() -> str:
    formats = (kind.reader.formats for kind in reversed([*KINDS.values()]))
    return f"Give {'; or '.join(filter(None, formats))}."


def _locate(place: PathLike, role: str) -> Path:
    path = downloaded(str(place), role) if is_uri(place) else Path(os.path.expanduser(place))
    if not path.exists():
        name = path.name.lower()
        cure = f"For torchvision's, give {SCHEME}{name}." if name in PUBLIC else _formats()
        raise InputError(f"The {role} data {path} does not exist. {cure}")
    return path


def _container(place: PathLike, role: str, data: DataConfig) -> Container:
    if str(place).lower().startswith(SCHEME):
        return open_public(str(place))
    path = _locate(place, role)
    if (path / "x.npy").is_file() or (path.is_file() and path.suffix.lower() in (".npz", ".npy")):
        return open_arrays(path)
    return read_table(path, data) if holds_table(path, data) else path


def _claim(found: Container, role: str, data: DataConfig, model: ModelConfig | None = None) -> Samples:
    """A model of columns has its own kind asked first, which spares the import of the others."""
    own = [model.kind] if model and reads_columns(model) else []
    for name in [*own, *reversed([*KINDS])]:
        samples = KINDS[name].reader.read(found, data)
        if samples:
            return samples
    raise InputError(f"Cannot read the {role} data {getattr(found, 'path', found)}. {_formats()}")


def _joined(
    containers: Sequence[Container], role: str, data: DataConfig, model: ModelConfig | None = None
) -> Samples:
    parts = [_claim(found, role, data, model) for found in containers]
    samples = parts[0] if len(parts) == 1 else Joined(parts)
    check_contents(samples, parts[0])
    return samples


def open_samples(
    places: PathLike | Sequence[str], role: str, data: DataConfig = _PLAIN, model: ModelConfig | None = None
) -> Samples:
    """Open one input or several. `role` names the data in messages: source, target, audit."""
    return _joined([_container(place, role, data) for place in each_place(places)], role, data, model)


def open_labelled(
    places: PathLike | Sequence[str], role: str, data: DataConfig, model: ModelConfig, task: Task
) -> tuple[Samples, Array]:
    """Return data to measure a model on, and its encoded labels."""
    samples = open_samples(places, role, data)
    check_fit([samples], model)
    return with_labels(bounded(samples, model), data, task)


def with_labels(samples: Samples, data: DataConfig, task: Task) -> tuple[Samples, Array]:
    """Return the samples that have a label, and their encoded labels."""
    samples = _usable(samples, data, task.labels.strata)
    return samples, task.labels.encode(samples.typed_labels())


def _usable(samples: Samples, data: DataConfig, known: Collection[str] | None = None) -> Samples:
    """Return those of labelled data's samples that have a label and a weight."""
    return without_codes(labelled_only(samples, known), data, known or ()).without_weightless()


def check_fit(every: Iterable[Samples], model: ModelConfig) -> None:
    """Refuse data that the model cannot read, and name whatever in it is unlike the training data."""
    for samples in every:
        check_contents(samples, model)
        for part in samples.parts():
            list(kind_of(model).reader.review([part], model))


def check_contents(samples: Samples, like: ModelConfig | Samples) -> None:
    def contents(of: ModelConfig | Samples) -> str:
        if isinstance(of, Samples):
            return KINDS[of.kind].reader.contents(of.natural_shape())
        return kind_of(of).reader.contents(of.input_shape)

    for part in samples.parts():
        if contents(part) != contents(like):
            raise InputError(
                f"{part.path} holds {contents(part)}, but the model reads {contents(like)}. Give the same "
                "kind of data everywhere."
            )


def open_pages(
    given: PathLike | pd.DataFrame | Array, data: DataConfig, model: ModelConfig
) -> Iterator[Samples]:
    """Yield the samples to predict, in one pass. A long sheet is not held whole."""
    kind = kind_of(model)
    table = _as_table(given, data) if kind.reader.reads_pages else None
    if table is not None:
        sheets = table_pages(table, data, _known(model.columns))
        pages: Iterable[Samples] = filter(None, (kind.reader.read(x, data) for x in sheets))
    else:
        if isinstance(given, str | os.PathLike):
            samples = open_samples(given, "input", data, model)
        else:
            samples = _claim(ArrayFile(IN_MEMORY, {"x": np.ascontiguousarray(given)}), "input", data, model)
        check_contents(samples, model)
        pages = [samples]
    for page in kind.reader.review(pages, model):
        page.check_ids()
        yield page


def _as_table(given: PathLike | pd.DataFrame | Array, data: DataConfig) -> Path | pd.DataFrame | None:
    if not isinstance(given, str | os.PathLike):
        return given if isinstance(given, pd.DataFrame) else None
    path = _locate(given, "input")
    return path if holds_table(path, data) else None


@lru_cache(16)
def _known(columns: tuple[Column, ...]) -> Known:
    numbers = frozenset(bare(column.name) for column in columns if column.categories is None)
    return Known(numbers, frozenset(plain(x) for column in columns for x in column.categories or ()))


class OpenedDomains(dict[str, Samples]):
    """The samples of each role."""

    data: DataConfig  # with what was guessed
    guessed: SpecKeys


def open_domains(
    data: DataConfig, model: ModelConfig | None = None, drafting: bool = False, guesses: bool = True
) -> OpenedDomains:
    """Open all domains, and guess from them what `data` leaves open, unless a `model` has settled it."""
    places = {role: each_place(own) for role, own in data.places().items()}
    places |= {"source": [place for place, _ in data.weighted_sources()]} if data.source else {}
    found = {role: [_container(x, role, data) for x in own] for role, own in places.items()}
    found, data = with_headers(found, data)
    shown = _shown_task(found[leading_role(found)][0], data) if guesses and not (data.task or model) else {}
    data = with_keys(data, shown)
    opened = OpenedDomains({role: _joined(own, role, data) for role, own in found.items()})
    leading = leading_role(opened)
    is_open = guesses and not (model and model.kind == opened[leading].kind)
    opened.data = data
    opened.guessed = shown

    def adopt(guessed: SpecKeys) -> None:
        if guessed:
            opened.data = with_keys(opened.data, guessed)
            opened.guessed |= guessed
            opened.update({role: _joined(own, role, opened.data) for role, own in found.items()})

    for kind in KINDS.values() if is_open else ():
        adopt(kind.reader.takes_over(opened, opened.data))
    for samples in opened.values():
        check_contents(samples, opened[leading])
    if is_open:
        adopt(KINDS[opened[leading].kind].reader.guess_keys(opened, opened.data, drafting))
    if is_open and not data.task:
        adopt(_guess_task(opened[leading], opened.data))
    data = replace(opened.data, decimal=opened.data.decimal or ".", label_codes=MissingCodes())
    if task_named(data.task).reading.has_missing_codes:
        values = as_numbers(_every_label(opened[leading])).values
        data = replace(data, label_codes=fit_label_codes(values, data))
    opened.data = data
    opened[leading] = _usable(opened[leading], data)
    for role in sorted(opened.keys() - {leading, "target"}):
        opened[role] = _usable(opened[role], data, set(opened[leading].labels()))
    if data.id_column and "target" in opened:
        _check_ids(opened["target"], data.id_column)
    return opened


def _shown_task(found: Container, data: DataConfig) -> SpecKeys:
    return next(filter(None, (kind.reader.task_keys(found, data) for kind in KINDS.values())), {})


def _every_label(samples: Samples) -> TypedLabels:
    return TypedLabels.joined([part.every_label() for part in samples.parts()], samples.path)


def _guess_task(samples: Samples, data: DataConfig) -> SpecKeys:
    """Guess the task from the labels, and warn where whole numbers could be classes or amounts."""
    typed = _every_label(samples)
    values = as_numbers(typed).values
    coded = is_code(values, fit_label_codes(values, data))
    typed = replace(typed, texts=["" if is_gap else x for x, is_gap in zip(typed.texts, coded, strict=True)])
    task = guess_task(typed)
    if task and not guess_task(typed, surely=True):
        logger.warning(
            "The labels of %s are %s different whole numbers that look like amounts, so the task is %s. If "
            "they number classes, set `task: classification`.",
            *(samples.path, f"{len({*map(plain, typed.texts)} - GAPS):,}", task),
        )
    return {"task": (task, task_named(task).reading.reason)} if task else {}


def _check_ids(target: Samples, column: str) -> None:
    for part in target.parts():
        part.check_ids()
    ((name, count),) = Counter(target.ids).most_common(1)
    if count > 1:
        raise InputError(
            f"{target.path}, column {column!r}: {count} rows have the id {name!r}. For a column that rows "
            "share, use data.group_column."
        )
