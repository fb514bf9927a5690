"""Text encoders: what their sentence-transformers folders say, long texts, and fine-tuning on a device."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer

from pretend_gpu import PretendGpu
from shiftune_models import Predictor, export, train
from shiftune_models.errors import InputError
from shiftune_models.inputs.text.encoder import TextEncoder
from shiftune_models.inputs.text.library import TextLibrary
from shiftune_models.inputs.text.networks import Pooling, TextArchitecture, TunedText
from shiftune_models.inputs.text.samples import encode_texts
from shiftune_models.io import hub
from text_feed import onnx_text_feed
from toys import drafted, trainer_for

TEXTS = ["awful", "the book was great", "the book was " * 3 + "great great awful"]
POOLED = {
    "cls": lambda states: states[0],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean": lambda states: torch.tensor(np.average(states, 0, 1 + np.arange(len(states)))).float(),
    "lasttoken": lambda states: states[-1],
}
PROMPTED = {"prompts": {"query": "was ", "own": "the book "}, "default_prompt_name": "own"}


@pytest.fixture
def published(tiny_bert, tmp_path):
    """Return a function that writes a sentence-transformers folder around the tiny BERT."""

    def write(pooling, *layers, network=None, whole=None, subfolder=""):
        folder = tmp_path / "published"
        shutil.copytree(tiny_bert, folder / subfolder)
        modules = [{"path": subfolder, "type": "sentence_transformers.models.Transformer"}]
        for number, (kind, config, weights) in enumerate([("Pooling", pooling, {}), *layers], 1):
            modules.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
            (folder / f"{number}_{kind}").mkdir()
            (folder / f"{number}_{kind}/config.json").write_text(json.dumps(config))
            safetensors.torch.save_file(weights, folder / f"{number}_{kind}/model.safetensors")
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / subfolder / "sentence_bert_config.json").write_text(json.dumps(network or {}))
        (folder / "config_sentence_transformers.json").write_text(json.dumps(whole or {}))
        return str(folder)

    return write


@pytest.fixture
def states(tiny_bert):
    """Return a function that gives a text's token states, by transformers alone."""
    bert = AutoModel.from_pretrained(tiny_bert).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)
    return lambda text: bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]


@pytest.fixture
def check(text):
    """Return a function that compares an encoder's features, frozen and about to be tuned, with vectors."""

    def compare(folder, texts, expected, without=None):
        expected = np.stack([x / x.square().mean().sqrt() for x in expected])
        samples = encode_texts(texts, np.zeros((len(texts), 0), np.float32))
        for frozen in (True, False):
            model = drafted("dann", text, choices={"backbone": folder, "frozen": frozen}).model
            model.architecture.pop(without, None)
            model, weights = TextLibrary().fetch(model)
            found = model.trained_part(TextEncoder(model, weights).encode(samples))
            if not frozen:
                body = TunedText(model).eval()
                body.load_state_dict(safetensors.torch.load(weights))
                found = body(torch.from_numpy(found)).detach()
            np.testing.assert_allclose(found, expected, atol=1e-5)

    return compare


@pytest.mark.parametrize("mode", POOLED)
def test_each_way_of_pooling_is_followed(mode, published, states, check):
    check(published({"pooling_mode": mode}), TEXTS, [POOLED[mode](states(x)) for x in TEXTS])


def test_the_flags_of_older_folders_join_their_poolings(published, states, check):
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_lasttoken": False,
    }
    expected = [torch.cat([states(x)[0], states(x).mean(0)]) for x in TEXTS]
    check(published(flags, subfolder="0_Transformer"), TEXTS, expected)


def dense_layer():
    random = torch.Generator().manual_seed(0)
    weight, bias = torch.randn(8, 32, generator=random), torch.randn(8, generator=random)
    config = {"in_features": 32, "out_features": 8, "activation_function": "torch.nn.modules.activation.Tanh"}
    return "Dense", config, {"linear.weight": weight, "linear.bias": bias}


def test_the_layers_after_pooling_run_in_their_order(published, states, check):
    weight, bias = dense_layer()[2].values()
    units = [states(x).mean(0) / states(x).mean(0).norm() for x in TEXTS]
    folder = published(
        {"pooling_mode": "mean"}, ("Normalize", {}, {}), dense_layer(), whole={"truncate_dim": 5}
    )
    check(folder, TEXTS, [torch.tanh(weight @ x + bias)[:5] for x in units])


@pytest.mark.parametrize("includes_prompt", [True, False])
def test_each_window_has_the_stated_length_and_the_prompt(includes_prompt, published, states, check):
    pooling = {"pooling_mode": "mean", "include_prompt": includes_prompt}
    folder = published(pooling, network={"max_seq_length": 7, "do_lower_case": True}, whole=PROMPTED)
    windows = ["the book was great awful", "the book the awful book", "the book great"]
    expected = torch.cat([states(x)[0 if includes_prompt else 3 :] for x in windows]).mean(0)
    check(folder, ["was GREAT awful the Awful book great"], [expected])


@pytest.mark.parametrize(
    ("prompts", "prompt"),
    [
        ({"query": "was ", "Classification": "the "}, "the "),
        ({"query": "was ", "passage": "the "}, "was "),
        ({"query": "was ", "document": ""}, ""),
    ],
)
def test_without_a_default_prompt_one_that_suits_is_taken(prompts, prompt, published, states, check):
    folder = published({"pooling_mode": "mean"}, whole={"prompts": prompts, "default_prompt_name": None})
    check(folder, ["awful"], [states(prompt + "awful").mean(0)])


def test_a_stored_config_without_the_key_keeps_the_plain_mean(published, states, check):
    folder = published({"pooling_mode": "cls"}, dense_layer(), network={"max_seq_length": 7}, whole=PROMPTED)
    check(folder, TEXTS, [states(x).mean(0) for x in TEXTS], without="as_published")


def test_a_module_that_cannot_be_run_is_refused_by_name(published, text):
    folder = published({"pooling_mode": "mean"}, ("LSTM", {}, {}))
    with pytest.raises(InputError, match="cannot run its module LSTM"):
        train(drafted("linear", text, choices={"backbone": folder}))


def test_windows_do_not_depend_on_the_tokenizers_overflow(tiny_bert, states, check, monkeypatch):
    """Versions 0.23.1 and 0.23.2 of that library cut the overflow short."""
    monkeypatch.setattr("tokenizers.Encoding.overflowing", property(lambda self: []))
    words = ("the book was " * 15 + "awful").split()
    windows = [" ".join(words[n : n + 14]) for n in range(0, len(words), 14)]
    check(tiny_bert, [" ".join(words)], [torch.cat([*map(states, windows)]).mean(0)])


@pytest.mark.parametrize("frozen", [True, False])
def test_a_published_encoder_ships_whole(frozen, published, text, tmp_path):
    pooling = {"pooling_mode": [*POOLED], "include_prompt": False}
    weights = {"linear.weight": torch.linspace(-1, 1, 8 * 192).view(8, 192).sin() / 10}
    dense = "Dense", {"in_features": 192, "out_features": 8, "bias": False}, weights
    network = {"max_seq_length": 8, "do_lower_case": True}
    folder = published(pooling, dense, ("Normalize", {}, {}), network=network, whole=PROMPTED)
    trained = train(drafted("dann", text, choices={"backbone": folder, "frozen": frozen}), tmp_path / "model")
    shutil.rmtree(folder)
    model, texts = Predictor.load(tmp_path / "model"), [*TEXTS, "GREAT Book", ""]
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    assert [each.name for each in session.get_inputs()] == ["tokens"]
    found = session.run(["probabilities"], onnx_text_feed(session, texts))[0]
    np.testing.assert_allclose(found, trained.probabilities(texts), atol=1e-4)
    tokenizer = json.loads(session.get_modelmeta().custom_metadata_map["tokenizer"])
    assert Tokenizer.from_str(json.dumps(tokenizer)).encode("GREAT").tokens[1:4] == ["the", "book", "great"]


@pytest.mark.parametrize("method", ["dann", "cdan", "mcc"])
def test_a_step_of_fine_tuning_never_waits_for_the_device(method, published, text, tmp_path):
    folder = published({"pooling_mode": [*POOLED]})
    terms = {"lambda_self_training": 1.0, "self_training_threshold": 0}
    config = drafted(method, text, choices={"backbone": folder, "frozen": False}, **terms)
    trainer = trainer_for(
        replace(config, data=replace(config.data, target_train=text["test"])), tmp_path, "meta"
    )
    shapes = []
    for module in trainer.network.modules():
        if isinstance(module, Pooling):
            module.model.embeddings.register_forward_hook(lambda *call: shapes.append(call[-1].shape[:2]))
    with PretendGpu():
        assert {value.device.type for value in trainer.step().values()} == {"meta"}
    assert shapes[0] == (3 * 16, 11)  # It reads one window of each text, without padding.


def test_threads_may_run_an_encoder_on_a_gpu_at_once(tiny_bert):
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as makers

    model, usual = AutoModel.from_pretrained(tiny_bert), dict(makers)

    def run(seconds):
        with hub.keeping_masks(model):
            time.sleep(seconds)

    with ThreadPoolExecutor() as threads:
        list(threads.map(run, [0.05] * 3))
    assert dict(makers) == usual


@pytest.mark.parametrize("family", ["roberta", "distilbert", "mpnet", "modernbert", "t5", "qwen3"])
def test_other_families_of_encoders_do_not_wait_either(family):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, **sizes, vocab_size=20, pad_token_id=1, num_key_value_heads=2)
    pooling = Pooling(TextArchitecture(), AutoModel.from_config(config)).to("meta").train()
    with PretendGpu():
        features = pooling(torch.tensor([[[3, 4, 5], [3, -1, -1]], [[6, 7, -1], [-1, -1, -1]]]))
        features.sum().backward()
    assert features.is_meta and features.shape == (2, 16)
