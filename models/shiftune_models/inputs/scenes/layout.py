"""Which of a folder's files are pictures and which are masks. Only names are asked, and no file is opened."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftune_models.errors import InputError, listed
from shiftune_models.inputs.class_folders import find_files
from shiftune_models.inputs.images.annotations import is_image_word, is_mask_word, words
from shiftune_models.io.image_lists import IMAGE_SUFFIXES

MASK_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
# Some data sets keep several masks for each picture. These words mark the ones with classes.
_LIKELIER = {"segmentationclass": 2, "labelids": 2, "labeltrainids": 3, "class": 1, "semantic": 1}
_UNLIKELIER = re.compile(r"object|instance|inst\b|colou?r|vis|overlay|preview")


@dataclass(frozen=True)
class Layout:
    """Its names are paths beneath `root`."""

    root: Path
    pictures: list[str]
    masks: list[str]
    others: list[str]  # that are no images

    @classmethod
    def of(cls, path: Path) -> "Layout":
        root, files = (path, find_files(path)) if path.is_dir() else (path.parent, [path])
        names = sorted(file.relative_to(root).as_posix() for file in files)
        images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
        pictures = _pictures(images)
        rest = sorted(set(names) - set(pictures))
        masks = [name for name in rest if name.lower().endswith(MASK_SUFFIXES)]
        return cls(root, pictures, masks, sorted(set(names) - set(images)))

    def ids(self) -> list[str]:
        """Return the pictures' paths, less a leading `images`, so that naming that folder changes no id."""
        tops = {name.partition("/")[0] for name in self.pictures}
        is_nested = (
            len(tops) == 1 and "/" in self.pictures[0] and all(map(is_image_word, words(*tops) or [""]))
        )
        return [name.partition("/")[2] for name in self.pictures] if is_nested else self.pictures


def _pictures(images: Sequence[str]) -> list[str]:
    """Return those that no word marks as masks. A word that all names have marks none of them."""
    folders = {name: name.rpartition("/")[0] for name in images}
    of_folder = {folder: set(words(folder)) for folder in set(folders.values())}
    shared = set.intersection(*of_folder.values()) if images else set()
    hold_masks = {x for x, own in of_folder.items() if any(map(is_mask_word, own - shared))}
    hold_images = {x for x, own in of_folder.items() if any(map(is_image_word, own - shared))} - hold_masks
    chosen = hold_images or (of_folder.keys() - hold_masks) or of_folder.keys()
    placed = [name for name in images if folders[name] in chosen]
    # In one folder, a_mask.png is a mask only beside a picture that it belongs to, or among such masks.
    marks = {name: sum(map(is_mask_word, words(_stem(name)))) for name in placed}
    least: dict[tuple[str, ...], int] = {}
    for name in placed:
        least[_key(name)] = min(marks[name], least.get(_key(name), marks[name]))
    paired = [name for name in placed if marks[name] > least[_key(name)]]
    endings = {_mask_words(name) for name in paired}
    placed = [name for name in placed if _mask_words(name) not in endings]
    return placed if len(placed) < len(images) else _without_twins(placed)


def _without_twins(names: list[str]) -> list[str]:
    """Return the JPEG files, if most have a PNG of the same name beside them."""
    photos = [name for name in names if name.lower().endswith((".jpg", ".jpeg"))]
    others = {name.rpartition(".")[0] for name in names if name.lower().endswith(".png")}
    return photos if 2 * sum(x.rpartition(".")[0] in others for x in photos) > len(photos) else names


def _stem(name: str) -> str:
    """Return a file's name without its suffix, or both suffixes of a.jpg.png."""
    stem = unicodedata.normalize("NFC", name.rpartition("/")[2].rpartition(".")[0])
    return stem.rpartition(".")[0] if stem.lower().endswith(IMAGE_SUFFIXES) else stem


def _mask_words(name: str) -> tuple[str, ...]:
    return tuple(filter(is_mask_word, words(_stem(name))))


def _tokens(text: str) -> list[str]:
    """Return the words and numbers that tell one picture from another."""
    tokens = _TOKEN.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return [x.lstrip("0") or "0" for x in tokens if not (is_mask_word(x) or is_image_word(x))]


def _key(name: str) -> tuple[str, ...]:
    return (*_tokens(name.rpartition("/")[0]), "/", *_tokens(_stem(name)))


def _keys(names: Sequence[str]) -> list[list[object]]:
    """Return each name's key by several rules, from the strictest to the loosest."""
    stems = [_tokens(_stem(name)) for name in names]
    folders = [_key(name)[: -len(stem) or None] for name, stem in zip(names, stems, strict=True)]
    exact = [_stem(name).lower() for name in names]
    bare = _without_shared_ends(stems) if len(names) > 1 else stems
    loose = [exact, [*map(tuple, stems)], [*map(tuple, bare)]]
    return [keys for own in loose for keys in ([*zip(folders, own, strict=True)], [*own])]


def _without_shared_ends(stems: list[list[str]]) -> list[list[str]]:
    """Drop the ending that all names have, as in 21_training and 21_manual1, from its first word on."""
    count = 0
    while all(len(stem) > count + 1 and stem[-count - 1] == stems[0][-count - 1] for stem in stems):
        count += 1
    return [stem[: len(stem) - count] for stem in stems]


def pair(pictures: Sequence[str], masks: Sequence[str], where: Path) -> dict[str, str]:
    """Return each picture's mask, by the rule that pairs the most. A picture may be left without."""
    ours = _keys(pictures)
    found = [_paired(pictures, ours, own) for own in sets_of(masks)]
    best = max(found, key=len, default={})
    rivals = [own for own in found if best and 2 * len(own) > len(best)]
    likeliest = max(map(_likelihood, rivals), default=0)
    rivals = [own for own in rivals if _likelihood(own) == likeliest]
    if len(rivals) > 1:
        picture = next((x for x in rivals[0] if x in rivals[1]), None)
        if picture:
            raise InputError(
                f"{where}: {picture} has several masks, {listed([x[picture] for x in rivals if picture in x])}. "
                "Keep one mask for each picture, with all its classes."
            )
    merged = {picture: mask for own in reversed(found) for picture, mask in own.items()}
    together = _paired(pictures, ours, masks)
    return max([merged | (rivals[0] if rivals else {}), together], key=len)


def sets_of(masks: Sequence[str]) -> list[list[str]]:
    """Split them into sets that may each cover the pictures, by the first folder, and the name's last word."""
    sets = defaultdict(list)
    for name in masks:
        endings = words(_stem(name))[-2:] if _mask_words(name) else []
        sets[name.partition("/")[0] * ("/" in name), *(x for x in endings if _is_ending(x))].append(name)
    return list(sets.values())


def _is_ending(word: str) -> bool:
    return is_mask_word(word) or word in ("ids", "train") or bool(_UNLIKELIER.search(word))


def _likelihood(pairs: dict[str, str]) -> int:
    name = next(iter(pairs.values())).lower()
    return max(rank * (word in name) for word, rank in _LIKELIER.items()) - bool(_UNLIKELIER.search(name))


def _paired(pictures: Sequence[str], ours: list[list[object]], masks: Sequence[str]) -> dict[str, str]:
    best: dict[str, str] = {}
    for own, theirs in zip(ours, _keys(masks), strict=True):
        by_key = _unique(theirs, masks)
        pairs = {name: by_key[key] for key, name in _unique(own, pictures).items() if key in by_key}
        best = max(best, pairs, key=len)
    return best


def _unique(keys: Sequence[object], names: Collection[str]) -> dict[object, str]:
    groups = defaultdict(list)
    for key, name in zip(keys, names, strict=True):
        groups[key].append(name)
    return {key: own[0] for key, own in groups.items() if len(own) == 1}
