import pytest

from shiftune import InputError
from shiftune.engine.plan import make_plan
from shiftune.specs.spec import load_spec
from shiftune.specs.values import seconds
from shiftune_models.data.store import ArrayStore

CLEAN = "name: a\ndata:\n  source: s.npz\n  target: t.npz\nmethod: dann\nsearch:\n  space:\n    lr: 0.001\n"


def loaded(folder, content):
    (folder / "spec.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_spec(folder / "spec.yaml")


def test_paths_start_at_the_specs_folder(tmp_path):
    assert loaded(tmp_path, CLEAN).data.source == str(tmp_path / "s.npz")


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("dann", "[DANN]"),
        CLEAN.replace("0.001", "1e-3"),
        f"# A title\n\n{CLEAN}\nmodel:\ntrain:\n  steps:\n",
    ],
)
def test_a_spec_as_people_save_it_reads_as_a_clean_one(typed, tmp_path):
    assert loaded(tmp_path, typed) == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("source", "sorce"), "Did you mean 'source'"),
        (CLEAN + "trials: 3\n", "Did you mean `search.trials`"),
        (CLEAN + "  lr: 3\n", "search.space.lr"),
        (CLEAN + "  trials: 0\n", "`search.trials` is 0"),
        (CLEAN + "method: dsn\n", "'method' is given twice"),
        (CLEAN + "version: 2\n", "Upgrade shiftune"),
        (CLEAN.replace("name: a", "name: ../a"), "cannot name a search"),
        (CLEAN.replace("name: a\n", ""), "`name` is missing"),
        (CLEAN.replace("  ", "\t"), "not readable YAML"),
        (CLEAN.replace("s.npz", "é.npz").encode("latin-1"), "not UTF-8"),
        (CLEAN + "  time_budget: 90\n", "with its unit"),
        (CLEAN + "study: mysql://ada:hush@db/studies\n", "mysql://db/studies.: must be postgresql"),
        (CLEAN + "storage: s3://key:ab/hush@bucket\n", "holds a password"),
        (CLEAN.replace("s.npz", "https://host/s.npz?X-Amz-Signature=hush"), "or a signature"),
        (CLEAN + "resources: {gpus_per_trial: 1.5}\n", "worker trains on one GPU"),
        ("", "is not a spec"),
        pytest.param(CLEAN + "#" * 1_000_000, "the limit", id="large"),
    ],
)
def test_a_bad_spec_is_refused_by_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, content)


@pytest.mark.parametrize("typed", ["90m", "1h30m", "1.5 Hours", "1 h 30 min", "5400s"])
def test_a_duration_reads_as_people_type_it(typed, tmp_path):
    assert seconds(loaded(tmp_path, f"{CLEAN}  time_budget: {typed}\n").search.time_budget) == 5400


def test_more_trials_than_have_room_are_refused_unless_time_ends_the_search():
    spec = {"name": "a", "data": {"source": "a.csv", "target": "b.csv"}}
    for own, trials in ((spec, 10_001), (spec | {"search": {"trials": 10_001}}, None)):
        with pytest.raises(InputError, match="room for 9,000 trials, not 10,001"):
            load_spec(own, trials)
    assert load_spec(spec | {"search": {"time_budget": "1h"}}, 10_001).search.trials == 10_001


def planned(data, folder, **spec):
    places = {"source": data["source"], "target": data["target"]}
    return make_plan(load_spec({"name": "a", "data": places} | spec), ArrayStore(folder))[0]


def test_two_paths_are_enough(images, vectors, tmp_path):
    plan = planned(images, tmp_path)
    assert (plan.template.model.backbone, plan.template.model.input_shape) == ("glyphs", (1, 28, 28))
    assert planned(vectors, tmp_path).template.model.backbone == "mlp"
    assert all(plan.space.published(method).params["lambda_mcc"] > 0 for method in plan.space.methods)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"method": "dannn"}, "Did you mean 'dann'"),
        ({"method": "l2t_ww"}, "l2t_ww learns from target labels"),
        ({"method": ["dann", "l2t_ww"]}, "do not compare"),
        ({"model": {"backbone": "digits"}}, "Unknown backbone for vectors: 'digits'"),
        ({"model": {"frozen": True}}, "no pretrained weights"),
        ({"search": {"space": {"discriminator_layer": {"choices": ["features", "c"]}}}}, "Unknown layer 'c'"),
        ({"code": "absent.py"}, "no Python file"),
    ],
)
def test_what_the_data_cannot_serve_is_refused_by_name(spec, message, vectors, tmp_path):
    with pytest.raises(InputError, match=message):
        planned(vectors, tmp_path, **spec)


def test_l2t_ww_on_vectors_is_refused_by_name(vectors, teacher, tmp_path):
    spec = {"name": "a", "data": {"target_train": vectors["few"]}, "model": {"teachers": teacher}}
    with pytest.raises(InputError, match="l2t_ww matches spatial feature maps"):
        make_plan(load_spec(spec), ArrayStore(tmp_path))


def test_a_method_gets_one_recipe_however_it_is_named(images, tmp_path):
    def params(method, **search):
        return planned(images, tmp_path, method=method, search=search).space.published("dann").params

    default = params(None)
    assert default["optimizer"] == "adamw" and default["lambda_mcc"] > 0
    assert params(["dann", "cdan", "mcc"]) == params(["mcc", "dann", "dsn", "cdan"]) == default
    assert params("dann") == default | {"lambda_mcc": 0, "lambda_self_training": 0}
    assert params("dann", recipe="published")["optimizer"] == "sgd"


def test_several_sources_are_weighed_by_the_search_only_where_labels_can_judge(vectors, tmp_path):
    def space(**keys):
        data = {"source": [vectors["source"], vectors["test"]], "target": vectors["target"], **keys}
        return make_plan(load_spec({"name": "a", "data": data}), ArrayStore(tmp_path))[0].space

    labelled = {"target_validation": vectors["few"]}
    assert "sources" not in space().searched() + space(**labelled, source_weights=[1, 2]).searched()
    assert "sources" in space(**labelled).searched()
    assert [x.params["sources"] for x in space(**labelled).starts[:12]] == ["pooled"] * 10 + ["nearest"] * 2
