"""Labels in lists, as Label Studio and doccano export them."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from comet_torch.io.input_table import build_table
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import read_raw_table
from tests.sample_files import get_output_labels, read_with_flags, write_table

SUFFIXES = [".csv", ".xlsx", ".jsonl", ".parquet"]


def save_target(path, cells):
    frame = pd.DataFrame({"x": range(len(cells)), "churn": pd.Series(cells, dtype=object)})
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        format_name = {".csv": "csv", ".xlsx": "excel", ".parquet": "parquet"}[path.suffix]
        getattr(frame, f"to_{format_name}")(path, index=False)
    return path


def load_column(path, name):
    if path.suffix == ".jsonl":
        return [json.loads(line)[name] for line in path.read_text().splitlines()]
    if path.suffix == ".parquet":
        return pq.read_table(path)[name].to_pylist()
    return (pd.read_csv if path.suffix == ".csv" else pd.read_excel)(path)[name].tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("first", "second", "third"), [("billing", "it's, late", "new"), (1, 2, 3)]
)
def test_label_list_with_one_item_is_read_plain_and_written_as_list(
    tmp_path, suffix, first, second, third
):
    table = read_with_flags(
        save_target(tmp_path / f"t{suffix}", [[first], [second], [], [], [first]])
    )
    assert table.y.fillna("-").tolist() == [str(first), str(second), "-", "-", str(first)]
    table = table.with_labels({2: str(third), 4: str(second)})
    with (output := tmp_path / f"out{suffix}").open("wb") as stream:
        table.write(stream, {"new": get_output_labels(table)}, table.labels.classes)
    expected = [[first], [second], [third], [], [second]]
    is_typed = suffix in (".jsonl", ".parquet")
    assert load_column(output, "churn") == (expected if is_typed else list(map(str, expected)))
    assert not is_typed or load_column(output, "new") == [first, second, third, None, second]
    assert read_with_flags(output).y.equals(table.y)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_label_list_with_several_items_raises_with_row(tmp_path, suffix):
    row_number = 2 if suffix in (".jsonl", ".parquet") else 3
    with pytest.raises(
        ValueError, match=rf"(row|line) {row_number} has several labels \('a', 'b'\)"
    ):
        read_with_flags(save_target(tmp_path / f"t{suffix}", [["a"], ["a", "b"], []]))


@pytest.mark.parametrize("cell", ["['a' 'b']", '["a","b"]', '{"choices": ["a", "b"]}'])
def test_label_list_with_several_items_in_any_syntax_raises(tmp_path, cell):
    with pytest.raises(ValueError, match="line 4 has several labels"):
        read_with_flags(save_target(tmp_path / "t.csv", ["a", "b", cell]))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_label_list_with_nested_lists_raises(tmp_path, suffix):
    with pytest.raises(ValueError, match=r"lists of lists \((row|line) [23]\)"):
        read_with_flags(save_target(tmp_path / f"t{suffix}", [[], [[0, 5]]]))


def test_read_table_with_joined_labels_adds_note(tmp_path):
    assert (
        "several labels"
        in read_with_flags(save_target(tmp_path / "t.csv", ["a", "b", "b#a"])).notes[0]
    )


def test_read_table_with_bracketed_class_names_keeps_them(tmp_path):
    names = ["(10,20]", "[0,10]", "[other]"]
    assert read_with_flags(save_target(tmp_path / "t.csv", names)).y.tolist() == names
    path = save_target(tmp_path / "t.csv", ["[1]", "x"])
    assert read_with_flags(path, "--class", "[1]").y.tolist() == ["[1]", "x"]


@pytest.mark.parametrize("item_type", [pa.null(), pa.int64(), pa.string()])
def test_write_with_only_empty_lists_stores_first_label(tmp_path, item_type):
    lists = pa.array([[], [], None], pa.list_(item_type))
    pq.write_table(pa.table({"x": [1, 2, 3], "churn": lists}), tmp_path / "t.parquet")
    table = build_table(read_raw_table(tmp_path / "t.parquet", "churn", ReadOptions()))
    write_table(table.with_labels({0: "a"}), tmp_path / "out.parquet", {})
    assert load_column(tmp_path / "out.parquet", "churn") == [["a"], [], None]
