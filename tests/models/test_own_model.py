"""The folder of a function's model holds the user's own weights, and answers once a factory is named."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import functional

from shiftune_models import Config, InputError, Predictor, drift, evaluate, export
from shiftune_models.configuration.config import DataConfig, TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.functions.feeds import open_feeds
from shiftune_models.inference.own_model import OwnModel, own_config
from shiftune_models.nets.calling import own_weights
from shiftune_models.serving import Served
from shiftune_models.tasks.base import TypedLabels
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.regression.task import Regression

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
TABLE = pd.DataFrame(X.numpy(), columns=list("abc"))
TWO = Classification(("0", "1"))
ENDINGS = {"logits": nn.Identity, "softmax": lambda: nn.Softmax(1), "sigmoid": nn.Sigmoid}


def dense(hidden, outputs=2, ending="logits"):
    first, second = nn.Linear(hidden, hidden), nn.Linear(hidden, hidden)
    second.weight = first.weight
    return nn.Sequential(nn.Linear(3, hidden), first, second, nn.Linear(hidden, outputs), ENDINGS[ending]())


def normalised(image):
    return functional.to_tensor(image) * 2 - 1


def bare_pictures():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 2))


def pictures():
    return {"model": bare_pictures(), "transform": normalised}


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.vectors = nn.Embedding(20, 2)

    def forward(self, input_ids, attention_mask):
        return {"logits": (self.vectors(input_ids) * attention_mask[..., None]).sum(1)}


def tokens(text):
    return {"input_ids": [*map(len, text.split())], "attention_mask": [1] * len(text.split())}


def words():
    return {"model": Words(), "transform": tokens}


@pytest.fixture
def stored(tmp_path):
    """Save a module as a search of a function does, and open the folder with a factory of this file."""

    def store(module, target, factory, task=TWO, **params):
        look = open_feeds(target, None, DataConfig())[0].look
        config = Config(
            "dann", DataConfig(), ModelConfig("loop", (1,)), TrainConfig(1), params, function="a:b"
        )
        config = own_config(config, look)
        model = OwnModel.load(config, task, own_weights(module), torch.device("cpu"))
        Predictor(config, task, model).save(tmp_path / "model")
        return Predictor.load(tmp_path / "model", "cpu", allow_factory=factory and f"{__name__}:{factory}")

    return store


def test_its_weights_load_into_the_users_class_and_nothing_else_works_without_a_factory(stored, tmp_path):
    trained, fresh = dense(5), dense(5)
    model = stored(nn.DataParallel(trained), X, None)
    fresh.load_state_dict(
        safetensors.torch.load_file(tmp_path / "model" / "weights.safetensors"), strict=True
    )
    assert torch.equal(fresh(X), trained(X))
    for use in (lambda: model.predict(X), lambda: export(model, tmp_path / "model.onnx")):
        with pytest.raises(InputError, match=r"model\.factory in the spec"):
            use()


@pytest.mark.parametrize(
    ("outputs", "ending"), [(2, "logits"), (2, "softmax"), (1, "logits"), (1, "sigmoid")]
)
def test_it_gives_the_models_own_probabilities(outputs, ending, stored):
    module = dense(5, outputs, ending)
    logits = module[:-1](X).detach()
    expected = logits.softmax(1)[:, 1] if outputs == 2 else logits[:, 0].sigmoid()
    model = stored(module, X, "dense", hidden=5, outputs=outputs, ending=ending, lr=0.1)
    assert model.probabilities(X)[:, 1] == pytest.approx(expected.numpy(), abs=1e-6)
    assert model.probabilities(X[:1])[0, 1] == pytest.approx(float(expected[0]), abs=1e-6)


def test_a_table_is_predicted_evaluated_served_and_exported(stored, tmp_path):
    module = dense(5)
    answers = module(X).argmax(1).numpy()
    model = stored(module, TABLE, "dense", hidden=5)
    TABLE[list("cab")].assign(label=answers).to_csv(tmp_path / "new.csv", index=False)
    assert model.predict(tmp_path / "new.csv")["label"].astype(int).tolist() == answers.tolist()
    assert evaluate(model, tmp_path / "new.csv").accuracy == evaluate(model, (X, answers)).accuracy == 1
    for request in (TABLE, X.numpy(), TABLE.to_dict("list")):
        assert Served(model).predict(request)["label"].astype(int).tolist() == answers.tolist()
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    found = session.run(["probabilities"], {"tensors": X.numpy()})[0]
    assert found == pytest.approx(model.probabilities(X), abs=1e-5)


def test_a_regression_answers_in_the_units_of_its_labels(stored):
    module = dense(5, 1)
    task = Regression.fit(TypedLabels(["-5", "10", "40.5"], "labels", "floats"), "source", DataConfig())
    found = stored(module, X, "dense", task, hidden=5, outputs=1).predict(X)
    assert found["value"].tolist() == pytest.approx(module(X)[:, 0].tolist(), abs=1e-4)


def test_a_factory_that_builds_another_model_is_named(stored):
    with pytest.raises(InputError, match=r"does not take the trained weights \(size mismatch"):
        stored(dense(5), X, "dense", hidden=6).predict(X)
    with pytest.raises(InputError, match=r"failed \(TypeError.*hidden"):
        stored(dense(5), X, "dense").predict(X)
    with pytest.raises(InputError, match=r"trained on float32 of shape \(3,\)"):
        stored(dense(5), X, "dense", hidden=5).predict(X[:, :2])


def test_images_go_through_the_factorys_transform_and_its_lack_is_named(stored, caplog):
    photos = [*map(Image.fromarray, np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3), np.uint8))]
    module, batch = bare_pictures(), torch.stack([*map(normalised, photos)])
    model = stored(module, batch, "pictures")
    for given in (photos, batch):
        assert model.probabilities(given) == pytest.approx(
            module(batch).softmax(1).detach().numpy(), abs=1e-6
        )
    assert "another scale" not in caplog.text
    bare = stored(module, batch, "bare_pictures")
    with pytest.raises(InputError, match="transform"):
        bare.predict(photos[:1])
    bare.predict(batch * 100)
    assert "another scale" in caplog.text


def test_texts_are_tokenised_by_the_factorys_transform(stored, tmp_path):
    module, texts = Words(), ["a good film", "dull"]
    model = stored(module, [*map(tokens, texts)], "words")
    alone = [
        module(**{key: torch.tensor([x]) for key, x in tokens(text).items()})["logits"] for text in texts
    ]
    assert model.probabilities(texts) == pytest.approx(torch.cat(alone).softmax(1).detach().numpy(), abs=1e-6)
    for kind in (str, object):
        assert np.array_equal(model.probabilities(np.array(texts, kind)), model.probabilities(texts))
    assert len(Served(model).predict(pd.DataFrame({"text": texts}))) == 2
    with pytest.raises(InputError, match="reads one tensor"):
        export(model, tmp_path / "model.onnx")


def test_drift_is_found_against_a_reference(stored):
    model = stored(dense(5), TABLE, "dense", hidden=5)
    assert drift(model, TABLE.assign(b=TABLE["b"] + 5), reference=TABLE).columns == ["b"]
    with pytest.raises(InputError, match="--reference"):
        drift(model, TABLE)
    texts = [f"a film {'very ' * (n % 5)}good" for n in range(40)]
    model = stored(Words(), [*map(tokens, texts)], "words")
    assert drift(model, ["send money now " * 9] * 40, reference=texts).shifted
