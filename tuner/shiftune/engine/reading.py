"""Opening a search's data. One that goes on reads it as it did when it began, so that its trials compare."""

from dataclasses import replace
from typing import Any

from shiftune.records import Earlier
from shiftune.specs.spec import Spec
from shiftune_models.configuration.config import DataConfig, one_or_several
from shiftune_models.data.splits import with_floor
from shiftune_models.inputs.opening import OpenedDomains, open_domains


def open_as_before(spec: Spec, earlier: Earlier) -> OpenedDomains:
    stated = spec.data.to_config(spec.task)
    if not stated.text_column and earlier.text_columns is not None:  # an empty tuple keeps it from guessing
        stated = replace(stated, text_column=one_or_several(earlier.text_columns))
    opened = open_domains(stated)
    if earlier.columns is not None:
        opened = open_domains(_with_earlier_roles(opened.data, stated, earlier), guesses=False)
    data = replace(opened.data, text_column=opened.data.text_column or None)
    opened.data = with_floor(opened, data, spec.data.label_floor, earlier.label_floor)
    return opened


def _with_earlier_roles(guessed: DataConfig, stated: DataConfig, earlier: Earlier) -> DataConfig:
    """Return what a search of version 2 guessed. It knew neither codes nor weights, and never resampled."""
    keys: dict[str, Any] = {
        key: getattr(stated, key) for key in ("weight_column", "window", "stride", "time_step", "time_unit")
    }
    keys["missing_codes"] = stated.missing_codes or {"*": []}
    if earlier.columns:
        keys["group_column"] = stated.group_column or earlier.group_column
        keys["time_column"] = stated.time_column or earlier.time_column
        unread = [name for name in guessed.header if name not in (*earlier.columns, guessed.label_column)]
        keys["ignore_columns"] = tuple(dict.fromkeys([*stated.ignore_columns, *unread]))
    return replace(guessed, **keys)
