"""How text is read, encoded, learnt from and shown. A table's other columns are treated as a table's."""

import logging
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from torch import nn

from shiftune_models.arrays import Array, Shape
from shiftune_models.configuration.config import Config, DataConfig, one_or_several
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.recipe import recipe_with
from shiftune_models.configuration.settings import Choice, Range, Start
from shiftune_models.data.indicators import Indicator, Indicators
from shiftune_models.data.samples import Opened, Samples, leading_role
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import Container, InputKind, Networks, SpecKeys
from shiftune_models.inputs.tables import kind as tables
from shiftune_models.inputs.tables.contents import sheets_of
from shiftune_models.inputs.tables.encoding import fit_columns
from shiftune_models.inputs.text.choosing import text_columns
from shiftune_models.inputs.text.library import TFIDF, TextLibrary
from shiftune_models.inputs.text.networks import TextArchitecture
from shiftune_models.inputs.text.samples import (
    USUAL_COLUMN,
    TextFiles,
    TextRows,
    Texts,
    column_width,
    decode_texts,
    encode_texts,
)
from shiftune_models.inputs.text.words import SPACED_WORD, is_english, word_sketch
from shiftune_models.io.sheets import Sheet
from shiftune_models.nets.backbone import ADAMW, NO_AUGMENTATION, NORMED, Backbone, Build
from shiftune_models.tasks.base import Task

if TYPE_CHECKING:  # a served model does not need onnx
    from onnx import ModelProto

logger = logging.getLogger(__name__)

_ENGLISH = "intfloat/e5-small-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_GLANCE = 500  # texts
_WORDS = "the words used"
_EXAMPLE = "An example of a text."
_FINE_TUNING = recipe_with(
    augmentation=NO_AUGMENTATION,
    input_norm={"allowed": Choice(("fixed",)), "search": None},
    lr={"default": 0.01, "search": Range(0.003, 0.03, log=True)},
    backbone_lr_scale={"default": 0.03},
    dropout={"default": 0.1},
)


def _some_texts(samples: Samples) -> list[str]:
    every = [text for part in samples.parts() if isinstance(part, Texts) for text in part.texts]
    return every[:: 1 + len(every) // _GLANCE]


class TextReader(tables.TableReader):
    formats = "a folder of .txt files"

    def read(self, found: Container, data: DataConfig) -> Samples | None:
        if isinstance(found, Sheet):
            return TextRows.of(found, data) if data.text_column else None
        return TextFiles(found) if isinstance(found, Path) and TextFiles.are_at(found, data) else None

    def takes_over(self, opened: Opened, data: DataConfig) -> SpecKeys:
        leading = opened[leading_role(opened)].parts()[0]
        if data.text_column is not None or not isinstance(leading, TextFiles | tables.TableRows):
            return {}
        sheets = sheets_of(opened)
        names = text_columns(sheets, data) if sheets.every else []
        if names:
            return {"text_column": (one_or_several(names), "read as text")}
        if isinstance(leading, TextFiles):
            return {"text_column": (USUAL_COLUMN, "where a table or a request holds the text")}
        return {}

    def contents(self, shape: Shape) -> str:
        return "text"

    def describe(self, samples: Samples, model: ModelConfig) -> str:
        samples.fingerprint(model)  # reads every text, so that a bad one is refused now
        beside = f", beside {len(model.columns)} other columns" if model.columns else ""
        return f"texts, typically of {np.median([*map(len, _some_texts(samples))]):,.0f} characters{beside}"


class TextEncoding(tables.TableEncoding):
    def fit(self, model: ModelConfig, opened: Opened, data: DataConfig) -> ModelConfig:
        has_files = any(isinstance(x, TextFiles) for samples in opened.values() for x in samples.parts())
        was_fitted_alone = model.network.width and not model.columns
        if not has_files and not was_fitted_alone:
            model = replace(model, columns=fit_columns(sheets_of(opened), data, model.columns))
        for samples in opened.values():
            samples.fingerprint(model)  # refuses a bad text before an encoder is downloaded
            texts = _some_texts(samples)
            if not model.columns and 2 * texts.count("") > len(texts):
                raise InputError(
                    f"Most texts of {samples.path} are empty, and there is nothing else to learn from. Fill "
                    "them in, or name another data.text_column."
                )
        return model

    def named_inputs(self, model: ModelConfig) -> dict[str, slice]:
        return {}

    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        without_columns: tuple[dict[str, Array], Array] = {}, np.zeros((rows, 0), np.float32)
        feed, columns = super().onnx_inputs(exported, model, rows) if model.columns else without_columns
        return feed, encode_texts([" ".join([_EXAMPLE] * 12**n) for n in range(rows)], columns)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        return super().onnx_preprocessing(model) | {"kind": "text"}


class TextNetworks(Networks):
    gains_from_gpu = True

    def default_backbone(self, opened: Opened) -> str:
        name = _ENGLISH if all(is_english(_some_texts(x)) for x in opened.values()) else _MULTILINGUAL
        try:
            TextLibrary().describe(name, {})
        except InputError:
            logger.warning("The text encoder %s cannot be downloaded, so the backbone is %s.", name, TFIDF)
            return TFIDF
        return name

    def settle(self, model: ModelConfig) -> ModelConfig:
        if model.factory or (not model.pretrained and model.backbone != TFIDF):
            raise InputError(
                "Text needs a source, and a pretrained encoder: a Hugging Face name or folder as "
                f"model.backbone, or else {TFIDF}. Leave out model.factory and model.pretrained."
            )
        return replace(model, pretrained=False, frozen=True) if model.backbone == TFIDF else model

    def starts(self, model: ModelConfig, task: Task) -> Sequence[Start]:
        view = task.defaults.view
        taught = {"pseudo_labels": task.defaults.pseudo_labels}
        found: list[Start] = [("tfidf", taught)]
        if model.backbone == TFIDF:
            found += [("tfidf", {**taught, "penalty": penalty}) for penalty in (0.02, 0.5)]
            if TextArchitecture.of(model).counts and not model.columns:
                return found  # the others would read the same words, but fewer and in dense rows
        for penalty in task.defaults.penalties:
            found.append(("linear", {"view": view, "penalty": penalty, **taught}))
            found.append(("propagation", {"view": view, "penalty": penalty, "neighbours": 8}))
        if model.backbone != TFIDF:
            found.append(("discriminant", {"view": view}))
        if model.columns:
            found += [(method, {"view": "columns"}) for method in ("trees", "linear")]
            found.append(("trees", {"view": view}))
        return found

    def fine_tuning(self, model: ModelConfig, build: Build) -> Backbone:
        return Backbone(build, 600, 16, recipe={**ADAMW, **NORMED, **_FINE_TUNING}, reads_on_host=True)

    def autoencoder(self, shape: Shape, width: int) -> tuple[nn.Module, nn.Module, nn.Module]:
        raise InputError("The method dsn cannot rebuild tokens. Set model.frozen: true, or choose another.")


class TextViews(tables.TableViews):
    are_measurements = False

    def drift_indicators(self, model: ModelConfig, samples: Array) -> Indicators:
        texts, columns = decode_texts(samples, model)
        return super().drift_indicators(model, columns) | {
            Indicator("the texts' length"): np.log1p([[len(text)] for text in texts]),
            Indicator(_WORDS, is_ordered=False): word_sketch(texts),
        }

    def column_places(self, model: ModelConfig) -> dict[str, slice]:
        """Return places in bytes. Beside other columns, the text counts as one."""
        places = {name: slice(4 * x.start, 4 * x.stop) for name, x in super().column_places(model).items()}
        return places and places | {_WORDS: slice(4 * column_width(model), sys.maxsize)}

    def as_image(self, sample: Array) -> Array:
        """Write the end of the text, in the letters that the default font has."""
        text = sample[-70:].tobytes().decode(errors="ignore")
        picture = Image.new("L", (96, 64), 255)
        ImageDraw.Draw(picture).text((1, 0), textwrap.fill(text, 18), spacing=2)
        return np.asarray(picture)[None]


class TextWording:
    def split(self, model: ModelConfig, samples: Array) -> list[list[str]]:
        return [SPACED_WORD.findall(text) for text in decode_texts(samples, model)[0]]

    def rewrite(self, model: ModelConfig, samples: Array, words: Sequence[Sequence[str]]) -> Array:
        return encode_texts(["".join(own).strip() for own in words], decode_texts(samples, model)[1])


class TextMemory(tables.TableMemory):
    def from_memory(self, given: Any, data: DataConfig) -> Any:
        if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], str):
            return self.from_memory(given[0], data), given[1]
        if not isinstance(given, list | tuple | pd.Series | np.ndarray) or getattr(given, "ndim", 1) != 1:
            return given
        one = next(iter(given), None)
        if isinstance(one, tuple) and len(one) == 2 and isinstance(one[0], str):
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
        return frame.iloc[:, 0] if isinstance(given, pd.Series) or list(frame) == [0] else frame

    def example_request(self, config: Config) -> Any:
        return super().example_request(config).assign(**dict.fromkeys(config.data.text_columns(), _EXAMPLE))


TEXT = InputKind(
    "text",
    TextReader(),
    TextEncoding(),
    TextNetworks(),
    TextViews(),
    TextMemory(),
    library=TextLibrary(),
    wording=TextWording(),
)
