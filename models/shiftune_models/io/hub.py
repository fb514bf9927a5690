"""Hugging Face's library, quietly."""

import json
from typing import Any

_UNUSED = ("id2label", "label2id", "auto_map", "architectures", "dtype", "transformers_version")


def transformers() -> Any:
    import transformers  # slow to import

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def stored_config(name: str) -> dict[str, Any]:
    """What builds the network again, without the hub."""
    config = transformers().AutoConfig.from_pretrained(name, trust_remote_code=False).to_diff_dict()
    return json.loads(json.dumps({key: config[key] for key in config if key not in _UNUSED}))


def build_model(config: dict[str, Any], weights_of: str | None) -> Any:
    """With the published weights of the name `weights_of`, or else with random ones."""
    library = transformers()
    if not weights_of:
        return library.AutoModel.from_config(library.AutoConfig.for_model(**config), trust_remote_code=False)
    model, loading = library.AutoModel.from_pretrained(
        weights_of, trust_remote_code=False, output_loading_info=True, dtype="float32"
    )
    if missing := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
        raise ValueError(f"its file lacks {len(missing)} tensors, such as {min(missing)}")
    return model
