import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from shiftune_models import InputError, Predictor, domain_loss, export, train
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.methods import METHODS
from toys import GRADIENT_METHODS, OWN_NETWORK, config_for

BUILD = "own_net:build"


@pytest.fixture(autouse=True)
def own_net(tmp_path, monkeypatch):
    (tmp_path / "own_net.py").write_text(OWN_NETWORK)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_net", None)


def own(name=BUILD, shape=(1, 16, 16), facts=None, **keys):
    architecture = {"library": "factory", "name": name, "args": {}} | (facts or {})
    return ModelConfig(name, shape, architecture=architecture, **keys)


@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_every_method_trains_a_factorys_network(method, images, teacher):
    config = config_for(
        method, images, steps=4, model=own(teachers=(teacher,) * METHODS[method].needs_teachers)
    )
    found = train(config, device="cpu", allow_factory=BUILD).probabilities(images["test"])
    assert np.allclose(found.sum(axis=1), np.ones(90))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_factory_may_read_vectors(frozen, vectors, tmp_path):
    name = "own_net:for_vectors"
    model = train(config_for("dann", vectors, model=own(name, (8,), frozen=frozen)), allow_factory=name)
    assert export(model, tmp_path / "model.onnx").stat().st_size > 0


def test_their_weights_and_preprocessing_give_their_features(images, tmp_path):
    import own_net

    theirs = own_net.build(width=5).eval()
    state = {f"module.{key}": value for key, value in theirs.state_dict().items()}
    torch.save({"state_dict": state | {"module.head.bias": torch.zeros(3)}}, tmp_path / "w.pt")
    facts = {"args": {"width": 5}, "mean": [0.3], "std": [0.2]}
    model = own(facts=facts, pretrained=True, frozen=True, weights=str(tmp_path / "w.pt"))
    trained = train(config_for("dann", images, steps=1, model=model), device="cpu", allow_factory=BUILD)
    x = np.load(images["test"])["x"][:, None]
    assert np.allclose(
        trained.encoder.encode(x), theirs((torch.tensor(x) / 255 - 0.3) / 0.2).detach(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("saved", "message"),
    [(None, "no weights at"), ({"other": torch.zeros(1)}, "lacks"), (torch.nn.Linear(1, 1), "plain weights")],
)
def test_missing_weights_are_never_a_random_start(saved, message, images, tmp_path):
    if saved is not None:
        torch.save(saved, tmp_path / "w.pt")
    config = config_for("dann", images, model=own(pretrained=True, weights=str(tmp_path / "w.pt")))
    with pytest.raises(InputError, match=message):
        train(config, allow_factory=BUILD)


def test_no_factory_is_imported_unless_it_is_allowed_by_name(images, tmp_path, monkeypatch):
    config, folder = config_for("dann", images, steps=1, model=own()), tmp_path / "model"
    train(config, folder, allow_factory=BUILD)
    del sys.modules["own_net"]
    taught = config_for("l2t_ww", images, [str(folder)])
    for attempt in (
        lambda: train(config),
        lambda: train(replace(config, model=own("own_net:for_vectors")), allow_factory=BUILD),
        lambda: train(taught),
        lambda: Predictor.load(folder, allow_factory="own_net:other"),
    ):
        with pytest.raises(InputError, match="--allow-factory own_net:"):
            attempt()
    assert "own_net" not in sys.modules
    monkeypatch.setenv("SHIFTUNE_ALLOW_FACTORY", f"a:b, {BUILD}")
    assert Predictor.load(folder).classes == ("0", "1", "2")


def test_the_domain_loss_for_own_loops_is_the_cross_entropy_of_the_true_domains():
    source, target = np.array([-1.0, 2.0, 300.0]), np.array([0.5])
    expected = np.concatenate([np.logaddexp(0, source), np.logaddexp(0, -target)]).mean()
    assert domain_loss(torch.tensor(source), torch.tensor(target)).item() == pytest.approx(expected)
