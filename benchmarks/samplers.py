"""Live searches with TPE and with random sampling, at one budget, by the true accuracy of their picks."""

from statistics import mean

from common import arguments, best_audit, office, percent, print_table, run_once, use_home
from replay_tasks import PHOTO_TRAINING
from shiftune.ray_backend.cluster import connected

PAIRS = (("amazon", "webcam"), ("dslr", "amazon"), ("amazon", "dslr"), ("webcam", "amazon"))
# On one seed, random search draws the same configs for every task, and one lucky draw decides them all.
SEARCHES = [*((0, pair) for pair in PAIRS), *enumerate(PAIRS, 1)]
SAMPLERS = ("tpe", "random")


def main() -> None:
    options = arguments(__doc__).parse_args()
    use_home(options.home)
    found = {}
    with connected():
        for seed, (source, target) in SEARCHES:
            row = found[f"{source} to {target}, seed {seed}"] = {}
            for sampler in SAMPLERS:
                figures = run_once(
                    {
                        "name": f"sampler.{source}-{target}.{sampler}.{seed}",
                        "data": office(options.data, source, target),
                        "model": {"backbone": "resnet50.a1_in1k", "frozen": True},
                        "train": PHOTO_TRAINING,
                        "search": {"sampler": sampler, "seed": seed, "trials": 30, "baselines": 0},
                    }
                )
                row[f"{sampler} pick"] = figures["pick"]["audit_accuracy"]
                row[f"{sampler} best"] = best_audit(figures)
    found["Mean"] = {column: mean(each[column] for each in found.values()) for column in row}
    print_table([{"Task": task} | {key: percent(x) for key, x in row.items()} for task, row in found.items()])


if __name__ == "__main__":
    main()
