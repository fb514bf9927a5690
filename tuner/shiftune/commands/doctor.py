"""`doctor`: runs the checks in order."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shiftune.diagnosis import checks
from shiftune.diagnosis.findings import Diagnosis
from shiftune.diagnosis.function import check_function
from shiftune.diagnosis.leaks import check_columns
from shiftune.diagnosis.scenes import check_scenes
from shiftune.diagnosis.short_runs import ShortRuns, validate
from shiftune.engine.plan import make_plan
from shiftune.reporting.png import draw, is_grid
from shiftune.specs.spec import load_spec
from shiftune.system.home import data_cache, home
from shiftune_models.arrays import Array
from shiftune_models.data.domains import Domains, Labelled
from shiftune_models.data.pictures import Grid
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.base import InputKind
from shiftune_models.io.files import PathLike, check_output_file, write_bytes

_COLUMNS, _CLASS_ROWS, _TARGET_ROWS = 12, 40, 4


def doctor(
    spec: PathLike | Mapping[str, Any],
    *,
    contact_sheet: PathLike | None = None,
    on_progress: Callable[[str], None] = lambda message: None,
) -> Diagnosis:
    """Check a spec on a small sample of its data, without Ray. It never reads audit labels.

    A spec's own `function` is run without adapting, for up to a minute.

    >>> doctor({"name": "pumps", "data": {"source": "old.csv", "target": "new.csv"}}).faults
    []
    """
    loaded = load_spec(spec)
    store = ArrayStore(data_cache())
    sheet = Path(contact_sheet or home() / "doctor" / f"{loaded.name}.png")
    if sheet.suffix.lower() != ".png" or sheet.is_dir():
        raise InputError(
            f"The contact sheet is a PNG file. Name one, such as sheet.png, in place of {sheet}."
        )
    if loaded.function and contact_sheet:
        raise InputError("A function reads its own samples, so there is no contact sheet of them.")
    check_output_file(sheet, "sheet.png", is_grid if contact_sheet else None)
    with checks.warnings_as_checks() as warned:
        plan, _ = make_plan(loaded, store)
    domains, model = plan.prepared.domains, plan.template.model
    labelled = domains.labelled
    if plan.inspection:
        on_progress("Running the function without adapting.")
        counts = _counts(labelled, labelled.validation_rows)
        with checks.warnings_as_checks() as later:
            found = check_function(plan, store)
        return Diagnosis([*found, *warned, *later], counts, None)
    write_bytes(sheet, draw(_contact_sheet(domains, kind_of(model), store)))
    counts = _counts(labelled, slice(None))
    sweep = []
    with tempfile.TemporaryDirectory() as folder:
        on_progress("Training the classifier alone.")
        short_runs = ShortRuns.of(plan, store, ArrayStore(Path(folder)))
        if model.network.levels:
            same = domains.target and checks.check_overlap(
                *map(store.open, (labelled.digest, domains.target.digest))
            )
            learning, *shift = check_scenes(short_runs)
            return Diagnosis([learning, *warned, *([same] if same else shift)], counts, str(sheet))
        alone = short_runs.trainer("source_only" if domains.source else "scratch")
        found = [checks.check_classifier(alone), *warned]
        found += check_columns(kind_of(model).encoding.named_inputs(model), domains, store.open)
        if not domains.source or not domains.target:
            return Diagnosis(found, counts, str(sheet))
        overlap = checks.check_overlap(store.open(labelled.digest), store.open(domains.target.digest))
        if overlap or found[0].result != "fault":
            found.append(overlap or checks.check_shift(alone, *short_runs.both_domains()))
        method = next(filter(short_runs.has_discriminator, plan.space.methods), "dann")
        found.append(checks.check_reversal(short_runs.trainer(method)))
        if any(check.result == "fault" for check in found):  # a sweep would only mislead
            return Diagnosis(found, counts, str(sheet))
        accuracy = labelled.task.metrics.primary(*validate(alone))
        for alpha in checks.DECADES:
            on_progress(f"Trying {method} with alpha_max {alpha:g}.")
            sweep.append(checks.try_alpha(short_runs, method, alpha, accuracy))
    return Diagnosis(found, counts, str(sheet), sweep, checks.suggest_range(sweep))


def _counts(labelled: Labelled, rows: Array | slice) -> dict[str, int]:
    return dict(zip(labelled.task.labels.strata, np.bincount(labelled.strata[rows]).tolist(), strict=False))


def _contact_sheet(domains: Domains, kind: InputKind, store: ArrayStore) -> Grid:
    """Show a row for each stratum, so that wrong labels show, and then the target."""
    labelled = domains.labelled
    role = "source" if domains.source else "target_train"
    samples = store.open(labelled.digest)
    overlay = labelled.task.outputs.overlay

    def shown(row: int) -> Array:
        image = kind.views.as_image(samples[row])
        if overlay is None:
            return image
        *colours, opacity = overlay(labelled.labels[row], image.shape[1:]).pixels.transpose(2, 0, 1)
        return image + (np.array(colours, float) - image) * opacity / 255

    rows = {
        f"{role}: {name}": [*map(shown, np.flatnonzero(labelled.strata == label)[:_COLUMNS])]
        for label, name in enumerate(labelled.task.labels.strata[:_CLASS_ROWS])
        if label in labelled.strata
    }
    if domains.source and domains.target:
        target = [*map(kind.views.as_image, store.open(domains.target.digest)[: _COLUMNS * _TARGET_ROWS])]
        starts = range(0, len(target), _COLUMNS)
        rows |= {f"target {n}": target[start : start + _COLUMNS] for n, start in enumerate(starts, 1)}
    return Grid({caption: np.stack(row) for caption, row in rows.items()})
