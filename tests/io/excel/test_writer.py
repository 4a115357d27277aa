"""Writing labels over formulas, and reading formulas that have no stored result."""

import pytest
from openpyxl.worksheet.formula import ArrayFormula

from tests.io.excel.workbooks import (
    DATA_PART,
    edit_part,
    find_elements,
    load_data_sheet,
    read_parts,
    read_workbook_table,
    save_with_formula_target,
    save_workbook,
    share_formula,
    write_labeled_copy,
)

TABLE_PART = "xl/tables/table1.xml"


@pytest.mark.parametrize("row_index", [0, 1, 3])
def test_write_label_over_shared_formula_keeps_other_cells(path, row_index):
    output = write_labeled_copy(save_with_formula_target(path), labels={row_index: "maybe"})
    expected = [
        f'=IF(SUM($A$2:INDEX(A{r}:A{r},1))=1,"no",IF(A{r}=4,"yes",""))' for r in range(2, 6)
    ]
    expected[row_index] = "maybe"
    assert [cell.value for cell in load_data_sheet(output)["C"][1:]] == expected
    assert not any("calcChain" in name + text for name, text in read_parts(output).items())


def test_write_label_with_dependent_formula_requests_recalculation(path):
    save_workbook(path, other_cells={"A1": '=COUNTIF(Data!C:C,"yes")'})
    edit_part(path, "xl/workbook.xml", "<calcPr[^>]*>", "")
    assert not find_elements(write_labeled_copy(path), "xl/workbook.xml", "calcPr")
    [setting] = find_elements(
        write_labeled_copy(path, labels={2: "yes"}), "xl/workbook.xml", "calcPr"
    )
    assert setting.get("fullCalcOnLoad") == "1"


def test_write_label_keeps_non_table_content_equal(path):
    output = write_labeled_copy(save_with_formula_target(path), labels={1: "no"})
    assert (
        read_workbook_table(output).raw.sheet.non_table_content
        == read_workbook_table(path).raw.sheet.non_table_content
    )


def test_write_over_array_formula_requires_whole_array(path):
    save_workbook(path, {"C4": ArrayFormula("C4:C5", '=IF(A4:A5>9,"yes","")')})
    edit_part(
        path, DATA_PART, '<c r="C4"', '<c r="C4" t="str"'
    )  # Its saved result is an empty text.
    with pytest.raises(ValueError, match=r"C5 on the sheet 'Data' .* array formula fills C4:C5"):
        write_labeled_copy(path, labels={3: "no"})
    assert not find_elements(write_labeled_copy(path, labels={2: "no", 3: "no"}), DATA_PART, "f")


def test_write_over_formula_column_keeps_formulas_below_table(path):
    cells = {"D1": "comet_label", **{f"D{row}": "=1" for row in range(2, 6)}}
    save_workbook(path, cells | {"A7": "Total", "D7": "=COUNTA(D2:D5)"})
    share_formula(path, "D", "C2", ["no", "yes", "", ""])
    output = write_labeled_copy(path)
    assert [formula.text for formula in find_elements(output, DATA_PART, "f")] == ["COUNTA(D2:D5)"]
    assert "xl/calcChain.xml" not in read_parts(output)


def test_write_over_calculated_column_removes_only_its_formula(path):
    save_workbook(path, {"D1": "comet_label"}, table="A1:D5")
    formula = r"\1><calculatedColumnFormula>Cases[[#This Row],[x]]</calculatedColumnFormula>"
    edit_part(path, TABLE_PART, r'(name="(y|comet_label)") ?/>', formula + "</tableColumn>")
    remaining = find_elements(
        write_labeled_copy(path, labels={2: "no"}), TABLE_PART, "calculatedColumnFormula"
    )
    assert [formula.getparent().get("name") for formula in remaining] == ["y"]


def test_read_table_with_uncomputed_formula_in_target_raises(path):
    with pytest.raises(ValueError, match="'y' has a formula with no saved result in row 4; open"):
        read_workbook_table(save_workbook(path, {"C4": '=IF(A4>2,"yes","no")'}))


def test_read_table_with_uncomputed_formula_in_feature_names_it(path):
    table = read_workbook_table(
        save_workbook(path, {"B3": "=A3*10", "A7": "Total", "C7": "=COUNTA(C2:C5)"})
    )
    assert [note for note in table.notes if "formula" in note] == [
        "The column 'z' has a formula with no saved result in row 3, which is read as blank. To "
        "use it, open the workbook in a spreadsheet program and save it."
    ]
