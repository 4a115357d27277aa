"""The fields of nested records are columns called `parent.child`, and stay nested in the output."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from comet_torch import Labeler
from comet_torch.annotations.loading import load_annotations
from comet_torch.io.formats import read_chunks
from comet_torch.io.nested_fields import MAX_FIELD_COUNT
from comet_torch.io.options import ReadOptions
from tests.sample_files import read_with_flags, write_table

STORED = Path(__file__).parents[1] / "stored"
ROWS = [
    {
        "id": 1,
        "data": {"text": "late", "meta": {"size": 3, "tags": ["x"]}, "topic": "a"},
        "churn": "a",
    },
    {
        "id": 2,
        "data": {"text": "lost", "meta": {"size": 5, "tags": []}, "topic": "b"},
        "churn": "b",
    },
    {"id": 3, "data": None, "churn": None},
]
FIELDS = ["data.text", "data.meta.size", "data.topic"]


@pytest.fixture(params=[".jsonl", ".parquet"])
def path(request, tmp_path):
    return save_rows(tmp_path / f"t{request.param}", ROWS)


def save_rows(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def load_rows(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return list(map(json.loads, path.read_text().splitlines()))


def test_read_table_with_nested_fields_reads_them_and_keeps_nesting(path):
    table = read_with_flags(path)
    assert list(table.features) == ["id", *FIELDS]
    assert table.features["data.text"][:2].tolist() == ["late", "lost"]
    assert table.features["data.meta.size"][:2].tolist() == [3, 5]
    assert table.excluded_columns == {"data.meta.tags": "nested"}
    write_table(table, output := path.with_stem("output"), {"new": pa.repeat("v", 3)})
    assert load_rows(output) == [row | {"new": "v"} for row in ROWS]


def test_read_chunks_with_nested_fields_reads_them(path):
    (chunk,) = read_chunks(path, "data.text", ReadOptions(), 1000)
    assert chunk.columns[chunk.header.index("data.text")].to_pylist()[:2] == ["late", "lost"]


@pytest.mark.parametrize(
    ("options", "expected_names", "expected_kinds"),
    [
        ("--ignore data", [], {}),
        ("--ignore data.meta", ["data.text", "data.topic"], {}),
        ("--ignore data.text", FIELDS[1:], {}),
        ("--ignore data --kind data.text=text", ["data.text"], {"data.text": "text"}),
        (
            "--kind data.text=text --kind data=nominal",
            FIELDS,
            dict.fromkeys(FIELDS, "nominal") | {"data.text": "text"},
        ),
    ],
)
def test_read_table_with_option_for_parent_or_child_applies_it(
    path, options, expected_names, expected_kinds
):
    table = read_with_flags(path, *options.split())
    assert (list(table.features)[1:], table.rules.kinds) == (expected_names, expected_kinds)
    cell = pa.repeat(table.raw.options.to_cell(), 3)
    write_table(table, output := path.with_stem("output"), {"comet_options": cell})
    assert list(read_with_flags(output).features)[1:] == expected_names


def test_write_with_nested_target_sets_label_in_record(path):
    table = read_with_flags(path, target="data.topic").with_labels({0: "b", 2: "c"})
    write_table(table, output := path.with_stem("output"), {})
    rows = load_rows(output)
    assert [row["data"]["topic"] for row in rows] == ["b", "b", "c"]
    assert rows[1] == ROWS[1]


@pytest.mark.parametrize("is_frame", [False, True])
def test_labeler_with_nested_fields_shows_them_in_question(path, is_frame, fake_fitter):
    rows = [{"data": {"text": f"text {i}", "secret": "s"}} for i in range(30)]
    table = pd.DataFrame(rows) if is_frame else save_rows(path, rows)
    with Labeler(table, "y", ignore=["data.secret"], embeddings=None) as labeler:
        question = labeler.next()
    assert question.cells == {"data.text": f"text {question.row}"}


def test_read_table_with_only_lists_and_mappings_names_them(path):
    counts = {f"word{i}": i for i in range(MAX_FIELD_COUNT + 1)}
    save_rows(path, [{"tags": ["x"], "counts": counts, "churn": label} for label in "ab"])
    with pytest.raises(ValueError, match=r"left out are 'tags' \(nested\), 'counts' \(nested\)"):
        read_with_flags(path)


@pytest.mark.parametrize(
    "names",
    [
        ["v3-nested.jsonl", "v3-nested.jsonl.answers"],
        ["v3-nested.jsonl", "v3-nested.labeled.jsonl"],
        ["v3-nested.labeled.jsonl", "v3-nested.jsonl", "v3-nested.jsonl.answers"],
        ["v3-escaped.xlsx", "v3-escaped.xlsx.answers"],
    ],
)
def test_annotations_of_release_0_3_are_matched_to_their_rows(tmp_path, names):
    """That release read neither `data.text` nor the escapes, which alone distinguish these rows."""
    for name in names:
        shutil.copy(STORED / name, tmp_path)
    store = load_annotations(tmp_path / names[0], "y", ReadOptions(), allow_new_target=True)
    expected = {2: "delivery", 5: "billing", 8: "delivery", 13: "billing"}
    assert (store.table.y.dropna().to_dict(), store.warnings) == (expected, [])
