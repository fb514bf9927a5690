"""A mask in the values that its file has, before they are known as classes, and the text that holds it."""

import base64
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from shiftune_models.errors import InputError
from shiftune_models.tasks.segmentation.mask import Mask

START = '{"mask":'
# The names of the classes, each with its value, or with "" if its place in the list is its value.
ClassList = tuple[tuple[str, str], ...]


def colour_value(colour: Sequence[int]) -> str:
    """Return a colour as a value. A grey is its number, so that a mask reads the same when saved as RGB."""
    red, green, blue = colour
    return str(red) if red == green == blue else f"#{red:02x}{green:02x}{blue:02x}"


def is_colour(value: str) -> bool:
    return value.startswith("#")


def channels(value: str) -> tuple[int, ...]:
    """Return a value's red, green and blue."""
    return tuple(bytes.fromhex(value[1:])) if is_colour(value) else (int(value),) * 3


@dataclass(frozen=True)
class Drawing:
    places: Mask  # of each pixel's value, in `values`
    values: tuple[str, ...]  # whole numbers, or colours such as #ff0000
    colours: tuple[str, ...] = ()  # that a palette gives those values
    class_list: ClassList = ()
    name: str = ""  # of its file, for messages

    def text(self) -> str:
        content = base64.b64encode(self.places.content).decode()
        facts = [self.places.size, self.values, self.colours, self.class_list, self.name, content]
        return json.dumps({"mask": facts}, separators=(",", ":"))

    @classmethod
    def of(cls, text: str, where: object) -> "Drawing":
        try:
            (height, width), values, colours, classes, name, content = json.loads(text)["mask"]
            places = Mask((height, width), base64.b64decode(content))
            return cls(places, tuple(values), tuple(colours), tuple(map(tuple, classes)), name)
        except (ValueError, TypeError, KeyError, zlib.error):
            raise InputError(
                f"{where}: the label {text!r:.40} is no mask. Give a folder with images/ beside masks/."
            ) from None
