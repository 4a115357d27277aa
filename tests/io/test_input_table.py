"""Building a table: ambiguous markers of a missing label, and the selection of features."""

import pandas as pd
import pytest

from comet_torch.io.input_table import build_table
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import read_raw_table
from tests.sample_files import read_with_flags

AMBIGUITY_MESSAGE = "--unlabeled NA or --class NA"


def save_regions(directory, *extra_labels):
    rows = (f"{i},{cell}\n" for i, cell in enumerate(["EU", "NA", "APAC", *extra_labels]))
    (path := directory / "t.csv").write_text("x,churn\n" + "".join(rows))
    return path


def test_build_table_for_another_file_with_na_raises(tmp_path):
    path = save_regions(tmp_path)
    with pytest.raises(ValueError, match=r"'NA' \(line 3\), which may mean no label"):
        build_table(read_raw_table(path, "churn", ReadOptions()), is_for_another_file=True)
    for options, n_classes in [
        (ReadOptions(classes=["NA"]), 3),
        (ReadOptions(unlabeled=["na"]), 2),
    ]:
        table = build_table(read_raw_table(path, "churn", options), is_for_another_file=True)
        assert len(table.labels.classes) == n_classes


@pytest.mark.parametrize(
    ("marker", "options"),
    [("TBD", ["--unlabeled", "TBD"]), ("-1", ["--unlabeled=-1"]), ("#N/A", []), ("nan", [])],
)
def test_read_table_with_na_and_other_marker_raises(tmp_path, marker, options):
    path = save_regions(tmp_path, marker)
    with pytest.raises(ValueError, match=AMBIGUITY_MESSAGE):
        read_with_flags(path, *options)
    assert read_with_flags(path, *options, "--class", "NA").y.count() == 3


def test_read_table_with_na_as_declared_category_raises(tmp_path):
    target = pd.Categorical(["EU", "NA", "APAC", None])
    pd.DataFrame({"x": range(4), "churn": target}).to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.arff").write_text(
        "@relation r\n@attribute x real\n@attribute churn {EU,NA,APAC}\n@data\n"
        "0,EU\n1,NA\n2,APAC\n3,?\n"
    )
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=AMBIGUITY_MESSAGE):
            read_with_flags(path)
        assert read_with_flags(path, "--class", "NA").y.count() == 3


def test_read_table_with_na_as_only_marker_adds_note(tmp_path):
    table = read_with_flags(save_regions(tmp_path))
    assert table.y.count() == 2
    assert "--class NA" in table.notes[0]


def test_read_table_with_many_ignored_columns_abbreviates_error(tmp_path):
    names = [f"x{index}" for index in range(20)]
    frame = pd.DataFrame({**dict.fromkeys(names, (1, 2)), "churn": ["a", "b"]})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"'x11' \(ignored\) and 8 more$"):
        read_with_flags(path, *(f"--ignore={name}" for name in names))
