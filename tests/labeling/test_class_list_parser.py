"""Parsing the class lists that users type or paste."""

import pytest

from comet_torch.labeling.class_list_parser import parse_class_list
from comet_torch.preprocessing.codebook import CodebookEntry

COLORS = [("red", ""), ("dark green", ""), ("blue", "")]
DESCRIBED_COLORS = [("red", "warm"), ("blue", "cold, calm")]


def parse_pairs(text):
    return [(entry.name, entry.description) for entry in parse_class_list(text)]


@pytest.mark.parametrize(
    "text",
    [
        "- red\n- dark green\n- blue",
        "Classes:\n  * red\n  * dark green\n  * blue\n",
        "•\tred\n•\tdark green\n•blue",
        "- [ ] red\n- [x] dark green\n- [ ] blue",
        "1. red\n2. dark green\n3. blue",
        "1)\tred\n2)\tdark green\n3)\tblue",
        "(a) red\n(b) dark green\n(c) blue",
        "class\nred\ndark green\nblue",
        "red,\ndark green,\nblue",
        "red\t\ndark green\t\nblue\t",
        "red\tdark green\tblue\r\n",
        "red; dark green; blue",
        "red | dark green | blue",
        "1. red, 2. dark green, 3. blue",
        "Labels: red, dark green, blue",
        """["red", 'dark green', "blue"]""",
    ],
)
def test_parse_class_list_list_of_names_returns_only_names(text):
    assert parse_pairs(text) == COLORS


@pytest.mark.parametrize(
    "text",
    [
        "Name\tDescription\nred\twarm\nblue\tcold, calm",
        "Colour\tDefinition\nred\twarm\nblue\tcold, calm",
        "Meaning\tLabel\nwarm\tred\ncold, calm\tblue",
        'id\tCategory\tDescription\n1\tred\twarm\n2\tblue\t"cold,\ncalm"',
        'name,description\nred,warm\nblue,"cold, calm"',
        "| Class | Description |\n|---|---|\n| red | warm |\n| blue | cold, calm |",
        "Name: Description\nred: warm\nblue: cold, calm",
        "red:warm\nblue :cold, calm",
        "1. **red**: warm\n2. **blue**: cold, calm",
        "- red - warm\n- blue \u2013 cold, calm",
        "red: warm; blue: cold, calm",
    ],
)
def test_parse_class_list_described_classes_returns_names_and_descriptions(text):
    assert parse_pairs(text) == DESCRIBED_COLORS


@pytest.mark.parametrize(
    "names",
    [
        ["-1", "0", "+1"],
        ["1.5", "2.5"],
        ["16:9", "4:3"],
        ["A. thaliana", "E. coli"],
        ["1. FC Köln", "Bayern", "Mainz"],
        ["type:bug", "type:feature"],
        ["billing - refund", "billing - invoice"],
        ["name", "address"],
        ["std::vector", "http://example"],
        [":)", ":("],
    ],
)
@pytest.mark.parametrize("separator", ["\n", ", "])
def test_parse_class_list_punctuation_within_names_is_kept(names, separator):
    assert parse_pairs(separator.join(names)) == [(name, "") for name in names]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("red:warm", [CodebookEntry("red", "warm")]),
        ("red: warm, bright", [CodebookEntry("red", "warm, bright")]),
        (
            "red\tthe colour of blood, or fire",
            [CodebookEntry("red", "the colour of blood, or fire")],
        ),
        ("yes\tno", [CodebookEntry("yes"), CodebookEntry("no")]),
        (
            "name\tof a person\nage\tin years",
            [CodebookEntry("name", "of a person"), CodebookEntry("age", "in years")],
        ),
        ("Label\tKeywords\nred\trose, ruby", [CodebookEntry("red", "", ("rose", "ruby"))]),
        (" \n", []),
    ],
)
def test_parse_class_list_ambiguous_text_returns_expected_entries(text, expected):
    assert parse_class_list(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a, b ,c", [("a", ""), ("b", ""), ("c", "")]),
        (
            "salt, pepper\r\n\r\nsugar: sweet: very",
            [("salt, pepper", ""), ("sugar", "sweet: very")],
        ),
        ("Class\tDescription\na\tone: two\nb\t", [("a", "one: two"), ("b", "")]),
        ("re: x\nre: y", [("re: x", ""), ("re: y", "")]),
    ],
)
def test_parse_class_list_mixed_separators_returns_expected_pairs(text, expected):
    assert parse_pairs(text) == expected
