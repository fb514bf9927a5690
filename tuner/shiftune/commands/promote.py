"""`promote`: a search's model in MLflow's registry, with the code that reads raw inputs."""

import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import shiftune_models
from shiftune.commands.results import pull
from shiftune.system.home import split_reference
from shiftune.tracking.model_registry import Package, check_names, register_model
from shiftune.tracking.reader import StoredSearch
from shiftune_models.configuration.config import Config, top_module
from shiftune_models.errors import InputError
from shiftune_models.inference.predictor import Predictor
from shiftune_models.inputs import kind_of
from shiftune_models.io.files import PathLike
from shiftune_models.methods.simple import Trees
from shiftune_models.serving import Served

_REQUIRED = (
    *("charset-normalizer", "clevercsv", "imagecodecs", "lazy-loader", "mlflow", "numpy", "pandas", "pillow"),
    *("pillow-heif", "pyarrow", "pyyaml", "safetensors", "scikit-learn", "scipy", "tifffile", "timm"),
    *("torch", "torchvision"),
)


@dataclass(frozen=True)
class Promotion:
    """A `version` of a registered model. MLflow loads and serves it by its `uri`."""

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
        # Loaded first, so that an alias never moves to a model that does not open.
        given = pull(name, folder, trial=trial, tracking_uri=tracking_uri) if model is None else model
        predictor = Predictor.load(given, "cpu", allow_factory=allow_factory)
        origin = predictor.config.origin
        if origin is None or not search.is_origin_of(predictor.config):
            other = (
                f", or promote the search {origin.reference} --as {registered}"
                if origin and origin.reference != name
                else ""
            )
            cure = f"Train it from `shiftune best {name}`{other}."
            raise InputError(f"{model} did not come from the search {search.full_name}. {cure}")
        if model is not None:
            predictor.save(folder)
        example = kind_of(predictor.config.model).example_request(predictor.config)
        answer = Served(predictor).predict(example)
        package = Package(folder, *_needs(predictor.config), example, answer)
        # Of a model that was trained again, the search knows only the trial that it came from.
        estimate, whose = (
            search.estimate(search.trial(origin.trial)),
            "estimate" if model is None else "trial_estimate",
        )
        if predictor.expected:  # `decide` may have measured it since
            estimate, whose = predictor.expected.estimate, "estimate"
        tags = {f"{whose}.{key}": str(x) for key, x in vars(estimate).items()} if estimate else {}
        tags |= {"decision": f"{rule}."} if (rule := predictor.config.decision) else {}
        version = register_model(search, origin.trial, package, registered_name, alias, tags)
    return Promotion(registered, version, alias)


def _needs(config: Config) -> tuple[list[Path], list[str]]:
    """The code to store with a model, since shiftune is on no index, and the packages to install."""
    code, packages = [Path(shiftune_models.__file__).parent], list(_REQUIRED)
    model = config.model
    if Trees.name in (config.method, *(member.method for member in config.members)):
        packages.append("lightgbm")
    if model.architecture.get("library") == "transformers":
        packages.append("transformers")
    if model.factory:
        module = sys.modules[top_module(model.factory)]
        place = Path(next(iter(getattr(module, "__path__", ())), str(module.__file__)))
        owners = metadata.packages_distributions().get(module.__name__)
        if owners and "site-packages" in place.parts:
            packages += owners
        else:
            code.append(place)
    return code, [f"{name}=={metadata.version(name).partition('+')[0]}" for name in dict.fromkeys(packages)]
