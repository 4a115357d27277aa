"""Codebooks are read from tables of every format, and from lists of names."""

import pandas as pd
import pytest

from comet_torch import CoMetClassifier, LabelOptions, label_file
from comet_torch.io.codebook_reader import load_codebook
from comet_torch.preprocessing.codebook import CodebookEntry
from tests.texts import CLASS_NAMES, make_messages

FRAME = pd.DataFrame(
    {
        "Class": CLASS_NAMES,
        "Definition": ["invoices", "parcels", ""],
        "Examples": "an example",
        "x": "",
    }
)


@pytest.mark.parametrize("filename", ["c.csv", "c.txt", "c.xlsx", "c.parquet", None])
def test_load_codebook_reads_definition_and_names_unused_column(filename, tmp_path):
    source = tmp_path / filename if filename else FRAME
    if filename:
        writers = {".xlsx": FRAME.to_excel, ".parquet": FRAME.to_parquet}
        writers.get(source.suffix, FRAME.to_csv)(source, index=False)
    codebook = load_codebook(source)
    assert [entry.description for entry in codebook.entries] == ["invoices", "parcels", ""]
    [note] = codebook.notes
    assert "not used: 'examples'." in note


def test_load_codebook_description_and_definition_are_joined():
    frame = pd.DataFrame({"class": ["a", "b"], "description": "Short.", "definition": "Long."})
    assert load_codebook(frame).entries[0].description == "Short. Long."


@pytest.mark.parametrize(
    "names",
    [["race", "class", "gender"], ["race", "Class"], ["age, sex", "class", "total"], ["a", "b;c"]],
)
def test_load_codebook_text_list_keeps_every_line(names, tmp_path):
    (tmp_path / "c.txt").write_text("\n".join(names))
    codebook = load_codebook(tmp_path / "c.txt")
    assert (codebook.names, codebook.notes) == (names, ())


def test_load_codebook_with_header_in_text_list_reports_it(tmp_path):
    (tmp_path / "c.txt").write_text("class\nrace\ngender\n", encoding="utf-8-sig")
    codebook = load_codebook(tmp_path / "c.txt")
    assert codebook.names == ["race", "gender"] and "read as a header" in codebook.notes[0]


@pytest.mark.parametrize("name", ["Total", "class"])
def test_load_codebook_with_footer_like_row_reads_or_reports_it(name, tmp_path):
    (tmp_path / "c.csv").write_text(f"class\nrace\ngender\nage\n\n{name}\n")
    codebook = load_codebook(tmp_path / "c.csv")
    assert name in codebook.names or repr(name) in codebook.notes[0]


def test_codebook_with_unused_column_is_reported_by_estimator_and_summary(tmp_path):
    frame = make_messages(60)[0]
    with pytest.warns(UserWarning, match="not used: 'examples'"):
        CoMetClassifier(codebook=FRAME, embeddings=None).fit(frame)
    frame.to_csv(tmp_path / "table.csv", index=False)
    summary = label_file(tmp_path / "table.csv", "y", LabelOptions(codebook=FRAME, embeddings=None))
    assert sum("not used: 'examples'" in note for note in summary.notes) == 1


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_load_codebook_any_table_format_returns_names_and_keywords(suffix, tmp_path):
    frame = pd.DataFrame({"Keywords": ["fee, refund", None], " Class": ["café", "NA"], "note": 1})
    file = tmp_path / f"classes{suffix}"
    {
        ".csv": lambda: frame.to_csv(file, sep=";", index=False, encoding="utf-16"),
        ".xlsx": lambda: frame.to_excel(file, index=False),
        ".parquet": lambda: frame.to_parquet(file),
        ".jsonl": lambda: frame.to_json(file, orient="records", lines=True),
    }[suffix]()
    assert load_codebook(file).entries == (
        CodebookEntry("café", "", ("fee", "refund")),
        CodebookEntry("NA"),
    )


def test_load_codebook_plain_text_has_one_name_per_line(tmp_path):
    (file := tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfSalt, pepper\r\n\r\nsugar \r\n")
    assert load_codebook(file).names == ["Salt, pepper", "sugar"]
