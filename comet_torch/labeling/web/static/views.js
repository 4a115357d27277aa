// Switch between the views, and render the parts of the page that they share.

import { getById, isTouchScreen, setHtml, setText } from "./dom.js";
import { setState, state, subscribe } from "./state.js";

// Every view, with the id of its text box.
const TEXT_BOX_IDS = {
  label: "class-name",
  classes: "class-lines",
  rows: "query",
  clusters: "bulk-class",
  finish: "accuracy",
};
const enterHandlers = {};

history.replaceState({ view: state.view, openedRow: null }, "");

/** Call `handler` each time that `view` is shown. */
export function onEnterView(view, handler) {
  enterHandlers[view] = handler;
}

/** Show `view`, and add a history entry unless it is current. `openedRow` is a row id. */
export function showView(view, openedRow = null) {
  if (history.state.view !== view || history.state.openedRow !== openedRow) {
    history.pushState({ view, openedRow }, "");
    setState({ inputNotice: "" });
  }
  const shownAt = view === "label" && state.view === view ? state.shownAt : performance.now();
  setState({ view, shownAt, picker: null, selectedRows: new Map() });
  enterHandlers[view]();
}

/** Focus the text box that the current view opens with, if it has one. */
export function focusTextBox() {
  // A touch screen's keyboard would cover the list of classes.
  if (state.view === "rows" || (state.view === "classes" && !isTouchScreen())) {
    getById(TEXT_BOX_IDS[state.view]).focus();
  }
}

/** Start typing `text` in the current view's text box. It replaces a single-line box's value. */
export function typeInTextBox(text) {
  const textBox = getById(state.selectedRows.size ? "bulk-class" : TEXT_BOX_IDS[state.view]);
  textBox.focus();
  textBox.value = textBox.matches("textarea") ? textBox.value + text : text;
  textBox.dispatchEvent(new Event("input"));
}

function getNotice({ lastEdit, notice, inputNotice, pendingKeys }) {
  if (pendingKeys) {
    const hint = pendingKeys.run ? "Esc cancels." : "Now press the class's second key.";
    return `${pendingKeys.text}… ${hint}`;
  }
  return `${notice || (lastEdit ? `Saved: ${lastEdit.description}.` : "")} ${inputNotice}`.trim();
}

subscribe(({ view, error, isStopped }) => {
  for (const name of Object.keys(TEXT_BOX_IDS)) {
    getById(`view-${name}`).hidden = name !== view;
    document.querySelector(`nav [data-command=${name}]`).ariaCurrent =
      name === view ? "page" : null;
  }
  document.querySelector("main").ariaBusy = state.isBusy || Boolean(state.pendingKeys?.run);
  setText(getById("next-step"), state.nextStep);
  setHtml(getById("progress"), state.progressHtml);
  setText(getById("notice"), getNotice(state));
  getById("undo").ariaDisabled = !state.lastEdit;
  setText(getById("error"), error);
  getById("error").hidden = !error || Boolean(state.editedClass);
  if (isStopped && !getById("stopped").open) getById("stopped").showModal();
  if (!isStopped) getById("stopped").close();
});

getById("stopped").addEventListener("close", () => setState({}));
getById("error").addEventListener("click", () => setState({ error: "" }));
