import bz2
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from shiftune_models import InputError
from shiftune_models.configuration.config import DataConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data.unlabelled import labelled_only
from shiftune_models.inputs.opening import open_samples
from toys import CLASSES, save_folders, shapes

ORANGE, BLUE = (250, 120, 10), (10, 40, 240)


def pixels(samples, shape=(3, 8, 8)):
    found = np.concatenate(list(samples.chunks(ModelConfig("digits", shape))))
    return dict(zip(samples.ids, found if found.dtype == np.uint8 else 255 * found, strict=True))


@pytest.fixture
def oddities(tmp_path):
    """A folder, and the colours that the top and the bottom of each image should have."""
    orange, palette, turned = Image.new("RGB", (40, 24), ORANGE), Image.new("P", (9, 9), 1), Image.Exif()
    palette.putpalette([0, 0, 0, *BLUE])
    sideways = Image.new("RGB", (32, 16), BLUE)
    sideways.paste(ORANGE, (0, 0, 16, 16))
    turned[0x0112] = 6  # the stored left is the top
    files = {
        "a/plain.png": (orange, {}, ORANGE),
        "a/nested/deeper/UPPER.JPG": (orange.resize((300, 90)), {}, ORANGE),
        "a/grey.Png": (Image.new("L", (5, 5), 77), {}, (77,) * 3),
        "a/palette.gif": (palette, {}, BLUE),
        "größe/猫 1.png": (Image.new("RGBA", (8, 8), (*BLUE, 255)), {}, BLUE),
        "größe/clear.png": (Image.new("RGBA", (8, 8), (*BLUE, 0)), {}, (255,) * 3),
        "größe/cmyk.jpeg": (orange.convert("CMYK"), {}, ORANGE),
        "größe/deep.tiff": (Image.fromarray(np.full((8, 8), 200 * 257, np.uint16)), {}, (200,) * 3),
        "größe/deep.png": (Image.fromarray(np.full((8, 8), 50 * 257, np.uint16)), {}, (50,) * 3),
        "größe/turned.jpg": (sideways, {"exif": turned, "subsampling": 0}, ORANGE, BLUE),
    }
    for name, (image, options, *_) in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / name, **options)
    for stray in (".DS_Store", "a/Thumbs.db", "a/._plain.png", "notes.txt"):
        (tmp_path / stray).write_bytes(b"\0\1")
    return tmp_path, {name: (colours[0], colours[-1]) for name, (_, _, *colours) in files.items()}


def test_every_oddity_loads_with_the_right_pixels(oddities):
    folder, expected = oddities
    samples = open_samples(folder, "source")
    assert samples.ids == sorted(expected)
    assert samples.labels() == [name.split("/")[0] for name in samples.ids]
    for name, image in pixels(samples).items():
        assert np.abs(image[:, [0, -1], 4].T - np.array(expected[name])).max() <= 4, name


def test_a_corrupt_image_is_named_and_skipped_only_on_request(oddities, caplog):
    folder, expected = oddities
    (folder / "a/cut.jpg").write_bytes((folder / "a/nested/deeper/UPPER.JPG").read_bytes()[:700])
    with pytest.raises(InputError, match=r"cut\.jpg.*skip_corrupt"):
        pixels(open_samples(folder, "source"))
    assert list(pixels(open_samples(folder, "source", DataConfig(skip_corrupt=True)))) == sorted(expected)
    assert "cut.jpg" in caplog.text


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "huge.png")
    content = bytearray((tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png has over 160,000,000 pixels"):
        pixels(open_samples(tmp_path, "target", DataConfig(skip_corrupt=True)))


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("list.txt", "", "{} {}\n"),
        ("list.txt", "\ufeff# photos\r\n", "{}\t{}\r\n\r\n"),
        ("manifest.csv", "path,label\n", "{},{}\n"),
        ("manifest.CSV", "\ufeff\r\n Species ; File \r\n", "{1};{0}\r\n;\r\n"),
    ],
)
def test_lists_and_manifests_give_what_the_folder_gives(name, header, row, tmp_path):
    folder = open_samples(save_folders(tmp_path / "my photos", *shapes(9, 0)), "source")
    rows = [row.format(f"my photos/{file}", file.split("/")[0]) for file in folder.ids]
    (tmp_path / name).write_text(header + "".join(rows), newline="")
    listed = open_samples(tmp_path / name, "source")
    assert (listed.labels(), listed.fingerprint(None)) == (folder.labels(), folder.fingerprint(None))


def test_a_target_list_may_lack_any_of_its_labels(tmp_path):
    files = open_samples(save_folders(tmp_path, *shapes(3, 0)), "source").ids
    (tmp_path / "half.csv").write_text(f"path,label\n{files[0]},1\n{files[1]},\n{files[2]}\n")
    assert open_samples(tmp_path / "half.csv", "target").ids == files
    (tmp_path / "list.txt").write_text(f"{files[0]} 1\n{files[1]}\n{files[2]}\n")
    samples = open_samples(tmp_path / "list.txt", "target")
    assert list(pixels(samples)) == files
    assert labelled_only(samples).ids == files[:1]


def test_a_manifest_names_the_row_of_a_missing_file(tmp_path):
    (tmp_path / "m.csv").write_text("path,label\n\ngone.jpg,a\n")
    with pytest.raises(InputError, match=r"m\.csv, row 3, column 'path': 'gone\.jpg' is not a file"):
        open_samples(tmp_path / "m.csv", "source")


def test_several_sources_are_one_domain(tmp_path):
    x, y = shapes(6, 0)
    np.savez(tmp_path / "more.npz", x=x[3:] / 255.5, y=np.array(CLASSES))
    joined = open_samples(
        [save_folders(tmp_path / "first", x[:3], y[:3]), str(tmp_path / "more.npz")], "source"
    )
    assert joined.labels() == [*CLASSES, *CLASSES]
    assert np.allclose(np.stack(list(pixels(joined, (1, 16, 16)).values()))[:, 0], x, atol=2)


def test_a_public_data_set_loads_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "shiftune/torchvision").mkdir(parents=True)
    rows = [
        f"{label} " + " ".join(f"{n}:{value}" for n in range(1, 257)) for label, value in ((1, -1), (8, 1))
    ]
    (tmp_path / "shiftune/torchvision/usps.t.bz2").write_bytes(bz2.compress("\n".join(rows).encode()))
    samples = open_samples("torchvision://USPS/test", "source")
    assert samples.labels() == ["0", "7"]
    assert [image.mean() for image in pixels(samples).values()] == [0, 255]
    with pytest.raises(InputError, match="torchvision://mnist"):
        open_samples("mnist", "source")


def folder_of(root, files):
    for name in files.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(root / name, "PNG")
    return open_samples(root, "source")


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        ("dev/a test/b train/a train/b", "a b a b"),
        ("Testing/a Training/a Training/b/deeper", "a a b"),
        ("photos/a photos/b", "a b"),
        ("__MACOSX/set/a set/v1/train/a set/v1/val/b", "a b"),
        ("seg_test/seg_test/a seg_train/seg_train/b", "a b"),
        ("extra/a test/a test/b train/a train/b", "a a b a b"),
        ("@eaDir/x a a/@eaDir/0.png b #recycle", "a b"),
        ("bus car train", "bus car train"),
        ("bus/day bus/night train/day train/night", "bus bus train train"),
        ("freight_train/a freight_train/b night_train/a", "freight_train freight_train night_train"),
        ("test/bus test/train train/bus train/train", "bus train bus train"),
        ("cat/indoors", "cat"),
    ],
)
def test_the_classes_are_found_beneath_parts_and_wrappers(folders, labels, tmp_path):
    assert folder_of(tmp_path, " ".join(f"{x}/0.png" for x in folders.split())).labels() == labels.split()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("train/a/0.png train/b/0.png test/0.png", r"such as test/0\.png, are in no class folder"),
        ("train/0.png test/0.png", "holds the parts of a data set"),
    ],
)
def test_a_part_without_classes_is_refused_only_where_labels_are_needed(files, message, tmp_path):
    samples = folder_of(tmp_path, files)
    assert len(pixels(samples)) == len(files.split())
    with pytest.raises(InputError, match=message):
        samples.labels()


def test_phone_formats_are_read_and_other_files_counted(tmp_path, caplog):
    for name, form in {"a.HEIC": "HEIF", "b.avif": "AVIF", "c.jfif": "JPEG"}.items():
        Image.new("RGB", (64, 64), ORANGE).save(tmp_path / name, form)
    for name in ("1.dcm", "2.dcm", "3.psd", "Thumbs.db"):
        (tmp_path / name).touch()
    found = pixels(open_samples(tmp_path, "target"))
    assert len(found) == 3 and all(np.abs(x[:, 4, 4] - np.array(ORANGE)).max() <= 4 for x in found.values())
    assert "passed over: 2 .dcm, 1 .psd." in caplog.text


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_stack_of_pages_or_bands_is_named_and_a_preview_is_no_page(dtype, tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", np.ones((5, 8, 8), dtype))
    tifffile.imwrite(tmp_path / "bands.tif", np.ones((8, 8, 6), dtype), planarconfig="contig")
    for side in (8, 2):
        tifffile.imwrite(tmp_path / "preview.tif", np.ones((side, side), dtype), append=True)
    for name, count in (("pages", 5), ("bands", 6)):
        with pytest.raises(InputError, match=rf"{name}\.tif: it has {count} {name}"):
            open_samples(tmp_path / f"{name}.tif", "target")
    assert open_samples(tmp_path, "target", DataConfig(skip_corrupt=True)).ids == ["preview.tif"]


def test_a_damaged_tiff_is_named_wherever_it_is_cut(tmp_path):
    tifffile.imwrite(
        file := tmp_path / "a.tif", np.arange(4096, dtype=np.uint16).reshape(64, 64), compression="zlib"
    )
    content = file.read_bytes()
    for length in (0, 4, 6, 8, 20, 100, 180, 400):
        file.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"Cannot read the image .*a\.tif"):
            pixels(open_samples(file, "target"))


def test_a_manifests_unused_columns_are_named(tmp_path, caplog):
    folder_of(tmp_path, "a.png")
    (tmp_path / "m.csv").write_text("path,Label,age,smoker,Site\na.png,x,61,yes,north\n")
    assert open_samples(tmp_path / "m.csv", "source", DataConfig(group_column="site")).labels() == ["x"]
    assert "sees none of 'age', 'smoker'." in caplog.text
