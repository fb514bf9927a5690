"""Calls to Hugging Face's library, without its logs and progress bars."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_UNUSED = ("id2label", "label2id", "auto_map", "architectures", "dtype", "transformers_version")
_MASKS = threading.Lock()  # a served model's threads share the library's table of mask makers


def transformers() -> Any:
    import transformers  # slow to import

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def find_file(name: str, file: str) -> Path | None:
    """Return one file of a model's folder or repository, or None if it has no such file."""
    found = transformers().utils.cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def stored_config(name: str, subfolder: str = "") -> dict[str, Any]:
    """Return the config that builds the network again without the hub."""
    loaded = transformers().AutoConfig.from_pretrained(name, subfolder=subfolder, trust_remote_code=False)
    config = loaded.to_diff_dict()
    return json.loads(json.dumps({key: config[key] for key in config if key not in _UNUSED}))


def build_model(config: dict[str, Any], weights_of: str | None, subfolder: str = "") -> Any:
    """Build the network with the published weights of the name `weights_of`, or else with random ones."""
    library = transformers()
    if not weights_of:
        return library.AutoModel.from_config(library.AutoConfig.for_model(**config), trust_remote_code=False)
    model, loading = library.AutoModel.from_pretrained(
        weights_of, subfolder=subfolder, trust_remote_code=False, output_loading_info=True, dtype="float32"
    )
    missing = [key for key in loading["missing_keys"] if not key.startswith("pooler.")]
    if missing:
        raise ValueError(f"its file lacks {len(missing)} tensors, such as {min(missing)}")
    return model


@contextmanager
def keeping_masks(model: Any) -> Iterator[None]:
    """Keep the library from reading an attention mask to see if it is needed, which waits for the device."""
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as makers

    name = model.config._attn_implementation
    kept = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    with _MASKS:
        usual = makers[name]
        makers[name] = lambda *arguments, **options: usual(*arguments, **options | kept)
        try:
            yield
        finally:
            del makers[name]
