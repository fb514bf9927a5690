"""What vectors and series share: arrays whose columns are encoded before a network reads them."""

from typing import TYPE_CHECKING, Any

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.samples import ArraySamples, Samples
from shiftune_models.inputs.base import Encoding
from shiftune_models.inputs.vectors.columns import encode_array, encode_array_onnx, is_rescaled

if TYPE_CHECKING:  # a served model does without
    from onnx import ModelProto


class EncodedArray(ArraySamples):
    fingerprint = Samples.fingerprint  # of the encoded values, which depend on the model


class ArrayEncoding(Encoding):
    def onnx_inputs(
        self, exported: "ModelProto", model: ModelConfig, rows: int
    ) -> tuple[dict[str, Array], Array]:
        feed, made_up = super().onnx_inputs(exported, model, rows)
        if not model.array_columns:
            return feed, made_up
        raw = encode_array_onnx(exported, model.array_columns, made_up)
        return {model.kind: raw}, encode_array(raw, model.array_columns)

    def onnx_preprocessing(self, model: ModelConfig) -> dict[str, Any]:
        wide = {"dtype": "float64"} if is_rescaled(model.array_columns) else {}
        return super().onnx_preprocessing(model) | wide
