"""`promote`: a search's model in MLflow's registry, with the code that reads raw inputs."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from shiftune.commands.results import pull
from shiftune.system.home import split_reference
from shiftune.tracking.model_registry import check_names, register_model
from shiftune.tracking.reader import StoredSearch
from shiftune_models.errors import InputError
from shiftune_models.inference.predictor import Predictor
from shiftune_models.io.files import PathLike


@dataclass(frozen=True)
class Promotion:
    """This is a `version` of a registered model. MLflow loads and serves it by its `uri`."""

    name: str
    version: int
    alias: str

    @property
    def uri(self) -> str:
        return f"models:/{self.name}@{self.alias}"


def promote(
    name: str,
    *,
    alias: str,
    model: PathLike | None = None,
    trial: int | None = None,
    registered_name: str | None = None,
    allow_factory: str | None = None,
    tracking_uri: str | None = None,
) -> Promotion:
    """Register the winner, a `trial`, or a `model` folder from this search, and move the alias to it.

    >>> promote("pumps", alias="champion").uri
    'models:/pumps@champion'
    """
    if trial is not None and model is not None:
        raise InputError("A model says which trial it is from, so give either a trial or a model.")
    registered = split_reference(name)[0] if registered_name is None else registered_name
    check_names(registered, alias)
    search = StoredSearch(name, tracking_uri)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        # The model is loaded first, so that an alias never moves to one that does not open.
        given = pull(name, folder, trial=trial, tracking_uri=tracking_uri) if model is None else model
        predictor = Predictor.load(given, "cpu", allow_factory=allow_factory)
        origin = predictor.config.origin
        if origin is None or not search.is_origin_of(predictor.config):
            cure = f"Train it from `shiftune best {name}`"
            if origin and origin.reference != name:
                cure += f", or promote the search {origin.reference} --as {registered}"
            raise InputError(f"{model} did not come from the search {search.full_name}. {cure}.")
        if model is not None or allow_factory:  # A function's model may have got its factory only now.
            predictor.save(folder)
        record = search.trial(origin.trial)
        # `decide` may have measured the model since. Of a retrained one, the search knows only the trial.
        estimate = predictor.expected.estimate if predictor.expected else search.estimate(record)
        prefix = "estimate" if predictor.expected or model is None else "trial_estimate"
        tags = {f"{prefix}.{key}": str(value) for key, value in vars(estimate).items()} if estimate else {}
        if predictor.config.decision:
            tags["decision"] = f"{predictor.config.decision}."
        version = register_model(search, predictor, folder, registered_name, alias, tags)
    return Promotion(registered, version, alias)
