"""The next step and the warnings, from synthetic inputs and through runs and sessions."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from lxml import html

from comet_torch import Labeler
from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.estimator.query_strategies import QuerySelector
from comet_torch.labeling.report.advice import decide_advice
from comet_torch.labeling.report.advice_inputs import AdviceInputs, collect_session_inputs
from comet_torch.labeling.report.instructions import Interface
from comet_torch.labeling.report.trend import TrendDirection, compute_trend
from tests.annotations import user_actions
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    edit_table,
    label_marked_rows,
    run_labeling,
    write_input_table,
)
from tests.assessments import make_assessment
from tests.fake_model import run_refit
from tests.sample_files import read_text_frame, set_csv_cells

GOOD, MISSED, RARE, BASELINE = (
    [[45, 5], [5, 45]],
    [[40, 0, 0], [0, 40, 0], [18, 0, 2]],
    [[197, 0], [0, 3]],
    [[60, 10], [20, 10]],
)
RISING, PLATEAU, SATURATED, FALLING = (
    [ProgressStep(40, 0.8, None), ProgressStep(100, confidence, None)]
    for confidence in (0.85, 0.8, 0.995, 0.68)
)


@pytest.fixture(autouse=True)
def fake_model(tmp_path, fake_fitter, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_inputs(confusion, steps, is_sampled=True, **fields):
    assessment = make_assessment(confusion, is_sampled)
    inputs = AdviceInputs(
        assessment=assessment,
        steps=steps,
        unlabeled_count=2000,
        sampled_count=assessment.n_sampled,
        label_class_count=len(confusion),
        target="y",
        output_name=FIRST_OUTPUT,
    )
    return replace(inputs, **fields)


def get_text(summary):
    return " ".join(str(summary).split())


def read_report(path="report.html"):
    return " ".join(" ".join(html.parse(path).xpath("//main//text()")).split())


def test_advice_for_any_inputs_is_consistent_and_worded_for_its_interface():
    stop_count = 0
    for confusion, steps, is_sampled, min_accuracy in product(
        [GOOD, MISSED, RARE, BASELINE],
        [[], RISING, PLATEAU, SATURATED],
        [True, False],
        [None, 0.999],
    ):
        inputs = make_inputs(confusion, steps, is_sampled, min_accuracy=min_accuracy)
        openings = set()
        for interface in Interface:
            text = str(advice := decide_advice(inputs, interface))
            openings.add(" ".join(advice.next_step.split()[:3])[:12])
            assert "--" not in text or interface == Interface.COMMAND
            assert "Labeler" not in text or interface == Interface.LABELER
            assert "review page" not in text or interface == Interface.PAGE
            if "can stop" in advice.next_step:
                stop_count += 1
                assert is_sampled and not advice.warnings and not min_accuracy
        assert len(openings) == 1
    assert stop_count


def test_advice_for_unmeasured_class_names_it_and_the_rows_to_label():
    advice = decide_advice(make_inputs(RARE, SATURATED), Interface.COMMAND)
    assert "unless you need 'b' measured" in advice.next_step
    assert "'b' is not measured" in advice.class_note
    assert "about 470 more random rows" in advice.class_note


def test_advice_for_missed_class_is_to_label_more_despite_a_plateau():
    advice = decide_advice(make_inputs(MISSED, PLATEAU), Interface.PAGE_HEADER)
    assert advice.next_step == "Label more rows, so that the model learns 'c'."
    assert "misses most rows of 'c', with a recall of 10%" in advice.warnings[0]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([ProgressStep(100, 0.8, None), ProgressStep(120, 0.79, None)], TrendDirection.UNKNOWN),
        ([ProgressStep(0, 0.995, None)], TrendDirection.UNKNOWN),
        (FALLING, TrendDirection.UNKNOWN),
        (RISING, TrendDirection.RISING),
        (PLATEAU, TrendDirection.PLATEAU),
        (SATURATED, TrendDirection.SATURATED),
    ],
)
def test_trend_of_steps_has_expected_direction(steps, expected):
    assert compute_trend(steps).direction == expected


def test_summary_and_report_with_own_labels_state_only_a_cross_validation_score():
    write_input_table(600, n_labeled=100)
    summary = run_labeling(INPUT_PATH, min_confidence=0.7, report="report.html")
    score = sum(row[name] for name, row in summary.confusion.items()) / 100
    assert (summary.accuracy.accuracy, summary.accuracy.basis) == (score, "own labels")
    for text in (get_text(summary), read_report(), summary._repr_html_()):
        assert f"cross-validation score on your own 100 labels is {score:.0%}" in text
        assert "expect" not in text.lower() and "--sample 20" in text
    assert summary.progress[-1].accuracy is None


def test_summary_without_sample_counts_added_labels_and_estimates_no_class_size():
    write_input_table(600, n_labeled=10)
    summary = run_labeling(INPUT_PATH)
    assert sum(summary.added.values()) == 590
    assert {metrics.n_expected for metrics in summary.per_class.values()} == {None}
    assert not re.search(r"about [\d,]+ rows", get_text(summary))


def test_summary_with_marked_sample_has_one_count_and_explains_the_blank_rows():
    write_input_table(600, n_labeled=10)
    summary = run_labeling(INPUT_PATH, sample=35)
    assert "0 of 35 random rows done" in summary.accuracy_note
    assert summary.next_step.startswith("Label the 35 rows marked 'sample'")
    assert "Left blank 35 rows of the sample" in get_text(summary)


def test_unfinished_sample_gives_no_expected_accuracy_and_marks_no_more_rows():
    y_true = write_input_table(600, separation=4)
    run_labeling(INPUT_PATH, sample=60)
    rows = read_text_frame(FIRST_OUTPUT).query("comet_review == 'sample'").index[:50]
    set_csv_cells(FIRST_OUTPUT, "y", rows, y_true[rows])
    summary = run_labeling(FIRST_OUTPUT, min_accuracy=0.8)
    assert summary.accuracy.basis == "own labels" and not any(summary.added.values())
    assert "50 of 60 random rows done" in summary.accuracy_note
    assert "Label the 10 rows" in summary.next_step and "--sample 0" in summary.next_step


def test_session_with_many_skipped_random_rows_asks_for_those():
    y_true = write_input_table(600)
    with user_actions.open_review_session() as session:
        user_actions.answer_questions(session, 4, np.full(600, None))
        user_actions.answer_questions(session, 20, y_true)
        run_refit(session)
        advice = decide_advice(collect_session_inputs(session), Interface.PAGE_HEADER)
    assert "label the 4 random rows that you skipped" in advice.next_step
    assert advice.accuracy_note == "20 of 24 random rows done."


def label_most_confident_rows(y_true):
    output = read_text_frame(SECOND_OUTPUT).query("y == '' and comet_label == 'yes'")
    rows = output["comet_confidence"].astype(float).nlargest(12).index
    set_csv_cells(SECOND_OUTPUT, "y", rows, y_true[rows])


def append_rows(_):
    write_input_table(100, seed=1, path="new.csv")
    new_rows = read_text_frame("new.csv").assign(ref=lambda cells: "9" + cells["ref"])
    edit_table(SECOND_OUTPUT, lambda cells: pd.concat([cells, new_rows]))


def remove_rows(_):
    edit_table(
        SECOND_OUTPUT, lambda cells: cells[(cells["y"] != "") | (cells["comet_label"] == "yes")]
    )


@pytest.mark.parametrize(
    ("edit_output", "step_count"),
    [(lambda _: None, 2), (label_most_confident_rows, 1), (append_rows, 1), (remove_rows, 1)],
)
def test_progress_across_runs_restarts_when_the_population_changes(edit_output, step_count):
    y_true = user_actions.create_sampled_outputs(review=20)
    label_marked_rows(SECOND_OUTPUT, y_true)
    edit_output(y_true)
    summary = run_labeling(SECOND_OUTPUT)
    assert len(summary.progress) == step_count
    assert ("Progress" in str(summary)) == (step_count > 1)


def test_progress_across_runs_restarts_when_a_review_depletes_a_rare_class(monkeypatch):
    y_true = write_input_table(900, n_labeled=100, separation=4)
    rare_rows = np.arange(80, 125, 2)
    y_true[rare_rows] = "rare"
    set_csv_cells(INPUT_PATH, "x", rare_rows, "20")
    set_csv_cells(INPUT_PATH, "y", rare_rows[:10], "rare")
    monkeypatch.setattr(QuerySelector, "select", lambda self, count, mask: rare_rows[10:][:count])
    run_labeling(INPUT_PATH, sampled=True, review=12)
    label_marked_rows(FIRST_OUTPUT, y_true)
    assert [step.n_labels for step in run_labeling(FIRST_OUTPUT).progress] == [112]


def test_session_progress_reaches_the_summary_and_restarts_after_user_selected_rows():
    y_true = write_input_table(900)
    with user_actions.open_review_session() as session:
        for count in (30, 70):
            user_actions.answer_questions(session, count, y_true)
            run_refit(session)
        assert (
            user_actions.finish_session(session).progress == session.steps
            and len(session.steps) == 2
        )
        rows = np.flatnonzero(session.store.unlabeled_mask & (y_true == "yes"))[:10].tolist()
        session.annotate_rows(dict.fromkeys(rows, "yes"), {})
        assert not session.steps
        run_refit(session)
        assert [step.n_labels for step in session.steps] == [110]


@pytest.mark.parametrize("min_confidence", [0, 0.9])
def test_report_under_minimum_accuracy_has_one_interval_that_starts_at_the_minimum(min_confidence):
    write_input_table(60, n_labeled=20, separation=6)
    options = {"min_accuracy": 0.85, "min_confidence": min_confidence, "report": "report.html"}
    summary = run_labeling(INPUT_PATH, sampled=True, **options)
    assert summary.accuracy.low < 0.85 == summary.accuracy_kept.low
    overview = html.parse("report.html").xpath("//main/section[1]")[0].text_content()
    assert set(re.findall(r"\d+% to \d+%", overview)) == {"85% to 100%"}
    assert "against coverage" not in read_report()


def test_report_with_rare_class_has_one_size_and_no_confusion_row_for_it():
    write_input_table(600, n_labeled=100, separation=4)
    edit_table(
        INPUT_PATH, lambda cells: cells.assign(x=cells["x"].mask(cells.index % 40 == 0, "20"))
    )
    set_csv_cells(INPUT_PATH, "y", [0, 40, 80], "rare")
    summary = run_labeling(INPUT_PATH, sampled=True, report="report.html")
    report = html.parse("report.html")
    class_row, confusion_row = (
        report.xpath(f"//section[h2='{title}']//tr[normalize-space(td[1])='rare']")[0]
        for title in ("Each class", "What is taken for what")
    )
    cells = [cell.text_content().strip() for cell in class_row]
    assert cells == ["rare", "3", str(summary.added["rare"]), "not measured", "not measured"]
    assert confusion_row[1].text_content() == "not measured"
    assert re.search(r"'rare' is not measured.* about \d+ more random rows", read_report())


def test_labeler_summary_and_report_have_instructions_for_python():
    write_input_table(600, n_labeled=10)
    with Labeler(INPUT_PATH, "y", report="report.html", min_accuracy=0.9) as labeler:
        summary = labeler.summary()
        labeler.finish()
    for text in (get_text(summary), read_report()):
        assert "Labeler.next()" in text and "--" not in text and "comet_review" not in text
        assert "sample of 20 random rows" in text and "0 of 20 random rows done" in text
