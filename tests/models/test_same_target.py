from dataclasses import replace

import pytest

import toys
from shiftune_models.configuration.model import ArrayColumn, Column, MissingCodes
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs.opening import open_samples
from shiftune_models.same_target import Fingerprint, as_target_of, is_same_target

KNOWN = Fingerprint("samples", ("columns", "scales"), "new.csv", 90)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (replace(KNOWN, place="copy.csv"), True),
        (replace(KNOWN, content="next month's"), False),
        (Fingerprint("rescaled", ("other columns", "scales"), "new.csv", 90), True),
        (Fingerprint("rescaled", ("columns", "other scales"), "new.csv"), True),
        (Fingerprint("rescaled", ("other columns", "scales"), "new.csv", 91), False),
        (Fingerprint("rescaled", ("other columns", "scales"), "newer.csv", 90), False),
        (Fingerprint("next month's", ("columns",), "new.csv"), False),
    ],
)
def test_contents_decide_unless_they_were_encoded_in_two_ways(other, is_same):
    assert is_same_target(KNOWN, other) == is_same_target(other, KNOWN) == is_same


def test_the_hash_that_homes_have_stored_still_matches(vectors):
    config = toys.config_for("dann", vectors)
    columns = (Column("heat", 1.5, 2.0), Column("line", categories=("a", "b")))
    model = replace(config.model, input_shape=(3,), columns=columns)
    first, second = (
        Fingerprint.of(replace(config, model=replace(model, array_columns=(ArrayColumn(x, MissingCodes()),))))
        for x in (0.0, 1.0)
    )
    stored = "305629113d313e0f2d75540dcdd5834b041f0bcd0e39039e57ab572d1135897c"
    assert first.encoding[0] == second.encoding[0] == stored
    assert first.encoding != second.encoding


def test_a_model_knows_its_target_among_files(table_model, tables, tmp_path):
    config, store = table_model.config, ArrayStore(tmp_path)
    target, other = (open_samples(tables[role], "target", config.data) for role in ("target", "test"))
    assert as_target_of(config, target, store).digest == config.data.hashes["target"]
    assert as_target_of(config, other, store) is None
