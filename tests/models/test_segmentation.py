"""Segmentation's metrics, votes and written masks, and the size at which a model works."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score

from scene_toys import save, scene, write_domain
from shiftune_models.configuration.config import DataConfig
from shiftune_models.data.scenes import Scene
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import ModelChoices
from shiftune_models.inputs.networks import choose_model
from shiftune_models.inputs.opening import open_domains
from shiftune_models.tasks.parts import Numbering
from shiftune_models.tasks.segmentation.mask import IGNORED, Mask
from shiftune_models.tasks.segmentation.task import Segmentation

RANDOM = np.random.default_rng(0)
SIZES = [(9, 7), (5, 12), (8, 8), (3, 4)]


def masks(arrays):
    return np.fromiter(map(Mask.of, map(np.array, arrays)), object)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("weights", [None, np.array([1, 0.5, 0, 3])])
def test_its_figures_are_scikit_learns_over_all_pixels(count, weights):
    task = Segmentation(tuple("abcde"[: count + (count > 2)]))  # The last of five never occurs.
    drawn = [RANDOM.choice([*range(count), IGNORED], size) for size in SIZES]
    predicted = [RANDOM.integers(count, size=size) for size in SIZES]
    true, ours = (np.concatenate([x.ravel() for x in own]) for own in (drawn, predicted))
    pixels = np.repeat(np.ones(4) if weights is None else weights, [x.size for x in drawn])
    kept = true != IGNORED
    given = {"y_true": true[kept], "y_pred": ours[kept], "sample_weight": pixels[kept]}
    report = task.metrics.report(masks(predicted), masks(drawn), weights=weights)
    assert report["miou"] == pytest.approx(jaccard_score(**given, average="macro"))
    assert report["dice"] == pytest.approx(f1_score(**given, average="binary" if count == 2 else "macro"))
    assert [x["iou"] for x in report["per_class"].values()][:count] == pytest.approx(
        jaccard_score(**given, average=None)
    )
    for name in ("miou", "dice"):
        assert task.metrics.score(name, masks(predicted), masks(drawn), weights) == report[name]
        assert report["intervals"][name][0] < report[name] < report["intervals"][name][1]


def test_a_picture_in_which_nothing_is_drawn_or_predicted_is_right():
    empty, ignored = masks([[[0, 0]]]), masks([[[IGNORED, IGNORED]]])
    metrics = Segmentation(("a", "b")).metrics
    assert metrics.score("dice", empty, empty) == metrics.sample_scores(empty, ignored)[0] == 1


def test_a_mean_is_a_vote_and_is_stored_whole():
    outputs = Segmentation(("a", "b", "c")).outputs
    parts = [masks([[row]]) for row in ([0, 1, 2, 2], [0, 1, 0, 1], [0, 2, 2, 0])]
    assert outputs.average(iter(parts))[0].array().tolist() == [[0, 1, 2, 0]]
    assert outputs.average(parts, [0.2, 0.6, 0.2])[0].array().tolist() == [[0, 1, 0, 1]]
    both = np.array([Mask.of(RANDOM.integers(3, size=size), 0.7) for size in SIZES], object)
    assert outputs.from_arrays(outputs.to_arrays(both)).tolist() == both.tolist()


def test_resizing_blends_no_classes():
    classes = RANDOM.choice([0, 9, IGNORED], (7, 5)).astype(np.uint8)
    assert np.array_equal(Mask.of(classes).resized((21, 10)), classes.repeat(3, 0).repeat(2, 1))
    assert np.array_equal(Mask.of(classes.repeat(3, 0).repeat(2, 1)).resized((7, 5)), classes)


@pytest.mark.parametrize(
    ("values", "colours", "stored"),
    [
        (("0", "255"), (), [[0, 255]]),
        (("0", "1000"), (), [[0, 1000]]),
        (("0", "#ff8000"), (), [[[0, 0, 0], [255, 128, 0]]]),
        (("0", "3"), ("0", "#ff8000"), [[0, 3]]),
    ],
)
def test_masks_are_written_in_the_source_s_values(values, colours, stored, tmp_path):
    writer = Segmentation(("a", "b"), values, colours=colours).outputs.writer
    writer.write(tmp_path / "out", [(["day/a.jpg"], masks([[[0, 1]]]))], Numbering())
    image = Image.open(tmp_path / "out/day/a.png")
    assert np.asarray(image).tolist() == stored
    assert not colours or image.convert("RGB").getpixel((1, 0)) == (255, 128, 0)


def test_written_masks_stay_in_their_folder_and_replace_only_themselves(tmp_path):
    writer, folder = Segmentation(("a", "b")).outputs.writer, tmp_path / "out"
    writer.write(
        folder, [(["a.jpg", "a.png", "../../b.jpg", "/c.jpg", "7"], masks([[[0, 1]]] * 5))], Numbering()
    )
    assert {x.name for x in folder.iterdir()} == {"a.png", "a.png.png", "b.png", "c.png", "7.png"}
    writer.check(folder)
    save(np.uint8([[1, 1]]), folder / "a.png")
    with pytest.raises(InputError, match=r"holds a\.png"):
        writer.check(folder)
    with pytest.raises(InputError, match="Name a folder"):
        writer.check(tmp_path / "predictions.csv")


def working_sizes(source, target=None, image_size=None, **keys):
    """Return the size of each domain's first encoded picture."""
    opened = open_domains(DataConfig(source=str(source), target=target and str(target), **keys))
    model = choose_model(ModelChoices("tiny", image_size=image_size), opened, opened.data)
    return [Scene.of(next(samples.chunks(model))[0]).pixels.shape[:2] for samples in opened.values()]


def test_large_pictures_shrink_unless_their_labels_are_thin(tmp_path):
    for name, width in (("coarse", 200), ("thin", 3)):
        mask = np.uint8(np.indices((400, 800))[1] % 400 < width)
        for number in range(2):
            save(mask * 200 + number, tmp_path / name / f"images/{number}.png")
            save(mask, tmp_path / name / f"masks/{number}.png")
    assert working_sizes(tmp_path / "coarse") == [(192, 384)]
    assert working_sizes(tmp_path / "thin") == [(400, 800)]
    assert working_sizes(tmp_path / "thin", image_size=100) == [(50, 100)]


def test_a_sharper_target_is_shrunk_and_a_mosaic_keeps_its_scale(tmp_path):
    source = write_domain(tmp_path / "source", 4)
    tiles = [[scene((1, row, column))[0] for column in range(4)] for row in range(4)]
    save(np.vstack([*map(np.hstack, tiles)]), tmp_path / "mosaic/a.png")
    save(Image.fromarray(tiles[0][0]).resize((256, 192)), tmp_path / "sharper/a.png")
    assert working_sizes(source, tmp_path / "sharper", 64)[1] == (48, 64)
    assert working_sizes(source, tmp_path / "mosaic", 64)[1] == (192, 256)
    assert working_sizes(source, tmp_path / "sharper", 64, same_scale=True)[1] == (192, 256)
    assert working_sizes(source, tmp_path / "mosaic", 64, same_scale=False)[1] == (48, 64)


def test_deep_grey_pictures_are_encoded_as_their_bytes_are(tmp_path):
    rows = []
    for name, factor in (("bytes", np.uint8(1)), ("deep", np.uint16(257))):
        for number in range(2):
            pixels, mask = scene(number)
            save(pixels[..., 0] * factor, tmp_path / name / f"images/{number}.png")
            save(mask, tmp_path / name / f"masks/{number}.png")
        opened = open_domains(DataConfig(source=str(tmp_path / name)))
        model = choose_model(ModelChoices("tiny"), opened, opened.data)
        rows.append(np.stack(next(opened["source"].chunks(model))))
    assert np.array_equal(*rows)
