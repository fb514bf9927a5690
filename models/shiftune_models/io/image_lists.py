"""What tells a list of images from a table, since either may be a .txt file."""

import re
from pathlib import Path

from shiftune_models.io.grids import open_text
from shiftune_models.io.limits import bounded_lines

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
LIST_LINE = re.compile(
    rf'"?(.*?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;|]+(.*))?', re.IGNORECASE
)
_LONGEST_LINE = 5000


def is_image_list(path: Path) -> bool:
    """Return whether the first line that is no comment starts with the path of an image."""
    with open_text(path) as stream:
        lines = (line.strip() for line in bounded_lines(stream, path))
        first = next((line for line in lines if line and not line.startswith("#")), "")
    return bool(LIST_LINE.fullmatch(first[:_LONGEST_LINE]))
