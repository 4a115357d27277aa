"""A parsed value depends on neither the order of the rows nor the boundaries of the chunks."""

from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from comet_torch import load_model
from comet_torch.models.distilled.columns import ColumnParser, SavedColumn
from comet_torch.models.distilled.serialization import write_model
from comet_torch.models.distilled.value_parsing import FileConventions
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.parsing import ValueFormat
from tests.sample_files import make_customers, read_text_frame

COMMA, POINT = ValueFormat("number", convention=","), ValueFormat("number", convention=".")
SEMICOLON_FILE, COMMA_FILE = FileConventions(), FileConventions(format_decimal=".")
CELLS = {
    "number": ["7", "1,125", "1.125", "0,5", "0.5", "1.234.567", "5 kg", "3 g", "1:30", "x", ""],
    "date": ["01/02/2024", "13/01/2024", "01/13/2024", "2024-03-04", "x", ""],
}


def parse_cells(cells, value_format=None, conventions=SEMICOLON_FILE, kind="number", chunk_size=1):
    """Return the first number of each cell, for a date its day since 1970."""
    parser = ColumnParser([SavedColumn("x", 0, kind, value_format)], ColumnRules(), conventions)
    frame = pd.DataFrame({"x": cells})
    for _ in range(2):
        chunks = [
            parser.parse(frame[start : start + chunk_size])
            for start in range(0, len(frame), chunk_size)
        ]
        if not parser.restart():
            return [value for chunk in chunks for value in chunk.numbers[:, 0].tolist()]
    pytest.fail("A second pass must settle every choice.")


@pytest.mark.parametrize(
    ("cells", "value_format", "conventions", "expected"),
    [
        (["7", "1,125", "0,5"], None, SEMICOLON_FILE, 1.125),
        (["7", "1,125", "0,5"], POINT, SEMICOLON_FILE, 1.125),
        (["7", "1,125"], COMMA, SEMICOLON_FILE, 1.125),
        (["7", "1,125"], POINT, SEMICOLON_FILE, 1125),
        (["7", "1,125"], None, COMMA_FILE, 1125),
        (["7", "1,125"], POINT, FileConventions(decimal=","), 1.125),
        (["7", "1,125"], COMMA, None, 1.125),
        (["7", "5 kg"], None, COMMA_FILE, 5),
        (["7", "0 days 00:01:30"], None, COMMA_FILE, 90),
    ],
)
def test_parse_ambiguous_cell_follows_detected_then_stored_convention(
    cells, value_format, conventions, expected
):
    assert parse_cells(cells, value_format, conventions)[1] == expected


@pytest.mark.parametrize(
    ("cells", "value_format", "conventions"),
    [
        (["7", "1,125"], None, SEMICOLON_FILE),
        (["7", "1,125", "0,5", "0.5"], COMMA, SEMICOLON_FILE),
        (["7", "1.125"], COMMA, COMMA_FILE),
        (["7", "1,125", "0,5"], POINT, None),
    ],
)
def test_parse_contradiction_or_no_evidence_raises(cells, value_format, conventions):
    with pytest.raises(ValueError, match=r"'1[.,]125' on row 1 can be read in two ways"):
        parse_cells(cells, value_format, conventions)


@pytest.mark.parametrize("kind", list(CELLS))
@pytest.mark.parametrize("conventions", [SEMICOLON_FILE, COMMA_FILE, None])
@given(data=st.data())
def test_parse_any_order_and_chunk_size_gives_equal_values(kind, conventions, data):
    cells = data.draw(st.lists(st.sampled_from(CELLS[kind]), min_size=1, max_size=4))
    stored_format = COMMA if kind == "number" else ValueFormat("date", convention="day-first")
    value_format = data.draw(st.sampled_from([None, stored_format]))
    try:
        expected = parse_cells(cells, value_format, conventions, kind, chunk_size=len(cells))
    except ValueError:
        with pytest.raises(ValueError, match=r"two ways|was learnt as"):
            parse_cells(cells[::-1], value_format, conventions, kind)
    else:
        assert_array_equal(
            parse_cells(cells[::-1], value_format, conventions, kind)[::-1], expected
        )


@pytest.mark.parametrize("value_format", [None, POINT, COMMA])
def test_predict_decimal_comma_in_a_later_chunk_applies_to_every_row(
    run_predict, model_path, tmp_path, value_format
):
    model = load_model(model_path)
    columns = [
        replace(c, value_format=value_format) if c.name == "change" else c for c in model.columns
    ]
    write_model(new_model_path := tmp_path / "model.comet", lambda: replace(model, columns=columns))
    frame = (
        make_customers()[0].iloc[[0] * 1000].drop(columns="churn").assign(amount=2800, change="-1")
    )
    frame.iloc[[400, 999], frame.columns.get_loc("change")] = ["1,125", "0,5"]
    frame.to_csv(path := tmp_path / "new.csv", sep=";", index=False)
    output = pd.read_csv(run_predict(path, model=new_model_path)["output"], sep=";", decimal=",")
    expected = model.predict_proba(frame[:1].assign(change=1.125)).max()
    assert output["comet_confidence"][400] == pytest.approx(expected, abs=0.0011)


def test_predict_date_order_in_a_later_chunk_applies_to_every_row(run_predict, tmp_path):
    frame = (
        make_customers()[0].iloc[[0] * 1000].assign(joined=["02/05/2023"] * 999 + ["13/01/2023"])
    )
    frame.to_csv(tmp_path / "forward.csv", index=False)
    frame[::-1].to_csv(tmp_path / "backward.csv", index=False)
    forward, backward = (
        read_text_frame(run_predict(tmp_path / f"{name}.csv")["output"])
        for name in ("forward", "backward")
    )
    assert_array_equal(forward, backward[::-1])
