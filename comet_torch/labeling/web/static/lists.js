// The views that list rows: search results, outlier clusters, and the classes with their examples.

import { getJson } from "./api.js";
import {
  createClassOptions,
  createElement,
  delegateEvent,
  getById,
  onSubmit,
  renderIfChanged,
  setHtml,
} from "./dom.js";
import { enqueue } from "./queue.js";
import { setState, state, subscribe } from "./state.js";
import { onEnterView, showView } from "./views.js";

const CONTAINER_IDS = { rows: "rows-list", clusters: "cluster-list", classes: "class-list" };
const FILTER_INPUT_IDS = { query: "query", rowFilter: "row-filter", className: "class-filter" };

export const isListView = () => state.view in CONTAINER_IDS;

/** Load the current view's list. Discard the response if the view or the filters have changed. */
export async function loadList() {
  const { view, filters, predictionVersion } = state;
  if (!isListView()) return;
  const { html, page, isPending } = await getJson(view, view === "rows" ? filters : {});
  if (state.view !== view || state.filters !== filters) return;
  if (view === "rows") filters.page = page;
  const list = { view, html, filters, predictionVersion, isPending };
  setState({ list, selectedRows: new Map() });
}

/** Reload class examples and pending lists after new predictions. Selectable rows never move. */
export async function refreshStaleList() {
  const { list, view, predictionVersion } = state;
  if (list?.view !== view || list.predictionVersion === predictionVersion) return;
  if (view === "classes" || list.isPending) await loadList();
  else if (list.predictionVersion === null) setState({ list: { ...list, predictionVersion } });
}

function updateFilters(changes) {
  setState({ filters: { ...state.filters, page: 0, ...changes } });
  // While the user types, only the last of the queued searches is sent.
  enqueue(async () => {
    if (state.list?.filters !== state.filters) await loadList();
    getById("rows-list").scrollTo(0, 0);
  });
}

/** List the rows that match `filters`, and focus the first. */
export function findRows(filters) {
  setState({ filters: { query: "", rowFilter: "all", className: "", page: 0, ...filters } });
  showView("rows");
  getById("query").blur();
  enqueue(() => moveListFocus(1));
}

/** Move the focus by `offset` rows. With the focus outside the list, it goes to the first row. */
export function moveListFocus(offset) {
  const buttons = [...(getById(CONTAINER_IDS[state.view])?.querySelectorAll("[data-open]") ?? [])];
  const index = buttons.findIndex((button) =>
    button.parentElement.contains(document.activeElement),
  );
  buttons[Math.max(0, Math.min(index + offset, buttons.length - 1))]?.focus();
}

for (const view of Object.keys(CONTAINER_IDS)) {
  onEnterView(view, () => {
    const buttonId = state.list?.view === view ? state.list.openedButtonId : null;
    enqueue(async () => {
      await loadList();
      if (buttonId) getById(buttonId)?.focus();
    });
  });
}

for (const [name, id] of Object.entries(FILTER_INPUT_IDS)) {
  getById(id).addEventListener("input", (event) => updateFilters({ [name]: event.target.value }));
}
onSubmit("filters", () => enqueue(() => moveListFocus(1)));
delegateEvent("click", "page-offset", (offset) =>
  updateFilters({ page: state.filters.page + Number(offset) }),
);
delegateEvent("click", "list-class", (className) => findRows({ rowFilter: "guessed", className }));
delegateEvent("click", "open", (_row, _event, button) => {
  if (isListView()) setState({ list: { ...state.list, openedButtonId: button.id } });
});
getById("refresh").addEventListener("click", () => enqueue(loadList));

subscribe(({ list, view, classes, filters, predictionVersion }) => {
  for (const [name, id] of Object.entries(CONTAINER_IDS)) {
    setHtml(getById(id), list?.view === name ? list.html : "<p>One moment…</p>");
  }
  const classFilter = getById("class-filter");
  renderIfChanged(classFilter, classes, () => {
    const anyOption = createElement("option", { value: "" }, "Any");
    classFilter.replaceChildren(anyOption, ...createClassOptions(classes));
  });
  if (!classes.some(({ name }) => name === filters.className)) filters.className = "";
  for (const [name, id] of Object.entries(FILTER_INPUT_IDS)) {
    if (getById(id).value !== filters[name]) getById(id).value = filters[name];
  }
  getById("refresh").hidden =
    list?.view !== view || !list.predictionVersion || list.predictionVersion === predictionVersion;
});
