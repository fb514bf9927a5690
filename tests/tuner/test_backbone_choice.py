from contextlib import ExitStack

import numpy as np
import pytest

import toys
from shiftune import InputError
from shiftune.engine.backbones import Machine, backbone_names, default_backbones
from shiftune.engine.executor import InProcess
from shiftune.engine.identity import identity_of, new_manifest
from shiftune.engine.kept import Kept
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import MOST_TRIALS, load_spec
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.images import backbones as image_backbones
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.inputs.opening import open_domains
from shiftune_models.training.features import FeatureCache


def planned(places, folder, kept=None, **model):
    spec, store = load_spec(toys.spec_for(places, method=None, model=model)), ArrayStore(folder / "store")
    return make_plan(spec, store, kept, encode=InProcess(spec, store, ExitStack()).encode)[0]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return toys.write_domains(tmp_path_factory.mktemp("large"), lambda *x, **y: toys.shapes(*x, **y, side=72))


@pytest.mark.parametrize(
    ("machine", "sections", "expected"),
    [
        (Machine(2, False), {}, ["siglip-base-patch16-224", "dinov2-small"]),
        (Machine(2, True), {}, ["siglip-base-patch16-224", "dinov2-base"]),
        (Machine(2, False), {"search": {"time_budget": "2m"}}, ["dinov2-small"]),
        (Machine(64, False), {"search": {"time_budget": "2m"}}, ["siglip-base-patch16-224", "dinov2-small"]),
        (Machine(2, True), {"model": {"frozen": False}}, []),
    ],
)
def test_the_default_for_photos_suits_the_machine_and_the_budget(machine, sections, expected, large):
    spec = load_spec({"name": "a", "data": {role: large[role] for role in ("source", "target")}} | sections)
    found = default_backbones(spec, open_domains(spec.data.to_config()), machine)
    assert [name.partition("/")[2] for name in found] == expected


def test_a_default_that_cannot_be_downloaded_is_left_out(large, tiny_resnet, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(image_backbones, "PHOTO_BACKBONE", tiny_resnet)
    model = planned(large, tmp_path).template.model
    assert (model.backbone, model.frozen) == (tiny_resnet, True)
    assert "goes without a default backbone" in caplog.text


def test_a_search_that_goes_on_keeps_its_backbone(large):
    spec = load_spec({"name": "a", "data": {role: large[role] for role in ("source", "target")}})
    opened, machine = open_domains(spec.data.to_config()), Machine(2, True)
    assert backbone_names(spec, opened, Kept(("dinov2-small",)), machine) == ["facebook/dinov2-small"]
    assert not backbone_names(spec, opened, Kept(("resnet50.a1_in1k",)), machine)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_backbone_that_is_clearly_worse_is_dropped(frozen, photos, tiny_resnet, tmp_path):
    listed = [tiny_resnet, toys.write_blind_model(tmp_path / "blind")]
    model = planned(photos, tmp_path, backbone=listed, frozen=frozen).template.model
    assert (model.backbone, model.frozen, model.joined) == (tiny_resnet, frozen, ())


def test_a_list_of_text_encoders_is_ranked_too(text, tiny_bert, tmp_path, caplog):
    caplog.set_level("INFO", "shiftune")
    model = planned(text, tmp_path, backbone=["tfidf", tiny_bert]).template.model
    assert (model.backbone, model.joined) == ("tfidf", ())
    assert "the backbones score: tfidf 1.00, tiny " in caplog.text


def test_only_names_that_mean_something_are_used(photos, tiny_siglip, tmp_path, caplog):
    def uses_names(places, **model):
        plan = planned(places, tmp_path, backbone=tiny_siglip, frozen=True, **model)
        starts = plan.space.first_candidates()
        return plan.prepared.names is not None, any(
            x.method == "names" or x.params.get("use_names") for x in starts
        )

    assert uses_names(photos) == (True, True)
    assert uses_names(photos, class_names=False) == (False, False)
    assert uses_names(toys.write_photos(tmp_path, ("0", "1", "class_a"))) == (False, False)
    assert "do not tell the source's classes apart" in caplog.text


def test_the_sample_that_ranked_a_backbone_is_not_encoded_again(tiny_resnet, tmp_path):
    plan = planned(
        toys.write_domains(tmp_path, toys.patches, 300), tmp_path, backbone=tiny_resnet, frozen=True
    )
    store, model, counts = ArrayStore(tmp_path / "store"), plan.template.model, []
    encoder, digest = (
        build_encoder(model, store.open(plan.prepared.backbone_weights).tobytes()),
        plan.prepared.domains.source.digest,
    )

    def encode(model, digest, rows):
        counts.append(len(rows))
        return encoder.encode(store.open(digest)[rows])

    cache = FeatureCache(plan.prepared, store, encode)
    cache.sample(model, digest)
    assert (store.open(cache.features(model, digest)) == encoder.encode(store.open(digest))).all()
    assert counts == [256, 44]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"backbone": ["digits", "resnet18"]}, "digits has none"),
        ({"backbone": ["resnet18", "timm/resnet18"]}, "two that are called resnet18"),
        ({"backbone": ["resnet18", "resnet34"], "pretrained": False}, "needs pretrained"),
        ({"backbone": []}, "at least 1"),
        ({"backbone": "digits", "last_blocks": 1}, "library's pretrained backbone"),
        ({"last_blocks": 1, "frozen": True}, "leave out that or `frozen`"),
    ],
)
def test_a_bad_choice_is_refused_by_cause(model, message, photos, tmp_path):
    with pytest.raises(InputError, match=message):
        planned(photos, tmp_path, **model)


def test_a_search_goes_on_with_the_built_in_backbone_that_it_began_with(images, tmp_path):
    assert planned(images, tmp_path, Kept(("digits",))).template.model.backbone == "digits"


@pytest.mark.parametrize(
    ("keys", "kept", "expected"),
    [
        ({}, Kept(), (1000, 12)),
        ({}, Kept(steps=1000), (1000, 12)),
        ({}, Kept(steps=2000), (2000, 24)),
        ({"train": {"steps": 2000}}, Kept(), (2000, 24)),
        ({"train": {"steps": 1000}}, Kept(steps=1000), (1000, 24)),
        ({"search": {"trials": 24}}, Kept(), (1000, 24)),
        ({"search": {"time_budget": "1h"}}, Kept(), (1000, MOST_TRIALS)),
        ({"search": {"space": {"dropout": 0.1}}}, Kept(), (2000, 24)),
        ({"method": "dann"}, Kept(), (2000, 24)),
        ({"selection": {"ensemble": False}}, Kept(), (2000, 24)),
    ],
)
def test_only_a_default_search_of_grey_glyphs_is_short(keys, kept, expected, images, tmp_path):
    spec = {"name": "a", "data": {role: images[role] for role in ("source", "target")}} | keys
    plan, _ = make_plan(load_spec(spec), ArrayStore(tmp_path), kept)
    assert (plan.template.train.steps, plan.spec.search.trials) == expected


def test_a_default_search_of_colour_glyphs_is_not_short(images, tmp_path):
    pixels, labels = toys.shapes(60, 0)
    source = toys.save(tmp_path / "colour.npz", np.stack([pixels, pixels // 2, 255 - pixels], 3), labels)
    spec = {"name": "a", "data": {"source": source, "target": images["target"]}}
    plan, _ = make_plan(load_spec(spec), ArrayStore(tmp_path / "store"))
    assert (plan.template.train.steps, plan.spec.search.trials) == (2000, 24)


def test_a_discriminant_is_tried_on_photos_only_with_more_than_two_classes(images, tiny_resnet, tmp_path):
    with np.load(images["source"]) as stored:
        two = images | {"source": toys.save(tmp_path / "two.npz", stored["x"], stored["y"] % 2)}
    plans = (planned(places, tmp_path, backbone=tiny_resnet, frozen=True) for places in (images, two))
    assert ["discriminant" in {x.method for x in plan.space.starts} for plan in plans] == [True, False]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"method": None}, True),
        ({"method": "dann"}, False),
        ({"method": "dann", "selection": {"ensemble": True}}, True),
        ({"method": None, "selection": {"ensemble": False}}, False),
        ({"method": None, "model": {"backbone": "dann_mnist"}}, False),
    ],
)
def test_only_a_default_search_on_a_small_network_mixes_images_unasked(keys, expected, images, tmp_path):
    plan, _ = make_plan(load_spec(toys.spec_for(images, **keys)), ArrayStore(tmp_path))
    assert plan.may_mix == expected


def test_an_ensemble_of_large_image_networks_is_refused(images, tmp_path):
    spec = toys.spec_for(images, model={"backbone": "dann_mnist"}, selection={"ensemble": True})
    with pytest.raises(InputError, match="glyphs or digits"):
        make_plan(load_spec(spec), ArrayStore(tmp_path))


def test_a_search_that_did_not_check_its_backbone_keeps_its_pixels(images, tiny_resnet, tmp_path):
    unchecked = Kept(architecture={"checked": False})
    new, earlier = (planned(images, tmp_path, kept, backbone=tiny_resnet) for kept in (None, unchecked))
    assert new.template.model.framing and new.template.data.hashes != earlier.template.data.hashes
    unframed = planned(images, tmp_path, backbone=tiny_resnet, pretrained=False)
    assert earlier.template.data.hashes["source"] == unframed.template.data.hashes["source"]
    for plan, is_checked in ((new, True), (earlier, False)):
        assert Kept.of(new_manifest(identity_of(plan, {}))).architecture == {"checked": is_checked}


def test_a_misspelt_setting_is_refused_before_a_list_is_ranked(photos, tiny_resnet, tiny_siglip, tmp_path):
    model, search = {"backbone": [tiny_resnet, tiny_siglip]}, {"space": {"alpha_mx": 1}}
    spec = load_spec(toys.spec_for(photos, model=model, search=search))
    with pytest.raises(InputError, match="Did you mean 'alpha_max'"):
        make_plan(spec, ArrayStore(tmp_path), encode=lambda *call: pytest.fail("A backbone was run."))
