// Select rows in a list, and confirm or relabel them in one edit.

import {
  createElement,
  delegateEvent,
  getById,
  onSubmit,
  renderIfChanged,
  setText,
} from "./dom.js";
import { saveEdit } from "./labeling.js";
import { loadList, moveListFocus } from "./lists.js";
import { enqueue } from "./queue.js";
import { setState, state, subscribe } from "./state.js";

const getCheckboxes = (element) => [...element.querySelectorAll("[data-select]")];

function setSelected(checkboxes, isSelected) {
  const selectedRows = new Map(state.selectedRows);
  for (const checkbox of checkboxes) {
    const { select: row, previousLabel, displayedLabel } = checkbox.dataset;
    if (isSelected) selectedRows.set(Number(row), { previousLabel, displayedLabel });
    else selectedRows.delete(Number(row));
  }
  setState({ selectedRows });
}

export function toggleFocusedRow() {
  const checkbox = document.activeElement.closest(".list-row")?.querySelector("[data-select]");
  if (checkbox) setSelected([checkbox], !checkbox.checked);
}

/** Return [label, rowIds] pairs for the selected rows, without the rows whose label is empty. */
function groupRowsByLabel(getLabel) {
  const { selectedRows } = state;
  const groups = Map.groupBy(selectedRows.keys(), (row) => getLabel(selectedRows.get(row)));
  return [...groups].filter(([label]) => label);
}

/** Save a label for each selected row. `getLabel` sees the row as listed, not newer predictions. */
function annotateSelectedRows(getLabel) {
  const labels = groupRowsByLabel(getLabel);
  const previousLabels = groupRowsByLabel((row) => row.previousLabel);
  if (!labels.length) return setState({ notice: "Select rows, and name their class." });
  setState({ selectedRows: new Map() });
  getById("bulk-class").value = "";
  enqueue(async () => {
    await saveEdit("annotations", { labels, previousLabels });
    await loadList();
    moveListFocus(1);
  });
}

delegateEvent("change", "select", (_row, _event, checkbox) =>
  setSelected([checkbox], checkbox.checked),
);
delegateEvent("change", "select-all", (_value, _event, checkbox) =>
  setSelected(getCheckboxes(checkbox.closest(".row-list")), checkbox.checked),
);
getById("confirm").addEventListener("click", () =>
  annotateSelectedRows((row) => row.displayedLabel),
);
onSubmit("bulk", () => annotateSelectedRows(() => getById("bulk-class").value.trim()));

subscribe(({ view, selectedRows, classes }) => {
  getById("bulk").hidden = view !== "rows" && view !== "clusters";
  setText(getById("selected-count"), `${selectedRows.size} selected`);
  getById("confirm").disabled =
    !selectedRows.size || selectedRows.values().some((row) => !row.displayedLabel);
  getById("relabel").disabled = !selectedRows.size;
  for (const list of document.querySelectorAll(".row-list")) {
    const checkboxes = getCheckboxes(list);
    for (const checkbox of checkboxes) {
      checkbox.checked = selectedRows.has(Number(checkbox.dataset.select));
    }
    list.querySelector("[data-select-all]").checked = checkboxes.every(({ checked }) => checked);
  }
  renderIfChanged(getById("class-names"), classes, () => {
    const options = classes.map(({ text }) => createElement("option", {}, text));
    getById("class-names").replaceChildren(...options);
  });
});
