"""What a search writes to MLflow: one parent run, and one child run a trial."""

import base64
import functools
import getpass
import json
import math
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

from shiftune.engine.messages import Outcome, Update
from shiftune.records import Selection, Trial, TrialRecord
from shiftune.reporting.png import draw, thumbnail
from shiftune.selection.label_files import id_order, to_csv
from shiftune.selection.outputs import SearchData
from shiftune.specs.spec import Spec
from shiftune.system.home import home
from shiftune.system.urls import without_password
from shiftune.tracking import layout
from shiftune.tracking.journal import PARENT_RUN, Journal, Write
from shiftune.tracking.views import as_markdown
from shiftune_models.arrays import Array
from shiftune_models.configuration.config import Config
from shiftune_models.data.pictures import HeatMap
from shiftune_models.inference.changes import Change
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.model_folder import BACKBONE, LEARNT, PROFILE, Description, model_files
from shiftune_models.inference.profiles import Profiles
from shiftune_models.io.csv_output import prediction_rows
from shiftune_models.io.documents import to_yaml

_PACKAGES = ("shiftune", "torch", "torchvision", "ray", "optuna", "mlflow", "numpy", "scikit-learn")
_STATUS = {"running": "RUNNING", "complete": "FINISHED", "failed": "FAILED"}  # a stopped trial is KILLED


class Recorder:
    def __init__(
        self, journal: Journal, data: SearchData, search_id: str, target_ids: Sequence[str] = ()
    ) -> None:
        """`target_ids` are all of them."""
        self._journal, self._data, self._search_id = journal, data, search_id
        self._target_ids, self.target_count = target_ids, data.target_count
        self._histories: dict[int, list[dict[str, float]]] = {}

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
        # Tags, not params: those cannot change when a search is continued.
        tags = {layout.SEARCH: spec.name, "trials": str(spec.search.trials)}
        with suppress(KeyError, OSError):  # a container's user may have no name
            tags[layout.USER] = getpass.getuser()
        if job_id:
            tags[layout.job_tag(job_id)] = job_id
        tags |= {f"data.{role}.sha256": found for role, found in hashes.items()}
        tags |= {f"version.{name}": found for name, found in versions.items()}
        files = {
            layout.SPEC: document.encode(),
            layout.DATA: _json(hashes=hashes, **self._data.to_dict()),
            "versions.json": _json(packages=versions),
        }
        tags |= {f"space.{name}": values for name, values in space.items()}
        params = _shared_params(template)
        tags["precision"] = template.train.precision  # a trial's tag says what `auto` came to
        tags["backbone"] = params.pop("backbone")  # its folder may move
        self._journal.add(Write(PARENT_RUN, spec.name, params, tags, status="RUNNING"), files)

    def keep_backbone(self, weights: bytes) -> None:
        """A frozen backbone is the same in every trial, so the parent run holds it once."""
        self._journal.add(Write(PARENT_RUN), {BACKBONE: weights})

    def start_trial(self, record: TrialRecord, config: Config) -> None:
        given = {"method": record.method} | _shared_params(config) | record.params
        params = {name: str(value) for name, value in given.items()}
        write = Write(record.number, _run_name(record), params, _tags(record) | {layout.HOME: str(home())})
        self._journal.add(write, {layout.CONFIG: self._yaml(config)})

    def report(self, record: TrialRecord, update: Update) -> None:
        history = self._histories.setdefault(record.number, [])
        # A trial that goes on from a checkpoint repeats the steps since then.
        curves = update.curves if not history or update.step > history[-1]["step"] else {}
        if curves := self._named(curves):
            history.append({"step": update.step, **curves})
        write = Write(record.number, tags=_tags(record) | update.placement, metrics=curves, step=update.step)
        if update.traceback:
            self._journal.add(write, {"error.txt": update.traceback.encode()})
        else:
            self._journal.note(write)

    def end_trial(
        self,
        trial: Trial,
        outcome: Outcome | None = None,
        audited: float | None = None,
        confusion: list[list[int]] | None = None,
    ) -> None:
        record = TrialRecord.of(trial, audited, self._data.task.metric)
        # MLflow shows a metric's last value, so the selected checkpoint's score has a name of its own.
        metrics = self._named(
            _present(best_score=record.score, audit_accuracy=audited, seconds=record.seconds)
        )
        history = self._histories.pop(record.number, [])
        finite = [{name: x for name, x in point.items() if math.isfinite(x)} for point in history]
        files = {layout.CURVES: _json(reports=finite)}
        if confusion:
            files[layout.CONFUSION] = _json(cells=confusion)
        if outcome:
            metrics |= _present(selected_step=outcome.config.train.selected_step)
            model = model_files(
                Description(self._identified(outcome.config), self._data.task, outcome.model_name),
                outcome.weights,
            )
            files |= {f"{layout.MODEL}/{name}": content for name, content in model.items()}
            files |= {f"{name}.png": draw(picture) for name, picture in outcome.pictures.items()}
            files[layout.CONFIG] = self._yaml(outcome.config)
            files[layout.PREDICTIONS] = self._predictions(
                outcome.config, outcome.outputs.probabilities if outcome.whole is None else outcome.whole
            )
            files[layout.OUTPUTS] = outcome.outputs.to_bytes()
        write = Write(
            record.number, _run_name(record), tags=_tags(record), metrics=metrics, step=record.steps
        )
        pictures = outcome.pictures if outcome else {}
        plain = [f"{name}.png" for name, picture in pictures.items() if isinstance(picture, HeatMap)]
        write = replace(
            write, plot=history, status=_STATUS.get(record.state, "KILLED"), without_samples=plain
        )
        ending = {"trial": trial.to_dict(), "audit_accuracy": audited}
        self._journal.add(write, files, ending | {"is_whole": bool(outcome and outcome.whole is not None)})

    def is_predicted_whole(self, number: int) -> bool:
        return bool((self._journal.ending(number) or {}).get("is_whole"))

    def keep_predictions(self, number: int, config: Config, probabilities: Array) -> None:
        self._journal.add(Write(number), {layout.PREDICTIONS: self._predictions(config, probabilities)})

    def keep_profile(self, profiles: Profiles | None, changes: Sequence[Change] | None) -> None:
        files = {PROFILE: profiles.to_bytes()} if profiles else {}
        files |= {} if changes is None else {layout.CHANGES: _json(changes=[*map(vars, changes)])}
        self._journal.add(Write(PARENT_RUN), files)

    def keep_learnt(self, learnt: Learnt) -> None:
        self._journal.add(Write(PARENT_RUN), {LEARNT: learnt.to_bytes()})

    def settle(self, orphan: Trial) -> Trial:
        """A trial that a dead driver left running: as it ended, if the journal has that."""
        if ending := self._journal.ending(orphan.number):
            return Trial.from_dict(ending["trial"])
        reason = "The search was killed while this trial ran."
        interrupted = replace(orphan, state="interrupted", reason=reason)
        self.end_trial(interrupted)
        return interrupted

    def select(self, selection: Selection) -> None:
        tags = {name: str(value) for name, value in asdict(selection).items() if value is not None}
        self._journal.note(Write(PARENT_RUN, tags=tags | {layout.SELECTION: json.dumps(asdict(selection))}))

    def summarise(self, role: str, trial: Trial, config: Config) -> None:
        """Show the winner, or the baseline, on the parent run."""
        audited = (self._journal.ending(trial.number) or {}).get("audit_accuracy")
        metrics = _present(**{f"{role}_score": trial.score, f"{role}_audit_accuracy": audited})
        files = {f"{role}.yaml": self._yaml(config)}
        self._journal.add(Write(PARENT_RUN, metrics=self._named(metrics)), files)

    def keep_thumbnails(self, images: Mapping[int, Array]) -> None:
        """By row of the scoring sample, so that the report needs no data."""
        pictures = {row: base64.b64encode(thumbnail(image)).decode() for row, image in images.items()}
        self._journal.add(Write(PARENT_RUN), {layout.THUMBNAILS: _json(pictures=pictures)})

    def close_search(self, status: str) -> None:
        self._journal.note(Write(PARENT_RUN, status=status))  # MLflow hears of it even if the disk is full
        self._journal.add(Write(PARENT_RUN))

    def _named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """By the task's own word for its accuracy."""
        return {
            name.replace("accuracy", self._data.task.metric) if name != "domain_accuracy" else name: x
            for name, x in metrics.items()
        }

    def _identified(self, config: Config) -> Config:
        return replace(config, origin=config.origin and replace(config.origin, search_id=self._search_id))

    def _yaml(self, config: Config) -> bytes:
        sections = self._identified(config).to_dict().items()
        return b"".join(_as_yaml(json.dumps({name: section})) for name, section in sections)

    def _predictions(self, config: Config, probabilities: Array) -> bytes:
        """Of the whole target, or else of the scoring sample."""
        ids = self._target_ids if len(probabilities) == len(self._target_ids) else self._data.target_ids
        header, *rows = prediction_rows(ids, self._data.task.deciding(config.decision).columns(probabilities))
        return to_csv(header, sorted(rows, key=lambda row: id_order(row[0]))).encode()


@functools.lru_cache(64)
def _as_yaml(section: str) -> bytes:
    """YAML is slow to write, and trials share most of their config."""
    return to_yaml(json.loads(section)).encode()


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_passwords, value))
    return without_password(value) if isinstance(value, str) else value


def _run_name(record: TrialRecord) -> str:
    return f"{record.number:03d}-{'baseline-' * record.is_baseline}{record.method}"


def _tags(record: TrialRecord) -> dict[str, str]:
    tags = {layout.RECORD: json.dumps(record.to_dict())}
    if record.reason:
        ending = "Ended early" if record.state == "complete" else record.state.capitalize()
        tags[layout.NOTE] = f"**{ending}.** {as_markdown(record.reason)}"
    shown = ("state", "is_baseline", "reason", "retry_of")
    return tags | {name: str(value) for name in shown if (value := getattr(record, name)) is not None}


def _shared_params(config: Config) -> dict[str, str]:
    train = {name: str(getattr(config.train, name)) for name in ("steps", "batch_size", "seed")}
    return {"backbone": config.model.backbone, **train}


def _present(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def _json(**document: Any) -> bytes:
    return json.dumps({"version": layout.LAYOUT_VERSION, **document}, indent=1).encode()
