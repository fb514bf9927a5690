"""What a search writes to MLflow: one parent run, and one child run a trial."""

import csv
import io
import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from shiftune.plots import draw
from shiftune.records import TrialRecord
from shiftune.searching.messages import Outcome, Update
from shiftune.selection.standing import Selection
from shiftune.spec import Spec
from shiftune.tracking import layout
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.store import without_password
from shiftune_models.config import Config
from shiftune_models.data.pixels import Array
from shiftune_models.files import to_yaml
from shiftune_models.model_folder import BACKBONE, model_files

_PACKAGES = ("shiftune", "torch", "torchvision", "ray", "optuna", "mlflow", "numpy", "scikit-learn")
_STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED"}  # a stopped trial is KILLED


class Recorder:
    def __init__(self, journal: Journal, classes: Sequence[str], target_ids: Sequence[str]) -> None:
        self._journal, self._classes, self._target_ids = journal, classes, target_ids
        self._histories: dict[int, list[dict[str, float]]] = {}

    def open_search(
        self, spec: Spec, template: Config, space: dict[str, str], hashes: dict[str, str]
    ) -> None:
        document = spec.model_dump(mode="json", exclude_none=True)
        if spec.tracking.uri:
            document["tracking"]["uri"] = without_password(spec.tracking.uri)
        versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
        # Tags, not params: those cannot change when a search is continued.
        tags = {layout.SEARCH: spec.name, "trials": str(spec.search.trials)}
        tags |= {f"data.{role}.sha256": found for role, found in hashes.items()}
        tags |= {f"version.{name}": found for name, found in versions.items()}
        data = {"version": layout.LAYOUT_VERSION, "hashes": hashes, "classes": list(self._classes)}
        files = {
            "spec.yaml": to_yaml(document).encode(),
            "data.json": _json(data),
            "versions.json": _json({"version": layout.LAYOUT_VERSION, "packages": versions}),
        }
        params = _shared_params(template) | {f"space.{name}": values for name, values in space.items()}
        self._journal.add(Write(PARENT_RUN, spec.name, params, tags, status="RUNNING"), files)

    def keep_backbone(self, weights: bytes) -> None:
        """A frozen backbone is the same in every trial, so the parent run holds it once."""
        self._journal.add(Write(PARENT_RUN), {BACKBONE: weights})

    def start_trial(self, record: TrialRecord, config: Config) -> None:
        params = (
            {"method": record.method} | _shared_params(config) | {k: str(v) for k, v in record.params.items()}
        )
        write = Write(record.number, _run_name(record), params, _tags(record))
        self._journal.add(write, {layout.CONFIG: to_yaml(config.to_dict()).encode()})

    def report(self, record: TrialRecord, update: Update) -> None:
        if update.curves:
            self._histories.setdefault(record.number, []).append({"step": update.step, **update.curves})
        write = Write(
            record.number, tags=_tags(record) | update.placement, metrics=update.curves, step=update.step
        )
        self._journal.add(write, {"error.txt": update.traceback.encode()} if update.traceback else None)

    def end_trial(self, record: TrialRecord, outcome: Outcome | None) -> None:
        # MLflow shows a metric's last value, so the selected checkpoint's score has a name of its own.
        metrics = _present(
            best_score=record.score, audit_accuracy=record.audit_accuracy, seconds=record.seconds
        )
        files = {}
        if outcome:
            metrics |= _present(selected_step=outcome.config.train.selected_step)
            model = model_files(outcome.config, self._classes, outcome.weights)
            files = {f"{layout.MODEL}/{name}": content for name, content in model.items()}
            files |= {f"{name}.png": draw(picture) for name, picture in outcome.pictures.items()}
            files[layout.CONFIG] = to_yaml(outcome.config.to_dict()).encode()
            files[layout.PREDICTIONS] = self._predictions(outcome.target_probabilities)
        write = Write(
            record.number,
            _run_name(record),
            tags=_tags(record),
            metrics=metrics,
            step=record.steps,
            plot=self._histories.pop(record.number, None),
            status=_STATUS.get(record.state, "KILLED"),
        )
        self._journal.add(write, files)

    def select(
        self, selection: Selection, ended: TrialRecord | None = None, outcome: Outcome | None = None
    ) -> None:
        """Note the standing. `ended` is the trial that has just changed it, if one has."""
        tags = {layout.SELECTION: json.dumps(asdict(selection))}
        tags |= {name: str(value) for name, value in asdict(selection).items() if value is not None}
        write, files = Write(PARENT_RUN, tags=tags), {}
        if ended and outcome and ended.number in (selection.winner, selection.baseline):
            role = "baseline" if ended.is_baseline else "winner"
            metrics = _present(
                **{f"{role}_score": ended.score, f"{role}_audit_accuracy": ended.audit_accuracy}
            )
            write = Write(PARENT_RUN, tags=tags, metrics=metrics)
            files[f"{role}.yaml"] = to_yaml(outcome.config.to_dict()).encode()
        self._journal.add(write, files)

    def close_search(self, status: str) -> None:
        self._journal.add(Write(PARENT_RUN, status=status))

    def _predictions(self, probabilities: Array) -> bytes:
        text = io.StringIO()
        rows = zip(self._target_ids, probabilities.argmax(axis=1), probabilities.max(axis=1), strict=False)
        ordered = sorted(rows, key=lambda row: int(row[0]) if row[0].isdecimal() else row[0])
        table = csv.writer(text)
        table.writerow(["id", "label", "confidence"])
        table.writerows(
            [as_text(name), as_text(self._classes[label]), f"{p:.4f}"] for name, label, p in ordered
        )
        return text.getvalue().encode(errors="backslashreplace")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. A plain number is safe."""
    is_formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+]\d+(\.\d+)?", cell
    )
    return f"'{cell}" if is_formula else cell


def _run_name(record: TrialRecord) -> str:
    return f"{record.number:03d}-{'baseline-' * record.is_baseline}{record.method}"


def _tags(record: TrialRecord) -> dict[str, str]:
    tags = {
        layout.RECORD: json.dumps(record.to_dict()),
        "state": record.state,
        "is_baseline": str(record.is_baseline),
    }
    return tags | {
        name: str(value) for name in ("reason", "retry_of") if (value := getattr(record, name)) is not None
    }


def _shared_params(config: Config) -> dict[str, str]:
    train = {name: str(getattr(config.train, name)) for name in ("steps", "batch_size", "seed", "precision")}
    return {"backbone": config.model.backbone, **train}


def _present(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def _json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode()
