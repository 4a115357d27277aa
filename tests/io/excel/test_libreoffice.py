"""LibreOffice calculates an output's formulas, and its saved copy can be labeled again."""

import shutil
import subprocess

import openpyxl
import pytest

from tests.io.excel.workbooks import (
    ADDED_COLUMNS,
    ADJACENT_CELLS,
    DATA_PART,
    edit_part,
    find_elements,
    read_workbook_table,
    save_with_formula_target,
    save_with_table_above,
    save_workbook,
    write_labeled_copy,
)

pytestmark = pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")


def convert_with_libreoffice(paths, directory):
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = [
        "soffice",
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        directory,
        *paths,
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    return [openpyxl.load_workbook(directory / path.name, data_only=True) for path in paths]


def test_output_saved_by_libreoffice_keeps_results_and_can_be_relabeled(tmp_path):
    """No formula here has a stored result, so every value is one that LibreOffice calculated."""
    formulas = {
        "=SUM(Data!$E$2:INDEX(Data!$E:$E,4))": 600,
        "=SUM(grows)": 300,
        "=VLOOKUP(2,Data!A:E,2,FALSE)": 20,
        "=SUM(Cases[z])": 100,
        "=SUM(OFFSET(Data!E2,0,0,2,1))": 300,
    }
    moved = save_workbook(
        tmp_path / "moved.xlsx",
        ADJACENT_CELLS | {"E5": "=SUM(E2:E3:E4)"},
        other_cells={f"A{row}": formula for row, formula in enumerate(formulas, 1)},
        names={"grows": "Data!$E$2:INDEX(Data!$E:$E,3)"},
        table=True,
    )
    added = ADDED_COLUMNS | {"comet_review": [None, None, "review", None]}
    added |= {"comet_proba_A": [1] * 4, "comet_proba_a": [0] * 4}
    outputs = [
        write_labeled_copy(moved, added),
        write_labeled_copy(
            save_with_formula_target(tmp_path / "target.xlsx"), added, labels={0: "yes", 1: "no"}
        ),
        write_labeled_copy(save_with_table_above(tmp_path / "above.xlsx"), added),
    ]
    edit_part(outputs[1], DATA_PART, r"</f><v(/>|>\w*</v>)", "</f>")

    moved, target, above = convert_with_libreoffice(outputs, tmp_path / "saved")

    assert [cell.value for cell in moved["Other"]["A"]] == list(formulas.values())
    assert moved["Data"]["J5"].value == 600
    assert [cell.value for cell in target["Data"]["C"]] == ["y", "yes", "no", None, "yes"]
    assert above["Data"]["A2"].value == 5 + 14
    for output in outputs:
        relabeled = write_labeled_copy(tmp_path / "saved" / output.name, added)
        assert (
            read_workbook_table(relabeled).raw.sheet.header
            == read_workbook_table(output).raw.sheet.header
        )
        assert (
            len(find_elements(relabeled, DATA_PART, "dataValidation"))
            == len(find_elements(relabeled, DATA_PART, "cfRule"))
            == 1
        )
