"""Whole workflows through the `label` command: from no labels to next month's file."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.sample_files import (
    make_customers,
    read_error_line,
    read_text_frame,
    run_label_command,
    set_csv_cells,
)

pytestmark = pytest.mark.slow
FRAME, Y_TRUE = make_customers(400, 100)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """A function that runs `label --json`, and returns its summary."""

    def run(path, *options):
        assert run_label_command(path, "--json", *options) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run


def label_marked_rows(summary):
    rows = read_text_frame(summary["output"]).query("comet_review in ['sample', 'review']").index
    set_csv_cells(summary["output"], "churn", rows, Y_TRUE[rows])
    return summary["output"]


def test_label_from_no_labels_through_review_to_second_file(run):
    FRAME.drop(columns="churn").to_csv("may.csv", index=False)
    first = run("may.csv", "--sample", 60)
    assert (first["accuracy"], len(first["sample_rows"])) == (None, 60)
    second = run(label_marked_rows(first), "--review", 20)
    assert (second["accuracy"]["n"], len(second["review_rows"])) == (60, 20)
    third = run(label_marked_rows(second), "--min-accuracy", 0.9, "--probabilities", "--explain")
    assert (third["accuracy"]["n"], third["n_reviewed"]) == (60, 20)
    assert [step["n_labels"] for step in third["progress"]] == [60, 80]
    assert set(third["per_class"]) == set(third["confusion"]) == {"yes", "no"}
    kept = pd.read_csv(third["output"]).query("comet_source in ['predicted', 'co-training']")
    assert len(kept) > 100 and (kept["comet_label"] == Y_TRUE[kept.index]).mean() >= 0.9
    assert kept["comet_reason"].str.contains("amount is|change is").mean() > 0.9
    assert ((kept["comet_proba_yes"] > 0.5) == (kept["comet_label"] == "yes")).all()

    june = FRAME[::-1].drop(columns=["churn", "city"]).rename(columns=str.upper).iloc[:, ::-1]
    june.assign(VISITS=june["VISITS"] + 4000, extra=1.5).to_parquet("june.parquet", index=False)
    last = run("june.parquet", "--learn-from", third["output"])
    assert (pd.read_parquet(last["output"])["comet_label"] == Y_TRUE[::-1]).mean() > 0.75
    assert list(last["learnt_from"].values()) == [80]
    assert (last["columns_drifted"], list(last["columns_left_out"])) == (["VISITS"], ["extra"])
    assert any("lacks 'city'" in note for note in last["notes"])
    assert last["accuracy"] is None and not last["sample_rows"] and "--sample" in last["next_step"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_label_new_target_is_added_in_any_format(run, suffix):
    frame, path = FRAME.drop(columns="churn").astype({"joined": str}), f"t.{suffix}"
    format_name = {"xlsx": "excel", "jsonl": "json"}.get(suffix, suffix)
    lines = {"lines": True, "orient": "records"} if suffix == "jsonl" else {}
    getattr(frame, f"to_{format_name}")(path, index=False, **lines)
    output = getattr(pd, f"read_{format_name}")(run(path, "--review", 7)["output"], **lines)
    assert list(output)[:6] == list(FRAME)
    assert output["churn"].replace("", None).isna().all() and output["comet_label"].isna().all()
    assert (output["comet_review"] == "sample").sum() == 7


def test_label_new_target_is_added_below_title_or_beside_single_column(run):
    Path("t.csv").write_text("Our reviews\n;Rating\nnote;stars\n" + "good, really;5\nbad;1\n" * 9)
    Path("u.csv").write_text("note\n" + "".join(f'"fine, thanks, {n}"\n' for n in range(9)))
    assert (
        Path(run("t.csv", "--sample", 2)["output"])
        .read_text()
        .splitlines()[2]
        .startswith("note;stars;churn;")
    )
    assert list(read_text_frame(run("u.csv", "--sample", 2)["output"]))[:2] == ["note", "churn"]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, [], "--sample 40 (at random) or --review"),
        (["yes", None] * 200, [], "only one class, 'yes'. To be given rows"),
        (None, ["--sample", 5, "--target", "chrun"], "did you mean 'churn'"),
        (None, ["--sample", 5, "--target", "chum"], "did you mean 'churn'"),
        ("TBD", ["--sample", 5], "--unlabeled TBD"),
        (FRAME["churn"], ["--min-accuracy", 95], "above 0 and below 1, got 95"),
        (FRAME["churn"], ["--class-weight", "maybe=2"], "'maybe', but the classes"),
        (None, ["--learn-from", "other.csv"], "none of its columns"),
        (None, ["--learn-from", "old.csv", "-o", "old.csv", "--force"], "never changed"),
    ],
)
def test_label_impossible_request_error_names_cause(capsys, labels, options, message):
    FRAME.assign(churn=labels).to_csv("t.csv", index=False)
    FRAME.to_csv("old.csv", index=False)
    FRAME[["amount", "churn"]].rename(columns={"amount": "z"}).to_csv("other.csv", index=False)
    assert run_label_command("t.csv", *options) == 1
    assert message in read_error_line(capsys)


def test_label_review_with_one_class_selects_novel_rows(run):
    outlier_mask = np.arange(400) >= 392
    frame = FRAME.assign(
        change=FRAME["change"] + 15 * outlier_mask, churn=["no"] * 30 + [None] * 370
    )
    frame.to_csv("t.csv", index=False)
    assert max(run("t.csv", "--review", 25)["review_rows"]) - 2 >= 392


def test_label_biased_labels_request_replacement_sample(run):
    order = FRAME["visits"].argsort()
    FRAME.assign(churn=pd.Series(Y_TRUE).where(FRAME.index.isin(order[:100]))).to_csv(
        "t.csv", index=False
    )
    first = run("t.csv", "--min-accuracy", 0.8)
    assert first["accuracy"] is None and "'visits'" in first["accuracy_note"]
    assert not any(first["added"].values())
    second = run(label_marked_rows(first))
    assert second["accuracy"]["n"] == 40 and not second["sample_rows"]


def test_label_copied_predictions_are_kept_but_neither_trained_on_nor_evaluated(run):
    FRAME.to_csv("t.csv", index=False)
    first = run("t.csv")
    cells = pd.read_csv(first["output"])
    confident = cells.query("0.95 < comet_confidence < 1")
    set_csv_cells(first["output"], "churn", confident.index, confident["comet_label"])
    second = run(first["output"], "--sample", 40)
    assert second["accuracy"] is None and second["n_copied"] == len(confident) > 50
    assert second["progress"][-1]["n_labels"] == 100
    assert (pd.read_csv(second["output"])["comet_source"][confident.index] == "given").all()
    third = run(label_marked_rows(second))
    assert (third["accuracy"]["n"], third["n_copied"]) == (40, len(confident))
    assert list(
        run("t.csv", "--learn-from", third["output"], "-o", "u.csv")["learnt_from"].values()
    ) == [140]


def test_label_confirmed_issue_is_not_repeated_and_selected_rows_are_not_evaluated(run):
    frame = FRAME.copy()
    frame.loc[0, ["amount", "change", "churn"]] = [1400.0, -2.0, "yes"]
    frame.to_csv("t.csv", index=False)
    first = run("t.csv")
    assert (
        2 in first["doubtful_rows"]
        and read_text_frame(first["output"])["comet_doubt"][0] == "looks wrong"
    )
    set_csv_cells(first["output"], "comet_doubt", 0, "OK")
    set_csv_cells(first["output"], "churn", [200, 201], Y_TRUE[[200, 201]])
    third = run(run(first["output"])["output"])
    assert list(read_text_frame(third["output"])["comet_review"][[200, 201]]) == ["checked"] * 2
    assert 2 not in third["doubtful_rows"] and third["accuracy"]["n"] == 100


def test_label_formula_like_classes_are_escaped_and_round_trip(run):
    frame, _ = make_customers(200, 80, ("=1+1", "-1", "@home", "+ more"))
    frame.to_csv("t.csv", index=False)
    first = run("t.csv")
    cells = read_text_frame(first["output"])
    assert set(cells["comet_label"]) == {"'=1+1", "-1", "'@home", "'+ more"}
    assert cells["churn"].equals(read_text_frame("t.csv")["churn"])
    set_csv_cells(first["output"], "churn", 100, "'=1+1")
    assert run(first["output"])["given"] == first["given"] | {"=1+1": 21}


def test_label_workbook_after_several_runs_has_one_drop_down_highlight_and_filter(run):
    FRAME.to_excel("t.xlsx", index=False)
    run("t.xlsx", "--review", 5)
    rerun = run("t.xlsx", "--review", 5, "--force")
    assert not rerun["notes"]
    sheet = openpyxl.load_workbook(run(rerun["output"], "--probabilities")["output"]).active
    [rule], [block] = sheet.data_validations.dataValidation, sheet.conditional_formatting
    assert (rule.formula1, str(rule.sqref)) == ('"no,yes"', "F2:F401")
    review_column = next(cell.column_letter for cell in sheet[1] if cell.value == "comet_review")
    assert block.rules[0].formula == [f'OR(${review_column}2="review",${review_column}2="sample")']
    assert block.rules[0].dxf.fill.bgColor.rgb == "FFFFF2CB"
    assert sheet.auto_filter.ref == sheet.dimensions


def test_label_workbook_drop_down_of_special_names_uses_hidden_sheet(run):
    make_customers(classes=("@home", "salt, pepper"))[0].to_excel("t.xlsx", index=False)
    run("t.xlsx")
    rerun = run("t.xlsx", "--force")
    assert not rerun["notes"]
    openpyxl.load_workbook(rerun["output"]).save("saved.xlsx")
    workbook = openpyxl.load_workbook(run("saved.xlsx")["output"])
    [rule], (_, class_sheet) = workbook.active.data_validations.dataValidation, workbook.worksheets
    assert (rule.formula1, class_sheet.sheet_state) == ("comet_classes!$A$1:$A$2", "hidden")
    assert [(cell.value, cell.data_type) for cell in class_sheet["A"]] == [
        ("@home", "s"),
        ("salt, pepper", "s"),
    ]
