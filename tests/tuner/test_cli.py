"""The commands that hand what was typed to a function by name."""

import inspect

import pytest
from typer.testing import CliRunner

import shiftune
import shiftune_models
from shiftune import cli

FORWARDING = (
    "init",
    "adapt",
    "submit",
    "best",
    "train",
    "evaluate",
    "predict",
    "decide",
    "drift",
    "explain",
    "promote",
)
OWN = {"best": {"output"}, "decide": {"cost"}}


class Called(Exception):
    pass


def keywords_of(command, monkeypatch):
    def record(**keywords):
        raise Called(keywords)

    monkeypatch.setattr(shiftune, command.split()[0], record)
    monkeypatch.setattr(cli.production, "keep_freed_memory", lambda: None)  # it cannot be undone
    with pytest.raises(Called) as raised:
        CliRunner().invoke(cli.app, command.split(), catch_exceptions=False)
    return raised.value.args[0]


@pytest.mark.parametrize("name", FORWARDING)
def test_every_option_is_a_parameter_of_the_function(name):
    command = getattr(cli.searches, name, None) or getattr(cli.production, name)
    options = inspect.signature(command).parameters.keys() - {"context", "as_json", *OWN.get(name, ())}
    functions = [getattr(package, name) for package in (shiftune, shiftune_models) if name in package.__all__]
    assert options <= {key for function in functions for key in inspect.signature(function).parameters}


def test_only_what_was_typed_is_handed_on(monkeypatch):
    assert keywords_of("best pumps --trial 0 --json -o best.yaml", monkeypatch) == {
        "name": "pumps",
        "trial": 0,
        "forget_labels": False,
    }


def test_repeated_options_are_collected(monkeypatch):
    keywords = keywords_of("decide model --flag a --flag b --cost x=y=2", monkeypatch)
    assert (list(keywords["flag"]), keywords["costs"]) == (["a", "b"], {"x=y": "2"})


def test_a_cost_needs_its_class(monkeypatch):
    with pytest.raises(shiftune.InputError, match="as in defective=10, not '10'"):
        keywords_of("decide model --cost 10", monkeypatch)
