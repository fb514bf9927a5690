"""YAML and JSON documents, and the versions of stored formats."""

import re
from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from shiftune_models.errors import InputError

MAX_DOCUMENT_BYTES = 1_000_000
MAX_DEPTH = 32
_MOST_VALUES = 500_000
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}. Flatten it."
# YAML 1.1 reads 1e-3 as text, but that is how people type a learning rate.
_EXPONENT = ("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789")
_PASTED = {
    "\t": ". Indent with spaces, not tabs",
    "\xa0": ". Replace its no-break spaces by plain ones",
    "```": ". Remove the lines of ```",
}


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: Any) -> Any:
        """Check the limits first. Aliases count as what they stand for, which may be billions of values."""
        nodes = [(node, 1)]
        for parent, depth in nodes:
            if depth > MAX_DEPTH:
                raise yaml.YAMLError(_TOO_DEEP)
            if len(nodes) > _MOST_VALUES:
                raise yaml.YAMLError(f"its aliases make over {_MOST_VALUES:,} values, the limit. Use fewer.")
            if not isinstance(parent, yaml.ScalarNode):
                children = chain(*parent.value) if isinstance(parent, yaml.MappingNode) else parent.value
                nodes += [(child, depth + 1) for child in children]
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(keys)) < len(keys):
            repeated = max(keys, key=keys.count)
            raise yaml.MarkedYAMLError(problem=f"{repeated!r} is given twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    pass


_Loader.add_implicit_resolver(*_EXPONENT)
_Dumper.add_implicit_resolver(*_EXPONENT)


def read_document(path: Path, kind: str) -> dict[str, Any]:
    """Return the mapping that a YAML or JSON file holds."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}. Check the path.")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is larger than {MAX_DOCUMENT_BYTES:,} bytes, the limit for a {kind}.")
    try:
        with path.open("rb") as stream:
            document = yaml.load(stream, _Loader)
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.position}). Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is not readable YAML: {_TOO_DEEP}") from None
    except (yaml.YAMLError, ValueError, OSError) as error:
        cure = "".join(words for mark, words in _PASTED.items() if mark.encode() in path.read_bytes())
        raise InputError(f"{path} is not readable YAML: {' '.join(str(error).split())}{cure}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a {kind}: it should hold `key: value` lines.")
    return document


def parse_yaml(content: bytes) -> dict[str, Any]:
    """Parse a document that shiftune wrote itself."""
    return yaml.load(content, _Loader)


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def check_version(found: object, supported: int, what: str) -> None:
    if type(found) is not int or found < 1:
        raise InputError(f"{what} has no valid format version: expected `version: {supported}`.")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this shiftune reads up to {supported}. Upgrade shiftune."
        )
