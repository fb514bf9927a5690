"""Which of a folder's files are pictures and which are masks. Only names are asked, and no file is opened."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftune_models.errors import InputError
from shiftune_models.inputs.class_folders import find_files
from shiftune_models.inputs.images.annotations import is_image_word, is_mask_word, names_a_mask, words
from shiftune_models.io.image_lists import IMAGE_SUFFIXES

MASK_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
_MASK_FOLDER = re.compile(r"(?i)(?:^|/)(?:masks|labels|annotations|segmentation(?:class|object)\w*)/")
_THING_FOLDER = re.compile(r"(?i)(?:mask|targets?)/")
_PREDICTED = re.compile(r"(?i)(?:^|/)predict(?:ed|ions?)/")
_PHOTOS = (".jpg", ".jpeg")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
# Some data sets keep several masks for each picture. These words mark the ones with classes.
_LIKELIER = {"segmentationclass": 2, "labelids": 2, "labeltrainids": 3, "class": 1, "semantic": 1}
_LIKELIER |= {"manual": 1}  # Beside that, a retina's `mask` is its field of view.
_UNLIKELIER = re.compile(r"object|instance|colou?r|visual|viz|overlay|preview|\.npy$")


@dataclass(frozen=True)
class Layout:
    """Its names are paths beneath `root`."""

    root: Path
    pictures: list[str]
    masks: list[str]
    others: list[str]  # that are no images

    @classmethod
    def of(cls, path: Path, for_boxes: bool = False) -> "Layout":
        root, files = (path, find_files(path)) if path.is_dir() else (path.parent, [path])
        names = sorted(file.relative_to(root).as_posix() for file in files)
        images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
        pictures = _boxed_pictures(images) if for_boxes else _pictures(images)
        rest = sorted(set(names) - set(pictures))
        # A model's own masks are neither pictures nor labels.
        masks = [x for x in rest if x.lower().endswith(MASK_SUFFIXES) and not _PREDICTED.search(x)]
        return cls(root, pictures, masks, sorted(set(names) - set(images)))

    def doubtful_masks(self) -> list[str]:
        """Return those that could be pictures, going by their names."""
        return [x for x in self.masks if not (names_a_mask(x.replace("target", "")) or x.endswith(".npy"))]

    def ids(self) -> list[str]:
        """Return the pictures' paths, less a leading `images`, so that naming that folder changes no id."""
        tops = {name.partition("/")[0] for name in self.pictures}
        is_nested = (
            len(tops) == 1 and "/" in self.pictures[0] and all(map(is_image_word, words(*tops) or [""]))
        )
        return [name.partition("/")[2] for name in self.pictures] if is_nested else self.pictures


def _pictures(images: list[str]) -> list[str]:
    """Return those that are not set apart as masks, by their folder, their name or their format."""
    return _without_twins(_without_marked(_without_mask_folders(images)))


def _boxed_pictures(images: list[str]) -> list[str]:
    """Where boxes are the labels, a mask may be a thing to find, so only sure masks are set apart."""
    apart = {name for name in set(images) - set(_pictures(images)) if names_a_mask(name)}
    masks = {name for name in apart if not (name.lower().endswith(_PHOTOS) or _THING_FOLDER.search(name))}
    return [name for name in images if name not in masks and not _MASK_FOLDER.search(name)]


def _without_mask_folders(images: list[str]) -> list[str]:
    """A folder is of masks if it is named so beside one of images, or if its files pair with the others'."""
    named = {folder: set(words(folder)) for folder in set(map(_folder, images))}
    shared = set.intersection(*named.values()) if named else set()  # Such a word sets none apart.
    of_masks = {x for x, own in named.items() if any(map(is_mask_word, own - shared))}
    of_images = {x for x, own in named.items() if any(map(is_image_word, own - shared))} - of_masks
    sure = [name for name in images if _folder(name) in (of_images or named.keys() - of_masks)]
    unsure = set(images) - set(sure)
    doubtful = sets_of([name for name in sorted(unsure) if not (of_images and _folder(name) in of_masks)])
    keys = _keys(sure) if doubtful else []
    unpaired = [
        x for own in doubtful if 2 * len(_paired(sure, keys, own)) <= min(len(own), len(sure)) for x in own
    ]
    return sorted([*sure, *unpaired])


def _without_marked(names: list[str]) -> list[str]:
    """Drop a_mask.png beside a.png or a_sat.png, and all else whose name ends in the same way."""
    marks = {name: _mask_words(name) for name in names}
    if len(set(marks.values())) < 2:
        return names
    keys = {name: _key(name) for name in names}
    plainest = {keys[name]: marks[name] for name in sorted(names, key=lambda name: -len(marks[name]))}
    endings = {marks[name] for name in names if len(marks[name]) > len(plainest[keys[name]])}
    plain = [name for name in names if not marks[name]]
    others = set(marks.values()) - endings - {()}
    plain_keys = _keys(plain) if others else []
    for ending in others:
        marked = [name for name in names if marks[name] == ending]
        if 2 * len(_paired(plain, plain_keys, marked)) > len(marked):
            endings.add(ending)
    return [name for name in names if marks[name] not in endings]


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _without_twins(names: list[str]) -> list[str]:
    """Drop a.png and a_1stHO.png beside a.jpg, if most JPEG files have such a PNG."""
    photos = [name for name in names if name.lower().endswith(_PHOTOS)]
    others = [name for name in names if name.lower().endswith(".png")]
    starts = {name[: gap.start()] for name in others for gap in re.finditer(r"[._-]", name)}
    return photos if 2 * sum(x.rpartition(".")[0] in starts for x in photos) > len(photos) else names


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
    return (*_tokens(_folder(name)), "/", *_tokens(_stem(name)))


def _keys(names: Sequence[str]) -> list[Sequence[object]]:
    """Return each name's key by several rules, from the strictest to the loosest."""
    stems = [_tokens(_stem(name)) for name in names]
    folders = [tuple(_tokens(_folder(name))) for name in names]
    exact = [_stem(name).lower() for name in names]
    bare = _without_shared_ends(stems) if len(names) > 1 else stems
    loose: list[Sequence[object]] = [exact, [*map(tuple, stems)], [*map(tuple, bare)]]
    return [keys for own in loose for keys in ([*zip(folders, own, strict=True)], [*own])]


def _without_shared_ends(stems: list[list[str]]) -> list[list[str]]:
    """Drop the ending that all names have, as in 21_training and 21_manual1, from its first word on."""
    count = 0
    while all(len(stem) > count + 1 and stem[-count - 1] == stems[0][-count - 1] for stem in stems):
        count += 1
    return [stem[: len(stem) - count] for stem in stems]


def pair(pictures: Sequence[str], masks: Sequence[str], where: Path) -> tuple[dict[str, str], list[str]]:
    """Return each picture's mask, if it has one, and the masks beside those that have no picture."""
    keys = _keys(pictures) if masks else []
    found = [(_paired(pictures, keys, own), own) for own in sets_of(masks)]
    pairs: dict[str, str] = {}
    strays = []
    for own, whole in sorted(found, key=lambda each: (-_likelihood(each[1][0]), -len(each[0]))):
        twice = [name for name in own if name in pairs]
        if twice and _likelihood(pairs[twice[0]]) == _likelihood(whole[0]):
            raise InputError(
                f"{where}: {twice[0]} has several masks, {pairs[twice[0]]} and {own[twice[0]]}. Keep one "
                "for each picture, with all its classes."
            )
        if own and not twice:
            pairs |= own
            strays += sorted(set(whole) - set(own.values()))
    return pairs, strays


def sets_of(masks: Sequence[str]) -> list[list[str]]:
    """Split them by the words that mark them as masks, or else by their first folder."""
    sets = defaultdict(list)
    for name in masks:
        folders = name.split("/")[:-1]
        marks = [folder for folder in folders if any(map(is_mask_word, words(folder)))]
        marks += filter(_is_ending, words(_stem(name))[-2:]) if _mask_words(name) else ()
        sets[tuple(marks or folders[:1])].append(name)
    return list(sets.values())


def _is_ending(word: str) -> bool:
    return is_mask_word(word) or word in ("ids", "train") or bool(_UNLIKELIER.search(word))


def _likelihood(mask: str) -> int:
    name = mask.lower()
    likeliest = max(rank * (word in name) for word, rank in _LIKELIER.items())
    return likeliest + names_a_mask(mask) - bool(_UNLIKELIER.search(name))


def _paired(pictures: Sequence[str], ours: list[Sequence[object]], masks: Sequence[str]) -> dict[str, str]:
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
