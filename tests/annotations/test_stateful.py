"""Random sequences of user actions lose no annotation, and evaluate only on unassisted ones.

Set STATEFUL_EXAMPLES to run more sequences than the default.
"""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from comet_torch import LabelOptions, label_file
from comet_torch.labeling.api import write_run
from comet_torch.labeling.session import open_session
from tests.fake_model import FakeFitter, run_refit
from tests.sample_files import read_text_frame

ROW_COUNT = 70
numbers, classes = st.integers(0, 999), st.sampled_from(["a", "b", "c"])
has_session = precondition(lambda self: self.session)
has_output = precondition(lambda self: self.outputs)


def make_rows(start, stop):
    """Return unlabeled rows. The test identifies each by `x`, a class mean plus unique noise."""
    indices = np.arange(start, stop)
    x = (indices % 2 * 2 + np.sin(indices * 12.9898) * 1.6).round(2) + indices / 1e5
    joined = (pd.Timestamp("2024-01-13") + pd.to_timedelta(indices % 15, "D")).strftime("%Y-%m-%d")
    return pd.DataFrame({"ref": [f"R{i}" for i in indices], "x": x, "joined": joined, "y": ""})


def get_row_keys(cells):
    return cells["x"].astype(float).round(5).tolist()


LABELED_KEYS = get_row_keys(make_rows(0, 6))


def find_reported_keys(message, row_keys):
    return {row_keys[int(line) - 2] for line in re.findall(r"line (\d+)", message)}


def get_marks(cells):
    return cells.get("comet_review", cells.get("mark", cells["y"] * 0))


class UserActions(RuleBasedStateMachine):
    """A model of the expected labels, which is compared with every session and output.

    Attributes
    ----------
    expected_labels : by row key, the last label that was assigned
    unassisted_labels : by row key, the labels that were assigned while the row was sampled
    entered_keys : the rows whose label was entered in a file
    exempt_keys : the rows whose label is ambiguous or was reported, and so is not checked
    unread_cells : by file and row key, the label before the edits that no run has read yet
    """

    def __init__(self):
        super().__init__()
        self.stack, self.session_stack = ExitStack(), ExitStack()
        self.directory = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.fits = self.stack.enter_context(FakeFitter().install())
        self.expected_labels, self.unassisted_labels, self.unread_cells = {}, {}, {}
        self.entered_keys, self.exempt_keys = set(), set()
        self.session, self.undo_stack = None, []
        self.next_row_number, self.user_columns = ROW_COUNT, {"ref", "x", "joined"}

    def teardown(self):
        self.session_stack.close()
        self.stack.close()

    @initialize(
        dropped=st.sampled_from([[], ["ref"], ["joined"]]),
        n_labeled=st.sampled_from([0, 6]),
        has_output=st.booleans(),
    )
    def create_input(self, dropped, n_labeled, has_output):
        """Without `joined`, only `x` can show that `ref` was renumbered."""
        cells = make_rows(0, ROW_COUNT)
        cells.loc[: n_labeled - 1, "y"] = ["a", "b"] * (n_labeled // 2) or ""
        self.expected_labels = dict(zip(get_row_keys(cells[:n_labeled]), cells["y"], strict=False))
        self.dropped_columns = dropped
        cells.drop(columns=dropped).to_csv(self.directory / "t.csv", index=False)
        if has_output:
            self.run_labeling(0, 6, 3)

    @property
    def outputs(self):
        return sorted(p for p in self.directory.glob("t.labeled*.csv") if "kept" not in p.name)

    def select_file(self, number, outputs_only=False):
        files = self.outputs if outputs_only else [*self.outputs, self.directory / "t.csv"]
        return files[number % len(files)]

    def record_label(self, key, label, is_drawn):
        if is_drawn:
            self.unassisted_labels[key] = self.unassisted_labels.get(key, frozenset()) | {label}
        self.expected_labels[key] = label

    # The review session

    def refresh_session(self, number):
        """Start a session, or reload its changed files as a request does."""
        if not self.session:
            path = self.select_file(number)
            self.session = self.session_stack.enter_context(open_session(path, "y", LabelOptions()))
            self.undo_stack = []
        self.session.reload_changed_files()
        store = self.session.store
        self.session_keys = get_row_keys(read_text_frame(store.file.path))
        if not {key for key, *_ in self.undo_stack} <= set(self.session_keys):
            self.undo_stack = []
        assert not any("cannot be read" in warning for warning in self.session.warnings)
        self.exempt_reported_rows(self.session.warnings, self.session_keys)
        conflict_keys = {self.session_keys[row] for row in store.conflicts}
        assert conflict_keys <= self.entered_keys
        skipped_keys = self.exempt_keys | conflict_keys
        shown = {self.session_keys[row]: label for row, label in self.session.labels.items()}
        assert {key: label for key, label in shown.items() if key not in skipped_keys} == {
            key: self.expected_labels[key]
            for key in self.expected_labels.keys() & set(self.session_keys) - skipped_keys
        }

    @rule(number=numbers, labels=st.lists(classes, min_size=1, max_size=4))
    def answer_questions(self, number, labels):
        self.refresh_session(number)
        run_refit(self.session)
        for label in labels:
            if question := self.session.get_question():
                self.annotate_row(question.row, label, None, question.is_sample)

    def annotate_row(self, row, label, previous_label, is_drawn):
        key = self.session_keys[row]
        self.session.annotate_row(row, label, previous_label)
        self.undo_stack.append(
            (key, self.expected_labels.get(key), self.unassisted_labels.get(key), previous_label)
        )
        self.record_label(key, label, is_drawn)

    @has_session
    @rule(number=numbers, label=classes)
    def correct_label(self, number, label):
        self.refresh_session(number)
        if labels := list(self.session.labels.items()):
            row, previous_label = labels[number % len(labels)]
            self.annotate_row(row, label, previous_label, False)

    @precondition(lambda self: self.session and self.undo_stack)
    @rule()
    def undo(self):
        self.refresh_session(0)
        if not self.undo_stack:
            return
        key, before, unassisted, previous_label = self.undo_stack.pop()
        self.session.undo(self.session.last_change.id)
        if key in self.entered_keys and before != previous_label:
            # It is now ambiguous which file has the current label.
            self.exempt_keys.add(key)
        for labels_by_key, value in [
            (self.expected_labels, before),
            (self.unassisted_labels, unassisted),
        ]:
            labels_by_key.pop(key, None)
            labels_by_key |= {key: value} if value else {}

    @has_session
    @rule(tail=st.sampled_from([b"", b'\n{"id": 99, "ro', b"\0" * 40]))
    def kill_session(self, tail):
        journal = self.session.store.journal.path
        self.close_session()
        if journal.exists():
            journal.write_bytes(journal.read_bytes().rstrip(b"\n") + tail)

    def close_session(self):
        self.session_stack.close()
        self.session = None

    @has_session
    @rule()
    def finish(self):
        def write():
            with self.session.open_run(None) as run:
                return write_run(run)

        self.check_run(self.session.inputs.path, write)
        self.close_session()

    # The command

    @rule(number=numbers, n_sample=st.sampled_from([1, 6]), n_review=st.sampled_from([0, 3]))
    def run_labeling(self, number, n_sample, n_review):
        path = self.select_file(number)
        options = LabelOptions(sample=n_sample, review=n_review, force=True, probabilities=True)
        self.check_run(path, lambda: label_file(path, "y", options))

    def exempt_reported_rows(self, notes, row_keys):
        for note in notes:
            if "was edited after" in note or "taken back" in note:
                self.exempt_keys |= find_reported_keys(note, row_keys)

    def check_run(self, path, write):
        primary_keys, n_fits = get_row_keys(read_text_frame(path)), len(self.fits.calls)

        try:
            summary = write()
        except ValueError as error:
            assert "disagree" in str(error)
            assert find_reported_keys(str(error), primary_keys) <= self.entered_keys
            return
        self.unread_cells = {
            cell: label for cell, label in self.unread_cells.items() if cell[1] not in primary_keys
        }
        self.exempt_reported_rows(summary.notes, primary_keys)
        for note in summary.notes:
            if "kept as" in note:  # The backup has the rows that only that file had.
                self.exempt_keys |= self.entered_keys - set(primary_keys)
        if self.expected_labels.keys() - self.exempt_keys - set(primary_keys):
            assert (
                any(note.startswith("Not used") for note in summary.notes) or path.name != "t.csv"
            )
        expected = {
            key: self.expected_labels[key]
            for key in primary_keys
            if key in self.expected_labels and key not in self.exempt_keys
        }
        cells = read_text_frame(summary.output)
        written = dict(zip(get_row_keys(cells), cells["y"], strict=True))
        assert {
            key: label for key, label in written.items() if label and key not in self.exempt_keys
        } == expected
        if len(self.fits.calls) > n_fits:
            self.check_fit(self.fits.last, expected)

    def check_fit(self, model, expected):
        row_keys = get_row_keys(model.X)
        assert set(model.X.columns[model.X.replace("", None).notna().any()]) <= self.user_columns
        assert len(set(row_keys)) == len(row_keys)
        assert {
            row_keys[index]: label
            for index, label in model.training_labels.items()
            if row_keys[index] not in self.exempt_keys
        } == expected
        for index in np.flatnonzero(model.sampled_mask):
            if row_keys[index] not in self.exempt_keys:
                assert model.labels.classes[
                    model.initial_class_indices[index]
                ] in self.get_evaluation_classes(row_keys[index], model)

    def get_evaluation_classes(self, key, model):
        """Return the unassisted labels of `key`, or all classes if one of those was renamed."""
        unassisted = self.unassisted_labels[key]
        return unassisted if unassisted <= set(model.labels.classes) else model.labels.classes

    # The spreadsheet

    def edit_file(self, path, transform):
        transform(read_text_frame(path)).to_csv(path, index=False)

    @has_output
    @rule(
        number=numbers,
        edits=st.lists(st.tuples(numbers, classes), max_size=3),
        is_queried=st.booleans(),
    )
    def enter_labels_in_output(self, number, edits, is_queried):
        path = self.select_file(number, outputs_only=True)
        cells = read_text_frame(path)
        marks = get_marks(cells)
        choices = cells.index[marks.isin(["sample", "review"]) | (not is_queried)]
        for row_choice, label in edits if len(choices) else []:
            row = choices[row_choice % len(choices)]
            key, copies = get_row_keys(cells)[row], cells["x"] == cells["x"][row]
            if (cells["y"][copies] != label).all():
                self.record_file_edit(path, key, cells["y"][row], label, marks[row] == "sample")
                cells.loc[copies, "y"] = label
        cells.to_csv(path, index=False)

    @rule(edits=st.lists(st.tuples(numbers, classes), min_size=1, max_size=3))
    def enter_labels_in_input(self, edits):
        """Half of the edits are among the first rows, which may have a label already."""
        cells = read_text_frame(path := self.directory / "t.csv")
        outputs = map(read_text_frame, self.outputs)
        drawn_keys = {*get_row_keys(output[get_marks(output) == "sample"]) for output in outputs}
        for row_choice, label in edits:
            row = row_choice // 2 % (len(cells) if row_choice % 2 else 6)
            if cells["y"][row] != label:
                key = get_row_keys(cells)[row]
                self.record_file_edit(path, key, cells["y"][row], label, key in drawn_keys)
                cells.loc[row, "y"] = label
        cells.to_csv(path, index=False)

    @has_session
    @rule(number=numbers, row_choice=numbers, label=classes, is_next_row=st.booleans())
    def save_file_during_session(self, number, row_choice, label, is_next_row):
        """The label may be on the very row that the page shows."""
        self.refresh_session(number)
        cells, question = (
            read_text_frame(path := self.select_file(number)),
            self.session.get_question(),
        )
        row_keys = get_row_keys(cells)
        key = row_keys[row_choice % len(cells)]
        if is_next_row and question and self.session_keys[question.row] in row_keys:
            key = self.session_keys[question.row]
        copies = cells["x"] == cells["x"][row := row_keys.index(key)]
        if (cells["y"][copies] != label).all():
            outputs = map(read_text_frame, self.outputs if path.name == "t.csv" else [path])
            is_drawn = any(key in get_row_keys(o[get_marks(o) == "sample"]) for o in outputs)
            self.record_file_edit(path, key, cells["y"][row], label, is_drawn)
            cells.loc[copies, "y"] = label
            cells.to_csv(path, index=False)
        self.refresh_session(number)

    def record_file_edit(self, path, key, before, label, is_drawn):
        """Record an edit. Two edits of a cell with no run between them look like one, or none."""
        self.undo_stack = []
        if self.unread_cells.setdefault((path, key), before) == label:
            self.exempt_keys.add(key)
        self.entered_keys.add(key)
        self.record_label(key, label, is_drawn)

    @rule(number=numbers, seed=numbers)
    def shuffle_rows(self, number, seed):
        self.edit_file(
            self.select_file(number), lambda cells: cells.sample(frac=1, random_state=seed)
        )

    @rule(number=numbers, seed=numbers)
    def filter_rows(self, number, seed):
        def drop_random_rows(cells):
            protected_mask = pd.Series(get_row_keys(cells)).isin(self.get_protected_keys())
            return cells[protected_mask | (np.random.default_rng(seed).random(len(cells)) < 0.9)]

        self.edit_file(self.select_file(number), drop_random_rows)

    @precondition(lambda self: "ref" not in self.dropped_columns)
    @rule(number=numbers, removed_count=st.sampled_from([0, 1]), row_choice=numbers)
    def renumber_rows(self, number, removed_count, row_choice):
        """Fill `ref` down again, perhaps after deleting a row near the end."""

        def renumber(cells):
            key = get_row_keys(cells)[-1 - row_choice % 12]
            if removed_count and key not in self.get_protected_keys():
                cells = cells[np.array(get_row_keys(cells)) != key]
            return cells.assign(ref=[f"R{index}" for index in range(len(cells))])

        self.edit_file(self.select_file(number), renumber)

    def get_protected_keys(self):
        return [*self.entered_keys, *LABELED_KEYS]

    @rule(number=numbers, count=st.integers(1, 5), offset=st.sampled_from([0, 8, 60]))
    def insert_rows(self, number, count, offset):
        """`offset` counts from the end."""

        def add_rows(cells):
            new = make_rows(self.next_row_number, self.next_row_number + count).drop(
                columns=["y", *self.dropped_columns]
            )
            if "joined" in new and "-" not in cells.iloc[0, new.shape[1] - 1]:
                new["joined"] = "1/13/2024"
            new, index = new.set_axis(cells.columns[: new.shape[1]], axis=1), len(cells) - offset
            return pd.concat([cells[:index], new, cells[index:]])

        self.edit_file(self.select_file(number), add_rows)
        self.next_row_number += count

    @has_output
    @rule(number=numbers)
    def concatenate_copies(self, number):
        path = self.select_file(number, outputs_only=True)
        cells = read_text_frame(path)
        checks = cells.get("comet_check", cells.get("code"))
        if len(cells) <= 2 * ROW_COUNT and (checks != "").all():
            pd.concat([cells, cells]).to_csv(path, index=False)

    @rule(
        number=numbers,
        names=st.sampled_from(
            [
                ("joined", "since"),
                ("comet_label", "guess"),
                ("comet_source", "from"),
                ("comet_review", "mark"),
                ("comet_check", "code"),
                ("comet_confidence", "sure"),
                ("comet_proba_a", "chance"),
            ]
        ),
    )
    def rename_column(self, number, names):
        self.user_columns.add("since")
        if names[1] not in read_text_frame(path := self.select_file(number)):
            self.edit_file(path, lambda cells: cells.rename(columns=dict([names])))

    @rule(number=numbers)
    def save_from_spreadsheet(self, number):
        def reformat(cells):
            for name in cells.columns.intersection(["joined", "since"]):
                dates = pd.to_datetime(cells[name], format="mixed")
                cells[name] = dates.map(lambda day: f"{day.month}/{day.day}/{day.year}")
            return cells.assign(x=cells["x"].astype(float).map("{:.6f}".format))

        self.edit_file(self.select_file(number), reformat)


TestUserActions = UserActions.TestCase
TestUserActions.settings = settings(
    max_examples=int(os.environ.get("STATEFUL_EXAMPLES", 20)),
    stateful_step_count=16,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],  # Shrinking a failure would take minutes.
)


def test_finish_after_joining_renumbered_copies_labels_every_copy():
    actions = UserActions()
    try:
        actions.create_input(dropped=["joined"], n_labeled=0, has_output=True)
        actions.concatenate_copies(number=0)
        actions.renumber_rows(number=0, removed_count=0, row_choice=0)
        actions.concatenate_copies(number=0)
        actions.answer_questions(number=0, labels=["b", "b"])
        actions.finish()
        assert (read_text_frame(actions.outputs[0])["y"] == "b").sum() == 8
    finally:
        actions.teardown()
