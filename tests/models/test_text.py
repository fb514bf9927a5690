"""Text: finding it, reading all of it in any script, and shipping its tokenizer."""

import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from shiftune.specs.spec import load_spec
from shiftune_models import Predictor, drift, evaluate, export, train
from shiftune_models.configuration.config import DataConfig, Member
from shiftune_models.data.store import ArrayStore
from shiftune_models.data.terms import terms_of
from shiftune_models.errors import InputError
from shiftune_models.inputs import kind_of
from shiftune_models.inputs.opening import open_domains
from shiftune_models.inputs.text.samples import decode_texts, encode_texts
from shiftune_models.inputs.text.words import WORD, is_english, term_counts
from shiftune_models.serving import Served
from shiftune_models.sparse_rows import DenseView
from shiftune_models.training.preparation import prepare_data
from text_feed import onnx_text_feed
from toys import drafted, opened_for, readings, reviews, trainer_for

TFIDF = {"backbone": "tfidf"}


@pytest.fixture(scope="module")
def words_model(text):
    return train(drafted("tfidf", text, choices=TFIDF))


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


@pytest.mark.parametrize("counts", [True, False])
def test_tfidf_is_scikit_learns(counts, tmp_path):
    """A model that was stored without the key `counts` takes each term once."""
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(["pass", "fail", "ok"], random.integers(9, 30))) for _ in range(120)]
    labels = np.array([x.count("pass") > x.count("fail") for x in texts])
    config = drafted("tfidf", saved(tmp_path, pd.DataFrame({"text": texts, "label": labels})), choices=TFIDF)
    if not counts:
        del config.model.architecture["counts"]
    model = train(config)
    rows = learnt_texts(config, tmp_path)
    words = TfidfVectorizer(
        token_pattern=WORD.pattern, ngram_range=(1, 2), sublinear_tf=True, binary=not counts
    )
    line = LogisticRegression(C=10).fit(words.fit_transform(rows), labels[[*map(texts.index, rows)]])
    expected = line.predict_proba(words.transform(texts))
    np.testing.assert_allclose(model.probabilities(texts), expected, atol=1e-3)
    session = onnxruntime.InferenceSession(export(model, tmp_path / "model.onnx"))
    terms = onnx_text_feed(session, texts)["terms"]
    found = session.run(["probabilities"], {"terms": terms if counts else terms > 0})[0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def learnt_texts(config, folder):
    store, (opened, model) = ArrayStore(folder / "store"), opened_for(config.data, config.model)
    source = prepare_data(opened, config.data, model, store)[0].domains.source
    return decode_texts(store.open(source.digest)[source.training_rows], model)[0]


@pytest.mark.parametrize("method", ["linear", "dann"])
def test_every_learner_sees_how_often_a_word_occurs(method, tmp_path):
    random = np.random.default_rng(0)
    words = [["pass", "fail"][:: (-1) ** n] for n in range(200)]
    texts = [" ".join(random.permutation([often] * 10 + [seldom] * 2)) for often, seldom in words]
    places = saved(tmp_path, pd.DataFrame({"text": texts, "label": [often for often, _ in words]}))
    assert evaluate(train(drafted(method, places, choices=TFIDF)), places["target"]).accuracy == 1


def test_a_short_text_takes_few_bytes_and_loses_no_term(words_model):
    model, texts = words_model, ["a b a a", "", "猫 が 好き!"]
    features = model.encoder.encode(encode_texts(texts, np.zeros((3, 0), np.float32)))
    assert [row.nbytes for row in features] == [8 * 7, 0, 8 * 14]  # Words are held twice, and pairs once.
    frequencies = terms_of(features, model.config.model)
    assert np.array_equal(frequencies.indices, term_counts(texts).indices)
    assert sorted(frequencies[[0]].data) == pytest.approx([1, 1, 1, 1, 1 + np.log(3)])


@pytest.mark.parametrize("method", ["tfidf", "dann"])
def test_texts_stay_sparse_through_training_predicting_and_drift(method, tmp_path, monkeypatch):
    densify, densified = DenseView.__getitem__, []

    def counting(view, index):
        rows = densify(view, index)
        densified.append(rows.nbytes)
        return rows

    monkeypatch.setattr(DenseView, "__getitem__", counting)
    monkeypatch.setattr("shiftune_models.inputs.text.samples._CHUNK", 128)
    places = saved(tmp_path, reviews(1000, 0))
    model = train(drafted(method, places, choices=TFIDF), cache=tmp_path / "cache")
    assert len(model.predict(places["target"])) == 1000
    drift(model, places["target"])
    assert max(densified) <= 128 * 8192
    assert sum(file.stat().st_size for file in (tmp_path / "cache").glob("*.npy")) < 1000 * 400


def test_a_search_of_words_alone_starts_from_sparse_learners(words_model):
    model, task = words_model.config.model, words_model.task
    assert {method for method, _ in kind_of(model).networks.starts(model, task)} == {"tfidf"}


def test_cached_features_give_the_same_answers(words_model, tmp_path):
    texts = ["great book", "awful book", "the", "was awful"]
    cached = replace(words_model, cache=tmp_path)
    for part in (texts[:2], texts, texts[:2]):
        assert np.array_equal(cached.probabilities(part), words_model.probabilities(part))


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
def test_a_lone_column_of_texts_may_hold_any_mark(marks, words_model, text, tmp_path):
    model, table = words_model, pd.read_csv(text["test"])[["review"]]
    table["review"] = [
        "total " * (n % 7 == 0) + x.replace(" ", marks, n % 3) for n, x in enumerate(table["review"])
    ]
    table.to_csv(tmp_path / "new.csv", index=False)
    assert np.array_equal(
        model.probabilities(tmp_path / "new.csv"), model.probabilities(table["review"].tolist())
    )


def test_bad_input_is_refused_by_its_place(text, tmp_path):
    table = pd.read_csv(text["source"])
    with pytest.raises(InputError, match=r"Most texts of .*source\.csv are empty"):
        mostly_empty = table.assign(review=table["review"].where(table.index < 30, " "))
        drafted("tfidf", saved(tmp_path, mostly_empty), data_keys={"text_column": "review"})
    with pytest.raises(InputError, match="over 1,000,000 characters"):
        drafted("tfidf", saved(tmp_path, table, pd.DataFrame({"review": ["so good " * 130_000]})))
    (tmp_path / "torn.jsonl").write_text('{"review": "good", "label": 1}\n\n{"review": "ba')
    with pytest.raises(InputError, match=r"line 3: .* is not a JSON object"):
        drafted("tfidf", text | {"source": tmp_path / "torn.jsonl"})
    with pytest.raises(InputError, match="Cannot find the text encoder"):
        drafted("linear", text, choices={"backbone": "nobody/nothing"})


def test_an_empty_text_is_a_text_without_words(text, tmp_path, caplog):
    table = pd.read_csv(text["source"])
    table.loc[5, "review"] = np.nan
    sources = saved(tmp_path, table)["source"], as_folders(tmp_path / "folders", table.fillna(""))
    models = [train(drafted("tfidf", text | {"source": x}, choices=TFIDF)) for x in sources]
    assert models[0].model.weights() == models[1].model.weights()
    assert "has empty texts, such as in row 7" in caplog.text
    found = models[0].probabilities(["great", np.nan, "", None, "unheard"])
    assert found[0].max() > 0.7 and np.array_equal(found[1:4], found[[4, 4, 4]])
    assert np.array_equal(models[0].probabilities([np.nan, None]), found[1:3])


def test_a_long_text_is_the_mean_of_all_its_windows(text, tiny_bert):
    from transformers import AutoModel, AutoTokenizer

    model = train(drafted("linear", text, choices={"backbone": tiny_bert}))
    words, tokenizer = ("the book was " * 30 + "awful").split(), AutoTokenizer.from_pretrained(tiny_bert)
    windows = [tokenizer(" ".join(words[n : n + 14]), return_tensors="pt") for n in range(0, len(words), 14)]
    with torch.no_grad():
        bert = AutoModel.from_pretrained(tiny_bert)
        expected = torch.cat([bert(**each).last_hidden_state[0] for each in windows]).mean(0)
    found = model.encoder.encode(np.fromiter([np.frombuffer(" ".join(words).encode(), np.uint8)], object))
    assert np.allclose(
        model.config.model.trained_part(found)[0], expected / expected.square().mean().sqrt(), atol=1e-5
    )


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
    feed = onnx_text_feed(session, table["review"].tolist())
    feed |= {
        "tokens" + "_" * ("tokens" in feed): table["tokens"].to_numpy(),
        "shop": table["shop"].to_numpy(object),
    }
    assert np.allclose(session.run(["probabilities"], feed)[0], model.probabilities(table), atol=1e-4)


def test_a_served_model_takes_texts_in_any_form_and_opens_no_file(words_model, text):
    served = Served(words_model)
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


def test_no_text_of_a_lone_column_is_lost(words_model, text, tmp_path):
    model, texts = words_model, pd.read_csv(text["test"])["review"][:30]
    (tmp_path / "typed.csv").write_text(
        "\n".join(["review", *(x.replace(" ", ", ", 1) for x in texts), "Average"])
    )
    assert len(model.predict(tmp_path / "typed.csv")) == 31
    texts.mask(texts.index == 1, "").to_csv(tmp_path / "gap.csv", index=False)
    expected = model.probabilities([texts[0], "unheard", *texts[2:]])
    assert np.array_equal(model.probabilities(tmp_path / "gap.csv"), expected)


def test_short_texts_are_found_beside_a_label_of_any_name(tmp_path):
    table = pd.DataFrame({"headline": [f"Prices Rise {n} Times" for n in range(60)], "desk": ["a", "b"] * 30})
    data = open_domains(DataConfig(*map(str, saved(tmp_path, table, table[["headline"]]).values()))).data
    assert (data.text_column, data.label_column) == ("headline", "desk")


def short_texts(labels, shape):
    """Return texts whose last word tells the label."""
    random = np.random.default_rng(0)
    words = [f"{a}{b}{c}" for a in "bcdfg" for b in "aeiou" for c in "lmnr"]
    telling = {label: words[n::20] for n, label in enumerate(sorted(set(labels)))}
    return [shape.format(*random.choice(words, 2), random.choice(telling[x])) for x in labels]


def guessed(folder, table):
    """Return the data as it is read from two paths, where the target lacks the last column."""
    return open_domains(DataConfig(*map(str, saved(folder, table, table.iloc[:, :-1]).values()))).data


@pytest.mark.parametrize("shape", ["{} {} {}", "{};{};{}", "title", "rare", "amounts"])
def test_short_texts_beside_numbers_are_read_if_they_tell_the_label(shape, tmp_path):
    random = np.random.default_rng(0)
    outcome = random.integers(2, size=400)
    notes = pd.Series(short_texts(outcome, shape if "{" in shape else "{} {} {}"))
    notes = {"title": notes.str.title(), "rare": notes.where(notes.index % 3 == 0)}.get(shape, notes)
    outcome = outcome + random.normal(0, 0.3, 400) * (shape == "amounts")
    table = pd.DataFrame({"size": random.normal(size=400), "note": notes, "outcome": outcome})
    assert guessed(tmp_path, table).text_column == "note"
    assert guessed(tmp_path, table.assign(outcome=random.permutation(outcome))).text_column is None


@pytest.mark.parametrize("case", [str.lower, str.title])
def test_a_title_beside_a_body_is_learnt_from(case, tmp_path):
    labels = np.random.default_rng(1).choice(["a", "b"], 300)
    titles = [*map(case, short_texts(labels, "{} {} {}"))]
    authors = [x.title() for x in short_texts(["any"] * 300, "{}x {}x {}x")]
    table = pd.DataFrame(
        {"author": authors, "title": titles, "body": reviews(300, 0)["review"], "label": labels}
    )
    assert guessed(tmp_path, table).text_column == ("title", "body")
    assert evaluate(train(drafted("tfidf", saved(tmp_path, table), choices=TFIDF)), table).accuracy > 0.95


def test_dates_and_units_are_no_text_even_if_they_tell_the_label(tmp_path):
    days = pd.date_range("2020-01-01", periods=300)
    sizes = [f"{x:.3f} kg" for x in np.random.default_rng(0).random(300)]
    table = pd.DataFrame({"day": days.strftime("%d %b %Y"), "size": sizes, "label": days.month > 5})
    assert guessed(tmp_path, table).text_column is None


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
