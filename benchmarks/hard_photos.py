"""Photos with a large change of style, on a weak backbone. The pictures are redrawn into the bench's home."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage

from corpus import recording
from harness import Bench, Job, Record, Rows, Table, mean_table, points
from searches import Search
from task_list import RESNET_18, Pair, frozen

_SIZE, _MOST_OF_A_CLASS = 224, 50
_SHARPNESSES = (8, 15, 30, 60)
CLASSES = {
    "gear": "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector",
    "desk": "calculator headphones keyboard laptop_computer monitor mouse projector",
    "room": "bike_helmet desk_chair desk_lamp mobile_phone printer speaker trash_can",
    "tool": "mobile_phone paper_notebook pen punchers ring_binder stapler tape_dispenser",
}


def _grey(picture: Image.Image, blur: float) -> np.ndarray:
    return ndimage.gaussian_filter(np.asarray(picture.convert("L"), float), blur)


def _edges(picture: Image.Image, share: float) -> np.ndarray:
    """Return where the slope is steepest, in lines of about three pixels."""
    slope = ndimage.gaussian_gradient_magnitude(_grey(picture, 1), 1.5)
    ridges = slope - ndimage.gaussian_filter(slope, 3)
    return ridges > max(np.quantile(ridges, 1 - share), 0.3)


def lines(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Draw black outlines with an unsteady hand."""
    wobble = ndimage.gaussian_filter(random.normal(0, 80, (2, _SIZE, _SIZE)), (0, 10, 10))
    drawn = ndimage.map_coordinates(_edges(picture, 0.08), np.indices((_SIZE, _SIZE)) + wobble, order=0)
    return Image.fromarray(~drawn)


def flat(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Fill a few outlined areas with colours of its own."""
    areas = picture.filter(ImageFilter.GaussianBlur(2)).quantize(4)
    palette = (np.array(areas.getpalette()[:12]) + random.integers(256, size=12)) // 2
    colours = palette.reshape(-1, 3)[np.asarray(areas)] * ~_edges(picture, 0.05)[..., None]
    return Image.fromarray(colours.astype(np.uint8))


def stencil(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Print the darker part in solid ink."""
    grey = _grey(picture, 1.5)
    return Image.fromarray(
        grey > (grey.mean() + ndimage.gaussian_filter(grey, 12)) / 2 - random.uniform(2, 12)
    )


def dabs(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """Paint with dabs, each of about the colour at its middle."""
    is_bare = random.random((_SIZE, _SIZE)) > 0.04
    rows, columns = ndimage.distance_transform_edt(is_bare, (1, 0.5), return_indices=True)[1]
    paint = np.asarray(picture) + random.normal(0, 12, (_SIZE, _SIZE, 3)) + random.normal(0, 25, 3)
    return Image.fromarray(paint[rows, columns].clip(0, 255).astype(np.uint8))


_STYLES = {style.__name__: style for style in (lines, flat, stencil, dabs)}


@dataclass(frozen=True)
class Redrawn(Pair):
    """Its `data` names the classes. A domain is like amazon, amazon_lines or amazon_lines.missing."""

    def _place(self, bench: Bench, domain: str) -> Path:
        folder = bench.folder("redrawn", self.data) / domain
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                _draw(folder, bench.data, CLASSES[self.data].split())
        return folder


def _draw(folder: Path, data: Path, classes: list[str]) -> None:
    """Make class folders: whole, or skewed 10 to 1, or with three classes missing."""
    domain, _, subset = folder.name.partition(".")
    origin, _, style = domain.partition("_")
    whole = data / ("caltech10" if origin == "caltech" else f"office31/{origin}/images")
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    for rank, name in enumerate(np.random.default_rng(list(folder.name.encode())).permutation(classes)):
        files = sorted((whole / name).iterdir())[:_MOST_OF_A_CLASS]
        shares = {"skewed": 0.1 ** (rank / (len(classes) - 1)), "missing": rank >= 3}
        for file in files[: round(len(files) * shares.get(subset, 1))]:
            (unfinished / name).mkdir(parents=True, exist_ok=True)
            if style:
                picture = ImageOps.fit(Image.open(file).convert("RGB"), (_SIZE, _SIZE))
                drawn = _STYLES[style](picture, np.random.default_rng(list(f"{name}{file.name}".encode())))
                drawn.convert("RGB").save(unfinished / name / f"{file.stem}.png", compress_level=1)
            else:
                (unfinished / name / file.name).symlink_to(file.resolve())
    unfinished.rename(folder)


def _searches(data: str, photos: str, drawn: str) -> list[Search]:
    """Return both directions, each with the whole target and with one whose shares have changed."""
    domains = (photos, drawn), (drawn, photos), (photos, f"{drawn}.skewed"), (drawn, f"{photos}.missing")
    return [Search(Redrawn(data, *pair), "resnet18", frozen(RESNET_18)) for pair in domains]


DESIGN = [
    *_searches("gear", "caltech", "amazon_lines"),
    *_searches("room", "webcam", "amazon_stencil"),
    *_searches("tool", "webcam", "amazon_dabs"),
]
HELD_OUT = _searches("desk", "amazon", "caltech_flat")


def _replay(search: Search, bench: Bench) -> Record:
    found = recording(search, bench)
    return {f"sharpness {x}": 100 * found.figure(found.mixed(x)) for x in _SHARPNESSES}


def _rule_rows(records: pd.DataFrame) -> Rows:
    by_set = records.filter(like="sharpness").groupby(records["group"]).mean()
    left_out = [by_set.loc[name, by_set.drop(name).mean().idxmax()] for name in by_set.index]
    figures = {f"At {title}": x for title, x in by_set.mean().items()}
    figures["At the sharpness that the other sets prefer"] = np.mean(left_out)
    return [{"The ensemble of photos": title, "Accuracy": points(x)} for title, x in figures.items()]


_JOBS = [x.job(row=f"`{x.pair.data}`") for x in DESIGN + HELD_OUT]
_REPLAYS = [Job(f"replay.{x.name}", partial(_replay, x), {"group": x.pair.group}) for x in DESIGN + HELD_OUT]
_COLUMNS = {"Baseline": "baseline", "Pick": "pick", "Best trial": "best"}
TABLES = [
    mean_table("hard_photos", _JOBS, "Four searches of", _COLUMNS, total=True),
    Table("photo_rules", _REPLAYS, _rule_rows),
]
