"""Labels follow their rows' content when a counter column is filled down again."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch.annotations.loading import load_annotations
from comet_torch.io.options import ReadOptions
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    edit_table,
    open_review_session,
    run_labeling,
)
from tests.sample_files import read_text_frame, set_csv_cells

pytestmark = pytest.mark.usefixtures("fits")
ROW_COUNT = 200
LABELED_ROWS = [*range(3, 190, 11), 186, 187, 196, 198]


def get_label(row):
    return f"c{row % 7}"


def count_labeled_texts(table, labels):
    return Counter((table["text"][row], label) for row, label in labels.items())


def create_table(content):
    """Return a table whose index is each row's true identity."""
    rng = np.random.default_rng(0)
    words = rng.choice(["late", "parcel", "refund", "login", "broken", "bill"], (ROW_COUNT, 8))
    table = pd.DataFrame({"text": [" ".join(row) for row in words]})
    if content == "some duplicates":
        table.loc[rng.random(ROW_COUNT) < 0.3, "text"] = "thank you"
    elif content == "only duplicates":
        table["text"] = words[:, 0]
    elif content == "several columns":
        table["fee"] = rng.uniform(5, 50, ROW_COUNT).round(1)
        table["plan"] = rng.choice(["basic", "plus", "pro"], ROW_COUNT)
    return table


def renumber(table, number_format="{}"):
    table = table.drop(columns="no", errors="ignore")
    table.insert(0, "no", [number_format.format(index + 1) for index in range(len(table))])
    return table


def save_table(table, path=INPUT_PATH):
    writers = {".xlsx": table.to_excel, ".parquet": table.to_parquet, ".csv": table.to_csv}
    writers[Path(path).suffix](path, index=False)


def label_rows(table, storage, path=INPUT_PATH):
    """Give each of LABELED_ROWS its label, on the page or in the output."""
    save_table(table.assign(y=None), path)
    if storage == "journal":
        with open_review_session(path) as session:
            session.annotate_rows({row: get_label(row) for row in LABELED_ROWS}, {})
    else:
        run_labeling(path, sample=1)
        set_csv_cells(FIRST_OUTPUT, "y", LABELED_ROWS, [get_label(row) for row in LABELED_ROWS])


def read_labels(table, path=INPUT_PATH):
    """Save `table`, and return its labels by true identity, and the warnings."""
    save_table(table.assign(y=None), path)
    store = load_annotations(Path(path), "y", ReadOptions())
    assert not store.conflicts
    labels = {table.index[row]: label.name for row, label in store.labels.items()}
    return labels, " ".join(store.warnings)


def get_expected_labels(table):
    return {row: get_label(row) for row in LABELED_ROWS if row in table.index}


def insert_row(table, index):
    new = table[:1].assign(text="a new row").set_axis([-1])
    return pd.concat([table[:index], new, table[index:]])


TRANSFORMS = {
    "insert first": lambda table: insert_row(table, 0),
    "insert late": lambda table: insert_row(table, 180),
    "insert before the last label": lambda table: insert_row(table, 198),
    "delete": lambda table: table.drop(index=[40, 41, 170]),
    "delete and insert": lambda table: insert_row(table.drop(index=180), 189),
    "delete labeled": lambda table: table.drop(index=198),
    "delete most": lambda table: table.drop(index=range(30, 170)),
    "sort": lambda table: table.sort_values("text", kind="stable"),
}


@pytest.mark.parametrize("storage", ["journal", "output"])
@pytest.mark.parametrize("content", ["text", "some duplicates", "several columns"])
def test_load_annotations_renumbered_counter_keeps_labels_on_their_rows(storage, content):
    table = create_table(content)
    label_rows(renumber(table), storage)
    for name, transform in TRANSFORMS.items():
        changed = renumber(transform(table))
        labels, warning = read_labels(changed)
        expected = get_expected_labels(changed)
        if content == "some duplicates" and name in ("delete labeled", "delete most"):
            # Nothing shows which of several equal rows were deleted.
            assert count_labeled_texts(changed, labels) <= count_labeled_texts(
                table, get_expected_labels(table)
            )
            continue
        assert labels == expected, name
        assert ("Not used" in warning) == (len(expected) < len(LABELED_ROWS)), name


@pytest.mark.parametrize("storage", ["journal", "output"])
def test_load_annotations_renumbered_counter_beside_repeated_text_keeps_labels_on_their_text(
    storage,
):
    table = create_table("only duplicates")
    label_rows(renumber(table), storage)
    for name, transform in TRANSFORMS.items():
        changed = renumber(transform(table))
        labels, _ = read_labels(changed)
        assert count_labeled_texts(changed, labels) <= count_labeled_texts(
            table, get_expected_labels(table)
        ), name
        if name.startswith(("insert", "sort")):
            assert labels == get_expected_labels(changed), name


@pytest.mark.parametrize("number_format", ["{}", "T-{:04d}", "Case {}", "{}0"])
@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_load_annotations_any_counter_style_follows_the_text(number_format, path):
    table = create_table("text")
    label_rows(renumber(table, number_format), "journal", path)
    changed = renumber(insert_row(table.drop(index=187), 170), number_format)
    assert read_labels(changed, path)[0] == get_expected_labels(changed)


@pytest.mark.parametrize("storage", ["journal", "output"])
def test_load_annotations_renumbered_and_edited_row_is_found_by_other_cells(storage):
    table = create_table("several columns")
    label_rows(renumber(table), storage)
    changed = renumber(insert_row(table, 100))
    changed.loc[186, "plan"] = "edited"
    assert read_labels(changed)[0] == get_expected_labels(changed)
    changed["fee"] += 0.05
    changed.loc[186, "plan"] = table["plan"][186]
    assert read_labels(changed)[0] == get_expected_labels(changed)


@pytest.mark.parametrize("storage", ["journal", "output"])
def test_load_annotations_edited_text_follows_its_number_unless_renumbered(storage):
    table = renumber(create_table("text"))
    label_rows(table, storage)
    table.loc[[186, 187, 198], "text"] += " and more"
    assert read_labels(table) == (get_expected_labels(table), "")
    labels, warning = read_labels(renumber(insert_row(table, 180)))
    assert labels == get_expected_labels(table.drop(index=[186, 187, 198]))
    assert "Not used: 3" in warning


@pytest.mark.parametrize("storage", ["journal", "output"])
def test_load_annotations_other_texts_under_the_same_numbers_get_no_label(storage):
    table = renumber(create_table("text"))
    label_rows(table, storage)
    assert read_labels(table.assign(text="next month: " + table["text"]))[0] == {}


@pytest.mark.parametrize("content", ["text", "some duplicates"])
def test_load_annotations_journal_of_version_2_survives_renumbering(content):
    table, journal = create_table(content), Path("t.csv.answers")
    label_rows(renumber(table), "journal")

    def drop_new_fields(record):
        new_fields = {"content_rank", "content_count", "excerpt", "last_row"}
        fields = {name: value for name, value in record.items() if name not in new_fields}
        return fields | {"format": 2} if "format" in record else fields

    texts = filter(None, journal.read_text().splitlines())
    records = (json.loads(text, object_hook=drop_new_fields) for text in texts)
    journal.write_text("\n".join(map(json.dumps, records)))
    changed = renumber(insert_row(table, 170))
    labels, warning = read_labels(changed)
    assert count_labeled_texts(table, labels) == count_labeled_texts(
        table, get_expected_labels(table)
    )
    assert not warning


def test_load_annotations_journal_of_several_numberings_keeps_every_label():
    table = create_table("some duplicates")[:50]
    expected = {}
    for step in range(3):
        table = renumber(insert_row(table, 0).rename(index={-1: -2 - step}))
        table.loc[-2 - step, "text"] = f"inserted at step {step}"
        save_table(table.assign(y=None))
        rows = {row: get_label(row) for row in range(step, 50, 5)}
        with open_review_session() as session:
            session.annotate_rows({table.index.get_loc(row): y for row, y in rows.items()}, {})
        expected |= rows
    assert read_labels(table) == (expected, "")


def test_load_annotations_joined_and_renumbered_copies_count_each_row_once():
    label_rows(renumber(create_table("text")), "output")
    edit_table(FIRST_OUTPUT, lambda cells: renumber(pd.concat([cells, cells])))
    assert len(load_annotations(Path(FIRST_OUTPUT), "y", ReadOptions()).labels) == len(LABELED_ROWS)


@pytest.mark.parametrize("storage", ["journal", "output"])
def test_load_annotations_unmatched_label_after_a_sort_is_described_by_its_cells(storage):
    table = renumber(create_table("several columns"))
    label_rows(table, storage)
    _, warning = read_labels(table.drop(index=3).sort_values("fee"))
    assert f"line 5 (c3) [no '4', text '{table['text'][3][:30]}" in warning


def test_journal_ignored_column_is_neither_stored_nor_named():
    table = renumber(create_table("several columns")).assign(y=None)
    save_table(table)
    with open_review_session(ignore=["text"]) as session:
        session.annotate_row(3, "c3")
    assert table["text"][3][:10] not in Path("t.csv.answers").read_text()
    read_text_frame(INPUT_PATH).drop(index=3).to_csv(INPUT_PATH, index=False)
    [warning] = load_annotations(Path(INPUT_PATH), "y", ReadOptions(ignore=["plan"])).warnings
    assert f"[no '4', fee '{table['fee'][3]}']" in warning
