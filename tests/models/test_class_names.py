from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

import toys
from shiftune.selection.validators import Validator
from shiftune_models.inputs.images.names import caption, name_vectors
from shiftune_models.nets.names import NameTeacher
from shiftune_models.tasks.base import Inference
from shiftune_models.tasks.classification.task import Classification
from shiftune_models.tasks.selector import Evidence
from shiftune_models.validation.names import NamePrior
from shiftune_models.validation.shift import measure_shift

FEATURES, LABELS = toys.clusters(range(4), 0, apart=4.0)
NAMES = np.eye(4, 16)


@pytest.mark.parametrize("name", ["back_pack", "BackPack", "Back-Pack", "003.back pack"])
def test_a_folders_name_is_read_as_words(name):
    assert caption(name) == "this is a photo of back pack"


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_names_rank_the_classes_as_the_library_does(family, tiny_siglip, tmp_path):
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tiny_siglip)
    model = transformers.AutoModel.from_pretrained(tiny_siglip).eval()
    if family == "CLIP":
        towers = {name: getattr(model.config, name).to_dict() for name in ("text_config", "vision_config")}
        towers["text_config"]["eos_token_id"] = 2  # by which CLIP reads the token with the highest id
        model = transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=8)).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    tokens = tokenizer([*map(caption, toys.COLOURS)], padding="max_length", max_length=8)["input_ids"]
    with torch.no_grad():
        found = model(input_ids=torch.tensor(tokens), pixel_values=(images := torch.rand(5, 3, 32, 32)))
        features = model.vision_model(images).pooler_output.numpy()
    ours = features @ name_vectors(str(tmp_path), toys.COLOURS).T
    ratios = ours / (found.image_embeds @ found.text_embeds.T).numpy()
    assert (ratios > 0).all() and np.allclose(ratios, ratios[:, :1], rtol=1e-2)


def test_names_that_mean_nothing_are_noticed_on_the_source():
    assert NamePrior.fit(NAMES, FEATURES, LABELS).is_named.all()
    for useless in (np.roll(NAMES, 1, axis=0), np.ones((4, 16)), np.eye(16)[8:12], 0 * NAMES):
        assert NamePrior.fit(useless, FEATURES, LABELS) is None


def test_a_class_with_a_code_for_a_name_keeps_the_models_probability():
    prior = NamePrior.fit(NAMES * [[1], [1], [1], [0]] - [[0], [0], [0], [1]], FEATURES, LABELS)
    assert prior.is_named.tolist() == [True, True, True, False]
    logits = np.random.default_rng(0).normal(size=(len(LABELS), 4))
    before, after = softmax(logits, axis=1), np.exp(prior.weighed(logits, FEATURES))
    assert np.allclose(after[:, 3], before[:, 3]) and np.allclose(after.sum(axis=1), 1)
    assert (after[:, :3].argmax(axis=1) == LABELS)[LABELS < 3].mean() > 0.9


def test_features_rank_by_how_well_they_carry_over():
    task, (target, _) = Classification(tuple("abcd")), toys.clusters(range(4), 1, True, apart=4.0)
    noise = np.random.default_rng(0).normal(size=(2, *target.shape))
    good, source_only, useless = (
        task.selector.transferability(ours, LABELS, theirs)
        for ours, theirs in ((FEATURES, target), (FEATURES, target * (np.arange(16) > 3)), noise)
    )
    assert good > 0.95 and good > source_only + 0.15 > useless + 0.3


def test_a_network_is_taught_what_a_simple_learner_is():
    prior = NamePrior(np.float32(3 * NAMES.T), np.array([True, False, True, True]))
    logits = np.random.default_rng(0).normal(size=(len(LABELS), 4)).astype(np.float32)
    found = NameTeacher(prior.directions, prior.is_named)(torch.tensor(logits), torch.tensor(FEATURES))
    assert np.allclose(found, prior.weighed(logits, FEATURES), atol=1e-5)


def test_the_names_vote_against_a_cluster_with_the_wrong_class():
    task, domain_shift = (
        Classification(tuple("abcd")),
        measure_shift(FEATURES, FEATURES, np.full(4, 0.25), None),
    )
    named = replace(
        domain_shift, by_name=NamePrior.fit(NAMES, FEATURES, LABELS).votes(FEATURES, domain_shift.neighbours)
    )

    def lead(domain_shift):
        right, swapped = (
            Inference(np.eye(4)[order][LABELS], FEATURES) for order in ([0, 1, 2, 3], [1, 0, 2, 3])
        )
        return np.subtract(
            *(
                Validator().score(Evidence(x, right, LABELS, 1.0, domain_shift, task.selector))
                for x in (right, swapped)
            )
        )

    assert lead(domain_shift) == pytest.approx(0) and lead(named) > 0.15
