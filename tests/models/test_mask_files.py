"""Masks as people keep them give the same labels, or else an error that names the cause."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from scene_toys import NAMES, save, scene, write_domain
from shiftune_models.configuration.config import DataConfig
from shiftune_models.errors import InputError
from shiftune_models.inputs.memory import save_data
from shiftune_models.inputs.opening import open_domains, open_samples
from shiftune_models.tasks import fit_task

COUNT = 4
PALETTE = np.array([(0, 0, 0), (200, 10, 10), (10, 200, 10)], np.uint8)
VOC = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0), (224, 224, 192)], np.uint8)
SEGMENTATION = DataConfig(task="segmentation")


def truth(classes=3, size=(48, 64)):
    return [scene((0, n), size, classes)[1] for n in range(COUNT)]


def write(root, saved=lambda mask: mask, classes=3, mask="masks/{}.png", picture="images/{}.png", names=None):
    for number in range(COUNT):
        pixels, drawn = scene((0, number), classes=classes)
        save(pixels, root / picture.format(number))
        file = root / mask.format(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, saved(drawn)) if file.suffix == ".npy" else save(saved(drawn), file)
    if names:
        (root / "classes.txt").write_bytes(names.encode())
    return root


def read(place, **keys):
    opened = open_domains(DataConfig(source=str(place), **keys))
    typed = opened["source"].typed_labels()
    task = fit_task(typed, "source", opened.data)
    return task, [mask.array() for mask in task.labels.encode(typed)]


def as_target(task, place):
    return [x.array() for x in task.labels.encode(open_samples(place, "audit", SEGMENTATION).typed_labels())]


def paletted(mask, palette=PALETTE):
    image = Image.fromarray(mask)
    image.putpalette(palette.tobytes())
    return image


def own_palette(mask):
    """As an optimiser leaves it: the colours stay, and each file numbers them in its own way."""
    order = np.roll([0, 1, 2], int(mask.sum()) % 3)
    return paletted(np.argsort(order).astype(np.uint8)[mask], PALETTE[[0, 2, 1]][order])


def blurred(mask):
    larger = Image.fromarray(mask * 255).resize((256, 192), Image.Resampling.BICUBIC)
    return larger.resize((64, 48), Image.Resampling.LANCZOS)


def through_jpeg(mask):
    content = io.BytesIO()
    Image.fromarray(mask * 255).save(content, "jpeg", quality=70)
    return Image.open(content)


@pytest.mark.parametrize(
    ("saved", "suffix", "names"),
    [
        (lambda mask: mask, "png", None),
        (lambda mask: mask * 85, "bmp", "a\nb\nc"),
        (lambda mask: np.uint8([0, 128, 255])[mask], "png", "a\nb\nc"),
        (lambda mask: mask + 1, "png", "a\nb\nc"),
        (lambda mask: mask.astype(np.uint16) * 1000, "png", None),
        (lambda mask: mask.astype(np.int32), "tif", None),
        (lambda mask: mask.astype(np.float32), "tif", None),
        (lambda mask: np.dstack([mask] * 3), "png", None),
        (lambda mask: mask.astype(np.int64)[None], "npy", None),
        (lambda mask: mask / np.float32(255), "npy", None),
        (paletted, "png", "a\nb\nc"),
        (paletted, "gif", None),
        (lambda mask: VOC[mask], "png", "a\nb\nc"),
        (lambda mask: VOC[mask], "png", None),
        (lambda mask: paletted(mask, np.uint8([0, 100, 255]).repeat(3)), "png", None),
        (lambda mask: paletted(2 - mask, np.uint8([2, 1, 0]).repeat(3)), "png", "Classes:\na\nb\nc"),
        (own_palette, "png", None),
        (lambda mask: PALETTE[[0, 2, 1]][mask], "png", None),
        (lambda mask: np.dstack([PALETTE[[0, 2, 1]][mask], (mask > 0) * np.uint8(255)]), "png", None),
        (lambda mask: PALETTE[mask], "png", "a 0 0 0\nb 200 10 10\nc 10 200 10"),
        (lambda mask: PALETTE[mask], "png", "name,r,g,b\na,0,0,0\nb,200,10,10\nc,10,200,10"),
        (lambda mask: PALETTE[mask], "png", "# label:color_rgb\na:0,0,0::\nb:200,10,10::\nc:10,200,10::"),
        (lambda mask: PALETTE[mask], "png", "#000000 a\n#C80A0A b\n#0ac80a c"),
        (
            lambda mask: PALETTE[mask],
            "png",
            "Our key\n0 a (0, 0, 0)\n1 b (200, 10, 10)\n2 c (10, 200, 10) rare",
        ),
        (paletted, "png", "0 0 0\ta\n200 10 10\tb\n10 200 10\tc"),
        (lambda mask: np.uint8([9, 4, 7])[mask], "png", "9: a\n4: b\n7: c"),
        (lambda mask: mask, "png", "\ufeffa \r\n\r\nb\r\nc\r\n\r\n"),
        (lambda mask: mask, "png", "__ignore__\na\nb\nc"),
    ],
)
def test_each_format_gives_the_same_classes(saved, suffix, names, tmp_path):
    task, masks = read(write(tmp_path, saved, mask="masks/{}." + suffix, names=names))
    assert np.array_equal(masks, truth())
    assert task.classes == ("a", "b", "c") or not names


@pytest.mark.parametrize(
    ("saved", "suffix"),
    [
        (lambda mask: mask, "png"),
        (lambda mask: mask * 255, "gif"),
        (lambda mask: mask > 0, "png"),
        (lambda mask: mask > 0, "npy"),
        (lambda mask: mask * np.uint16(65535), "png"),
        (lambda mask: np.dstack([mask * 255] * 3), "png"),
        (lambda mask: np.dstack([0 * mask] * 3 + [mask * 255]), "png"),
        (lambda mask: PALETTE[mask], "png"),
        (lambda mask: mask * 255, "jpg"),
        (lambda mask: np.dstack([mask * 255] * 3), "jpg"),
        (through_jpeg, "png"),
        (blurred, "png"),
    ],
)
@pytest.mark.parametrize("names", [None, "crack"])
def test_each_format_of_two_classes_gives_the_same(saved, suffix, names, tmp_path):
    task, masks = read(write(tmp_path, saved, 2, "masks/{}." + suffix, names=names))
    assert np.array_equal(masks, truth(2))
    assert task.classes == ("background", names or "foreground")


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("Images/a{}.JPG", "GT/A{}.PNG"),
        ("images/{}.png", "masks/{}_mask.png"),
        ("images/img_{}.png", "masks/mask_00{}.png"),
        ("images/{}.jpg", "masks/{}.jpg.png"),
        ("images/{}.png", "outlines/{}.png"),
        ("{}.png", "masks/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.png", "{}-segmentation.npy"),
        ("{}.jpg", "{}.png"),
        ("1{}_sat.jpg", "1{}_mask.png"),
        ("Image_0{}L.jpg", "Image_0{}L_1stHO.png"),
        ("benign/b ({}).png", "benign/b ({})_mask.png"),
        ("p{}/image.png", "p{}/mask.png"),
        ("p{}/images/1.png", "p{}/masks/1.png"),
        ("images/seq{}/1.png", "annotations/seq{}/1.png"),
        ("train/{}.png", "trainannot/{}.png"),
        ("JPEGImages/2007_{}.jpg", "SegmentationClass/2007_{}.png"),
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.gif"),
        ("leftImg8bit/train/ulm_{}_19_leftImg8bit.png", "gtFine/train/ulm_{}_19_gtFine_labelIds.png"),
    ],
)
def test_each_layout_pairs_them_and_a_target_s_masks_are_never_opened(picture, mask, tmp_path):
    write(tmp_path, mask=mask, picture=picture)
    assert np.array_equal(read(tmp_path)[1], truth())
    for number in range(COUNT):
        (tmp_path / mask.format(number)).write_text("not to be read")
    target = open_samples(tmp_path, "target", SEGMENTATION)
    assert target.files == [tmp_path / picture.format(number) for number in range(COUNT)]
    assert target.natural_shape() == (3, 48, 64)


def test_masks_of_objects_are_passed_over_and_two_observers_are_refused(tmp_path):
    write(tmp_path, mask="SegmentationClass/{}.png")
    write(tmp_path, lambda mask: mask * 7 % 5, mask="SegmentationObject/{}.png")
    assert np.array_equal(read(tmp_path)[1], truth())
    write(tmp_path / "two", mask="1st_manual/{}.png")
    with pytest.raises(InputError, match="has several masks"):
        read(write(tmp_path / "two", mask="2nd_manual/{}.png"))


@pytest.mark.parametrize(
    ("picture", "mask", "other"),
    [
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.gif", "mask/2{}_training_mask.gif"),
        ("rgb/{}.png", "labels/{}.png", "depth/{}.png"),
        ("{}_json/img.png", "{}_json/label.png", "{}_json/label_viz.png"),
        ("ADE_{}.jpg", "ADE_{}_seg.png", "ADE_{}_parts_1.png"),
        ("{}.png", "masks/{}.png", "predicted/{}.png"),
    ],
)
def test_what_lies_beside_the_masks_is_neither_mask_nor_picture(picture, mask, other, tmp_path):
    write(tmp_path, lambda mask: mask * 7 % 5, mask=other, picture=picture)
    assert np.array_equal(read(write(tmp_path, mask=mask, picture=picture))[1], truth())


@pytest.mark.parametrize(
    ("picture", "other", "count"),
    [
        ("leftImg8bit/ulm_{}_leftImg8bit.png", "gtFine/ulm_{}_gtFine_labelIds.png", COUNT),
        ("{}.jpg", "{}_mask.png", COUNT),
        ("helmet/{}.png", "mask/{}.png", 2 * COUNT),
    ],
)
def test_a_detector_s_target_leaves_its_masks_unread(picture, other, count, tmp_path):
    write(tmp_path, mask=other, picture=picture)
    assert len(open_samples(tmp_path, "target", DataConfig(task="detection")).ids) == count


@pytest.mark.parametrize(("folder", "is_named"), [("night", True), ("target", True), ("masks", False)])
def test_images_that_only_lie_as_masks_do_are_named(folder, is_named, tmp_path, caplog):
    open_samples(write(tmp_path, mask=folder + "/{}.png"), "target", SEGMENTATION)
    assert ("are not read as pictures" in caplog.text) == is_named


def test_a_model_s_own_masks_are_no_labels(tmp_path):
    with pytest.raises(InputError, match="must be labelled"):
        read(write(tmp_path, mask="predicted/{}.png"), task="segmentation")


def test_each_part_goes_by_its_own_list_of_classes(tmp_path):
    write(tmp_path / "train", names="a\nb\nc")
    write(tmp_path / "val", lambda mask: np.uint8([0, 3, 1])[mask], names="a\nc\nd\nb")
    task, masks = read(tmp_path)
    assert np.array_equal(np.array(task.classes)[np.array(masks)], np.array([*"abc"])[np.array(truth() * 2)])


@pytest.mark.parametrize(
    ("names", "classes"),
    [("bg\nB\nA", [0, 2, 1]), ("background\nb\na", [0, 2, 1]), ("bg\nb\nvoid", [0, 2, 255])],
)
def test_a_target_s_classes_are_matched_by_name(names, classes, tmp_path):
    task, _ = read(write(tmp_path / "source", names="bg\na\nb"))
    found = as_target(task, write(tmp_path / "target", names=names))
    assert np.array_equal(found, np.array(classes)[np.array(truth())])


def test_a_target_s_other_classes_are_named(tmp_path, caplog):
    task, _ = read(write(tmp_path / "source", names="bg\na\nb"))
    with pytest.raises(InputError, match="source lacks: 'new'"):
        as_target(task, write(tmp_path / "new", names="bg\nb\nnew"))
    with pytest.raises(InputError, match="holds 255, which is no class"):
        as_target(task, write(tmp_path / "white", lambda mask: mask * 255, 2))
    assert np.array_equal(as_target(task, write(tmp_path / "other", names="bg\nx\ny")), truth())
    assert "matched by their values" in caplog.text


def test_a_target_keeps_all_its_pictures_under_the_same_ids(tmp_path):
    write_domain(tmp_path / "whole", 2)
    assert {
        tuple(open_samples(tmp_path / x, "target", SEGMENTATION).ids) for x in ("whole", "whole/images")
    } == {("00.png", "01.png")}
    names = ["night/c.png", "raw/a.png", "site/target_b.png"]
    for name in names:
        save(scene(0)[0], tmp_path / "mixed" / name)
    assert open_samples(tmp_path / "mixed", "target", SEGMENTATION).ids == names


def test_the_names_may_lie_above_the_domain_and_in_a_target_s_own_order(tmp_path):
    (tmp_path / "classes.txt").write_text("a\nb\nc\nunseen")
    task, _ = read(write(tmp_path / "source"))
    assert task.classes == ("a", "b", "c", "unseen")
    turned = write(tmp_path / "target", lambda mask: 2 - mask, names="c\nb\na")
    assert np.array_equal(as_target(task, turned), truth())


def with_border(value, scale=1):
    def saved(mask):
        return np.pad((mask * scale)[2:], ((2, 0), (0, 0)), constant_values=value)

    return saved


@pytest.mark.parametrize(
    ("saved", "names", "keys"),
    [
        (with_border(255), None, {}),
        (lambda mask: paletted(with_border(255)(mask), np.pad(PALETTE, ((0, 253), (0, 0)))), None, {}),
        (lambda mask: VOC[with_border(3)(mask)], None, {}),
        (with_border(255, 85), "a\nb\nc", {}),
        (with_border(255, 85), None, {"ignore_value": ("255",)}),
        (with_border(11), "a\nb\nc", {"ignore_value": ("11",)}),
        (with_border(3), "a\nb\nc\nVoid", {}),
        (with_border(3), "a\nb\nc\nsky", {"ignore_value": ("sky",)}),
    ],
)
def test_a_value_is_ignored(saved, names, keys, tmp_path):
    task, masks = read(write(tmp_path, saved, names=names), **keys)
    assert len(task.classes) == 3
    assert np.array_equal(masks, [*map(with_border(255), truth())])


def test_the_source_decides_what_255_means_in_the_target(tmp_path):
    white = write(tmp_path / "white", lambda mask: mask * 255, 2)
    ones = write(tmp_path / "ones", classes=2)
    ignoring = write(tmp_path / "ignoring", with_border(255), 2)
    assert np.array_equal(as_target(read(ones)[0], white), truth(2))
    assert np.array_equal(as_target(read(white)[0], ones), truth(2))
    assert np.array_equal(as_target(read(ignoring)[0], white), np.array(truth(2)) * 255)
    with pytest.raises(InputError, match=r"masks/0\.png holds 1, which is no class"):
        as_target(read(white)[0], ignoring)


def test_a_target_may_have_the_palette_s_colours(tmp_path):
    task, _ = read(write(tmp_path / "source", paletted))
    assert np.array_equal(as_target(task, write(tmp_path / "target", lambda mask: PALETTE[mask])), truth())


def many(mask):
    return np.arange(mask.size, dtype=np.uint16).reshape(mask.shape) // 10


def smoothed(mask):
    return Image.fromarray(mask * 85).resize((30, 23)).resize((64, 48), Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("saved", "suffix", "names", "message"),
    [
        (lambda mask: mask[1:], "png", None, r"masks/0\.png is 64 x 47, and its picture 64 x 48"),
        (lambda mask: mask.T.copy(), "png", None, "is 48 x 64"),
        (with_border(7), "png", "a\nb\nc", "hold 7, which the list of 3 classes lacks"),
        (lambda mask: mask, "png", "b\nc", "the background needs one too"),
        (lambda mask: mask, "png", "a\nb\na", "'a' twice"),
        (lambda mask: PALETTE[mask], "png", "a 0 0 0\nb 1 2 3\nc 10 200 10", "#c80a0a"),
        (lambda mask: np.uint8([0, 128, 255])[mask], "png", None, "255 may be a class"),
        (
            lambda mask: (mask > 0) * np.uint8(255 if (mask == truth()[0]).all() else 1),
            "png",
            None,
            "Save them all alike",
        ),
        (lambda mask: mask, "png", "a,0,,0\nb,200,10,10\nc,10,200,10", "'a,0,,0' has no colour"),
        (lambda mask: mask * 0, "png", None, "two classes or more"),
        (lambda mask: mask, "jpg", None, "blurred"),
        (lambda mask: mask * 120, "jpg", None, "blurred"),
        (lambda mask: PALETTE[mask], "jpg", None, "blurred"),
        (smoothed, "png", None, "blurred"),
        (many, "png", None, "the limit is 254 classes"),
        (lambda mask: np.eye(6)[mask], "npy", None, "argmax"),
        (lambda mask: mask * 1.5, "npy", None, "fractions"),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(saved, suffix, names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, saved, mask="masks/{}." + suffix, names=names), task="segmentation")


@pytest.mark.parametrize(
    ("gone", "message"),
    [("masks/1.png", "1 of 4 pictures have no mask: 'images/1.png'"), ("images/1.png", "'masks/1.png'")],
)
def test_a_missing_pair_is_named(gone, message, tmp_path):
    (write(tmp_path) / gone).unlink()
    with pytest.raises(InputError, match=message):
        read(tmp_path)


STORED_AS = {2: np.fliplr, 3: lambda x: np.rot90(x, 2), 6: np.rot90, 8: lambda x: np.rot90(x, 3)}


@pytest.mark.parametrize("orientation", STORED_AS)
@pytest.mark.parametrize("mask_is", ["upright", "stored", "tagged"])
@pytest.mark.parametrize(("size", "suffix"), [((48, 64), "jpg"), ((48, 48), "png"), ((48, 64), "tif")])
def test_exif_keeps_picture_and_mask_together(orientation, mask_is, size, suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for number in range(COUNT):
        pixels, mask = scene((0, number), size, 3)
        save(STORED_AS[orientation](pixels), tmp_path / f"images/{number}.{suffix}", exif=exif)
        drawn = mask if mask_is == "upright" else STORED_AS[orientation](mask)
        save(drawn, tmp_path / f"masks/{number}.png", exif=exif if mask_is == "tagged" else None)
    assert np.array_equal(read(tmp_path)[1], truth(size=size))


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("t.csv", "mask,site,image", "masks/{0}.png,north,images/{0}.png"),
        ("t.txt", "", "images/{0}.png masks/{0}.png"),
    ],
)
def test_a_manifest_may_name_the_masks(name, header, row, tmp_path):
    (write(tmp_path, names="a\nb\nc") / name).write_text("\n".join([header, *map(row.format, range(COUNT))]))
    task, masks = read(tmp_path / name)
    assert task.classes == ("a", "b", "c")
    assert np.array_equal(masks, truth())


def test_a_manifest_of_classes_keeps_them_beside_a_column_of_masks(tmp_path):
    rows = (f"masks/{n}.png,images/{n}.png,{'ab'[n % 2]}" for n in range(COUNT))
    (write(tmp_path) / "t.csv").write_text("\n".join(["mask,image,label", *rows]))
    source = open_domains(DataConfig(source=str(tmp_path / "t.csv")))["source"]
    assert (source.labels(), source.files[0]) == ([*"abab"], tmp_path / "images/0.png")
    assert np.array_equal(read(tmp_path / "t.csv", task="segmentation")[1], truth())


def test_arrays_and_data_in_memory_give_the_same_labels(tmp_path):
    pictures = np.array([scene((0, n), classes=3)[0] for n in range(COUNT)])
    np.savez(tmp_path / "x.npz", x=pictures, y=truth())
    items = [
        {"image": Image.fromarray(x), "mask": paletted(y)} for x, y in zip(pictures, truth(), strict=True)
    ]
    floats = [*zip(pictures.transpose(0, 3, 1, 2) / 255, np.int64(truth()), strict=True)]
    saved = [save_data(x, "source", tmp_path) for x in ((pictures, np.array(truth())), items, floats)]
    for place in (tmp_path / "x.npz", *saved):
        assert np.array_equal(read(place)[1], truth())
    assert not list(save_data(items, "target", tmp_path).parent.glob("*mask*"))


@pytest.mark.parametrize(
    ("place", "wanted"), [("target", "02.png"), ("t.txt", "target/images/02.png"), ("t.npy", "2")]
)
def test_some_of_a_target_s_pictures_are_labelled_by_a_folder(place, wanted, tmp_path):
    write_domain(tmp_path / "target", COUNT, classes=3, masks=False)
    (tmp_path / "t.txt").write_text("".join(f"target/images/0{n}.png\n" for n in range(COUNT)))
    np.save(tmp_path / "t.npy", [scene(n)[0] for n in range(COUNT)])
    target = open_samples(tmp_path / place, "target", SEGMENTATION)
    task, _ = read(write_domain(tmp_path / "source", COUNT, classes=3))
    save(truth()[2], tmp_path / "drawn/02_mask.png")
    ((name, text),) = target.labels_at(tmp_path / "drawn", NAMES).items()
    assert name == wanted
    assert np.array_equal(task.labels.read(text, name).array(), truth()[2])
    save(truth()[2], tmp_path / "drawn/77_mask.png")
    with pytest.raises(InputError, match=r"no picture: '77_mask\.png'"):
        target.labels_at(tmp_path / "drawn", NAMES)
