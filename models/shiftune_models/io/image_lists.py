"""What tells a list of images from a table, since either may be a .txt file."""

import re
from pathlib import Path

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
    from shiftune_models.io.text_files import text_lines  # slow to import

    first = next((line for line in map(str.strip, text_lines(path)) if line[:1] not in "#"), "")
    return bool(LIST_LINE.fullmatch(first[:_LONGEST_LINE]))
