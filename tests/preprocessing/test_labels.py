"""Tests that distinguish classes from measurements, ids and joined labels."""

import numpy as np
import pandas as pd
import pytest

from comet_torch.preprocessing.labels import LabelRules, describe_joined_labels, parse_labels
from comet_torch.preprocessing.validation import parse_target, to_target_series


def make_word(i):
    return "".join("bakomirute"[int(digit)] for digit in str(i))


def parse_with_unlabeled_rows(values):
    return parse_labels(pd.Series([*values, *[None] * 400], dtype=object), LabelRules())


NAME_FORMATS = {
    "words": lambda i: f"card_{make_word(i)}",
    "numbers": int,
    "numbers as text": str,
    "numbered": "intent_{}".format,
    "numbers and words": lambda i: f"{i} - {make_word(i)} fee",
}


@pytest.mark.parametrize("name", NAME_FORMATS)
@pytest.mark.parametrize("n_classes", [77, 200])
@pytest.mark.parametrize("n_labels", [25, 40, 100, 300])
def test_parse_labels_few_labels_of_many_classes_are_accepted(name, n_classes, n_labels):
    for seed in range(5):
        class_indices = np.random.default_rng(seed).integers(n_classes, size=n_labels).tolist()
        assert len(
            parse_with_unlabeled_rows(map(NAME_FORMATS[name], class_indices)).classes
        ) == len(set(class_indices))


def test_parse_labels_account_numbers_are_accepted():
    rng = np.random.default_rng(0)
    parse_with_unlabeled_rows(rng.choice(rng.integers(1000, 9999, 77), 100).tolist())


NON_CLASS_VALUES = {
    "ages": lambda rng, i: rng.integers(18, 95),
    "prices": lambda rng, i: f"{rng.integers(9000) / 100}",
    "round prices": lambda rng, i: 100 * rng.integers(100, 300),
    "weights": lambda rng, i: f"{rng.integers(150)} kg",
    "dates": lambda rng, i: f"2024-{rng.integers(1, 9):02}-{rng.integers(1, 28):02}",
    "a counter": lambda rng, i: i,
    "serial codes": lambda rng, i: f"C{i}",
    "random numbers": lambda rng, i: f"INV-{rng.integers(10**6)}",
    "tokens": lambda rng, i: rng.bytes(8).hex(),
    "addresses": lambda rng, i: f"{make_word(i)}@example.org",
    "sentences": lambda rng, i: " ".join(map(make_word, rng.integers(999, size=12))),
}


@pytest.mark.parametrize("kind", NON_CLASS_VALUES)
@pytest.mark.parametrize("n_labels", [40, 100])
def test_parse_labels_measurements_and_ids_raise(kind, n_labels):
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="not measurements, ids"):
        parse_with_unlabeled_rows([NON_CLASS_VALUES[kind](rng, i) for i in range(n_labels)])


def test_parse_labels_unique_names_raise_with_advice():
    with pytest.raises(ValueError, match="label more rows of those"):
        parse_with_unlabeled_rows(map(make_word, range(100)))


@pytest.mark.parametrize("separator", ["#", "|", "; ", ", ", "/", " & ", "+"])
def test_describe_joined_labels_joined_classes_are_named(separator):
    joined, reversed_joined = separator.join("ab"), separator.join("ba")
    for names in (["a", "b", joined], [joined, reversed_joined]):
        [note] = describe_joined_labels(np.array(names))
        assert f"several labels in one cell: {joined!r}" in note


def test_parse_target_joined_labels_add_note():
    target = parse_target(
        pd.DataFrame({"x": [1, 2, 3]}), pd.Series(["a", "b", "a#b"]), "auto", False
    )
    assert "'a#b'" in target.labels.notes[0]


def test_describe_joined_labels_punctuated_names_add_no_note():
    names = ["R&D", "N/A", "salt, pepper", "salt", "C#", "C++", "C", "a/b test", "a/c"]
    assert describe_joined_labels(np.array(names)) == []


def test_to_target_series_lists_are_unwrapped():
    assert to_target_series(pd.Series([["a"], [], np.array(["b"])])).tolist() == ["a", None, "b"]
    with pytest.raises(ValueError, match="row 1 has several labels"):
        to_target_series(pd.Series([["a"], ["a", "b"]]))
