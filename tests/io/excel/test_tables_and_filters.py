"""Excel tables stay valid, filters cover the new columns, and a drop-down is never duplicated."""

import pytest
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.datavalidation import DataValidation

from comet_torch.io.column_names import assign_column_indices
from tests.io.excel.workbooks import (
    ADDED_COLUMNS,
    ADJACENT_CELLS,
    DATA_PART,
    add_extended_validation,
    edit_part,
    find_elements,
    load_data_sheet,
    read_parts,
    read_workbook_table,
    save_with_table_above,
    save_workbook,
    write_labeled_copy,
)


def get_validated_column_names(path, table="Cases"):
    """Return the column names of `table`, after the checks that Excel makes on opening it."""
    data = load_data_sheet(path)
    table = data.tables[table]
    names = [unescape(column.name) for column in table.tableColumns]
    assert names == [cell.value for cell in data[table.ref][0]]
    assert len({name.lower() for name in names}) == len(names)
    assert len({column.id for column in table.tableColumns}) == len(names)
    assert table.autoFilter.ref == table.ref
    return names


def test_insertion_through_other_table_names_its_new_columns(path):
    output = write_labeled_copy(save_with_table_above(path))
    assert get_validated_column_names(output, "Above") == [
        "a",
        "b",
        "Column1",
        "Column2",
        "Column3",
        "d",
        "e",
    ]
    assert load_data_sheet(output).auto_filter.ref == "A4:E8"


def test_write_with_classes_differing_in_case_keeps_separate_columns(path):
    added = {"comet_proba_A": [1] * 4, "comet_proba_a": [2] * 4, "comet_proba_a\nb": [3] * 4}
    first = write_labeled_copy(save_workbook(path, table=True), added)
    second = write_labeled_copy(
        first, {name: [value[0] + 3] * 4 for name, value in reversed(added.items())}
    )
    assert get_validated_column_names(first) == get_validated_column_names(second)
    columns = read_workbook_table(second).raw.get_comet_columns()
    assert {name: column[0].as_py() for name, column in columns.items()} == dict(
        zip(added, "456", strict=True)
    )


def test_assign_column_indices_with_case_variant_uses_new_column():
    indices = assign_column_indices(["x", "comet_proba_A"], ["comet_proba_a", "comet_proba_A"])
    assert indices == {"comet_proba_a": 2, "comet_proba_A": 1}


def test_write_with_edited_header_keeps_table_spelling(path):
    output = write_labeled_copy(save_workbook(path, {"D1": "Comet label"}, table="A1:D5"))
    assert get_validated_column_names(output)[3:] == ["Comet label", "comet_confidence"]
    assert load_data_sheet(output)["D5"].value == "yes"


def test_write_with_overlong_table_column_name_raises(path):
    with pytest.raises(ValueError, match="too long for a column of the table 'Cases'"):
        write_labeled_copy(save_workbook(path, table=True), {"comet_proba_" + "a" * 250: [1] * 4})


def test_read_table_with_declared_totals_row_skips_it(path):
    save_workbook(path, {"A6": "Ergebnis", "B6": 100, "C6": 2}, table="A1:C6")
    edit_part(path, "xl/tables/table1.xml", "(?=displayName)", 'totalsRowCount="1" ')
    assert read_workbook_table(path).labels.classes.tolist() == ["no", "yes"]
    assert "Row 6 is a row of totals, and gets no label." in read_workbook_table(path).notes


@pytest.mark.parametrize("cells", [{}, ADJACENT_CELLS])
def test_write_with_filter_widens_range_name_and_sort(path, cells):
    def modify(data):
        data.auto_filter.ref = "A1:C5"

    save_workbook(path, cells, modify=modify)
    sort = '><sortState ref="A2:C5"><sortCondition ref="A2:A5"/></sortState></autoFilter>'
    edit_part(path, DATA_PART, '(?<=<autoFilter ref="A1:C5") ?/>', sort)
    output = write_labeled_copy(path)
    refs = [
        find_elements(output, DATA_PART, tag)[0].get("ref") for tag in ("autoFilter", "sortState")
    ]
    assert refs == ["A1:E5", "A2:E5"]
    [name] = find_elements(output, "xl/workbook.xml", "definedName")
    assert name.text == "'Data'!$A$1:$E$5"


def test_insertion_with_filter_criterion_shifts_its_column(path):
    def modify(data):
        data.auto_filter.ref = "A1:E5"
        data.auto_filter.add_filter_column(4, ["100"])

    filtered = load_data_sheet(
        write_labeled_copy(save_workbook(path, ADJACENT_CELLS, modify=modify))
    ).auto_filter
    assert (filtered.ref, filtered.filterColumn[0].colId) == ("A1:G5", 6)


def test_write_with_user_drop_down_in_extension_keeps_it(path):
    add_extended_validation(save_workbook(path), "C2:C5", "Other!$A$1:$A$2")
    output = write_labeled_copy(path, classes=["salt, pepper", "no"])
    [rule] = find_elements(output, DATA_PART, "dataValidation")
    assert rule.findtext(".//{*}f") == "Other!$A$1:$A$2"
    assert not any("comet_classes" in name for name in read_parts(output))


def test_write_with_previous_drop_down_in_extension_replaces_it(path):
    add_extended_validation(save_workbook(path), "C2:C5", "Other!$A$1", 'errorTitle="comet-torch"')
    output = write_labeled_copy(path)
    [rule] = find_elements(output, DATA_PART, "dataValidation")
    assert rule.findtext("{*}formula1") == '"no,yes"'
    assert not find_elements(output, DATA_PART, "extLst")


def test_write_with_user_drop_down_removes_previous_one(path):
    def modify(data):
        data.add_data_validation(
            DataValidation("list", '"a"', sqref="C2", errorTitle="comet-torch")
        )

    add_extended_validation(save_workbook(path, modify=modify), "C3:C5", "Other!$A$1")
    [rules] = find_elements(write_labeled_copy(path, ADDED_COLUMNS), DATA_PART, "dataValidations")
    assert len(rules) == int(rules.get("count")) == 1
