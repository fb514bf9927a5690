"""The simple learners to start from where no portfolio suits the data, the most useful first."""

from shiftune_models.configuration.model import ModelConfig
from shiftune_models.configuration.settings import Start
from shiftune_models.inputs import kind_of
from shiftune_models.methods import METHODS
from shiftune_models.tasks.base import Task


def usual_starts(model: ModelConfig, task: Task) -> list[Start]:
    own = kind_of(model).networks.starts(model, task)
    starts = task.defaults.starts if own is None else own
    return [(name, params) for name, params in starts if METHODS.find(name).suits(task.name)]
