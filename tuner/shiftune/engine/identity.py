"""What a search has to match to go on. The manifest in its study keeps this."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shiftune.engine.plan import Plan
from shiftune.migrations.searches import SEARCH_VERSION
from shiftune_models.configuration.origins import SHOWN_ID
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.networks import kept_choices

EXPERIMENT = "tracking.experiment"
# Where a change of these matters, another key changes too, such as the hash of the content.
_ONLY_REMEMBERED = {"data.group_column", "data.time_column", "model.architecture"}
_PHRASES = {
    "model.listed": "the list of backbones",
    "model.input_shape": "the input shape",
    "data.columns": "the list of columns",
    "data.roles": "the list of inputs",
    "task": "the task",
    "decision": "the decision",
    EXPERIMENT: "the MLflow store or experiment",
}


@dataclass(frozen=True)
class Submission:
    job_id: str
    token: str  # of the home that it came from
    joins: str | None = None  # the id of a search that another home submitted


def new_manifest(identity: Mapping[str, Any]) -> dict[str, Any]:
    return {"version": SEARCH_VERSION, "id": uuid.uuid4().hex, "identity": dict(identity), "rules": {}}


def with_submitter(name: str, manifest: dict[str, Any], submission: Submission | None) -> dict[str, Any]:
    """Note the home that submits it. A head has one home for all users, so a name does not show the owner."""
    if submission is None:
        return manifest
    known = manifest.get("submitters", [])
    is_joining = submission.joins and manifest["id"].startswith(submission.joins.lower())
    if known and submission.token not in known and not is_joining:
        raise InputError(
            f"This cluster has a search {name} that was submitted from another folder. Give your spec a "
            f"name of its own, or to continue that search, add --join {manifest['id'][:SHOWN_ID]}."
        )
    return manifest | {"submitters": [*dict.fromkeys([*known, submission.token])]}


def check_unchanged(name: str, manifest: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    stored = manifest["identity"]
    changed = [key for key, before in stored.items() if identity.get(key) != before]
    if set(changed) <= _ONLY_REMEMBERED:
        return
    key = next(key for key in changed if key != "model.architecture")
    subject = _PHRASES.get(key, key.replace("hash.", "the content of the "))
    is_readable = key != EXPERIMENT and not key.startswith("hash.")
    change = f" from {stored[key]} to {identity.get(key)}" if is_readable else ""
    raise InputError(
        f"The search {name} exists, and {subject} has changed{change}, so its trials would not "
        "compare. Change it back to continue, or give the spec a new name."
    )


def identity_of(plan: Plan, hashes: Mapping[str, str]) -> dict[str, Any]:
    """Return what has to stay the same for trials to compare. `hashes` include what no trial sees."""
    config, selection = plan.template, plan.spec.selection
    data, model, rule = config.data, config.model, config.decision

    def section(name: str, part: Any, *keys: str) -> dict[str, Any]:
        return {f"{name}.{key}": getattr(part, key) for key in keys}

    identity = {
        "model.backbone": model.label,  # A folder may move, so its content counts and not its path.
        "model.listed": [part.label for part in model.parts() if part.offset is not None],
        "model.class_names": plan.prepared.names is not None,
        **section("model", model, "last_blocks", "pretrained", "frozen"),
        **(
            section("model", model.network, "args", "mean", "std")
            if model.factory and not config.function
            else {}
        ),
        "model.architecture": kept_choices(model),
        "data.columns": list(kind_of(model).encoding.named_inputs(model)),
        **section("data", data, "validation_fraction", "group_column", "time_column", "weight_column"),
        **section("data", data, "unknown_classes", "label_floor"),
        "task": plan.task.name,
        "data.text_column": data.text_columns(),
        "model.input_shape": model.input_shape,
        "data.roles": list(data.hashes),
        **{f"hash.{role}": found for role, found in data.hashes.items()},
        **section("train", config.train, "extrapolates", "steps", "batch_size", "precision"),
        "search.seed": config.train.seed,
        "search.stopping.rungs": plan.stopping.rungs,
        **section("selection", selection, "validator", "class_shares"),
        "selection.metric": plan.metric,
        "decision": rule and [list(rule.flag), rule.catch, rule.threshold, rule.costs],
        **{f"hash.{role}": hashes.get(role) for role in ("target_train", "audit")},
    }
    return {key: list(value) if isinstance(value, tuple) else value for key, value in identity.items()}
