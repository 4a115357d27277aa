"""A labeling run never loses the content of an existing file, or widens its permissions."""

import errno
import os
import shutil
import stat

import openpyxl
import pandas as pd
import pytest

from comet_torch import LabelOptions, label_file
from comet_torch.labeling import batch, fit
from tests.sample_files import (
    make_customers,
    read_error_line,
    read_text_frame,
    run_label_command,
    set_csv_cells,
)

FRAME, Y_TRUE = make_customers()


@pytest.fixture(scope="module")
def labeled_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("labelled")
    FRAME.to_csv(directory / "t.csv", index=False)
    FRAME.to_excel(directory / "t.xlsx", index=False)
    assert (
        run_label_command(directory / "t.csv", "--review", 5)
        == run_label_command(directory / "t.xlsx")
        == 0
    )
    return directory


@pytest.fixture
def directory(labeled_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(labeled_directory, tmp_path / "work"))
    return tmp_path / "work"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def run_during_fit(monkeypatch, action):
    def fit_after_action(*arguments, fit_model=fit.fit_model):
        monkeypatch.setattr(batch, "fit_model", fit_model)
        action()
        return fit_model(*arguments)

    monkeypatch.setattr(batch, "fit_model", fit_after_action)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: text + "1," * 20 + "\n",
        lambda text: text.replace("churn", "left"),
        lambda text: text + '"open',
    ],
    ids=["a stray cell", "a renamed target", "an open quote"],
)
def test_force_unreadable_output_is_not_replaced(directory, capsys, corrupt):
    output = directory / "t.labeled.csv"
    set_csv_cells(output, "churn", 100, "no")
    output.write_text(corrupt(output.read_text("utf-8")), "utf-8")
    before = read_files(directory)
    assert run_label_command("t.csv", "--force") == 1
    assert "cannot be checked" in read_error_line(capsys)
    assert read_files(directory) == before


def test_force_workbook_with_labels_in_second_sheet_is_not_replaced(directory):
    workbook = openpyxl.load_workbook("t.labeled.xlsx")
    workbook.copy_worksheet(workbook.active)["F100"] = "no"
    workbook.save("t.labeled.xlsx")
    before = read_files(directory)
    assert run_label_command("t.xlsx", "--force") == 1
    assert read_files(directory) == before


def test_force_output_of_later_run_keeps_its_labels(directory):
    set_csv_cells(directory / "t.labeled.csv", "churn", 100, "no")
    assert run_label_command("t.labeled.csv") == 0
    (directory / "t.labeled.csv").unlink()
    assert run_label_command("t.csv", "--force", "-o", "t.labeled-2.csv") == 0
    assert read_text_frame("t.labeled-2.csv")["churn"][100] == "no"


def test_force_output_with_user_content_is_backed_up(directory):
    read_text_frame("t.labeled.csv").assign(remark="ask").to_csv("t.labeled.csv", index=False)
    workbook = openpyxl.load_workbook("t.labeled.xlsx")
    workbook.create_sheet("Notes")["A1"] = "ask"
    workbook.save("t.labeled.xlsx")
    (directory / "page.html").write_text("<p>Mine")
    before = read_files(directory)
    summary = label_file("t.csv", "churn", LabelOptions(force=True, report="page.html"))
    assert "kept as t.labeled.kept-1.csv" in str(summary.notes)
    assert run_label_command("t.xlsx", "--force") == 0
    for name in ("t.labeled{}.csv", "t.labeled{}.xlsx", "page{}.html"):
        assert read_files(directory)[name.format(".kept-1")] == before[name.format("")]


def test_force_unedited_output_is_replaced_without_backup(directory):
    set_csv_cells(directory / "t.csv", "churn", 100, "no")
    pd.concat([read_text_frame("t.csv")] * 2).to_csv("t.csv", index=False)
    names = set(read_files(directory))
    assert run_label_command("t.csv", "--force") == run_label_command("t.xlsx", "--force") == 0
    assert set(read_files(directory)) == names
    assert len(read_text_frame("t.labeled.csv")) == 320


def test_input_changed_during_fit_does_not_affect_output(directory, monkeypatch):
    run_during_fit(monkeypatch, lambda: FRAME.sort_values("city").to_excel("t.xlsx", index=False))
    assert run_label_command("t.xlsx", "-o", "out.xlsx") == 0
    assert pd.read_excel("out.xlsx").equals(pd.read_excel("t.labeled.xlsx"))


def test_output_edited_during_fit_is_not_replaced(directory, monkeypatch, capsys):
    run_during_fit(
        monkeypatch, lambda: set_csv_cells(directory / "t.labeled.csv", "churn", 100, "no")
    )
    assert run_label_command("t.csv", "--force") == 1
    assert "saved by another program" in read_error_line(capsys)
    assert read_text_frame("t.labeled.csv")["churn"][100] == "no"


def test_concurrent_run_on_same_output_fails(directory, monkeypatch, capsys):
    statuses = []
    run_during_fit(
        monkeypatch, lambda: statuses.append(run_label_command("t.csv", "-o", "out.csv", "--force"))
    )
    assert (run_label_command("t.csv", "-o", "out.csv"), statuses) == (0, [1])
    assert "another run is writing" in read_error_line(capsys)


def test_temporary_files_of_killed_run_are_removed(directory):
    names = set(read_files(directory))
    for name in (".t.labeled.csv.0123abcd.partial", ".t.labeled.csv.lock"):
        (directory / name).touch()
    assert run_label_command("t.csv", "--force") == 0
    assert set(read_files(directory)) == names


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
@pytest.mark.parametrize("private_name", ["t.csv", "t.labeled.csv"])
def test_output_permissions_are_limited_by_input_and_old_file(directory, private_name):
    (directory / private_name).chmod(0o600)
    assert run_label_command("t.csv", "--force", "--report", "page.html") == 0
    for name in ["t.labeled.csv", "page.html"] if private_name == "t.csv" else ["t.labeled.csv"]:
        assert stat.S_IMODE((directory / name).stat().st_mode) == 0o600


def test_report_omits_values_of_ignored_column(directory):
    assert (
        run_label_command(
            "t.csv", "--force", "--ignore", "city", "--review", 5, "--report", "p.html"
        )
        == 0
    )
    page = (directory / "p.html").read_text("utf-8")
    assert "2023-" in page
    assert not any(city in page for city in FRAME["city"])


def test_output_symlink_is_followed_unless_broken(directory, capsys):
    (directory / "far").mkdir()
    (link := directory / "link.csv").symlink_to("far/real.csv")
    assert run_label_command("t.csv", "-o", link) == 1
    assert "broken symbolic link" in read_error_line(capsys)
    (directory / "far/real.csv").touch()
    assert run_label_command("t.csv", "-o", link, "--force") == 0
    assert link.is_symlink() and "comet_label" in read_text_frame("far/real.csv")


@pytest.mark.skipif(os.name != "posix", reason="flock")
@pytest.mark.parametrize("error_code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_output_on_file_system_without_locks_is_written(directory, monkeypatch, error_code):
    def fail_to_lock(*_):
        raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr("fcntl.flock", fail_to_lock)
    names = set(read_files(directory))
    assert run_label_command("t.csv", "-o", "out.csv") == 0
    assert set(read_files(directory)) == names | {"out.csv"}
