"""USPS to MNIST: 24 DANN trials on the defaults, picked without target labels."""

from common import arguments, digits, print_table, run_once, search_row, use_home


def main() -> None:
    options = arguments(__doc__).parse_args()
    use_home(options.home)
    spec = {
        "name": "dann-digits",
        "data": digits(options.data, "usps", "mnist"),
        "method": "dann",
        "search": {"trials": 24},
    }
    print_table([search_row(run_once(spec))])


if __name__ == "__main__":
    main()
