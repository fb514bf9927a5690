"""What a search needs of a user's training function: an inspection of it, and the space that it allows."""

import ast
import hashlib
import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import torch

from shiftune.engine.stopping import with_rungs
from shiftune.specs.space import OwnSetting, Space, own_setting
from shiftune.specs.spec import Spec, StoppingSpec
from shiftune.system.user_modules import imported_beside
from shiftune_models.configuration.config import Config, TrainConfig
from shiftune_models.configuration.model import Architecture, ModelConfig
from shiftune_models.configuration.settings import Range, Role, Setting, Start
from shiftune_models.data.store import ArrayStore
from shiftune_models.errors import InputError, listed, unknown_name
from shiftune_models.functions import distributed
from shiftune_models.functions.adapter import adapter_settings, can_run
from shiftune_models.functions.inspection import Inspection, inspect_function
from shiftune_models.functions.running import find_function
from shiftune_models.inputs.tensors.kind import NAME
from shiftune_models.methods import METHODS
from shiftune_models.methods.no_discriminator import Mcc
from shiftune_models.nets.devices import choose_device
from shiftune_models.tasks import TASKS
from shiftune_models.tasks.base import Task
from shiftune_models.tasks.parts import SearchDefaults

logger = logging.getLogger(__name__)

_INSPECTED_METHOD = "dann"  # It has networks of its own, and needs nothing that a loop may lack.
_EVERY_OFFER = {"labels", "decoder"}
# A user's network has not been tuned to take a strong reversal, as ours have.
_ALPHA_CEILING, _ALPHA_CEILINGS = 0.3, Range(0.03, 3.0, log=True)
# The defaults come first, with the terms on. These two show whether less, or only the terms, do better.
_STARTS: tuple[Start, ...] = (("dann", {"lambda_mcc": 0.0}), ("dann", {"alpha_max": 0.1, "lambda_mcc": 3.0}))
_MAP_STARTS: tuple[Start, ...] = (
    ("dann", {"lambda_self_training": 0.1}),
    ("dann", {"alpha_max": 0.03, "lambda_self_training": 0.1}),
)

# Only one run ships, so a trial that falls behind is dropped soon. A rung at a tenth would lose slow winners.
_RUNGS = [0.2, 0.3, 0.4, 0.6]
# A small model would spend much of a step on the usual discriminator, which adapts it no better.
_LEAST_DISCRIMINATOR = 64


def own_settings(spec: Spec) -> dict[str, OwnSetting]:
    """Return the user's settings: whatever `search.space` names that none of the search's methods has."""
    if "method" in spec.search.space:
        raise InputError("search.space.method cannot be searched. List methods as the spec's own `method`.")
    ours = {*_adapter_names(spec), *METHODS}
    return {name: own_setting(name, given) for name, given in spec.search.space.items() if name not in ours}


def _usual_methods(task: Task | type[Task]) -> list[str]:
    """Return the task's own if a loop can run them, and otherwise those that suit any task."""
    own = task.defaults.methods
    return list(own if all(can_run(name, _EVERY_OFFER) for name in own) else SearchDefaults.methods)


def _adapter_names(spec: Spec) -> list[str]:
    usual = [name for task in TASKS.values() for name in _usual_methods(task)]
    methods = [name for name in (_INSPECTED_METHOD, *(spec.method or usual)) if name in METHODS]
    return [name for method in methods for name in adapter_settings(method)]


def inspect(spec: Spec, store: ArrayStore) -> Inspection:
    """Run the start of the function on its first settings, and refuse what would spoil every trial."""
    assert spec.function is not None
    find_function(spec.function)
    for method in spec.method or ():
        if not can_run(method, _EVERY_OFFER):
            usable = [name for name in METHODS if can_run(name, _EVERY_OFFER)]
            raise InputError(f"The method {method} cannot run in a training function. Use {listed(usable)}.")
    model = ModelConfig(spec.function, (1,), kind=NAME)
    if spec.model.factory:
        model = model.with_architecture(Architecture("factory", spec.model.factory, args=spec.model.args))
    # The function settles its own steps and precision.
    threads = max(int(spec.resources.cpus_per_trial), 1)
    train = TrainConfig(steps=1, seed=spec.search.seed, precision="fp32", threads=threads)
    own = own_settings(spec)
    settings = {**adapter_settings(_INSPECTED_METHOD), **own}
    params = {name: setting.default for name, setting in settings.items()}
    config = Config(
        _INSPECTED_METHOD, spec.data.to_config(spec.task), model, train, params, function=spec.function
    )
    device = choose_device("cpu" if spec.resources.gpus_per_trial == 0 else None)
    with distributed.group_of_one() if spec.resources.workers_per_trial > 1 else nullcontext():
        found = inspect_function(
            config, {name: setting.other for name, setting in own.items()}, store, device
        )
    torch.cuda.empty_cache()  # The trials need the GPU's memory.

    code = _code_of(spec)
    _check_unread(spec, found.unread, code)
    digest = hashlib.sha256("".join(map(ast.unparse, code)).encode()).hexdigest()
    data = replace(found.config.data, hashes=found.domains.hashes() | {"code": digest})
    return replace(found, config=replace(found.config, params={}, data=data))


def _code_of(spec: Spec) -> list[ast.Module]:
    """Return the function's module, and those that it imports from beside the spec, without comments."""
    module = sys.modules[str(spec.function).partition(":")[0]]
    places = [Path(file) for file in [getattr(module, "__file__", None)] if file]  # A notebook has no file.
    if spec.function_code:
        places = imported_beside(Path(spec.function_code))
    trees = []
    for place in places:
        for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            with suppress(SyntaxError, ValueError, OSError):  # Importing it has worked, so it is not used.
                trees.append(ast.parse(file.read_bytes()))
    return trees


def _check_unread(spec: Spec, unread: Sequence[str], code: Sequence[ast.Module]) -> None:
    """A name that the code holds as a text may yet be read later, or with other settings."""
    texts = {node.value for tree in code for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    for name in unread:
        problem = f"search.space declares {name}, but the function never reads run.params[{name!r}]"
        if name in texts or not code:
            logger.warning("%s in its first steps. If it does not later, searching it is wasted.", problem)
        else:
            raise InputError(
                f"{problem}. Read it, or leave it out. {unknown_name('setting', name, _adapter_names(spec))}"
            )


def stopping_of(spec: Spec, kept_rungs: list[float] | None) -> StoppingSpec:
    return with_rungs(
        spec.search.stopping, is_frozen=False, kept=_RUNGS if kept_rungs is None else kept_rungs
    )


def space_of(spec: Spec, offers: set[str], task: Task, width: int) -> Space:
    """Return the methods and the terms that the loop's offers allow, with the user's own settings.

    `width` is the number of the layer's features.
    """
    own, usual = own_settings(spec), _usual_methods(task)
    if "decoder" in offers and own.keys().isdisjoint(adapter_settings("dsn")):  # It has a `warmup` too.
        usual.append("dsn")
    methods = [name for name in spec.method or usual if can_run(name, offers)]
    for name in spec.method or ():
        if not METHODS[name].suits(task.name):
            raise InputError(f"The method {name} cannot do {task.name}. Choose another.")
        if name not in methods:
            problem = f"The method {name} needs the loop's {' and '.join(METHODS[name].loop_inputs)}"
            if not methods:
                raise InputError(f"{problem}: see `adapter(loss, labels=)` and `run.adapt(decoder=)`.")
            logger.warning("%s, so it is not searched.", problem)

    has_classes = Mcc.suits(task.name)
    terms = {
        "lambda_mcc": has_classes,
        "lambda_self_training": "maps" in offers or (has_classes and "augment" in offers),
    }

    def settings(method: str, optimizer: str | None, tuned: bool) -> dict[str, Setting]:
        found, plain = adapter_settings(method, tuned), adapter_settings(method)
        for name, setting in found.items():
            if tuned and setting.role is Role.ALPHA_CEILING:
                found[name] = replace(setting, default=_ALPHA_CEILING, search=_ALPHA_CEILINGS)
            if tuned and name == "discriminator_width":
                narrow = max(width // 2, _LEAST_DISCRIMINATOR)
                found[name] = replace(setting, default=min(int(setting.default), narrow))
        if "batch_norm" in found and "batch_norm" not in offers:
            found["batch_norm"] = replace(found["batch_norm"], search=None)
        found |= {name: plain[name] for name, is_of_use in terms.items() if name in found and not is_of_use}
        return {**found, **own}

    # As in any search, a user who asks for DANN gets its loss and no other.
    adds_terms = any(terms.values()) and {*_usual_methods(task)} <= {*methods}
    is_tuned = spec.search.recipe == "tuned"
    starts = [*(_STARTS if has_classes else _MAP_STARTS)] if adds_terms and is_tuned else []
    try:
        return Space(methods, None, spec.search.space, is_tuned, starts, adds_terms, settings)
    except InputError as error:
        raise InputError(
            f"{error} A setting of your own needs a name that the adapter does not use."
        ) from None
