"""One short search that fine-tunes a pretrained ResNet-18 on Office-31, DSLR to Webcam."""

from common import arguments, office, print_table, run_once, search_row, use_home


def main() -> None:
    options = arguments(__doc__).parse_args()
    use_home(options.home)
    spec = {
        "name": "fine-tuning",
        "data": office(options.data, "dslr", "webcam"),
        "model": {"backbone": "resnet18.a1_in1k"},
        "method": "dann",
        "train": {"steps": 25, "batch_size": 16},
        "search": {"trials": 2, "baselines": 1, "baseline_seeds": 1},
    }
    print_table([search_row(run_once(spec))])


if __name__ == "__main__":
    main()
