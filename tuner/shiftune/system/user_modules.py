"""The modules that a user's code imports from its own folder, and so has to travel with."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def imported_beside(module: Path) -> list[Path]:
    """Return a module or package, and those beside it that it imports, directly or through each other."""
    found = [module]
    for place in found:  # The list grows as it is read.
        for name in imported_names(place):
            other = _top_of(module.parent, name)
            if other and other not in found:
                found.append(other)
    return found


def imported_names(module: Path) -> Iterator[str]:
    """Yield the dotted names that a module or package imports, anywhere in its code."""
    for file in sorted(module.rglob("*.py")) if module.is_dir() else [module]:
        with suppress(SyntaxError, ValueError, OSError):  # Whoever imports such a file says what is wrong.
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    yield node.module
                    yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _top_of(folder: Path, name: str) -> Path | None:
    """Return the file or folder that holds this module. A folder of data may share a library's name."""
    parts = name.split(".")
    path = folder.joinpath(*parts)
    if (path / "__init__.py").is_file():
        return folder / parts[0]
    if path.with_suffix(".py").is_file():
        return folder / parts[0] if parts[1:] else path.with_suffix(".py")
    return None
