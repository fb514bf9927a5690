"""Class names as a vision-language backbone, such as SigLIP or CLIP, reads them."""

import re
from collections.abc import Sequence

import torch
from torch.nn import functional

from shiftune_models.arrays import Array
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.inputs.images.libraries import ImageArchitecture
from shiftune_models.io import hub

_ROWS = 32


class Captions:
    def reads_names(self, model: ModelConfig) -> bool:
        return model.pretrained and "text_config" in (ImageArchitecture.of(model).config or {})

    def name_vectors(self, model: ModelConfig, names: Sequence[str]) -> Array:
        return name_vectors(model.backbone, names)


def caption(name: str) -> str:
    """Return a caption for a class. `BackPack`, `back_pack` and `07.back-pack` are all a back pack."""
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()
    return f"this is a photo of {re.sub(r'^[0-9]+ (?=[^0-9])', '', words)}"


@torch.no_grad()
def name_vectors(backbone: str, names: Sequence[str]) -> Array:
    """Return a row for each name, whose product with a photo's features says how well the two match."""
    model = hub.build_model(hub.stored_config(backbone), backbone).eval()
    library = hub.transformers()
    length = model.config.text_config.max_position_embeddings
    is_clip = hasattr(model, "visual_projection")
    # SigLIP's own tokenizer class wants sentencepiece, which its tokenizer.json does without.
    reader = library.AutoTokenizer if is_clip else library.PreTrainedTokenizerFast
    tokenizer = reader.from_pretrained(backbone, trust_remote_code=False)
    tokens = tokenizer([*map(caption, names)], padding="max_length", truncation=True, max_length=length)
    # SigLIP was trained on padded captions, with no mask.
    found = [model.text_model(rows).pooler_output for rows in torch.tensor(tokens["input_ids"]).split(_ROWS)]
    if not is_clip:
        return functional.normalize(torch.cat(found)).numpy()
    # CLIP's features come before its projection, so the names are taken back through that.
    texts = functional.normalize(model.text_projection(torch.cat(found)))
    return (texts @ model.visual_projection.weight).numpy()
