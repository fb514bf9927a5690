"""The tasks of the replay benchmark, and the subsets of the photos that they need."""

import itertools
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from common import digits

PHOTO_MODELS = {"design": "resnet50.a1_in1k", "held_out": "facebook/dinov2-small"}
OFFICE = ("amazon", "dslr", "webcam")
PHOTO_PAIRS = {
    "design": list(itertools.permutations(OFFICE, 2)),
    "held_out": [pair for name in OFFICE for pair in ((name, "caltech"), ("caltech", name))],
}
DIGIT_PAIRS = {
    "design": [("usps", "mnist"), ("mnist", "mnist_m")],
    "held_out": [("mnist", "usps"), ("usps", "mnist_m")],
}
# To fit 2 cores, these draw a quarter and a third of the default number of samples.
DIGIT_TRAINING, PHOTO_TRAINING = {"steps": 1000, "batch_size": 32}, {"steps": 200}


@dataclass(frozen=True)
class Task:
    part: str  # design or held_out
    source: str
    target: str
    kind: str  # balanced, skewed, missing, no_shift or layers

    @property
    def name(self) -> str:
        return f"{self.part}.{self.source}-{self.target}.{self.kind}"

    @property
    def seed(self) -> int:
        """So that each task draws configs of its own."""
        return zlib.crc32(self.name.encode())

    @property
    def on_photos(self) -> bool:
        return self.source in (*OFFICE, "caltech")

    def spec(self, data: Path, home: Path) -> dict[str, Any]:
        if not self.on_photos:
            spec = {
                "name": self.name,
                "data": digits(data, self.source, self.target),
                "train": DIGIT_TRAINING,
            }
            return spec | (LAYERS if self.kind == "layers" else {})
        kinds = ("first_half", "second_half") if self.kind == "no_shift" else ("balanced", self.kind)
        source, target = (
            str(subset(data, home, self.part, domain, kind))
            for domain, kind in zip((self.source, self.target), kinds, strict=True)
        )
        return {
            "name": self.name,
            "data": {"source": source, "target": target, "audit": target},
            "model": {"backbone": PHOTO_MODELS[self.part], "frozen": True},
            "train": PHOTO_TRAINING,
        }


# A discriminator on the dense features makes predictions confident and clustered, right or wrong.
LAYERS = {
    "method": "dann",
    "search": {
        "recipe": "published",
        "trials": 12,
        "baselines": 2,
        "space": {
            "discriminator_layer": {"choices": ["conv2", "features"]},
            "input_norm": "per_image",
            "batch_norm": "per_domain",
            "augmentation": "none",
        },
    },
}


def tasks(part: str) -> list[Task]:
    pairs = PHOTO_PAIRS[part]
    return [
        *(Task(part, *pair, kind) for kind in ("balanced", "skewed", "missing") for pair in pairs),
        *(Task(part, name, name, "no_shift") for name in dict.fromkeys(source for source, _ in pairs)),
        *(Task(part, *pair, "balanced") for pair in DIGIT_PAIRS[part]),
        *([Task(part, "mnist", "mnist_m", "layers")] if part == "design" else []),
    ]


def subset(data: Path, home: Path, part: str, domain: str, kind: str) -> Path:
    """Class folders of links. The held-out tasks have only the ten classes that Caltech shares."""
    folder = home / "subsets" / part / f"{domain}.{kind}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        return folder if folder.exists() else _link_subset(folder, data, part, domain, kind)


def _link_subset(folder: Path, data: Path, part: str, domain: str, kind: str) -> Path:
    whole = data / "caltech10" if domain == "caltech" else data / "office31" / domain / "images"
    classes = sorted(path.name for path in (data / "caltech10" if part == "held_out" else whole).iterdir())
    is_split = kind.startswith(("first", "second"))  # its two sides share one order
    random = np.random.default_rng(list(f"{part}{domain}{is_split or kind}".encode()))
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    files = {name: random.permutation(sorted((whole / name).iterdir())) for name in classes}
    typical = np.median([len(found) for found in files.values()])
    for rank, name in enumerate(random.permutation(classes)):
        kept = {
            "balanced": slice(None),
            "skewed": slice(max(round(typical * 0.1 ** (rank / (len(classes) - 1))), 1)),
            "missing": slice(0 if rank < round(len(classes) / 3) else None),
            "first_half": slice(0, None, 2),
            "second_half": slice(1, None, 2),
        }[kind]
        for file in files[name][kept]:
            (unfinished / name).mkdir(parents=True, exist_ok=True)
            (unfinished / name / file.name).symlink_to(file.resolve())
    return unfinished.rename(folder)
