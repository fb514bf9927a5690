"""A trial that owns its loop, and the roles of settings."""

import threading
from dataclasses import dataclass

import pytest

from shiftune_models import Adversarial, AdversarialSettings, setting
from shiftune_models.configuration.recipe import by_role
from shiftune_models.configuration.settings import Role, with_role
from shiftune_models.methods import METHODS, warmup_of
from shiftune_models.training.learner import (
    Illustrated,
    OwnLoop,
    Probed,
    Report,
    Resumable,
    Rewindable,
    Stopped,
)
from shiftune_models.training.resolution import settings_for
from toys import config_for, trainer_for


@pytest.fixture
def looping(vectors, tmp_path):
    """Return a function that makes a trial of three steps from a loop, which may note things in a list."""
    usual = trainer_for(config_for("linear", vectors, steps=3), tmp_path)

    def make(loop):
        class Looping(OwnLoop):
            def train(self, report):
                loop(report, notes)

            @property
            def model(self):
                return list(notes)

        notes = []
        return Looping(usual.config, usual.prepared, usual.open_array, usual.device)

    threads = threading.active_count()
    yield make
    assert threading.active_count() == threads


def counting(report, notes):
    for step in (1, 2, 3):
        notes.append(step)
        report(Report(step, {"label_loss": 1 / step}))
    notes.append("averaged")


def test_a_loop_waits_at_each_report_and_its_last_shows_what_it_ends_with(looping):
    trial = looping(counting)
    seen = [(report.curves["label_loss"], trial.steps_done, trial.model) for report in trial.run()]
    assert seen == [(1, 1, [1]), (1 / 2, 2, [1, 2]), (1 / 3, 3, [1, 2, 3, "averaged"])]
    assert not isinstance(trial, Resumable | Rewindable | Illustrated | Probed)


def test_a_loop_that_never_reports_still_ends_with_a_report(looping):
    assert list(looping(lambda report, notes: None).run()) == [Report(3, {})]


def test_closing_stops_a_loop_by_an_exception_that_it_cannot_ignore(looping):
    def stubborn(report, notes):
        for step in (1, 2):
            try:
                report(Report(step, {}))
            except Exception:
                notes.append("swallowed")
            except Stopped:
                notes.append("stopped")

    trial = looping(stubborn)
    reports = trial.run()
    next(reports)
    reports.close()
    assert trial.model == ["stopped", "stopped"]


def test_an_error_in_a_loop_reaches_the_caller_with_its_traceback(looping):
    def failing(report, notes):
        raise ValueError("no such luck")

    with pytest.raises(ValueError, match="no such luck") as caught:
        next(looping(failing).run())
    assert caught.traceback[-1].name == "failing"


@pytest.mark.parametrize(
    ("method", "ceilings", "warmups"),
    [
        ("dann", ["alpha_max"], ["alpha_warmup"]),
        ("dsn", ["alpha_max"], ["alpha_warmup", "warmup"]),
        ("adda", [], ["source_share"]),
        ("mcc", [], []),
    ],
)
def test_settings_have_their_roles(method, ceilings, warmups):
    settings = settings_for(method, None, tuned=True)
    assert with_role(settings, Role.ALPHA_CEILING) == ceilings
    assert with_role(settings, Role.WARMUP) == warmups
    assert with_role(settings, Role.LEARNING_RATE, Role.TERM_WEIGHT) == [
        "lr",
        "lambda_mcc",
        "lambda_self_training",
    ]


def test_a_users_settings_get_roles_without_stating_them(monkeypatch):
    class Own(Adversarial):
        name = "own"
        warmups = ("delay",)

        @dataclass(frozen=True)
        class Settings(AdversarialSettings):
            alpha_max: float = setting(3.0)
            lambda_entropy: float = setting(0.1)
            delay: float = 0.3

    monkeypatch.setitem(METHODS, "own", Own)
    roles = [settings_for("own", None)[name].role for name in ("alpha_max", "lambda_entropy", "delay")]
    assert roles == [Role.ALPHA_CEILING, Role.LOSS_WEIGHT, Role.WARMUP]
    assert warmup_of("own", {"alpha_warmup": 0.1, "delay": 0.3}) == 0.3
    assert by_role(["lr", "lambda_entropy", "alpha_max"]) == ["alpha_max", "lambda_entropy", "lr"]
