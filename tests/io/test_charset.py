"""An uncertain encoding never affects a label or another file."""

import pytest

from comet_torch.io.input_table import build_table
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import read_raw_table
from tests.sample_files import read_with_flags, write_table


def save_encoded_csv(directory, encoding, classes=("bleibt", "gekündigt"), city="Lyon"):
    rows = (f"{i},{city},{[*classes, ''][i % 3]}\n" for i in range(30))
    (path := directory / "t.csv").write_bytes(("x,city,churn\n" + "".join(rows)).encode(encoding))
    return path


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1252", "gekündigt"),
        ("cp1252", "résilié"),
        ("cp1250", "zrušeno"),
        ("cp1255", "כן"),
        ("gbk", "流失"),
        ("cp850", "gekündigt"),
    ],
)
def test_read_table_with_labels_in_uncertain_encoding_requires_option(tmp_path, encoding, word):
    path = save_encoded_csv(tmp_path, encoding, ("a", word))
    with pytest.raises(ValueError, match=r"line 3 has '.+--encoding"):
        read_with_flags(path)
    assert read_with_flags(path, "--encoding", encoding).labels.classes.tolist() == ["a", word]


def test_uncertain_encoding_error_shows_word_in_cp1252(tmp_path):
    with pytest.raises(ValueError, match="'résilié'"):
        read_with_flags(save_encoded_csv(tmp_path, "cp1252", ("a", "contrat résilié")))


def test_read_table_with_truncated_character_reports_line(tmp_path):
    path = save_encoded_csv(tmp_path, "utf-8")
    path.write_bytes(path.read_bytes().replace(b"\n5,Lyon", b"\n5,K\xc3"))
    with pytest.raises(ValueError, match="--encoding utf-8 it reads 'gekündigt'"):
        read_with_flags(path)
    with pytest.raises(ValueError, match=r"line 7 .* 'K\ufffd'"):
        read_with_flags(path, "--encoding", "utf-8")


def test_read_table_with_utf_7_like_ascii_keeps_text(tmp_path):
    table = read_with_flags(save_encoded_csv(tmp_path, "ascii", ("a", "b"), "+ZeVnLIqe-"))
    assert table.features["city"][0] == "+ZeVnLIqe-"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_table_with_unicode_file_ignores_encoding_option(tmp_path, encoding):
    table = read_with_flags(save_encoded_csv(tmp_path, encoding), "--encoding", "cp1252")
    assert table.labels.classes.tolist() == ["bleibt", "gekündigt"]
    assert table.raw.sheet.encoding == encoding


def test_uncertain_encoding_allows_copying_but_not_conversion(tmp_path):
    path = save_encoded_csv(tmp_path, "cp1252", ("a", "b"), "Orléans")
    table = read_with_flags(path)
    assert "a guess" in table.notes[0]
    write_table(table, tmp_path / "out.csv", {})
    assert (tmp_path / "out.csv").read_bytes() == path.read_bytes()
    with pytest.raises(ValueError, match="--encoding"):
        table.with_labels({2: "résilié"})
    with pytest.raises(ValueError, match=r"line 2 has 'Orl.*--encoding"):
        build_table(table.raw, is_for_another_file=True)
    build_table(
        read_raw_table(path, "churn", ReadOptions(ignore=["city"])), is_for_another_file=True
    )


@pytest.mark.parametrize(
    ("options", "label", "encoding"),
    [([], "café", "utf-8-sig"), (["--encoding", "cp1252"], "café", "cp1252"), ([], "c", "ascii")],
)
def test_write_with_ascii_input_selects_encoding_that_excel_reads(
    tmp_path, options, label, encoding
):
    path = save_encoded_csv(tmp_path, "ascii", ("a", "b"))
    write_table(read_with_flags(path, *options).with_labels({2: label}), tmp_path / "out.csv", {})
    expected = path.read_text().replace("Lyon,\n", f"Lyon,{label}\n", 1)
    assert (tmp_path / "out.csv").read_bytes() == expected.encode(encoding)


def test_read_table_with_jsonl_in_uncertain_encoding_requires_option(tmp_path):
    lines = '{"x": "Lyon", "churn": "a"}\n{"x": "Orléans", "churn": "b"}\n'
    (path := tmp_path / "t.jsonl").write_bytes(lines.encode("cp1252"))
    with pytest.raises(ValueError, match=r"line 2 has 'Orl.*--encoding"):
        read_with_flags(path)
    assert read_with_flags(path, "--encoding", "cp1252").features["x"][1] == "Orléans"
