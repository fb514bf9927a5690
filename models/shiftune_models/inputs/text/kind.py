"""How text is read, learnt from and shown."""

import logging
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from torch import nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import Recipe, recipe_with
from shiftune_models.configuration.settings import Choice, Range, Start
from shiftune_models.data.gauges import Gauge, Gauges
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Container, SpecKeys
from shiftune_models.inputs.tables.kind import TableRows, Tables, columns_of, sheets_of
from shiftune_models.inputs.text.choosing import text_columns
from shiftune_models.inputs.text.encoder import TextEncoder
from shiftune_models.inputs.text.networks import COUNTS, TFIDF, TunedText, describe_encoder, fetch_encoder
from shiftune_models.inputs.text.samples import (
    USUAL_COLUMN,
    TextFiles,
    TextRows,
    Texts,
    decode_texts,
    encode_texts,
    holds_texts,
)
from shiftune_models.inputs.text.words import is_english, word_sketch
from shiftune_models.io.sheets import Sheet
from shiftune_models.nets.backbone import ADAMW, NO_AUGMENTATION, NORMED, Backbone
from shiftune_models.tasks.base import Task

if TYPE_CHECKING:
    from onnx import ModelProto

logger = logging.getLogger(__name__)

ENGLISH, MULTILINGUAL = "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_GLANCE, _EXAMPLE = 500, "An example of a text."
_FINE_TUNING = {
    **ADAMW,
    **NORMED,
    **recipe_with(
        augmentation=NO_AUGMENTATION,
        input_norm={"allowed": Choice(("fixed",)), "search": None},
        lr={"default": 0.01, "search": Range(0.003, 0.03, log=True)},
        backbone_lr_scale={"default": 0.03},
        dropout={"default": 0.1},
    ),
}


def _texts(samples: Samples) -> list[str]:
    every = [text for part in samples.parts() if isinstance(part, Texts) for text in part.texts]
    return every[:: 1 + len(every) // _GLANCE]


class Text(Tables):
    name = "text"
    formats = "a folder of .txt files"
    backbones: ClassVar[Mapping[str, Backbone]] = {}
    is_heavy = prefers_frozen = True
    is_flat = holds_causes = False

    def owns(self, model: ModelConfig) -> bool:
        return bool(model.architecture.get("tokenizes"))

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        if isinstance(found, Sheet):
            return TextRows.of(found, data) if data.text_column else None
        if not isinstance(found, Path):
            return None
        is_own = holds_texts(found) if found.is_dir() else data.text_column and found.suffix.lower() == ".txt"
        return TextFiles(found) if is_own else None

    def takes_over(self, opened: Opened, data: DataConfig) -> SpecKeys:
        if data.text_column is not None:
            return {}
        has_files = isinstance(leading := opened[leading_role(opened)].parts()[0], TextFiles)
        if not (has_files or isinstance(leading, TableRows)):
            return {}
        sheets = sheets_of(opened[leading_role(opened)], *opened.values())
        targets = sheets_of(opened["target"]) if "target" in opened else []
        names = text_columns(sheets, targets, data) if sheets else []
        if not names and not has_files:
            return {}
        value = tuple(names) if len(names) > 1 else (*names, USUAL_COLUMN)[0]
        return {
            "text_column": (value, "read as text" if names else "where a table or a request holds the text")
        }

    def guess_keys(self, opened: Opened, data: DataConfig, drafting: bool) -> SpecKeys:
        return super().guess_keys(opened, data, drafting) if sheets_of(opened[leading_role(opened)]) else {}

    def contents(self, shape: Shape) -> str:
        return "text"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        samples.fingerprint(model)  # reads every text, so that a bad one is refused now
        beside = f", beside {len(model.columns)} other columns" * bool(model.columns)
        return f"texts, typically of {np.median([*map(len, _texts(samples))]):,.0f} characters{beside}"

    def review(self, pages: Iterable[Samples], model: ModelConfig) -> Iterator[Samples]:
        return super().review(pages, model) if model.columns else iter(pages)

    def from_memory(self, given: Any, data: DataConfig) -> Any:
        if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], str):
            return self.from_memory(given[0], data), given[1]
        if not isinstance(given, list | tuple | pd.Series) and not (
            isinstance(given, np.ndarray) and given.ndim == 1
        ):
            return given
        if isinstance(one := next(iter(given), None), tuple) and len(one) == 2 and isinstance(one[0], str):
            texts, labels = zip(*given, strict=True)
            return self.from_memory(list(texts), data), list(labels)
        are_missing = data.text_column and len(given) and pd.Series(list(given)).isna().all()
        if not any(isinstance(each, str) for each in given) and not are_missing:
            return given
        first, *others = data.text_columns() or [USUAL_COLUMN]
        frame = pd.DataFrame({first: list(given)}, dtype="string").assign(**dict.fromkeys(others, ""))
        return frame.assign(**{data.id_column: frame.index}) if data.id_column else frame

    def from_request(self, given: Any, config: Config) -> Any:
        given = given.tolist() if isinstance(given, np.ndarray) else given
        frame = pd.DataFrame([given] if isinstance(given, str) else given)
        is_texts = isinstance(given, pd.Series) or list(frame) == [0]
        return frame.iloc[:, 0] if is_texts else frame

    def example_request(self, config: Config) -> Any:
        return super().example_request(config).assign(**dict.fromkeys(config.data.text_columns(), _EXAMPLE))

    def default_backbone(self, opened: Opened) -> str:
        name = ENGLISH if all(is_english(_texts(samples)) for samples in opened.values()) else MULTILINGUAL
        try:
            describe_encoder(name)
        except InputError:
            logger.warning("The text encoder %s cannot be downloaded, so the backbone is %s.", name, TFIDF)
            return TFIDF
        return name

    def architecture(self, name: str, predates_checks: bool = False) -> dict[str, Any]:
        return describe_encoder(name)

    def settle(self, model: ModelConfig) -> ModelConfig:
        if model.factory or (not model.pretrained and model.backbone != TFIDF):
            raise InputError(
                "Text needs a source, and a pretrained encoder: a Hugging Face name or folder as "
                f"model.backbone, or else {TFIDF}. Leave out model.factory and model.pretrained."
            )
        return replace(model, pretrained=False, frozen=True) if model.backbone == TFIDF else model

    def fit_encoding(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        """A model that was fitted without other columns stays so."""
        has_files = any(isinstance(x, TextFiles) for samples in opened.values() for x in samples.parts())
        is_alone = not model.columns and (has_files or "width" in model.architecture)
        model = model if is_alone or has_files else replace(model, columns=columns_of(opened, data, model))
        for samples in opened.values():
            samples.fingerprint(model)  # before an encoder is downloaded
            texts = _texts(samples)
            if not model.columns and 2 * texts.count("") > len(texts):
                raise InputError(
                    f"Most texts of {samples.path} are empty, and there is nothing else to learn from. Fill "
                    "them in, or name another data.text_column."
                )
        return model

    def fetch(self, model: ModelConfig) -> tuple[ModelConfig, bytes]:
        return fetch_encoder(model)

    def body(self, model: ModelConfig) -> nn.Module:
        return TunedText(model)

    def encoder(self, model: ModelConfig, weights: bytes) -> TextEncoder:
        return TextEncoder(model, weights)

    def starts(self, model: ModelConfig, task: Task) -> Sequence[Start]:
        found: list[Start] = [("tfidf", {"pseudo_labels": task.has_classes})]
        if model.backbone == TFIDF:
            found += [("tfidf", {"pseudo_labels": task.has_classes, "penalty": x}) for x in (0.02, 0.5)]
            if model.architecture.get(COUNTS) and not model.columns:
                return found  # the others would read the same words, but fewer and in dense rows
        view = "rebalanced" if task.has_classes else "standardised"
        for penalty in (100.0, 10.0, 1.0) if task.has_classes else (300.0, 30.0, 3000.0):
            found += [("linear", {"view": view, "penalty": penalty, "pseudo_labels": task.has_classes})]
            found += [("propagation", {"view": view, "penalty": penalty, "neighbours": 8})] * task.has_classes
        found += [("discriminant", {"view": view})] * (task.has_classes and model.backbone != TFIDF)
        if model.columns:
            found += [
                ("trees", {"view": "columns"}),
                ("linear", {"view": "columns"}),
                ("trees", {"view": view}),
            ]
        return found

    def fine_tuning(self, model: ModelConfig, build: Callable[[Shape, Recipe], nn.Module]) -> Backbone:
        return Backbone(build, 600, 16, recipe=_FINE_TUNING, reads_on_host=True)

    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        raise InputError("The method dsn cannot rebuild tokens. Set model.frozen: true, or choose another.")

    def as_image(self, sample: Array) -> Array:
        """Its end, in the letters that the default font has."""
        text, picture = sample[-70:].tobytes().decode(errors="ignore"), Image.new("L", (96, 64), 255)
        ImageDraw.Draw(picture).text((1, 0), textwrap.fill(text, 18), spacing=2)
        return np.asarray(picture)[None]

    def named_inputs(self, model: ModelConfig) -> dict[str, slice]:
        return {}

    def gauges(self, model: ModelConfig, samples: Array) -> Gauges:
        texts, columns = decode_texts(samples, model)
        return super().gauges(model, columns) | {
            Gauge("the texts' length"): np.log1p([[len(text)] for text in texts]),
            Gauge("the words used", is_ordered=False): word_sketch(texts),
        }

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        made_up: tuple[dict[str, Array], Array] = {}, np.zeros((rows, 0), np.float32)
        feed, columns = super().onnx_inputs(exported, model, rows) if model.columns else made_up
        return feed, encode_texts([" ".join([_EXAMPLE] * 12**n) for n in range(rows)], columns)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        return super().onnx_preprocessing(model) | {"kind": self.name}
