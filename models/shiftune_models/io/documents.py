"""YAML and JSON documents, and the versions of stored formats."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from shiftune_models.errors import InputError

MAX_DOCUMENT_BYTES = 1_000_000

MAX_DEPTH, _MOST_VALUES = 32, 500_000

# YAML 1.1 reads 1e-3 as text, but that is how people type a learning rate.
_EXPONENT = ("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789")


_PASTED = {
    "\t": ". Indent with spaces, not tabs",
    "\xa0": ". Replace its no-break spaces by plain ones",
    "```": ". Remove the lines of ```",
}


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth, self._extents = 0, dict[int, tuple[int, int]]()

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Aliases count as what they stand for, since a few lines of them can stand for billions."""
        too_deep = yaml.YAMLError(f"it is nested deeper than the limit of {MAX_DEPTH}. Flatten it.")
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise too_deep
        is_alias, node = self.check_event(yaml.AliasEvent), super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not is_alias:
            children = [] if isinstance(node, yaml.ScalarNode) else node.value
            flat = [x for pair in children for x in pair] if isinstance(node, yaml.MappingNode) else children
            depths, sizes = zip((0, 1), *(self._extents[id(child)] for child in flat), strict=True)
            self._extents[id(node)] = 1 + max(depths), sum(sizes)
        depth, size = self._extents.get(id(node), (MAX_DEPTH + 1, 0))  # an alias within its own anchor
        if depth > MAX_DEPTH:
            raise too_deep
        if size > _MOST_VALUES:
            raise yaml.YAMLError(f"its aliases make over {_MOST_VALUES:,} values, the limit. Use fewer.")
        return node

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
    """A YAML or JSON file that holds a mapping."""
    if not path.is_file():
        raise InputError(f"There is no {kind} file at {path}. Check the path.")
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is larger than {MAX_DOCUMENT_BYTES:,} bytes, the limit for a {kind}.")
    try:
        with path.open("rb") as stream:
            document = yaml.load(stream, _Loader)
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.position}). Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError, RecursionError, OSError) as error:
        cure = "".join(words for mark, words in _PASTED.items() if mark.encode() in path.read_bytes())
        raise InputError(f"{path} is not readable YAML: {' '.join(str(error).split())}{cure}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a {kind}: it should hold `key: value` lines.")
    return document


def parse_yaml(content: bytes) -> dict[str, Any]:
    """For what shiftune wrote itself."""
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
