import pytest

from shiftune import InputError
from shiftune.selection.label_files import label_form
from shiftune_models.data.label_files import read_labels
from shiftune_models.tasks.classification.task import Classification

IDS, CLASSES = ["a/1.png", "=2+2.png", "7", "b, c.png"], ["Cat", "猫", "3"]


def read(tmp_path, content, is_whole=True):
    (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(tmp_path / "labels.csv", IDS, Classification(tuple(CLASSES)), is_whole)


@pytest.mark.parametrize(
    "content",
    [
        "id,label\na/1.png,Cat\n7,3\n",
        "\ufeffID;Label\r\na\\1.png;cat\r\n\r\n7;3,0\r\n",
        "My labels\n\nnote\tlabel\tid\nx\t CAT \ta/1.png\n\t3.0\t7.0\n\t\t=2+2.png\n",
        "id,label,,note,note\na/1.png,Cat,unsure,x,y\nb\n7,3\n".encode("utf-16"),
        '"id","label"\r"a/1.png","Cat"\r"7","3"\r"7","3"',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == {0: 0, 2: 2}


def test_a_file_without_a_header_has_the_id_and_then_the_label(tmp_path):
    assert read(tmp_path, "a/1.png,Cat\n7,猫\n'=2+2.png,Cat\n") == {0: 0, 2: 1, 1: 0}


def test_the_form_holds_no_formula_and_reads_back(tmp_path):
    form = label_form(IDS)
    assert "\n'=2+2.png" in form
    assert read(tmp_path, form.replace(",\n", ",猫\n")) == dict.fromkeys(range(4), 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,class\na/1.png,Cat\n", "no header with the names 'id', 'label'"),
        ("id,label\n7,\n", "is empty"),
        ("id,label\n7,Cta\n", "row 2: Unknown class 'Cta'"),
        ("id,label\n8,Cat\n", "no sample '8'"),
        ("id,label\n7,Cat\n7,3\n", "two different labels"),
        ("id,label\nb, c.png,Cat\n", "with quotes around"),
        (("id,label\n" + "7,хорошо или плохо\n" * 3).encode("cp1251"), "not UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_rows_outside_the_scoring_sample_are_left_out_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, "id,label\n7,3\n8,3\n", is_whole=False) == {2: 2}
    assert "'8', are left out" in caplog.text


def test_accents_match_however_they_are_encoded(tmp_path):
    (tmp_path / "labels.csv").write_text("id,label\n\xe9.png,cafe\u0301\n", encoding="utf-8")
    assert read_labels(
        tmp_path / "labels.csv", ["e\u0301.png"], Classification(("tea", "caf\xe9")), True
    ) == {0: 1}
