"""Encode a target column as class indices, and check that its values are classes."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.preprocessing import cells
from comet_torch.preprocessing.codebook import MAX_CLASSES, Codebook, CodebookEntry
from comet_torch.preprocessing.column_rules import DATE_ORDERS, AmbiguityError, ColumnRules
from comet_torch.preprocessing.leakage import MIN_UNIQUE_FRACTION, differ_only_in_digits
from comet_torch.preprocessing.parsing import parse_table
from comet_torch.preprocessing.target_types import MULTICLASS, TargetType
from comet_torch.preprocessing.tokenization import count_words
from comet_torch.utils.messages import format_list

#: Values that people write in rows that they have not labeled yet. Each is sometimes a class.
PLACEHOLDERS = (
    *("-1", "-9", "-99", "-999", "999", *cells.DASHES, "---", ".", "??", "???"),
    *("unknown", "unk", "tbd", "tba", "tbc", "todo", "to do", "pending", "missing", "not set"),
    *("unlabeled", "unlabelled", "not labeled", "not labelled", "no label", "unclassified", "[]"),
    *("unassigned", "uncategorized", "uncategorised", "undefined", "blank", "(blank)", "n.a."),
)
_MIN_RELIABLE_LABELS = 3
_MAX_LISTED_CLASSES, _MAX_LISTED_JOINED_LABELS = 5, 3
# A target with more classes than this, and under two labels per class, gets further checks.
_MAX_UNCHECKED_CLASSES = 20
# Labels that are drawn from MAX_CLASSES classes have at most this many times the expected number of
# unique values. That is about four standard deviations above the expectation.
_UNIQUE_COUNT_TOLERANCE = 1.15
_MAX_NAME_WORDS = 8  # The longest of the 77 intents of Banking77 has this many words.
# If classes are numbered from 0 or 1, the smallest label is within this many mean gaps of the
# start, in all but one table of 400.
_MAX_LEADING_GAPS = 6
_MIN_CODE_SPACING = 10  # Repeated measurements are close together, and codes are far apart.
# Patterns that separate several labels in a cell, each with the number of parts that must also be
# classes. doccano joins labels with #. The second pattern also matches in names, such as R&D.
_LABEL_SEPARATORS = ((r"[#|;\n]", 1), (r"[#|;\n,/&+]", 2))


@dataclass(frozen=True)
class LabelRules:
    """The rules that decide which target values are classes, and which spellings are one class.

    Attributes
    ----------
    unlabeled : the user's markers for an unlabeled row
    blank_values : lowercase strings that also mark an unlabeled row
    placeholders : lowercase strings that raise AmbiguityError if they fill most rows
    codebook : classes that exist with or without a label, whatever their names look like
    """

    unlabeled: tuple[Any, ...] = ()
    blank_values: tuple[str, ...] = cells.BLANK_VALUES + cells.SPREADSHEET_ERRORS
    placeholders: tuple[str, ...] = PLACEHOLDERS + cells.MISSING_WORDS
    case_sensitive: bool = False
    codebook: Codebook | None = None

    @cached_property
    def codebook_entries(self) -> dict[Hashable, CodebookEntry]:
        """The codebook's entries by normalized class name."""
        return self.codebook.index_entries(self.case_sensitive) if self.codebook else {}

    def _normalize_text(self, text: str) -> str:
        return cells.normalize_value(cells.unescape_formula(text), self.case_sensitive)

    def find_entry(self, name: Any) -> CodebookEntry | None:
        """Return the codebook's entry for the class `name`, or None if it has none."""
        return self.codebook_entries.get(self._normalize_text(str(name)))

    def get_key(self, value: Any) -> Hashable | None:
        """Return the key that all spellings of a class share, or None if `value` is no label."""
        text = value.strip(cells.WHITESPACE).lower() if isinstance(value, str) else None
        if text in ("", *self.blank_values) and not self.find_entry(value):
            return None
        values = (value, *self.unlabeled)
        key, *marker_keys = (self._normalize_text(v) if isinstance(v, str) else v for v in values)
        return None if key in marker_keys else key

    def get_row_keys(self, y: pd.Series) -> np.ndarray:
        """Return the result of `get_key` for each row of `y`."""
        keys, key_indices = self.factorize_keys(y)
        return keys[key_indices]

    def factorize_keys(self, y: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the key of each unique value of `y`, and each row's index into those keys."""
        codes, values = pd.factorize(y)
        return np.fromiter([None, *map(self.get_key, values.tolist())], object), codes + 1


@dataclass(frozen=True)
class Labels:
    """A label-encoded target column.

    Attributes
    ----------
    classes : (n_classes,) sorted, in the user's dtype and each in its most frequent spelling
    class_indices : (n_rows,) indices into `classes`, or -1 for an unlabeled row
    notes, codebook_notes : messages for the user about the labels, and about the codebook
    target_type : the activation function and decision rule for this target
    """

    classes: np.ndarray
    class_indices: np.ndarray
    notes: list[str] = field(default_factory=list)
    codebook_notes: list[str] = field(default_factory=list)
    target_type: TargetType = MULTICLASS

    @property
    def labeled_mask(self) -> np.ndarray:
        """(n_rows,) True for the rows that have a label."""
        return self.class_indices >= 0

    @property
    def unlabeled_mask(self) -> np.ndarray:
        """(n_rows,) True for the rows that have no label."""
        return self.class_indices < 0

    @property
    def class_counts(self) -> np.ndarray:
        """(n_classes,) the number of labeled rows in each class."""
        return np.bincount(self.class_indices[self.labeled_mask], minlength=len(self.classes))

    def describe_rare_classes(self) -> list[str]:
        """Return a note that names the classes with only one or two labels, if there are any."""
        return _build_class_note(
            self.classes[(self.class_counts > 0) & (self.class_counts < _MIN_RELIABLE_LABELS)],
            "Only one or two labelled rows for class {}: predictions of it are unreliable until it "
            "has more.",
        )

    def describe_unlabeled_classes(self) -> list[str]:
        """Return a note that names the classes without any label, if there are any."""
        return _build_class_note(
            self.classes[self.class_counts == 0],
            "No row is labelled {}, so none is given that class. Only the default preset, on text, "
            "can find a class from its name.",
        )


def _build_class_note(names: Any, template: str, limit: int = _MAX_LISTED_CLASSES) -> list[str]:
    """Return [`template`] formatted with up to `limit` class `names`, or [] without names."""
    names = names.tolist() if isinstance(names, np.ndarray) else names
    return [template.format(format_list(map(repr, names), limit))] if names else []


def parse_labels(y: pd.Series, rules: LabelRules) -> Labels:
    """Encode `y`, add the codebook's classes, and raise ValueError for fewer than two classes."""
    labels = encode_labels(y, rules)
    if rules.codebook_entries:
        labels = _add_codebook_classes(labels, rules)
    if not len(labels.classes):
        raise ValueError(
            "No row has a label. Label about 100 rows, picked at random, with a few of each class. "
            "To classify text, a codebook of the class names is enough to start."
        )
    if len(labels.classes) == 1:
        advice = "Label rows of at least two classes."
        if -1 in rules.unlabeled:
            advice += " -1 was read as 'no label': if it is a class, pass unlabeled=None."
        problem = f"The labels hold only one class, {labels.classes.tolist()[0]!r}."
        raise ValueError(" ".join([problem, *labels.notes, advice]))
    return labels


def _add_codebook_classes(labels: Labels, rules: LabelRules) -> Labels:
    """Return `labels` with the codebook's other classes. A labeled class keeps its spelling."""
    names = labels.classes.tolist()
    entries = [rules.find_entry(name) for name in names]
    new_names = [entry.name for entry in rules.codebook_entries.values() if entry not in entries]
    for name in new_names:
        if rules.get_key(name) is None:
            raise ValueError(f"{name!r} is a class of the codebook and also marks unlabelled rows.")
    if names and labels.classes.dtype.kind in "fi":  # A codebook file holds numbers as text.
        with suppress(ValueError, TypeError):
            new_names = pd.to_numeric(np.array(new_names, object)).tolist()
    if len(names) + len(new_names) > MAX_CLASSES:
        raise ValueError(f"The labels and the codebook have more than {MAX_CLASSES} classes.")
    sorted_indices, classes = pd.factorize(pd.Series([*names, *new_names]).to_numpy(), sort=True)
    notes = _build_class_note(
        [name for name, entry in zip(names, entries, strict=True) if not entry],
        "Labels that are not in the codebook: {}. Each is learnt as a class of its own, so correct "
        "any that is misspelt.",
    )
    class_indices = np.append(sorted_indices[: len(names)], -1)[labels.class_indices]
    return replace(labels, classes=classes, class_indices=class_indices, codebook_notes=notes)


def encode_labels(y: pd.Series, rules: LabelRules) -> Labels:
    """Encode the labels that occur in `y`, which may have any number of classes, including none."""
    keys, key_indices = rules.factorize_keys(y)
    labeled_mask, class_indices = pd.notna(keys)[key_indices], np.full(len(y), -1)
    if not labeled_mask.any():
        return Labels(np.array([], object), class_indices)
    labeled = y[labeled_mask]
    if not isinstance(labeled.dtype, np.dtype) or labeled.dtype == object:
        labeled = pd.Series(labeled.tolist())  # This infers the simplest dtype for the labels.
    values, (codes, class_keys) = labeled.to_numpy(), pd.factorize(keys[key_indices[labeled_mask]])
    in_codebook = (bool(rules.find_entry(value)) for value in pd.unique(values))
    if not (rules.codebook_entries and np.mean(list(in_codebook)) > 0.5):
        check_class_values(values, len(class_keys), len(y))
    name_indices, notes = [], []  # For each class, a row with its most frequent spelling.
    for code in range(len(class_keys)):
        rows = np.flatnonzero(codes == code)
        spelling_codes, spellings = pd.factorize(values[rows])
        name_indices.append(rows[(spelling_codes == np.bincount(spelling_codes).argmax()).argmax()])
        if len(spellings) > 1:
            examples = ", ".join(map(repr, spellings[:_MAX_LISTED_CLASSES]))
            notes.append(f"The spellings {examples} are one class.")
    sorted_indices, classes = pd.factorize(values[name_indices], sort=True)
    class_indices[labeled_mask] = sorted_indices[codes]
    labels = Labels(classes, class_indices, notes)
    _check_placeholder(labels, rules, y.index)
    return labels


def get_single_label(items: Iterable[Any], row_description: str) -> Any:
    """Return the label in a list-valued cell, or None if it is empty. Several raise ValueError."""
    labels = list(dict.fromkeys(items))
    if len(labels) > 1:
        examples = ", ".join(map(repr, labels[:_MAX_LISTED_CLASSES]))
        raise ValueError(
            f"{row_description} has several labels ({examples}), but a row can have only one; keep "
            "the main one, or give each label a yes-or-no column"
        )
    return labels[0] if labels else None


def _check_placeholder(labels: Labels, rules: LabelRules, index: pd.Index) -> None:
    """Raise AmbiguityError if one of `rules.placeholders` fills most rows of the target."""
    counts = labels.class_counts
    class_index, count = counts.argmax(), counts.max()
    name = labels.classes.tolist()[class_index]
    is_majority = count > max(labels.unlabeled_mask.sum(), counts.sum() - count)
    is_placeholder = cells.normalize_value(str(name), False) in rules.placeholders
    if is_placeholder and not rules.find_entry(name) and is_majority and len(counts) != 2:
        first_row = cells.describe_row(index, int((labels.class_indices == class_index).argmax()))
        raise AmbiguityError(
            f"the target is {name!r} on {count:,} of {len(index):,} rows (first on {first_row}), "
            "which may mean no label",
            [("unlabeled", name), ("class", name)],
        )


def check_class_values(values: np.ndarray, n_classes: int, n_rows: int) -> None:
    """Raise ValueError if the labels `values` of a table of `n_rows` are not plausible classes.

    That rejects measurements, ids and free text.
    """
    if values.dtype.kind == "f":
        fractional = values[~np.isfinite(values) | (values != values.round())]
        if len(fractional):
            raise ValueError(
                "Unknown label type: the target looks continuous, with values such as "
                f"{fractional[0]}. CoMet predicts classes: bin it (pandas.cut), or pass it as text."
            )
    advice = ""
    if n_classes <= MAX_CLASSES:
        are_few = n_classes <= max(_MAX_UNCHECKED_CLASSES, len(values) / 2)
        if are_few or _are_plausible_classes(values, n_classes, n_rows):
            return
        advice = " If they are classes, label more rows of those that you have."
    raise ValueError(
        f"The target has {n_classes:,} different values in {len(values):,} labelled rows, such "
        f"as {str(values[0])[:40]!r}. It must hold up to {MAX_CLASSES} classes, not measurements, "
        f"ids or continuous values, so merge or bin them.{advice}"
    )


def _are_plausible_classes(values: np.ndarray, n_classes: int, n_rows: int) -> bool:
    """Return whether rarely repeated `values` could be the first labels of many classes."""
    n_labels, text = len(values), pd.Series(values).astype(str)
    expected_count = MAX_CLASSES * (1 - (1 - 1 / MAX_CLASSES) ** n_labels)
    is_plausible_count = n_classes <= _UNIQUE_COUNT_TOLERANCE * expected_count
    has_repeats = n_classes <= MIN_UNIQUE_FRACTION * n_labels  # Even ids have a few duplicates.
    parsed = parse_table(text.to_frame(), ColumnRules(dates=DATE_ORDERS[0])).frame.iloc[:, 0]
    if parsed.dtype.kind in "fM":
        numbers = pd.to_numeric(text, errors="coerce")[parsed.notna()].to_numpy(np.float64)
        if not is_plausible_count or (numbers % 1 != 0).any():  # Dates and units are NaN here.
            return False
        return _are_class_numbers(numbers) or (has_repeats and _are_numeric_codes(numbers))
    if differ_only_in_digits(text):  # Such as intent_17, or INV-0017.
        numbers = text.str.extract(r"(\d+)\D*$")[0].dropna().map(float).to_numpy()
        return is_plausible_count and (has_repeats or _are_class_numbers(numbers))
    if text.map(_is_class_name).mean() > 0.5 and n_labels < n_rows:
        # The user may also have searched for one example of each class.
        return is_plausible_count or n_classes < n_labels < n_rows / 2
    return is_plausible_count and has_repeats


def _is_class_name(text: str) -> bool:
    """Return whether `text` is a few words, perhaps numbered, and no address, code or sentence."""
    is_code = re.search(r"@|://|\d[^\W\d]+\d|[^\W\d_]\d{3}", text)
    return not is_code and 0 < count_words(text) <= _MAX_NAME_WORDS


def _are_class_numbers(numbers: np.ndarray) -> bool:
    """Return whether `numbers` could number classes from 0 or 1, and are not a row counter."""
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    starts_low = -1 <= low <= 1 + _MAX_LEADING_GAPS * high / len(numbers)
    return bool(starts_low and high <= MAX_CLASSES and (steps <= 0).any() and (steps >= 0).any())


def _are_numeric_codes(numbers: np.ndarray) -> bool:
    """Return whether `numbers` have equal lengths and are far apart, as account numbers are."""
    codes = np.unique(numbers)
    if len({len(f"{code:.0f}") for code in codes}) > 1 or abs(codes).max() > 2**53:
        return False
    steps = np.diff(codes).astype(np.int64)
    return bool(steps.mean() >= _MIN_CODE_SPACING * np.gcd.reduce(steps))


def describe_joined_labels(classes: np.ndarray) -> list[str]:
    """Return a note about classes such as `a#b`, if `a` and `b` are classes too, or `b#a` is."""
    names = {name.strip().lower(): name for name in classes.tolist() if isinstance(name, str)}
    joined_names = []
    for separator, min_matches in _LABEL_SEPARATORS:
        part_sets = [frozenset(map(str.strip, re.split(separator, key))) - {""} for key in names]
        permutation_counts = Counter(part_sets)
        for name, parts in zip(names.values(), part_sets, strict=True):
            is_joined = len(parts & names.keys()) >= min_matches or permutation_counts[parts] > 1
            if len(parts) > 1 and is_joined and name not in joined_names:
                joined_names.append(name)
    template = (
        "Probably several labels in one cell: {}. Each is learnt as a class of its own. A row can "
        "have only one label, so keep the main one."
    )
    return _build_class_note(joined_names, template, _MAX_LISTED_JOINED_LABELS)
