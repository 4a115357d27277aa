"""Filtering and searching the rows of a session."""

import pytest

from comet_torch.labeling.search import RowFilter, RowFinder
from comet_torch.labeling.web.views import get_displayed_cells
from tests.annotations.user_actions import (
    INPUT_PATH,
    answer_questions,
    edit_table,
    open_review_session,
    write_input_table,
)
from tests.fake_model import run_refit

pytestmark = pytest.mark.usefixtures("fake_model")


@pytest.mark.parametrize(
    ("query", "expected"),
    [("top-up", [1, 2, 3, 0]), ("ver TOP_up", [3, 1]), ("-5", [4]), ("a.b (", [5]), ("é+", [])],
)
def test_find_rows_separators_are_equal_and_word_starts_rank_first(query, expected):
    write_input_table(8)
    texts = ["stop up", "top_up_reverted", "Top up", "verify top-up", "-5", "a.b (c)", "axb (", "z"]
    edit_table(INPUT_PATH, lambda cells: cells[["x", "y"]].assign(x=list("12345678"), text=texts))
    with open_review_session() as session:
        finder = RowFinder(session)
        assert (
            finder.find_rows(finder.take_snapshot(False), RowFilter.ALL, None, query).tolist()
            == expected
        )


def test_match_rows_ignored_column_is_neither_shown_nor_searched():
    write_input_table()
    with open_review_session(ignore=["plan"]) as session:
        assert (
            "plan" not in get_displayed_cells(session, 0).short_cells
            and "fee" in get_displayed_cells(session, 0).short_cells
        )
        search = RowFinder(session).search.match_rows
        assert not search("basic").any() and search("1007").nonzero()[0].tolist() == [7]


def test_take_snapshot_rows_to_be_sampled_show_no_prediction():
    y_true = write_input_table(400, n_labeled=10)
    with open_review_session() as session:
        run_refit(session)
        skipped_row = session.get_question().row
        session.annotate_row(skipped_row, None)
        snapshot = RowFinder(session).take_snapshot(predict_all=False)
        assert snapshot.visible_mask.sum() > 300 and session.predict_row(skipped_row) is None
        assert not snapshot.visible_mask[
            [skipped_row, *answer_questions(session, 20, y_true)]
        ].any()
        assert session.get_question(skipped_row).is_sample
        session.annotate_row(skipped_row, y_true[skipped_row])
        opened_row = int(snapshot.visible_mask.nonzero()[0][0])
        assert not session.get_question(opened_row).is_sample
        session.annotate_row(opened_row, y_true[opened_row])
        assert session.store.n_sampled == 21
