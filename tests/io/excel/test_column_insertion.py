"""Adding columns changes no formula's result: its references are shifted, or it is reported."""

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.formatting.rule import FormulaRule
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.hyperlink import Hyperlink

from comet_torch.io.excel.column_insertion import ColumnInsertion
from tests.io.excel.workbooks import (
    ADJACENT_CELLS,
    DATA_PART,
    add_extended_validation,
    add_part,
    find_elements,
    load_data_sheet,
    read_parts,
    save_workbook,
    share_formula,
    write_labeled_copy,
)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("SUM($E$2:INDEX($E:$E,4))", "SUM($G$2:INDEX($G:$G,4))"),
        ("SUM(E2:E3:E4, INDEX(E:E,1):E4)", "SUM(G2:G3:G4, INDEX(G:G,1):G4)"),
        ("E2:Data!E4 data!e3", "G2:Data!G4 data!G3"),
        ("'Data'!E2+Other!E2+'My Data'!E2", "'Data'!G2+Other!E2+'My Data'!E2"),
        ("[1]Data!E2+'[1]Data'!E2+#REF!E2+डेटा!E2", None),
        ('"E2"&"say ""E2"""&{"E2",1E5}', None),
        ("LOG10(1.5E+3)+E2_rate+ZZZ1+rate.E2+SUM(2:2)", None),
        ("Cases[E2]+Cases[[#This Row],[E2 ']E3]]", None),
        ("SUM(E2#)+SUM(E:XFD)", "SUM(G2#)+SUM(G:XFD)"),
        ('HYPERLINK("#Data!E2","E2")', 'HYPERLINK("#Data!G2","E2")'),
    ],
)
def test_shift_formula_rewrites_only_references_to_sheet(formula, expected):
    assert ColumnInsertion("Data", 3, 2).shift_formula(formula, is_local=True) == (
        expected or formula
    )


def test_insertion_shifts_names_links_rules_and_print_areas(path):
    def modify(data):
        data["E5"].hyperlink = Hyperlink("E5", location="'Bo''s data'!E2")
        data.parent["Other"]["A2"].hyperlink = "#'Bo''s data'!E2"
        data.conditional_formatting.add("A2:C5", FormulaRule(["$E2>100"]))
        data.print_area = "A1:E5"
        data["E2"].comment = Comment("Why", "")
        chart = BarChart()
        chart.add_data(Reference(data, 5, 2, 5, 4))
        data.parent["Other"].add_chart(chart)

    sheet = "'Bo''s data'"
    names = {"grows": f"{sheet}!$E$2:INDEX({sheet}!$E:$E,4)"}
    save_workbook(
        path,
        ADJACENT_CELLS,
        other_cells={"A1": "=SUM(grows)"},
        names=names,
        modify=modify,
        title="Bo's data",
    )
    add_extended_validation(path, "E2:E4", "$E$2:$E$3")
    source = '<cache><worksheetSource ref="E1:E4" sheet="Bo\'s data"/></cache>'
    add_part(path, "pivot.xml", "pivotCacheDefinition", source)
    output = write_labeled_copy(path)
    texts = [name.text for name in find_elements(output, "xl/workbook.xml", "definedName")]
    assert texts[:2] == [f"{sheet}!$G$2:INDEX({sheet}!$G:$G,4)", f"{sheet}!$A$1:$G$5"]
    [link] = find_elements(output, DATA_PART, "hyperlink")
    assert (link.get("ref"), link.get("location")) == ("G5", f"{sheet}!G2")
    assert f"#{sheet}!G2" in read_parts(output)["xl/worksheets/_rels/sheet2.xml.rels"]
    assert find_elements(output, DATA_PART, "formula")[0].text == "$G2>100"
    assert [find_elements(output, DATA_PART, tag)[0].text for tag in ("f", "sqref")] == [
        "$G$2:$G$3",
        "G2:G4",
    ]
    assert find_elements(output, "xl/charts/chart1.xml", "f")[0].text == f"{sheet}!$G$2:$G$4"
    assert find_elements(output, "xl/pivot.xml", "worksheetSource")[0].get("ref") == "G1:G4"
    assert find_elements(output, "xl/drawings/commentsDrawing1.vml", "Column")[0].text == "6"


def test_insertion_shifts_shared_formula_with_range_ending_in_call(path):
    save_workbook(path, ADJACENT_CELLS | {f"F{row}": "=1" for row in range(2, 6)})
    share_formula(path, "F", "SUM(E2:INDEX(E:E,5))", [""] * 4)
    assert load_data_sheet(write_labeled_copy(path))["H4"].value == "=SUM(G4:INDEX(G:G,5))"


@pytest.mark.parametrize(
    "formula",
    [
        "SUM(Data!A2:E2)",
        "SUM(Data!2:2)",
        "SUM(Data!A2:INDEX(Data!E:E,2))",
        "SUM(wide)",
        "SUM(Data:Other!E2)",
        "VLOOKUP(1,Data!A:E,5,FALSE)",
        "VLOOKUP(1,wide,B9,FALSE)",
        "INDEX(Data!A2:E2,5)",
        "MATCH(100,Data!2:2,0)",
        "COLUMNS(Data!A:E)",
        "COLUMN(Data!E2)",
        "OFFSET(Data!A2,0,4)",
        "OFFSET(Data!E2,0,-4)",
        "OFFSET(Data!A2,0,B9)",
        'INDIRECT("Data!E2")',
        'INDIRECT("Data!E"&2)',
        "INDIRECT(B9)",
        "SUM(Cases)",
    ],
)
def test_insertion_with_affected_formula_raises_and_writes_nothing(path, formula):
    save_workbook(
        path,
        ADJACENT_CELLS,
        other_cells={"B2": f"={formula}"},
        names={"wide": "Data!$A$2:$E$5"},
        table=True,
    )
    with pytest.raises(ValueError, match=r"D1:E5, would change the formula in B2 on .* 'Other'; "):
        write_labeled_copy(path)
    assert not path.with_stem("book.labeled").read_bytes()


@pytest.mark.parametrize(
    "formula",
    [
        "VLOOKUP(1,Data!A:E,2,FALSE)",
        "VLOOKUP(1,wide,3,FALSE)",
        "VLOOKUP(1,Cases,B9,FALSE)",
        "SUM(Cases[z],Cases[[x]:[y]])+ROWS(Cases)",
        "SUM(Data!A9:E9)",
        "SUM(Data!E2:INDEX(Data!E:E,COUNT(Data!A:A)))",
        "SUM(OFFSET(Data!E2,0,0,COUNT(Data!A:A),1))",
        "SUM(Data:Other!A2)",
        'INDIRECT("Data!A2")+INDIRECT("Other!E"&2)',
        "SUM(A9:Z9)+COLUMN()+OFFSET(A9,0,B9)",
    ],
)
def test_insertion_with_unaffected_formula_succeeds(path, formula):
    save_workbook(
        path,
        ADJACENT_CELLS,
        other_cells={"B2": f"={formula}"},
        names={"wide": "Data!$A$2:$E$5"},
        table=True,
    )
    assert load_data_sheet(write_labeled_copy(path))["G2"].value == 100


@pytest.mark.parametrize(
    "formula",
    ['INDEX(Data!A:Z,2,MATCH("z",Data!1:1,0))', "VLOOKUP(1,Data!A:Z,B9,FALSE)", "INDIRECT(B9)"],
)
def test_write_with_lookup_over_empty_columns_keeps_formula(path, formula):
    output = write_labeled_copy(save_workbook(path, other_cells={"B2": f"={formula}"}))
    assert openpyxl.load_workbook(output)["Other"]["B2"].value == f"={formula}"


@pytest.mark.parametrize(
    "definition",
    [
        "OFFSET(Data!$A$1,0,0,COUNTA(Data!$A:$A),COUNTA(Data!$1:$1))",
        "Data!$A$1:INDEX(Data!$A:$Z,COUNTA(Data!$A:$A),COUNTA(Data!$1:$1))",
    ],
)
def test_write_with_growing_name_allows_lookup_but_not_sum(path, definition):
    write_labeled_copy(
        save_workbook(
            path, other_cells={"B2": "=VLOOKUP(1,whole,2,FALSE)"}, names={"whole": definition}
        )
    )
    with pytest.raises(ValueError, match="formula in B2"):
        write_labeled_copy(
            save_workbook(path, other_cells={"B2": "=SUM(whole)"}, names={"whole": definition})
        )


def test_write_with_formula_over_empty_cells_shifts_it_or_raises(path):
    output = write_labeled_copy(save_workbook(path, other_cells={"B2": "=SUM(Data!E:E)"}))
    assert openpyxl.load_workbook(output)["Other"]["B2"].value == "=SUM(Data!G:G)"
    with pytest.raises(ValueError, match="formula in B2"):
        write_labeled_copy(save_workbook(path, other_cells={"B2": "=SUM(Data!A2:Z2)"}))


def test_write_with_filled_down_formula_checks_all_its_rows(path):
    def modify(data):
        data.insert_rows(1)

    other_cells = {f"A{row}": f"=SUM(Data!A{row}:Z{row})" for row in (1, 2, 3)}
    with pytest.raises(ValueError, match="formula in A1"):
        write_labeled_copy(save_workbook(path, other_cells=other_cells, modify=modify))


def add_spanning_chart(data):
    chart = BarChart()
    chart.add_data(Reference(data, 1, 2, 5, 2), from_rows=True)
    data.add_chart(chart, "K9")


def add_spanning_rule(data):
    data.conditional_formatting.add("B2:E4", FormulaRule(["B2>A2"]))


def add_spanning_array(data):
    data["A9"] = ArrayFormula("A9:E9", "={1,2,3,4,5}")


@pytest.mark.parametrize(
    ("modify", "description"),
    [
        (add_spanning_chart, "a chart"),
        (add_spanning_rule, "the conditional format of B2:E4"),
        (add_spanning_array, "the formula in A9:E9"),
    ],
)
def test_insertion_through_chart_rule_or_array_raises_with_description(path, modify, description):
    with pytest.raises(ValueError, match=f"would change {description} on the sheet 'Data'"):
        write_labeled_copy(save_workbook(path, ADJACENT_CELLS, modify=modify))


def test_write_with_merged_last_column_adds_columns_after_merge(path):
    data = load_data_sheet(
        write_labeled_copy(save_workbook(path, modify=lambda data: data.merge_cells("C1:D1")))
    )
    assert [cell.value for cell in data[1]][2:] == ["y", None, "comet_label", "comet_confidence"]
