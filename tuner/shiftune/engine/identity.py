"""What a search has to match to be continued. Its study keeps this."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shiftune.engine.plan import Plan
from shiftune.records import TEXT_READINGS
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of
from shiftune_models.io.documents import check_version

SEARCH_VERSION = 2  # version 1 counted repeated rows in its scores
_SEEN_IN_CONTENT = {"data.group_column", "data.time_column"}  # a change that matters also changes a hash


def new_manifest(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": SEARCH_VERSION, "id": uuid.uuid4().hex, "identity": dict(identity)}


@dataclass(frozen=True)
class Submission:
    job_id: str
    token: str  # of the home that it came from
    joins: str | None = None  # the id of a search that another home submitted


def with_submitter(name: str, manifest: Mapping[str, Any], submission: Submission) -> dict[str, Any]:
    """A cluster's head has one home for all its users, so a name alone does not make a search theirs."""
    known, own = manifest.get("submitters", []), manifest["id"]
    if known and submission.token not in known and not own.startswith((submission.joins or "?").lower()):
        raise InputError(
            f"This cluster has a search {name} that was submitted from another folder. Give your spec a "
            f"name of its own, or to continue that search, add --join {own[:SHOWN_ID]}."
        )
    return {**manifest, "submitters": [*dict.fromkeys([*known, submission.token])]}


def check_unchanged(name: str, manifest: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    check_version(manifest["version"], SEARCH_VERSION, f"The search {name}")
    changed = {key: x for key, x in manifest["identity"].items() if identity.get(key) != x}
    if changed.keys() - _SEEN_IN_CONTENT:
        key, before = next(iter(changed.items()))
        is_hash = key.startswith(("the content", "the MLflow"))
        change = "" if is_hash else f" from {before} to {identity.get(key)}"
        raise InputError(
            f"The search {name} exists, and {key} has changed{change}, so its trials would not "
            "compare. Change it back to continue, or give the spec a new name."
        )


def identity_of(plan: Plan) -> dict[str, Any]:
    """What has to stay the same for trials to be compared, and so for a search to be continued."""
    data, model, train = plan.template.data, plan.template.model, plan.template.train
    rule = plan.template.decision
    return {
        "model.backbone": model.label,  # a folder may move: its content counts below
        "the listed backbones": [part.label for part in model.parts() if part.offset is not None],
        "model.last_blocks": model.last_blocks,
        "model.class_names": plan.prepared.names is not None,
        "model.pretrained": model.pretrained,
        "model.frozen": model.frozen,
        **{f"model.{key}": model.architecture.get(key) for key in ("args", "mean", "std") if model.factory},
        "the backbone's check": bool(model.architecture.get("checked")),
        "the columns": list(kind_of(model).named_inputs(model)),
        "data.validation_fraction": data.validation_fraction,
        "data.group_column": data.group_column,
        "data.time_column": data.time_columns() if isinstance(data.time_column, tuple) else data.time_column,
        "data.weight_column": data.weight_column,
        "data.unknown_classes": data.unknown_classes,
        "data.label_floor": data.label_floor,
        "train.extrapolates": train.extrapolates,
        "the task": plan.prepared.domains.labelled.task.name,
        "data.text_column": data.text_columns(),
        "the reading of text": [key for key in TEXT_READINGS if model.architecture.get(key)],
        "the input shape": list(model.input_shape),
        "the list of inputs": list(data.hashes),
        **{f"the content of the {role}": found for role, found in data.hashes.items()},
        "train.steps": train.steps,
        "train.batch_size": train.batch_size,
        "train.precision": train.precision,
        "search.seed": train.seed,
        "search.stopping.rungs": plan.stopping.rungs,
        "selection.validator": plan.spec.selection.validator,
        "selection.metric": plan.metric,
        "selection.class_shares": plan.spec.selection.class_shares,
        "the decision": rule and [list(rule.flag), rule.catch, rule.threshold, rule.costs],
    }
