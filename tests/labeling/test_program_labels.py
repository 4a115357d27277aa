"""A program's answers: abstentions, and labels that are never counted as a person's."""

import json
from pathlib import Path

import pandas as pd
import pytest

from comet_torch import Labeler
from comet_torch.annotations.loading import load_annotations
from comet_torch.cli.main import main
from comet_torch.io.options import ReadOptions
from comet_torch.labeling.search import RowFilter, RowFinder
from comet_torch.labeling.web import views
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    edit_table,
    open_review_session,
    run_labeling,
    write_input_table,
)
from tests.sample_files import read_text_frame
from tests.texts import CLASS_NAMES, make_messages

pytestmark = pytest.mark.usefixtures("working_directory")

PERSON_COUNT, PROGRAM_ROWS = 6, [50, 51, 52, 53]


@pytest.fixture
def result(fake_model):
    """The frame that `finish` returns, after a program has labeled `PROGRAM_ROWS`."""
    y_true = write_input_table(n_labeled=PERSON_COUNT)
    with Labeler(INPUT_PATH, "y", probabilities=True) as labeler:
        for row in PROGRAM_ROWS:
            labeler.answer(row, y_true[row], by="program")
        return labeler.finish()


def assert_marked_as_program(cells):
    cells = cells.replace("", None)
    assert cells.index[cells["comet_source"] == "program"].tolist() == PROGRAM_ROWS
    assert (cells["comet_source"] == "given").sum() == PERSON_COUNT
    assert cells.filter(regex="comet_(confidence|proba)").loc[PROGRAM_ROWS].isna().all(axis=None)
    assert cells["comet_label"][PROGRAM_ROWS].notna().all()


def test_ask_answers_outside_known_classes_are_counted_abstentions(fake_model):
    write_input_table(n_labeled=PERSON_COUNT)
    answers = iter(["Sorry, I can't classify this.", " YES ", None, "", ["yes", "no"], 7, "no"])
    with Labeler(INPUT_PATH, "y") as labeler:
        labeler.ask(lambda _: next(answers), 7)
        labeler.answer(100, "maybe", by="program")
        summary = labeler.summary()
        assert set(labeler.finish()["comet_label"]) == set(summary.given) == {"no", "yes"}
    assert (summary.n_by_program, summary.n_abstentions) == (2, 5)
    assert "5 abstentions" in str(summary) and "Sorry, I can" in str(summary)


def test_ask_without_known_classes_raises_before_calling_program(fake_model):
    write_input_table()
    with Labeler(INPUT_PATH, "y") as labeler, pytest.raises(ValueError, match="codebook="):
        labeler.ask(lambda _: pytest.fail("The program was called."), 1)


def test_program_labels_in_output_and_new_labeler_stay_marked(result):
    assert_marked_as_program(result)
    assert_marked_as_program(read_text_frame(FIRST_OUTPUT))
    with Labeler(result, "y") as labeler:
        assert_marked_as_program(labeler.finish())
        assert (
            sum(metrics.n_given for metrics in labeler.assess().per_class.values()) == PERSON_COUNT
        )
        labeler.answer(50, result["y"][50])
        assert labeler.finish().loc[50, ["comet_source", "comet_confidence"]].tolist() == [
            "given",
            1,
        ]


@pytest.mark.parametrize(
    "deleted_columns",
    [[], ["comet_label", "comet_check"], ["comet_label", "comet_check", "comet_review"]],
)
def test_program_labels_in_later_run_stay_marked(result, deleted_columns, capsys):
    for name in (INPUT_PATH, f"{INPUT_PATH}.answers"):
        Path(name).unlink()
    edit_table(FIRST_OUTPUT, lambda cells: cells.drop(columns=deleted_columns))
    main(["label", FIRST_OUTPUT, "--target", "y", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert (sum(summary["given"].values()), summary["n_by_program"]) == (PERSON_COUNT, 4)
    assert sum(metrics["n_given"] for metrics in summary["per_class"].values()) == PERSON_COUNT
    assert_marked_as_program(read_text_frame(SECOND_OUTPUT))
    class_indices = load_annotations(
        Path(SECOND_OUTPUT), "y", ReadOptions()
    ).get_evaluation_labels()[0]
    assert (class_indices >= 0).sum() == PERSON_COUNT


def test_program_labels_in_learn_from_file_are_counted_separately(result):
    write_input_table(seed=1, path="new.csv")
    summary = run_labeling("new.csv", learn_from=[FIRST_OUTPUT])
    assert summary.learnt_from == {FIRST_OUTPUT: PERSON_COUNT}
    assert f"4 more labels of {FIRST_OUTPUT} came from a program" in str(summary.notes)


def test_program_labels_on_page_are_not_called_yours(result):
    with open_review_session() as session:
        finder = RowFinder(session)
        assert "A program labelled it" in views.build_question_state(session, 50)["rowHtml"]
        assert session.last_change.description.endswith("by a program")
        person_html = views.build_row_list(session, finder, RowFilter.LABELED, "", "", 0)["html"]
        assert person_html.count("your label<") == person_html.count("data-select=") == PERSON_COUNT
        assert (
            "your label<"
            not in views.build_row_list(session, finder, RowFilter.PROGRAM, "", "", 0)["html"]
        )
        html = views.build_progress_state(session, None, False)["progressHtml"]
        assert f'id="count">{PERSON_COUNT}<' in html and 'id="program-count">4<' in html


def test_program_labels_in_report_are_counted_separately():
    frame, y_true = make_messages(40)
    with Labeler(
        frame, "topic", codebook=CLASS_NAMES, embeddings=None, report="r.html", output="o.parquet"
    ) as labeler:
        labeler.ask(lambda query: y_true[query.row], 3)
        labeler.finish()
    html = Path("r.html").read_text()
    assert "<b>0</b>labels given" in html and "<b>3</b>from a program" in html
    assert "given" not in set(pd.read_parquet("o.parquet")["comet_source"])
