"""The pairs of a source and a target that the figures are measured on."""

import shutil
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
from filelock import FileLock

from harness import Bench


@dataclass(frozen=True)
class Pair:
    data: str  # a folder of the data sets, or office_caltech for the ten classes that those two share
    source: str  # Domains of photos may be a subset, such as webcam.skewed or webcam.missing.
    target: str

    @property
    def name(self) -> str:
        return f"{Path(self.data).name}.{self.source}-{self.target}"

    @property
    def group(self) -> str:
        """Return the data set that is left out with it. Those of defects are too alike to count apart."""
        return "defects" if "defects" in self.data else Path(self.data).name

    @property
    def title(self) -> str:
        return f"`{Path(self.data).name}` {self.source} to {self.target}"

    def places(self, bench: Bench) -> dict[str, str]:
        """Return a spec's `data`. Only digits have a test set, and other targets are audited whole."""
        own, test = ("_train", "_test") if self.data == "digits" else ("", "")
        names = {"source": self.source + own, "target": self.target + own, "audit": self.target + test}
        return {role: str(self._place(bench, name)) for role, name in names.items()}

    def _place(self, bench: Bench, domain: str) -> Path:
        if self.data not in ("office31", "office_caltech"):
            return next(path for path in (bench.data / self.data).iterdir() if path.stem == domain)
        folder = bench.folder("subsets", self.data) / domain
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                _link_photos(folder, bench.data, self.data == "office_caltech")
        return folder


def _link_photos(folder: Path, data: Path, has_ten_classes: bool) -> Path:
    """Make class folders of links: all photos, or classes skewed 10 to 1, or with a third of them missing."""
    domain, _, subset = folder.name.partition(".")
    whole = data / "caltech10" if domain == "caltech" else data / "office31" / domain / "images"
    classes = sorted(path.name for path in (data / "caltech10" if has_ten_classes else whole).iterdir())
    part = "held_out" if has_ten_classes else "design"
    random = np.random.default_rng(list(f"{part}{domain}{subset}".encode()))
    files = {name: random.permutation(sorted((whole / name).iterdir())) for name in classes}
    typical = np.median([len(found) for found in files.values()])
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    for rank, name in enumerate(random.permutation(classes)):
        skewed = max(round(typical * 0.1 ** (rank / (len(classes) - 1))), 1)
        counts = {"skewed": skewed, "missing": 0 if rank < round(len(classes) / 3) else None}
        for file in files[name][: counts.get(subset)]:
            (unfinished / name).mkdir(parents=True, exist_ok=True)
            (unfinished / name / file.name).symlink_to(file.resolve())
    return unfinished.rename(folder)


def pairs(data: str, *names: str) -> list[Pair]:
    return [Pair(data, *name.split()) for name in names]


def every_pair(data: str, *domains: str) -> list[Pair]:
    return [Pair(data, *pair) for pair in permutations(domains, 2)]


def frozen(backbone: str) -> dict[str, dict]:
    return {"model": {"backbone": backbone, "frozen": True}}


RESNET_18, RESNET_50, DINO = "resnet18.a1_in1k", "resnet50.a1_in1k", "facebook/dinov2-small"

OFFICE = every_pair("office31", "amazon", "dslr", "webcam")
OFFICE_CALTECH = every_pair("office_caltech", "amazon", "caltech", "dslr", "webcam")
WITH_CALTECH = [pair for pair in OFFICE_CALTECH if "caltech" in (pair.source, pair.target)]  # held out
CELLS = every_pair("elpv", "mono", "poly")
DIGITS = pairs("digits", "usps mnist", "mnist usps", "mnist mnist_m")
TABLES = [  # With REGRESSION, these are the pairs of pairs.csv.
    *pairs("tables/rna_mixtures", "celseq2 sortseq", "sortseq celseq2"),
    *pairs("tables/emg", "p1 p2", "p2 p3", "p3 p4"),
    *pairs("tables/gesture_phase", "a b", "b c", "c a"),
    *pairs("tables/wifi", "phone13 phone14", "phone14 later", "phone13 later"),
    *pairs("tables/occupancy", "p2 p1", "p2 p3", "p1 p3"),
    *pairs("tables/office_surf", "caltech amazon", "amazon webcam", "webcam dslr"),
    *pairs("tables/mice_proteins", "control trisomic", "trisomic control"),
    *pairs("tables/steel_faults", "a300 a400", "a400 a300"),
    *pairs("tables/defects_promise", "ant camel", "xalan poi", "poi ant"),
    *pairs("tables/defects_nasa", "pc3 pc4", "pc4 pc1", "pc1 cm1"),
    *pairs("tables/defects_eclipse", "jdt pde", "pde equinox", "mylyn jdt"),
    *pairs("tables/hotel", "city2017 resort2017", "resort2015 city2015", "resort2015 resort2017"),
    *pairs("tables/recidivism", "middle young", "young older"),
    *pairs("tables/gas_drift", "b1 b3", "b2 b8", "b6 b9"),
    *pairs("tables/electricity", "p1 p4", "p3 p5"),
    *pairs("tables/mushroom", "enlarging tapering", "tapering enlarging"),
    *pairs("tables/adult", "male female", "us non_us"),
    *pairs("tables/weather", "d1 d5"),
    *pairs("tables/bank", "early late"),
]
REVIEWS = every_pair("text/amazon_reviews", "books", "kitchen")
SPAM = every_pair("text/spam", "sms", "youtube")
HAR = pairs("series/har", "s2 s11", "s6 s23", "s7 s13", "s9 s18", "s12 s16")
WISDM = pairs("series/wisdm", "s7 s18", "s20 s30", "s35 s31", "s17 s23", "s6 s19")
CWRU = every_pair("series/cwru", "load0", "load3")
CRACKS = every_pair("segmentation/cracks", "crackforest", "deepcrack")
BLOOD = every_pair("detection/blood", "bccd", "pbc")
MASKS = [
    *pairs("segmentation/vessels", "drive chase", "drive stare"),
    *CRACKS,
    *pairs("segmentation/lungs", "shenzhen montgomery"),  # This and the next are held out.
    *pairs("segmentation/camvid", "day dusk"),
]
BOXES = [*BLOOD, *every_pair("detection/apples", "growing", "ripe")]  # The apples are held out.
REGRESSION = [
    *pairs("regression/gas_turbine", "y2011 y2013", "y2013 y2014", "y2011 y2015"),
    *pairs("regression/battery", "charge_2c charge_3c", "charge_3c random_walk", "random_walk charge_2c"),
    *pairs("regression/parkinsons", "male female", "female male"),
    *pairs("regression/computers", "y1993 y1994", "y1994 y1995"),
    *pairs("regression/wages", "northeast south", "south west"),
    *pairs("regression/bike", "y2011 y2012", "summer winter"),
    *pairs("regression/cmapss", "FD001 FD002", "FD001 FD003"),
    *pairs("regression/beijing_air", "dongsi dingling", "huairou gucheng"),
]


def named(names: str) -> list[Pair]:
    """Return pairs from the lists above, by names such as gas_drift.b1-b3 between spaces."""
    tables = TABLES + REGRESSION + pairs("tables/gas_drift", "b1 b6")
    every = OFFICE + CELLS + tables + REVIEWS + SPAM + HAR + WISDM + CWRU
    return [next(pair for pair in every if pair.name == name) for name in names.split()]
