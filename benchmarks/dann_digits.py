"""USPS to MNIST: 24 DANN trials on the defaults, picked without target labels."""

from common import arguments, best_audit, digits, percent, print_table, run_once, use_home


def main() -> None:
    options = arguments(__doc__).parse_args()
    use_home(options.home)
    spec = {
        "name": "dann-digits",
        "data": digits(options.data, "usps", "mnist"),
        "method": "dann",
        "search": {"trials": 24},
    }
    figures = run_once(spec)
    row = {
        "Pick": percent(figures["pick"]["audit_accuracy"]),
        "Best trial": percent(best_audit(figures)),
        "Baseline": percent(figures["baseline"]["audit_accuracy"]),
        "Best baseline": percent(best_audit(figures, is_baseline=True)),
        "Minutes": "continued" if figures["minutes"] is None else f"{figures['minutes']:.1f}",
        "GB a trial": f"{figures['peak_gb']:.1f}",
    }
    print_table([row])


if __name__ == "__main__":
    main()
