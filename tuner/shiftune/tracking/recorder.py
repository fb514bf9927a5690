"""What a search writes to MLflow: one parent run, and one child run a trial."""

import base64
import functools
import json
import math
import platform
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from shiftune.engine.messages import Outcome, Update
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.reporting.overlays import Comparison, background, draw_sheet
from shiftune.reporting.png import draw, thumbnail
from shiftune.selection.label_files import id_order, to_csv
from shiftune.selection.labelled import Predicted
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import Spec
from shiftune.system.environment import user_name
from shiftune.system.home import home
from shiftune.system.urls import without_password
from shiftune.tracking import layout
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.views import as_markdown, logarithms
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.pictures import HeatMap
from shiftune_models.inference.changes import Change
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.model_folder import BACKBONE, LEARNT, PROFILE, Description, model_files
from shiftune_models.inference.profiles import Profiles
from shiftune_models.io.csv_output import prediction_rows
from shiftune_models.io.documents import to_yaml
from shiftune_models.tasks.parts import Numbering, OutputWriter

_PACKAGES = ("shiftune", "torch", "torchvision", "ray", "optuna", "mlflow", "numpy", "scikit-learn")
_STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED"}  # A stopped trial is KILLED.


@dataclass
class Recorder:
    """It turns each event of a search into a write in the journal."""

    journal: Journal
    data: SearchData
    search_id: str
    target_ids: Sequence[str] = ()  # of the whole target
    _histories: dict[int, list[dict[str, float]]] = field(default_factory=dict)

    def open_search(
        self,
        spec: Spec,
        template: Config,
        space: dict[str, str],
        hashes: dict[str, str],
        job_id: str | None = None,
    ) -> None:
        document = to_yaml(_without_passwords(spec.model_dump(mode="json", exclude_none=True)))
        versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
        params = _shared_params(template)
        # These are tags because params cannot change, as these may when a search is continued.
        tags = {layout.SEARCH: spec.name}
        tags |= {} if spec.search.is_open_ended else {"trials": str(spec.search.trials)}
        if not template.function:
            tags["backbone"] = params.pop("backbone")
            tags["precision"] = template.train.precision  # A trial's tag says what `auto` came to.
        tags |= {layout.hash_tag(role): found for role, found in hashes.items()}
        tags |= {f"version.{name}": found for name, found in versions.items()}
        tags |= {f"space.{layout.key_for(name)}": values for name, values in space.items()}
        tags |= _present(**{layout.USER: user_name()})
        if job_id:
            tags[layout.job_tag(job_id)] = job_id
        files = {
            layout.SPEC: document.encode(),
            layout.DATA: _json(hashes=hashes, **self.data.to_dict()),
            "versions.json": _json(packages=versions),
        }
        self.journal.add(Write(PARENT_RUN, spec.name, params, tags, status="RUNNING"), files)

    def keep_backbone(self, weights: bytes) -> None:
        """Store a frozen backbone once, on the parent run, since it is the same in every trial."""
        self.journal.add(Write(PARENT_RUN), {BACKBONE: weights})

    def start_trial(self, record: TrialRecord, config: Config) -> None:
        given = {"method": record.method} | _shared_params(config) | record.params
        given |= logarithms(record.params)
        params = {layout.key_for(name): _as_param(value) for name, value in given.items()}
        write = Write(record.number, _run_name(record), params, _tags(record) | {layout.HOME: str(home())})
        self.journal.add(write, {layout.CONFIG: self._yaml(config)})

    def report(self, record: TrialRecord, update: Update) -> None:
        history = self._histories.setdefault(record.number, [])
        # A trial that goes on from a checkpoint repeats the steps since then.
        is_new = not history or update.step > history[-1]["step"]
        curves = self._named(update.curves) if is_new else {}
        if curves:
            history.append({"step": update.step, **curves})
        write = Write(record.number, tags=_tags(record) | update.placement, metrics=curves, step=update.step)
        if update.traceback:
            self.journal.add(write, {"error.txt": update.traceback.encode()})
        else:
            self.journal.note(write)

    def end_trial(
        self,
        trial: Trial,
        outcome: Outcome | None = None,
        audit: Mapping[str, float] | None = None,
        confusion: list[list[int]] | None = None,
    ) -> None:
        record = TrialRecord.of(trial, audit)
        # MLflow shows a metric's last value, so the selected checkpoint's score has a name of its own.
        metrics = _present(best_score=record.score, seconds=record.seconds)
        metrics |= {f"audit_{name}": figure for name, figure in record.audit.items()}
        history = self._histories.pop(record.number, [])
        finite = [{name: x for name, x in point.items() if math.isfinite(x)} for point in history]
        files = {layout.CURVES: _json(reports=finite)}
        if confusion is not None:
            files[layout.CONFUSION] = _json(cells=confusion)
        if outcome:
            metrics |= _present(selected_step=outcome.config.train.selected_step)
            files |= self._files_of(trial.number, outcome)
        pictures = outcome.pictures if outcome else {}
        write = Write(
            record.number,
            _run_name(record),
            tags=_tags(record),
            metrics=self._named(metrics),
            step=record.steps,
            plot=history,
            status=_STATUS.get(record.state, "KILLED"),
            without_samples=[f"{name}.png" for name, x in pictures.items() if isinstance(x, HeatMap)],
        )
        is_whole = outcome is not None and outcome.whole is not None
        self.journal.add(
            write, files, {"trial": trial.to_dict(), "audit_accuracy": record.audited, "is_whole": is_whole}
        )

    def _files_of(self, number: int, outcome: Outcome) -> dict[str, bytes]:
        described = Description(self._identified(outcome.config), self.data.task, outcome.model_name)
        files = {f"{layout.MODEL}/{name}": x for name, x in model_files(described, outcome.weights).items()}
        files |= {f"{name}.png": draw(picture) for name, picture in outcome.pictures.items()}
        outputs = outcome.outputs.calibrated if outcome.whole is None else outcome.whole
        files[layout.PREDICTIONS] = self._predictions(outcome.config, outputs)
        files[layout.CONFIG] = self._yaml(outcome.config)
        files |= {f"{layout.RUN_FOLDER}/{name}": x for name, x in outcome.files.items()}
        files[layout.OUTPUTS] = outcome.outputs.to_bytes()
        if outcome.config.function and len(outputs) > len(self.data.target_ids):
            # Only its own code could predict a sample that is labelled later.
            files[layout.BY_ID] = Predicted(self.target_ids, {number: outputs}).to_bytes(self.data.task)
        return files

    def is_predicted_whole(self, number: int) -> bool:
        return bool((self.journal.ending(number) or {}).get("is_whole"))

    def keep_predictions(self, number: int, config: Config, outputs: Array) -> None:
        self.journal.add(Write(number), {layout.PREDICTIONS: self._predictions(config, outputs)})

    def keep_written(self, number: int, writer: OutputWriter, outputs: Array, numbering: Numbering) -> None:
        """Store a trial's predictions as `predict` writes them, where that is no table."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, f"target_{writer.example}")
            writer.write(path, [(self._ids_of(outputs), outputs)], numbering)
            files = [file for file in Path(scratch).rglob("*") if file.is_file()]
            self.journal.add(
                Write(number), {x.relative_to(scratch).as_posix(): x.read_bytes() for x in files}
            )

    def keep_profile(self, profiles: Profiles | None, changes: Sequence[Change] | None) -> None:
        files = {PROFILE: profiles.to_bytes()} if profiles else {}
        files |= {} if changes is None else {layout.CHANGES: _json(changes=[*map(vars, changes)])}
        self.journal.add(Write(PARENT_RUN), files)

    def keep_learnt(self, learnt: Learnt) -> None:
        self.journal.add(Write(PARENT_RUN), {LEARNT: learnt.to_bytes()})

    def settle(self, orphan: Trial) -> Trial:
        """Return a trial that a dead driver left running: as it ended in the journal, or else interrupted."""
        ending = self.journal.ending(orphan.number)
        if ending:
            return Trial.from_dict(ending["trial"])
        reason = "The search was killed while this trial ran."
        interrupted = replace(orphan, state="interrupted", reason=reason)
        self.end_trial(interrupted)
        return interrupted

    def select(self, selection: Selection) -> None:
        stored = selection.to_dict()
        tags = {name: str(value) for name, value in _present(**stored).items()}
        self.journal.note(Write(PARENT_RUN, tags=tags | {layout.SELECTION: json.dumps(stored)}))

    def summarise(self, role: str, trial: Trial, config: Config) -> None:
        """Show the winner, or the baseline, on the parent run."""
        audited = (self.journal.ending(trial.number) or {}).get("audit_accuracy")
        metrics = _present(**{f"{role}_score": trial.score, f"{role}_audit_accuracy": audited})
        files = {f"{role}.yaml": self._yaml(config)}
        self.journal.add(Write(PARENT_RUN, metrics=self._named(metrics)), files)

    def keep_pictures(
        self, picture_of: Callable[[int], Array], least_certain: Sequence[int], compared: Comparison | None
    ) -> None:
        """Store any overlays, and pictures by row of the scoring sample, so that the report needs no data."""
        stored = {layout.SMALL: {row: thumbnail(picture_of(row)) for row in least_certain}}
        files = {}
        if compared:
            backgrounds = {row: background(picture_of(row)) for row in compared.rows()}
            files[layout.OVERLAYS] = draw_sheet(compared.sheet(backgrounds, self.data.target_ids))
            stored[layout.BACKGROUNDS] = backgrounds
        texts = {
            key: {n: base64.b64encode(x).decode() for n, x in own.items()} for key, own in stored.items()
        }
        self.journal.add(Write(PARENT_RUN), files | {layout.THUMBNAILS: _json(**texts)})

    def close_search(self, status: str) -> None:
        self.journal.note(Write(PARENT_RUN, status=status))  # MLflow hears of it even if the disk is full.
        self.journal.add(Write(PARENT_RUN))

    def _named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Return the metrics with the name of the task's own primary metric in place of accuracy."""
        primary = self.data.task.metrics.primary_name
        names = {name: name.replace("accuracy", primary) for name in metrics if name != "domain_accuracy"}
        return {names.get(name, name): value for name, value in metrics.items()}

    def _identified(self, config: Config) -> Config:
        return replace(config, origin=config.origin and replace(config.origin, search_id=self.search_id))

    def _yaml(self, config: Config) -> bytes:
        sections = self._identified(config).to_dict().items()
        return b"".join(_as_yaml(json.dumps({name: section})) for name, section in sections)

    def _ids_of(self, outputs: Array) -> Sequence[str]:
        """Return the ids of outputs, which cover the whole target or else the scoring sample."""
        return self.target_ids if len(outputs) == len(self.target_ids) else self.data.target_ids

    def _predictions(self, config: Config, outputs: Array) -> bytes:
        columns = self.data.task.deciding(config.decision).outputs.columns(outputs)
        header, *rows = prediction_rows(self._ids_of(outputs), columns)
        return to_csv(header, sorted(rows, key=lambda row: id_order(row[0]))).encode()


@functools.lru_cache(64)
def _as_yaml(section: str) -> bytes:
    """Return a section of a config as YAML, which is slow to write. Trials share most sections."""
    return to_yaml(json.loads(section)).encode()


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_passwords, value))
    return without_password(value) if isinstance(value, str) else value


def _run_name(record: TrialRecord) -> str:
    return f"{record.number:03d}-{'baseline-' if record.is_baseline else ''}{record.method}"


def _tags(record: TrialRecord) -> dict[str, str]:
    tags = {layout.RECORD: json.dumps(record.to_dict())}
    if record.reason:
        ending = "Ended early" if record.state == "complete" else record.state.capitalize()
        tags[layout.NOTE] = f"**{ending}.** {as_markdown(record.reason)}"
    shown = {name: getattr(record, name) for name in ("state", "is_baseline", "reason", "retry_of")}
    return tags | {name: str(value) for name, value in _present(**shown).items()}


def _as_param(value: Any) -> str:
    """Write a number without an exponent, which MLflow's narrow columns would cut off."""
    return np.format_float_positional(value, trim="0") if isinstance(value, float) else str(value)


def _shared_params(config: Config) -> dict[str, str]:
    if config.function:  # It chooses its own network, steps and batches.
        return {"function": config.function, "seed": str(config.train.seed)}
    train = {name: str(getattr(config.train, name)) for name in ("steps", "batch_size", "seed")}
    return {"backbone": config.model.backbone, **train}


def _present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _json(**document: Any) -> bytes:
    return json.dumps({"version": layout.LAYOUT_VERSION, **document}, indent=1).encode()
