"""Writes docs/reference from the code: python docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import typer

import shiftune
import shiftune_models
from shiftune.cli import app

FOLDER = Path(__file__).with_name("reference")
MADE = "<!-- Made from the code by docs/make_reference.py. -->"
_SAMPLES = "fit predict score best_ trials_ model_"
# What is public of each class.
ATTRIBUTES = {
    "Best": "search trial baseline verdict evidence config estimate advice members to_dict to_frame",
    "Cleaning": "files bytes kept_bytes is_done to_dict",
    "Comparison": "first second differences same_target same_score agreement to_dict to_frame",
    "Config": "method params data model train origin temperature members decision "
    "load save from_dict to_dict",
    "Decision": "flag catch costs threshold labels flagged",
    "Diagnosis": "checks faults class_counts contact_sheet sweep alpha_range to_dict",
    "Drift": "shifted columns estimate changes samples unusual count to_dict to_frame",
    "Estimate": "metric value low high labels to_dict",
    "Evaluation": "accuracy balanced_accuracy macro_f1 auroc cost per_class confusion samples rmse mae r2 "
    "coverage intervals to_dict to_frame confusion_frame",
    "Evidence": "target source source_labels source_accuracy",
    "Explanation": "count reference moved columns words nearest changes to_dict to_frame",
    "LeftOut": "source search pick baseline best correlation verdict estimate to_dict",
    "Pool": "trials finalists baselines outputs",
    "Predictor": "classes config load save predict probabilities stream",
    "Promotion": "name version alias uri",
    "Run": "params seed device folder rank world_size load adapt",
    "SearchRecord": "name id reference state started user trials winner verdict store to_dict",
    "ShiftClassifier": f"{_SAMPLES} predict_proba classes_",
    "ShiftRegressor": f"{_SAMPLES} predict_interval",
    "Status": "search state address job_id exit_status message mlflow_link trials has_ended to_dict",
    "TrialRecord": "number is_baseline method state reason params score audit_accuracy audit_r2 "
    "steps seconds retry_of seed run_id to_dict",
    "Validator": "name score rank",
    "GradientReversal": "alpha",
    "Method": "name Settings warmups replayable network settings measures losses logged hold",
    "Adversarial": "alpha reverse reversed_features domain_loss",
    "AdversarialSettings": "alpha_max alpha_schedule alpha_warmup lambda_domain discriminator_layer "
    "discriminator_width",
    "Range": "low high log",
    "Choice": "options",
}
_WITH_METHODS = ("Config", "Predictor", "Run", "ShiftClassifier", "ShiftRegressor")

COMMANDS = f"""{MADE}

# Commands

Results go to standard output, and progress to standard error. The exit status is 0 when a command
is done, 2 for bad input, 3 when `drift` finds a shift, and 1 for anything else.
"""
PYTHON = f"""{MADE}

# Python reference

The names on this page are the public API, and keep working in later releases. Every submodule, and
every other attribute, is private. [Python](../python.md) shows them in use.

A path may be text or a `Path`. A spec or a config may also be a mapping or a `Config`. A `model` is a
`Predictor` or its folder, and a `device` is `cpu`, `cuda`, `cuda:N` or `mps`. `to_dict()` gives what a
command prints with `--json`. The examples read tables of pumps, which are `faulty` or `sound`.
"""
PACKAGES = {
    shiftune: "Its `decide`, `drift`, `evaluate`, `explain`, `predict` and `train` use the home's cache of "
    "features, and all but `train` show progress.",
    shiftune_models: "It imports neither Ray, Optuna nor MLflow.",
}


def command_page() -> str:
    parts = [COMMANDS]
    for name, command in typer.main.get_command(app).commands.items():
        usage, rows = [], []
        for each in command.params:
            is_argument = each.param_type_name == "argument"
            value = "" if getattr(each, "is_flag", False) else each.metavar or each.name.upper()
            typed = value if is_argument else f"{', '.join(each.opts + each.secondary_opts)} {value}".strip()
            default = f" Default: {each.default}." if each.default not in (None, True, False) else ""
            rows.append(f"| `{typed}` | {each.help}{default} |")
            if is_argument or each.required:
                needed = value + "..." * (each.nargs < 0) if is_argument else f"{each.opts[0]} {value}"
                usage.append(needed if each.required else f"[{needed}]")
        line = " ".join(["shiftune", name, *usage])
        parts += [f"## {name}\n\n{command.help}\n\n```text\n{line}\n```\n"]
        parts += ["\n".join(["| Argument | Meaning |", "|---|---|", *rows, ""])]
    return "\n".join(parts)


def signature(name: str, member: object) -> str:
    parameters = [x for x in inspect.signature(member).parameters.values() if x.name != "self"]
    written = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return name + re.sub(r"<function .*? at \w+>", "...", written)


def described(member: object) -> str:
    text = re.sub(r" *# doctest:.*", "", inspect.getdoc(member) or "")
    prose, prompt, example = text.partition(">>>")
    return prose.strip() + (f"\n\n```pycon\n{prompt}{example}\n```" if example else "")


def entry(name: str, member: object) -> str:
    parts = [f"### {name}"]
    if not inspect.isclass(member) or (name.startswith("Shift") and name in ATTRIBUTES):
        parts.append(f"```text\n{signature(name, member)}\n```")
    parts.append(described(member))
    if names := ATTRIBUTES.get(name, "").split():
        parts.append(f"Attributes: {', '.join(f'`{each}`' for each in names)}.")
    for each in names if name in _WITH_METHODS else ():
        method = getattr(member, each, None)
        if inspect.isroutine(method) and method.__module__.startswith("shiftune") and method.__doc__:
            parts.append(f"- `{signature(each, method)}`: {' '.join(described(method).split())}")
    return "\n\n".join(parts) + "\n"


def python_page() -> str:
    parts, seen = [PYTHON], {}
    for package, note in PACKAGES.items():
        members = {name: getattr(package, name) for name in package.__all__}
        shared = [name for name, x in members.items() if seen.get(name) is inspect.unwrap(x)]
        also = f" It also has {', '.join(f'`{name}`' for name in shared)}, as above." if shared else ""
        parts.append(f"## {package.__name__}\n\n{note}{also}\n")
        for name in sorted(members.keys() - {*shared}, key=lambda name: (name[0].isupper(), name)):
            parts.append(entry(name, members[name]))
        seen |= {name: inspect.unwrap(member) for name, member in members.items()}
    return "\n".join(parts)


def pages() -> dict[Path, str]:
    return {FOLDER / "commands.md": command_page(), FOLDER / "python.md": python_page()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
