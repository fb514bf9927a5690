"""Whatever a user's loop gives as data becomes batches of their own form, without labels."""

import random
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data as loading
from torchvision import datasets, transforms

from shiftune_models import InputError
from shiftune_models.configuration.config import DataConfig
from shiftune_models.functions.feeds import open_feeds
from shiftune_models.nets.calling import leaves, rows_in

X = torch.arange(40.0)[:, None] + torch.zeros(3)  # Each row holds its own number.
Y = torch.arange(40) // 10
PAIRS = loading.TensorDataset(X, Y)
TEXTS = ["word " * (1 + n % 7) + "good" * (n % 2) for n in range(40)]


def feeds(target, validation=PAIRS, data=None, **options):
    return open_feeds(target, validation, DataConfig(**data or {}), **options)


def inputs(feed, rows=None):
    return torch.cat([leaves(batch)[0] for batch in feed.fixed(rows)])


class Stream(loading.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


class Noisy(loading.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + torch.rand(3) + np.random.rand() + random.random(), int(Y[row])


FORMS = {
    "dataset": lambda: PAIRS,
    "loader": lambda: loading.DataLoader(PAIRS, 8, shuffle=True, drop_last=True),
    "weighted": lambda: loading.DataLoader(PAIRS, 8, sampler=loading.WeightedRandomSampler(Y, 5)),
    "tensors": lambda: (X, Y),
    "arrays": lambda: (X.double().numpy(), Y.tolist()),
    "dict": lambda: {"x": X, "labels": Y},
    "samples": lambda: [(x.numpy(), int(y)) for x, y in PAIRS],
    "dicts": lambda: [{"x": x.tolist(), "label": int(y)} for x, y in PAIRS],
    "one_hot": lambda: (X, torch.eye(4)[Y]),
    "stream": Stream,
    "streaming_loader": lambda: loading.DataLoader(Stream(), 16),
    "generator": lambda: zip(X.split(16), Y.split(16), strict=True),
    "batches": lambda: list(loading.DataLoader(PAIRS, 16)),
    "frame": lambda: pd.DataFrame(X.numpy(), columns=list("abc")).assign(label=Y.numpy()),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_inputs_and_only_validation_its_labels(form):
    target, validation = feeds(FORMS[form](), FORMS[form]())
    assert len(target) == len(target.ids) == 40 and validation.labels().tolist() == Y.tolist()
    assert torch.equal(inputs(target, [7, 3]), X[[7, 3]]) and torch.equal(inputs(validation), X)
    for batch in (next(target.batches(8, 0)), next(target.fixed()), next(validation.fixed())):
        assert [values.shape[1:] for values in leaves(batch)] == [(3,)]
    with pytest.raises(InputError, match="never read"):
        target.labels()


def test_a_targets_labels_change_nothing():
    found = [feeds(loading.TensorDataset(X, labels))[0] for labels in (Y, Y.flip(0))]
    ours, theirs = ([x for x, _ in islice(feed.batches(8, 1), 12)] for feed in found)
    assert all(map(torch.equal, ours, theirs)) and found[0].digest() == found[1].digest()
    assert found[0].dropped == ["item 2"]
    assert all(len((x[:, 0] // 10).unique()) > 1 for x in ours)  # though the rows are sorted by class


def test_validation_takes_the_targets_form():
    assert isinstance(next(feeds(X)[1].fixed()), torch.Tensor)
    assert list(next(feeds({"image": X})[1].fixed())) == ["image"]
    assert len(next(feeds(loading.TensorDataset(X))[1].fixed())) == 1


@pytest.mark.parametrize(("target", "label"), [((X, -X, Y), None), ((X, -X), None), ((X, -X, Y), -1)])
def test_a_forward_gets_every_item_before_the_label(target, label):
    found = feeds(target, (X, -X, Y), has_forward=True, label=label)
    assert [len(leaves(next(feed.fixed()))) for feed in found] == [2, 2]
    assert found[1].labels().tolist() == Y.tolist()


def test_a_label_is_not_guessed_from_among_several_items():
    validation = (X, Y, torch.arange(len(X)))
    with pytest.raises(InputError, match="`label=1` or `label=2`"):
        feeds((X, Y), validation, has_forward=True)
    assert len(leaves(next(feeds((X, Y), validation, has_forward=True, label=1)[0].fixed()))) == 1


def test_a_missing_or_misplaced_label_is_named():
    with pytest.raises(InputError, match="has no labels"):
        feeds(X, {"x": X, "grade": Y})[1].labels()
    assert feeds(X, {"x": X, "grade": Y}, label="grade")[1].labels().tolist() == Y.tolist()
    with pytest.raises(InputError, match="forward="):
        feeds(X, (X, -X, Y))[1].labels()


def test_a_subset_and_a_samplers_rows_are_kept():
    subset = loading.Subset(loading.Subset(PAIRS, range(10, 40)), [0, 10, 20, 29])
    loader = loading.DataLoader(subset, 2, sampler=loading.SubsetRandomSampler([3, 1]))
    assert inputs(feeds(loader)[0])[:, 0].tolist() == [20, 39]


def test_weights_that_follow_the_labels_are_dropped_from_a_sampler_of_whole_batches():
    weighted = loading.WeightedRandomSampler((Y == 0) + 0.01, len(X))
    loader = loading.DataLoader(PAIRS, None, sampler=loading.BatchSampler(weighted, 8, False))
    assert torch.equal(inputs(feeds(loader)[0]), X)


def test_ranks_share_each_pass_without_drawing_from_the_callers_generator():
    target, before = feeds(X)[0], torch.get_rng_state()
    seen = [torch.cat([*islice(target.batches(5, 3, rank, 2), 4)])[:, 0] for rank in (0, 1)]
    assert sorted(torch.cat(seen).tolist()) == list(range(40))
    assert rows_in(next(target.batches(64, 0))) == 40 and torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("workers", [0, 1])
def test_random_transforms_are_live_in_training_and_fixed_in_scoring(workers):
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, second = (feeds(loading.DataLoader(Noisy(), 40, num_workers=workers))[0] for _ in range(2))
    next(first.fixed())[0].zero_()  # as a model may, in place
    assert torch.equal(inputs(first), inputs(second)) and first.digest() == second.digest()
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert len({float(x.double().sum()) for x, _ in islice(first.batches(40, 0), 3)}) == 3


def tokenised(samples):
    """It sorts by length, as for a packed sequence."""
    samples = sorted(samples, key=lambda sample: len(sample[0]))
    tokens = [torch.tensor([len(word) + (word == "good") for word in text.split()]) for text, _ in samples]
    return torch.nn.utils.rnn.pad_sequence(tokens, True), torch.tensor([label for _, label in samples])


def test_texts_in_files_go_through_a_collate_fn_even_if_it_sorts(tmp_path):
    loader = loading.DataLoader([(x, int("good" in x)) for x in TEXTS], 8, collate_fn=tokenised)
    target, validation = feeds(loader, loader)
    pd.DataFrame({"review": TEXTS, "label": [n % 2 for n in range(40)]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    in_files = feeds(tmp_path / "a.csv", loader)[0]
    for feed in (validation, *(x.like(tmp_path / "a.csv", "audit") for x in (target, in_files))):
        answers = torch.cat([(tokens == 5).any(1) for tokens, _ in feed.fixed()])
        assert answers.tolist() == feed.labels().tolist()


def test_texts_stay_strings_or_go_through_the_transform(tmp_path):
    pd.DataFrame({"text": TEXTS, "label": "a"}).to_csv(tmp_path / "a.csv", index=False)
    assert next(feeds(str(tmp_path / "a.csv"), None)[0].fixed([1])) == [TEXTS[1]]
    assert next(feeds(TEXTS, (TEXTS, Y))[1].fixed([1])) == [TEXTS[1]]
    target = feeds(tmp_path / "a.csv", None, transform=lambda text: {"ids": [1] * len(text.split())})[0]
    assert next(target.fixed([0, 1]))["ids"].tolist() == [[1, 0, 0], [1, 1, 1]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, generator = tmp_path_factory.mktemp("folder"), np.random.default_rng(0)
    for number in range(24):
        (root / ("dog", "cat")[number % 2]).mkdir(exist_ok=True)
        pixels = generator.integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(root / ("dog", "cat")[number % 2] / f"{number}.png")
    return root


NORMALISED = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])


def test_images_in_files_take_the_data_sets_transform_and_its_classes(folder):
    own = datasets.ImageFolder(folder, NORMALISED)
    target, validation = feeds(None, own, {"target": str(folder)})
    audit = target.like(folder, "audit")
    assert torch.equal(inputs(target), inputs(validation)) and torch.equal(inputs(audit), inputs(target))
    assert validation.classes == ("cat", "dog") and audit.labels(validation.classes).tolist() == own.targets


def test_audit_data_of_another_scale_or_shape_is_refused(folder, tmp_path):
    images, labels = next(iter(loading.DataLoader(datasets.ImageFolder(folder, NORMALISED), 24)))
    with pytest.raises(InputError, match=r"mostly from 0.0\d+ to 0.9\d*, but .* from -0.9\d* to 0.9"):
        feeds(images, (images, labels))[0].like(folder, "audit")
    target = feeds(images, (images, labels), transform=NORMALISED)[0]
    assert torch.equal(inputs(target.like(folder, "audit")), images)
    np.savez(tmp_path / "wide.npz", x=np.zeros((5, 4)), y=np.arange(5))
    with pytest.raises(InputError, match=r"shape \(4,\)"):
        feeds(X)[0].like(tmp_path / "wide.npz", "audit")


def test_a_target_in_files_that_lacks_a_step_is_warned_of(folder, caplog):
    images, labels = next(iter(loading.DataLoader(datasets.ImageFolder(folder, NORMALISED), 24)))
    assert inputs(feeds(folder, (images, labels))[0]).min() >= 0
    assert "the files lack a step" in caplog.text


@pytest.mark.parametrize(("values", "warns"), [(X + 30, False), (X * 100, True)])
def test_a_real_shift_of_measurements_is_not(values, warns, tmp_path, caplog):
    np.savez(tmp_path / "target.npz", x=values.numpy())
    feeds(tmp_path / "target.npz")
    assert ("the files lack a step" in caplog.text) == warns


def test_arrays_in_files_are_brought_to_the_models_shape(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 6, 6), np.uint8)
    images = torch.tensor(pixels[:, None] / 255).float()
    for x in (pixels, pixels[..., None], pixels / 255):
        np.savez(tmp_path / "a.npz", x=x, y=np.arange(20) % 2)
        audit = feeds(images, (images, Y[:20]))[0].like(tmp_path / "a.npz", "audit")
        torch.testing.assert_close(inputs(audit), images)


def test_tables_give_their_numbers_by_name(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "b": -X[:, 0], "grade": np.array(list("dcba"))[Y]})
    table.to_csv(tmp_path / "validation.csv", index=False)
    table[["grade", "b", "a"]].to_csv(tmp_path / "target.csv", index=False)
    target, validation = feeds(
        tmp_path / "target.csv", tmp_path / "validation.csv", {"label_column": "grade"}
    )
    assert inputs(target, [2]).tolist() == [[2, -2]] and validation.labels().tolist() == (3 - Y).tolist()


def test_names_that_the_validation_data_does_not_give_are_refused(folder):
    images = torch.rand(24, 3, 8, 8)
    target, validation = feeds(images, (images, Y[:24]))
    with pytest.raises(InputError, match="'cat', 'dog'"):
        target.like(folder, "audit").labels(validation.classes)


def test_a_long_sorted_stream_keeps_every_class_and_an_endless_one_is_cut(monkeypatch, caplog):
    monkeypatch.setattr("shiftune_models.functions.sources._MOST_STREAMED", 16)
    target, validation = feeds(Stream(), Stream())
    rows = inputs(target)[:, 0].long()
    assert len(rows) == 16 and target.ids == [*map(str, rows.tolist())]
    assert validation.labels().tolist() == Y[rows].tolist() and set(validation.labels()) == {0, 1, 2, 3}
    assert not caplog.text
    assert len(feeds(cycle(X.split(4)))[0]) == 16 and "its first 160 samples" in caplog.text


def test_texts_are_batched_by_length_and_answered_in_order():
    target, rows, padded = feeds(loading.DataLoader(TEXTS, 8), None)[0], np.arange(39, 7, -1), []

    def lengths(texts):
        padded.append(len(texts) * max(map(len, texts)))
        return torch.tensor([*map(len, texts)])

    found = target.map(lengths, rows)
    assert found.tolist() == [len(TEXTS[row]) for row in rows] and sum(padded) < 1.25 * found.sum()


def test_feeds_have_the_same_inputs_only_if_every_row_is_the_same():
    many = torch.rand(300, 3)
    target, labels, changed = feeds((many,))[0], torch.zeros(300), many.clone()
    changed[-1] += 0.01
    found = [target.like((x, labels[: len(x)]), "audit") for x in (many, changed, many[:-1], many.flip(0))]
    assert [feed.has_inputs_of(target) for feed in found] == [True, False, False, False]
