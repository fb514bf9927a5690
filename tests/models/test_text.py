"""Text: finding it, reading all of it in any script, and shipping its tokenizer."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

from shiftune.specs.spec import load_spec
from shiftune_models import Predictor, evaluate, export, train
from shiftune_models.configuration.config import DataConfig, Member
from shiftune_models.data.terms import packed_terms, terms_of
from shiftune_models.errors import InputError
from shiftune_models.inputs.opening import open_domains
from shiftune_models.inputs.text.words import is_english, present_terms
from shiftune_models.serving import Served
from toys import drafted, readings, reviews, trained, trainer_for

TFIDF = {"backbone": "tfidf"}


def saved(folder, source, target=None):
    source.to_csv(folder / "source.csv", index=False)
    (source if target is None else target).to_csv(folder / "target.csv", index=False)
    return {role: folder / f"{role}.csv" for role in ("source", "target")}


def as_folders(root, table):
    for number, (review, label) in enumerate(table.to_numpy()):
        (root / label).mkdir(parents=True, exist_ok=True)
        (root / label / f"{number}.txt").write_text(review + "\r\n", "utf-16" if number % 2 else "utf-8")
    return root


def test_a_table_json_lines_and_folders_give_one_model(text, tmp_path):
    table = pd.read_csv(text["source"])
    table.to_json(tmp_path / "source.jsonl", orient="records", lines=True)
    sources = text["source"], tmp_path / "source.jsonl", as_folders(tmp_path / "folders", table)
    models = [train(drafted("tfidf", text | {"source": x}, choices=TFIDF)) for x in sources]
    assert len({model.model.weights() for model in models}) == 1
    assert evaluate(models[2], text["test"]).accuracy == evaluate(models[0], sources[2]).accuracy == 1


def test_tfidf_is_scikit_learns(text, tmp_path):
    learner = trained(drafted("tfidf", text, choices=TFIDF), tmp_path)
    source = learner._domains.source
    features = learner._open_array(source.digest)[source.training_rows]
    present = terms_of(features).toarray()
    weighted = TfidfTransformer().fit_transform(present[:, present.sum(axis=0) > 1])
    expected = (
        LogisticRegression(C=10).fit(weighted, source.labels[source.training_rows]).predict_proba(weighted)
    )
    assert np.allclose(learner.model.infer(features).probabilities, expected, atol=1e-4)


def test_terms_survive_packing():
    present = present_terms(["a b c", "", "猫 が 好き!"])
    assert np.array_equal(terms_of(packed_terms(present)).toarray(), present)


@pytest.mark.parametrize(
    ("good", "bad", "fillers", "space"),
    [
        ("好棒", "差坏", "这个东西真的是很", ""),
        ("ดี", "แย่", "กขคงจฉชซ", ""),
        (["अच्छा"], ["बुरा"], ["यह", "बहुत", "है", "था", "और"], " "),
    ],
)
def test_any_script_is_found_and_learnt(good, bad, fillers, space, tmp_path):
    random = np.random.default_rng(0)
    texts = [space.join([*random.choice([*fillers], 8), *(good if n % 2 else bad)]) for n in range(120)]
    places = saved(tmp_path, pd.DataFrame({"内容": texts, "label": np.arange(120) % 2}))
    assert not is_english(texts)
    assert evaluate(train(drafted("tfidf", places, choices=TFIDF)), places["target"]).accuracy == 1


def test_without_a_download_the_default_is_tfidf(text, caplog):
    assert drafted("tfidf", text).model.backbone == "tfidf" and "cannot be downloaded" in caplog.text


def test_names_ids_and_categories_are_no_text(tmp_path):
    table = readings(200, 0).assign(
        who=[f"Braund{n}, Mr. Owen Harris van Dyke" for n in range(200)],
        code=[f"a-b-c-d-e-f-{n}" for n in range(200)],
        answer=["I do not agree with this at all", "I agree with most of this"] * 100,
    )
    assert open_domains(DataConfig(str(saved(tmp_path, table)["source"]))).data.text_column is None


@pytest.mark.parametrize("marks", ["; ", " | ", "\t", ", ", "\n", '" '])
def test_a_lone_column_of_texts_may_hold_any_mark(marks, text, tmp_path):
    model, table = train(drafted("tfidf", text, choices=TFIDF)), pd.read_csv(text["test"])[["review"]]
    table["review"] = [
        "total " * (n % 7 == 0) + x.replace(" ", marks, n % 3) for n, x in enumerate(table["review"])
    ]
    table.to_csv(tmp_path / "new.csv", index=False)
    assert np.array_equal(
        model.probabilities(tmp_path / "new.csv"), model.probabilities(table["review"].tolist())
    )


def test_bad_input_is_refused_by_its_place(text, tmp_path):
    table = pd.read_csv(text["source"])
    with pytest.raises(InputError, match=r"row 7, column 'review': an empty cell has no text"):
        drafted("tfidf", saved(tmp_path, table.assign(review=table["review"].mask(table.index == 5, " "))))
    with pytest.raises(InputError, match="over 1,000,000 characters"):
        drafted("tfidf", saved(tmp_path, table, pd.DataFrame({"review": ["so good " * 130_000]})))
    (as_folders(tmp_path / "folders", table) / "good/blank.txt").write_text("\n")
    with pytest.raises(InputError, match=r"blank\.txt is empty"):
        drafted("tfidf", text | {"source": tmp_path / "folders"})
    (tmp_path / "torn.jsonl").write_text('{"review": "good", "label": 1}\n\n{"review": "ba')
    with pytest.raises(InputError, match=r"line 3: .* is not a JSON object"):
        drafted("tfidf", text | {"source": tmp_path / "torn.jsonl"})
    with pytest.raises(InputError, match="Cannot find the text encoder"):
        drafted("linear", text, choices={"backbone": "nobody/nothing"})


def test_a_long_text_is_the_mean_of_all_its_windows(text, tiny_bert):
    from transformers import AutoModel, AutoTokenizer

    model = train(drafted("linear", text, choices={"backbone": tiny_bert}))
    words, tokenizer = ("the book was " * 30 + "awful").split(), AutoTokenizer.from_pretrained(tiny_bert)
    windows = [tokenizer(" ".join(words[n : n + 14]), return_tensors="pt") for n in range(0, len(words), 14)]
    with torch.no_grad():
        bert = AutoModel.from_pretrained(tiny_bert)
        expected = torch.cat([bert(**each).last_hidden_state[0] for each in windows]).mean(0)
    found = model.encoder.encode(np.fromiter([np.frombuffer(" ".join(words).encode(), np.uint8)], object))
    assert np.allclose(found[0, :32], expected / expected.square().mean().sqrt(), atol=1e-5)


def onnx_feed(session, texts):
    """As the manual has it."""
    facts = {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}
    feed = {}
    if "vectorizers" in facts:
        each = [
            HashingVectorizer(**own | {"ngram_range": tuple(own["ngram_range"])})
            for own in facts["vectorizers"]
        ]
        feed["terms"] = np.hstack([vectorizer.transform(texts).toarray() > 0 for vectorizer in each])
    if "tokenizer" in facts:
        found = Tokenizer.from_str(json.dumps(facts["tokenizer"])).encode_batch(
            [facts["prefix"] + x for x in texts]
        )
        feed["tokens"] = np.full((len(texts), 4, 16), -1)
        for rows, first in zip(feed["tokens"], found, strict=True):
            for row, window in zip(rows, [first, *first.overflowing], strict=False):
                row[: len(window.ids)] = window.ids
    return feed


@pytest.mark.parametrize("backbone", ["tfidf", "frozen", "tuned"])
def test_text_beside_columns_ships_whole(backbone, tiny_bert, tmp_path):
    """Half of the labels follow from the text, and half from a column."""
    table = reviews(400, 0).assign(tokens=np.random.default_rng(0).normal(size=400), shop=["a", "b"] * 200)
    table.loc[table["shop"] == "b", "label"] = "other"
    table.loc[3, "review"] = ""
    table.loc[4, "review"] *= 4
    encoder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    choices = TFIDF if backbone == "tfidf" else {"backbone": str(encoder), "frozen": backbone == "frozen"}
    config = drafted(
        "dann", saved(tmp_path, table), steps=250, choices=choices, lr=0.01 if backbone == "tuned" else 0.03
    )
    if backbone != "tuned":
        members = (
            Member(0, 2, "linear", {}),
            Member(1, 1, "tfidf", {}),
            Member(2, 1, "trees", {"view": "columns"}),
        )
        config = replace(config, method="ensemble", params={}, members=(*members, Member(3, 1, "dann", {})))
    train(config, tmp_path / "model", device="cpu")
    shutil.rmtree(encoder)
    model = Predictor.load(tmp_path / "model", "cpu")
    assert evaluate(model, table).accuracy > 0.9
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    feed = onnx_feed(session, table["review"].tolist())
    feed |= {
        "tokens" + "_" * ("tokens" in feed): table["tokens"].to_numpy(),
        "shop": table["shop"].to_numpy(object),
    }
    assert np.allclose(session.run(["probabilities"], feed)[0], model.probabilities(table), atol=1e-4)


def test_a_served_model_takes_texts_in_any_form_and_opens_no_file(text):
    served = Served(train(drafted("tfidf", text, choices=TFIDF)))
    texts = ["great great", "awful.jpg", text["source"], "=1+1"]
    expected = served.predict(pd.DataFrame({"review": texts}))
    for given in (texts, np.array(texts), pd.Series(texts), {"review": texts}, pd.DataFrame(texts)):
        pd.testing.assert_frame_equal(served.predict(given), expected)
    assert expected["label"][:2].tolist() == ["good", "bad"] and len(served.predict("good")) == 1


def test_what_cannot_read_tokens_is_refused(text, tiny_bert, vectors, tmp_path):
    for method in ("dsn", "tfidf", "linear"):
        with pytest.raises(InputError, match=r"model\.frozen: true"):
            trainer_for(drafted(method, text, choices={"backbone": tiny_bert, "frozen": False}), tmp_path)
    with pytest.raises(InputError, match="tfidf reads text"):
        train(drafted("tfidf", vectors))


def test_texts_in_memory_do_for_any_table(tmp_path):
    table = reviews(200, 0).rename(columns={"label": "mood"}).assign(id=[f"R{n}" for n in range(200)])
    config = drafted("tfidf", saved(tmp_path, table, table.drop(columns="mood")), choices=TFIDF)
    texts, labels = table["review"].tolist(), table["mood"].tolist()
    model = train(config, source=(table["review"], labels), target=texts)
    assert model.model.weights() == train(config).model.weights()
    assert Served(model).predict(texts)["label"].tolist() == labels
    assert (
        evaluate(model, (texts, labels)).accuracy
        == evaluate(model, [*zip(texts, labels, strict=True)]).accuracy
        == 1
    )
    with pytest.raises(InputError, match="has no column 'review'"):
        model.predict(table.rename(columns={"review": "subject"}))
    with pytest.raises(InputError, match="does not exist"):
        train(config, target=["no such file.csv"])


def test_no_text_of_a_lone_column_is_lost(text, tmp_path):
    model, texts = train(drafted("tfidf", text, choices=TFIDF)), pd.read_csv(text["test"])["review"][:30]
    (tmp_path / "typed.csv").write_text(
        "\n".join(["review", *(x.replace(" ", ", ", 1) for x in texts), "Average"])
    )
    assert len(model.predict(tmp_path / "typed.csv")) == 31
    texts.mask(texts.index == 1, "").to_csv(tmp_path / "gap.csv", index=False)
    with pytest.raises(InputError, match="row 3: an empty cell has no text"):
        model.predict(tmp_path / "gap.csv")


def test_short_texts_are_found_beside_a_label_of_any_name(tmp_path):
    table = pd.DataFrame({"headline": [f"Prices Rise {n} Times" for n in range(60)], "desk": ["a", "b"] * 30})
    data = open_domains(DataConfig(*map(str, saved(tmp_path, table, table[["headline"]]).values()))).data
    assert (data.text_column, data.label_column) == ("headline", "desk")


def test_notes_that_the_target_lacks_are_left_out(tmp_path):
    table = readings(200, 0).assign(notes=reviews(200, 0)["review"])
    for target in (table.drop(columns="notes"), table.assign(notes="")):
        data = open_domains(DataConfig(*map(str, saved(tmp_path, table, target).values()))).data
        assert data.text_column is None and "notes" in data.unread_columns()


def test_a_spec_takes_texts_in_memory():
    table = reviews(60, 0)
    pair = table["review"].tolist(), table["label"].tolist()
    data = load_spec({"name": "x", "data": {"source": pair, "target": table["review"]}}).data
    assert [x.texts for x in open_domains(data.to_config()).values()] == [pair[0]] * 2
