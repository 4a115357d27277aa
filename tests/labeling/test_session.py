"""A labeling session with the real model, and the journal that stores its annotations."""

import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from comet_torch import LabelOptions, label_file
from comet_torch.annotations.file_names import get_journal_path
from comet_torch.labeling.background import BackgroundTrainer
from comet_torch.labeling.session import open_session
from tests.annotations.user_actions import answer_questions, finish_session
from tests.sample_files import make_customers, read_text_frame, read_with_flags, set_csv_cells

FRAME, Y_TRUE = make_customers(60, 0)
OPTIONS = LabelOptions(ranker="rule")
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def no_background_fits(monkeypatch):
    monkeypatch.setattr(BackgroundTrainer, "_run_loop", lambda self: None)


@pytest.fixture
def source(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_open_session_truncated_journal_keeps_answers_and_later_file_edit_wins(source):
    with open_session(source, "churn", OPTIONS) as session:
        first, second = answer_questions(session, 2, Y_TRUE)
    with get_journal_path(source).open("ab") as stream:
        stream.write(b'\n{"id": 3, "ro')
    set_csv_cells(source, "churn", first, "maybe")
    with open_session(source, "churn", OPTIONS) as session:
        [third] = answer_questions(session, 1, Y_TRUE)
    with open_session(source, "churn", OPTIONS) as session:
        assert session.labels == {first: "maybe", second: Y_TRUE[second], third: Y_TRUE[third]}


def test_open_session_reads_version_1_journal_and_rejects_future_version(tmp_path):
    for name in ("v1-reviewed.csv", "v1-reviewed.csv.answers"):
        shutil.copy(STORED_DIRECTORY / name, tmp_path)
    source = tmp_path / "v1-reviewed.csv"
    with open_session(source, "churn", OPTIONS) as session:
        assert session.labels == {0: "yes", 2: "no"}
    get_journal_path(source).write_text('{"format": 4}')
    with pytest.raises(ValueError, match="upgrade"):
        label_file(source, "churn")


def test_open_session_locks_file_and_journal_inherits_its_permissions(source):
    source.chmod(0o600)
    with open_session(source, "churn", OPTIONS) as session:
        answer_questions(session, 1, Y_TRUE)
        with (
            pytest.raises(ValueError, match="another command"),
            open_session(source, "churn", OPTIONS),
        ):
            pass
    assert get_journal_path(source).stat().st_mode & 0o777 == 0o600


def test_session_alternating_with_spreadsheet_edits_keeps_all_labels(source):
    before = source.read_bytes()
    with open_session(source, "churn", OPTIONS) as session:
        rows = answer_questions(session, 20, Y_TRUE)
        summary = finish_session(session)
    output = Path(summary.output)
    cells = read_text_frame(output)
    assert source.read_bytes() == before
    assert cells["churn"][rows].tolist() == Y_TRUE[rows].tolist()
    assert (cells["churn"] != "").sum() == (cells["comet_review"] == "sampled").sum() == 20
    command_summary = label_file(source, "churn", LabelOptions(ranker="rule", force=True))
    assert_frame_equal(read_text_frame(command_summary.output), cells)

    second = label_file(output, "churn", LabelOptions(sample=2, ranker="rule"))
    with open_session(Path(second.output), "churn", OPTIONS) as session:
        assert sorted(row + 2 for row in answer_questions(session, 2, Y_TRUE)) == second.sample_rows

    unused_row = next(
        row for row in range(60) if row not in rows and row + 2 not in second.sample_rows
    )
    set_csv_cells(output, "churn", unused_row, "typed")
    with open_session(source, "churn", OPTIONS) as session:
        summary = finish_session(session)
    cells = read_text_frame(summary.output)["churn"]
    assert cells[unused_row] == "typed" and (cells != "").sum() == 20 + 2 + 1


@pytest.mark.parametrize("n_labeled", [0, 4])
@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [
        ("xlsx", object),
        ("jsonl", object),
        ("parquet", "Int8"),
        ("parquet", "category"),
        ("parquet", float),
    ],
)
def test_write_run_typed_file_stores_labels_in_target_dtype(tmp_path, suffix, dtype, n_labeled):
    frame, y_true = make_customers(30, n_labeled, (7, 7))
    frame, path = frame.astype({"churn": dtype, "joined": str}), tmp_path / f"t.{suffix}"
    format_name = {"xlsx": "excel", "jsonl": "json"}.get(suffix, suffix)
    lines = {"lines": True, "orient": "records"} if suffix == "jsonl" else {}
    getattr(frame, f"to_{format_name}")(path, index=False, **lines)
    with open_session(path, "churn", OPTIONS) as session:
        rows = answer_questions(session, 3, y_true.astype(str))
        summary = finish_session(session)
    output = getattr(pd, f"read_{format_name}")(summary.output, **lines)
    assert output["churn"].dropna().astype(int).to_dict() == dict.fromkeys(
        [*range(n_labeled), *rows], 7
    )


@pytest.mark.parametrize("row", [0, 1])
def test_annotate_row_in_merged_target_cell_changes_only_that_row(tmp_path, row):
    workbook = openpyxl.Workbook()
    for line in [["x", "churn"], [1, "a"], [2], [3], [4, "a"], [5], [6]]:
        workbook.active.append(line)
    for area in ["B2:B4", "B5:B6"]:
        workbook.active.merge_cells(area)
    workbook.save(tmp_path / "t.xlsx")
    with open_session(tmp_path / "t.xlsx", "churn", OPTIONS) as session:
        session.annotate_row(row, "b", previous_label="a")
        summary = finish_session(session)
    output = Path(summary.output)
    assert read_with_flags(output).y.dropna().tolist() == [
        "b" if index == row else "a" for index in range(5)
    ]
    assert list(map(str, openpyxl.load_workbook(output).active.merged_cells)) == ["B5:B6"]


def test_annotate_row_ascii_file_stores_any_class_as_utf_8(tmp_path):
    (tmp_path / "t.csv").write_text("x,churn\n1,\n2,\n3,\n")
    with open_session(tmp_path / "t.csv", "churn", OPTIONS) as session:
        session.annotate_row(1, "日本")
        summary = finish_session(session)
    assert pd.read_csv(summary.output)["churn"][1] == "日本"


def test_annotate_row_class_that_file_cannot_store_raises(tmp_path):
    make_customers(30, 4, (0, 1))[0].astype({"churn": "Int8"}).to_parquet(tmp_path / "t.parquet")
    FRAME.to_csv(tmp_path / "t.csv", index=False, encoding="cp1252")
    for name, label, message in [
        ("t.parquet", "maybe", "int8"),
        ("t.csv", "日本", "encoding"),
        ("t.csv", "N/A", "no label"),
    ]:
        with (
            open_session(tmp_path / name, "churn", OPTIONS) as session,
            pytest.raises(ValueError, match=message),
        ):
            session.annotate_row(10, label)


def test_annotate_row_repeating_undone_label_is_saved(source):
    with open_session(source, "churn", OPTIONS) as session:
        session.annotate_row(3, "no")
        session.annotate_row(3, "yes", "no")
        for _ in range(2):
            session.undo(session.last_change.id)
        session.annotate_row(3, "yes")
    with open_session(source, "churn", OPTIONS) as session:
        assert session.store.labels[3].name == "yes"


def test_first_label_of_class_with_no_rows_left_is_kept_in_output(source):
    options = LabelOptions(ranker="rule", codebook=["no", "yes", "maybe"])
    with open_session(source, "churn", options) as session:
        session.annotate_row(row := session.get_question().row, "maybe")
        session.annotate_row(row, "no", "maybe")
        output = Path(finish_session(session).output)
    get_journal_path(source).unlink()
    with open_session(output, "churn", OPTIONS) as session:
        assert session.store.labels[row].first_name == "maybe"
