"""`Labeler` on DataFrames, and on files that exist already or change while it runs."""

import gc
import queue
import threading
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest

from comet_torch import Labeler, LabelOptions, label_file, load_model
from comet_torch.labeling.fit import override_fit
from comet_torch.labeling.session import ConcurrentModificationError, open_session
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    edit_table,
    finish_session,
    flip_label,
    read_labels,
    write_input_table,
)
from tests.sample_files import read_text_frame, set_csv_cells
from tests.texts import CLASS_NAMES, make_messages

pytestmark = pytest.mark.usefixtures("working_directory")

X, Y_TRUE = make_messages(200)
OPTIONS = {"codebook": CLASS_NAMES, "embeddings": None}


def answer_questions(labeler, count, y_true=Y_TRUE):
    questions = []
    for _ in range(count):
        questions.append(labeler.next())
        labeler.answer(questions[-1].row, y_true[questions[-1].row])
    return questions


def test_labeler_frame_gives_typed_labels_prevalence_and_model_then_cleans_up(tmp_path):
    frame = X.assign(odd=[1, "a"] * 100).set_axis(np.arange(200)[::-1] // 2)
    before, y_true = frame.copy(), pd.factorize(Y_TRUE)[0] + 5
    threads = set(threading.enumerate())
    labeler = Labeler(frame, "topic", embeddings=None)
    questions = answer_questions(labeler, 24, y_true)
    assert all(question.is_sample and question.guess is None for question in questions[:20])
    assert (
        questions[-1].guess in y_true
        and questions[0].cells == frame.iloc[questions[0].row].to_dict()
    )
    summary = labeler.summary()
    assert summary.accuracy.n == 20 and "Wrote" not in str(summary)
    assert str(labeler.assess().per_class["5"].share) in summary._repr_html_()
    result = labeler.finish()
    pd.testing.assert_frame_equal(result[list(frame)], before)
    assert result["topic"].count() == 24 and (result["comet_label"] == y_true).mean() > 0.8
    labeler.save(tmp_path / "m")
    assert (load_model(tmp_path / "m").predict(frame) == y_true).mean() > 0.8

    with Labeler(result, "topic", embeddings=None) as resumed:
        assert resumed.summary().accuracy.n == 20
    directory = Path(summary.input).parent
    del labeler
    gc.collect()
    assert list(frame) == list(before) and not directory.exists()
    assert (
        not {thread for thread in threading.enumerate() if thread.name.endswith("(_run_loop)")}
        - threads
    )


def test_labeler_path_persists_answers_and_program_labels_are_never_sampled(tmp_path):
    X.to_csv(path := tmp_path / "t.csv", index=False)
    first = Labeler(path, "topic", **OPTIONS)
    [answered, *_] = answer_questions(first, 10)
    with Labeler(path, "topic") as labeler:
        with pytest.raises(ValueError, match="a newer one has its file"):
            first.next()
        with pytest.raises(ValueError, match="A person has answered"):
            labeler.answer(answered.row, "login", by="program")
        labeler.ask(lambda question: Y_TRUE[question.row], 12)
        sampled = labeler.next()
        labeler.answer(sampled.row, "login", by="program")
        assert sampled.is_sample and labeler.summary().accuracy is None
        answer_questions(labeler, 10)
        result = labeler.finish()
    assert result["comet_review"].value_counts().to_dict() == {"sampled": 20, "program": 13}
    assert (
        read_text_frame(tmp_path / "t.labeled.csv")["comet_label"].tolist()
        == result["comet_label"].tolist()
    )
    (tmp_path / "t.labeled.csv").rename(moved_path := tmp_path / "mailed.csv")
    summary = label_file(moved_path, "topic", LabelOptions(embeddings=None))
    assert (summary.accuracy.n, summary.n_by_program, sum(summary.given.values())) == (20, 13, 20)


def test_show_page_can_be_framed_and_stops_on_close():
    with Labeler(X, "topic", **OPTIONS) as labeler:
        page = labeler.show()
        assert labeler.show() is page and f'<iframe src="{page.address}"' in page._repr_html_()
        with urlopen(page.address) as response:
            assert "frame-ancestors" not in response.headers["Content-Security-Policy"]
        with pytest.raises(ValueError, match="integer from 0 to 199, got 200"):
            labeler.answer(200, "login")
    with pytest.raises(OSError, match="refused"):
        urlopen(page.address)


def test_finish_keeps_class_dtype_and_target_spelling(tmp_path):
    frame = pd.DataFrame({"x": np.arange(40) % 7}).assign(Kind=pd.Series([0, 1] * 4, dtype="Int64"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    for table in (frame, tmp_path / "t.csv"):
        with Labeler(table, "kind") as labeler:
            labeler.answer(20, 1)
            result = labeler.finish()
        assert "kind" not in result and result["Kind"].count() == 9
        assert set(result["comet_label"]) == set(result["Kind"].dropna()) == {0, 1}


def test_labeler_misspelled_target_in_frame_raises_same_error_as_path():
    write_input_table(n_labeled=60)
    edit_table(INPUT_PATH, lambda cells: cells.rename(columns={"y": "topic"}))
    causes = []
    for table in (INPUT_PATH, pd.read_csv(INPUT_PATH)):
        with pytest.raises(ValueError, match="did you mean 'topic'") as raised:
            Labeler(table, "topci")
        causes.append(str(raised.value).partition(": "))
    assert [cause[0] for cause in causes] == [INPUT_PATH, "The DataFrame"]
    assert causes[0][2] == causes[1][2]


def test_labeler_file_sorted_after_question_answer_reaches_same_row(fake_model):
    y_true = write_input_table(n_labeled=6)
    with Labeler(INPUT_PATH, "y") as labeler:
        first_question = labeler.next()
        edit_table(INPUT_PATH, lambda cells: cells[::-1])
        labeler.answer(first_question.row, y_true[first_question.row])
        second_question = labeler.next()
        assert second_question.cells["ref"] == 1000 + second_question.row
        labeler.answer(second_question.row, y_true[second_question.row])
        result = labeler.finish()
    rows = [*range(6), first_question.row, second_question.row]
    assert read_labels(FIRST_OUTPUT) == {str(1000 + row): y_true[row] for row in rows}
    assert (result["ref"] == 1000 + result.index).all()


def test_labeler_conflict_with_output_is_asked_and_answer_holds(fake_model):
    y_true = write_input_table(n_labeled=6)
    with Labeler(INPUT_PATH, "y") as labeler:
        labeler.finish()
        labeler.answer(50, y_true[50])
        set_csv_cells(FIRST_OUTPUT, "y", 50, flip_label(y_true[50]))
        question = labeler.next()
        assert question.row == 50 and FIRST_OUTPUT in question.conflict
        labeler.answer(50, y_true[50])
        assert labeler.finish()["y"][50] == y_true[50]


def test_labeler_row_labeled_in_file_after_question_is_not_overwritten(fake_model):
    write_input_table(n_labeled=6)
    with Labeler(INPUT_PATH, "y") as labeler:
        row = labeler.next().row
        set_csv_cells(INPUT_PATH, "y", row, "yes")
        with pytest.raises(ConcurrentModificationError, match="was labelled 'yes' in the meantime"):
            labeler.answer(row, "no")
        labeler.answer(row, "no")
        assert labeler.finish()["y"][row] == "no"


def test_labeler_unreadable_input_warns_once(fake_model, recwarn):
    write_input_table()
    with Labeler(INPUT_PATH, "y") as labeler:
        Path(INPUT_PATH).write_text("")
        assert labeler.next() == labeler.next()
    assert ["cannot be read" in str(warning.message) for warning in recwarn] == [True]


def test_finish_existing_model_and_report_are_kept_unless_own_or_forced():
    make_messages(40)[0].to_csv(INPUT_PATH, index=False)
    options = {
        "codebook": CLASS_NAMES,
        "embeddings": None,
        "save_model": "m.comet",
        "report": "r.html",
    }

    def get_backups():
        return {path.name: path.read_bytes() for path in Path().glob("[mr].kept-*")}

    with open_session(Path(INPUT_PATH), "topic", LabelOptions(**options)) as session:
        finish_session(session)
        finish_session(session)
    assert not get_backups()
    expected = {
        "m.kept-1.comet": Path("m.comet").read_bytes(),
        "r.kept-1.html": Path("r.html").read_bytes(),
    }
    with Labeler(INPUT_PATH, "topic", **options) as labeler:
        labeler.answer(0, "new")
        with pytest.warns(UserWarning, match=r"kept as [mr]\.kept-1"):
            labeler.finish()
    assert get_backups() == expected and "new" in load_model("m.comet").classes_
    with Labeler(INPUT_PATH, "topic", force=True, **options) as labeler:
        labeler.finish()
    assert get_backups() == expected


def test_close_on_the_background_thread_does_not_raise():
    """Garbage collection closes a `Labeler` on whichever thread happens to run it."""
    created, outcomes = threading.Event(), queue.SimpleQueue()

    def close_labeler(*arguments):
        created.wait()
        try:
            outcomes.put(labeler.close())
        except RuntimeError as error:
            outcomes.put(error)

    with override_fit(close_labeler):
        labeler = Labeler(X, "topic", **OPTIONS)
        created.set()
        assert outcomes.get(timeout=60) is None
