"""L2T-ww from a pretrained ResNet-18 to a small VGG, on CIFAR-10 with 100 labels a class."""

import shutil
from pathlib import Path
from statistics import mean
from typing import Any

from common import arguments, percent, print_table, run_once, use_home
from shiftune.ray_backend.cluster import connected

LABELS_A_CLASS = 100  # a fifth of them validates
METHODS = ("scratch", "feature_matching", "l2t_ww")
SEEDS = (0, 1, 2)
# One run of each method at its defaults, but with fewer and shorter meta-updates, to fit 2 cores.
SEARCH = {"trials": 1, "baselines": 1, "baseline_seeds": 1, "space": {"meta_interval": 25, "inner_steps": 1}}


def few_labels(data: Path, folder: Path) -> Path:
    for class_folder in (data / "cifar10" / "train").iterdir():
        (folder / class_folder.name).mkdir(parents=True, exist_ok=True)
        for image in sorted(class_folder.iterdir())[:LABELS_A_CLASS]:
            shutil.copyfile(image, folder / class_folder.name / image.name)
    return folder


def picked(trials: list[dict[str, Any]], method: str) -> float:
    """The test accuracy of the method's trial with the best validation accuracy."""
    own = [trial for trial in trials if trial["method"] == method and trial["state"] == "complete"]
    return max(own, key=lambda trial: trial["score"])["audit_accuracy"]


def main() -> None:
    options = arguments(__doc__).parse_args()
    use_home(options.home)
    data = {
        "target_train": str(few_labels(options.data, options.home / "cifar10-few")),
        "validation_fraction": 0.2,
        "audit": str(options.data / "cifar10" / "test"),
    }
    shared = {
        "data": data,
        "model": {"backbone": "vgg9_small", "teachers": ["resnet18.a1_in1k"]},
        "train": {"steps": 2000, "batch_size": 32},
    }
    with connected():
        searches = [
            run_once({"name": f"l2t-{seed}", "search": SEARCH | {"seed": seed}, **shared})["trials"]
            for seed in SEEDS
        ]
    rows = []
    for method in METHODS:
        accuracies = [picked(trials, method) for trials in searches]
        by_seed = {f"Seed {seed}": percent(found) for seed, found in zip(SEEDS, accuracies, strict=True)}
        rows.append({"Method": method, **by_seed, "Mean": percent(mean(accuracies))})
    print_table(rows)


if __name__ == "__main__":
    main()
