"""The names under which a search is stored in MLflow."""

import re

LAYOUT_VERSION = 1

# Tags of every run.
VERSION = "shiftune.version"
KEY = "shiftune.key"  # the search's id, and for a trial its number: makes creating a run safe to repeat
ESTIMATE = "estimate"  # on the parent run and the winner's
# Tags of the parent run.
SEARCH = "shiftune.search"
SELECTION = "shiftune.selection"
DECIDED = "shiftune.decided"  # the winner by the labels that users gave, if there are any
ROUND = "shiftune.labels."  # followed by the key of a round of labels, once its file is whole
DELETING = "shiftune.deleting"  # `delete` has begun, and may have been interrupted
WRITER = "shiftune.writer"  # a token of the driver that last opened the search
USER = "shiftune.user"  # who began it, which tells searches of one name apart
NOTE_DIGEST = "shiftune.note"  # a hash of the description that we wrote, so that a user's own stays
REGISTRY = "shiftune.registry."  # followed by a hash: another store's registry that has a model of it
# Tags of a trial's run.
ROLE = "role"  # winner, finalist or baseline
PARENT = "mlflow.parentRunId"
RECORD = "shiftune.record"  # JSON, since MLflow's params lose their types
HOME = "shiftune.home"  # where the home lay when the trial's config was written
COPIED_FROM = "shiftune.copied_from"  # the ids of the searches that it was part of before
TRAINED_ON = "shiftune.trained_on"  # of a refit: a digest of its labels
REFITS = "shiftune.refits"  # and the trial that the search had picked without them
# Tags of a production training's run.
TRIAL_RUN = "shiftune.trial_run_id"
NOTE = "mlflow.note.content"

ARTIFACTS = "artifacts"  # the folder beside a database that holds its artifacts
# Artifacts of the parent run.
DATA = "data.json"
DECISIONS = "decisions.json"
LABELS = "labels"  # a folder with a file for each round, which is never changed
SPEC = "spec.yaml"
CHANGES = "changes.json"  # what moved from the source to the target
REPORT = "report.html"
THUMBNAILS = "thumbnails.json"
SMALL, BACKGROUNDS = "pictures", "backgrounds"  # its keys: the least certain samples, and those of overlays
OVERLAYS = "overlays.png"
LEAST_CERTAIN = 12  # This many of the winner's target samples get a thumbnail.
# Artifacts of a trial's run.
CONFIG = "config.yaml"
MODEL = "model"
PROMOTED = "promoted"
PREDICTIONS = "target_predictions.csv"
OUTPUTS = "outputs.npz"
BY_ID = "outputs_by_id.npz"  # of a refit: the labelled samples. Of a function: the whole target
CURVES = "curves.json"
CONFUSION = "audit_confusion.json"
RUN_FOLDER = "run"  # what a user's function wrote to `run.folder`
LOSS_PLOT = "losses.png"


def key_for(name: str) -> str:
    """Return a user's name for a curve or a setting, without the characters that MLflow refuses."""
    return re.sub(r"[^\w .-]", "_", name)


def hash_tag(role: str) -> str:
    return f"data.{role}.sha256"


def job_tag(job_id: str) -> str:
    """Return the parent run's tag for a job that drove it. An id ends with its time and a random part."""
    return f"shiftune.job.{job_id[-20:]}"
