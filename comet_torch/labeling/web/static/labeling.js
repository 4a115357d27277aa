// The Label view: save and undo edits, and navigate between rows.

import { getJson, postJson } from "./api.js";
import { delegateEvent, getById, setHtml } from "./dom.js";
import { enqueue } from "./queue.js";
import { setState, state, subscribe } from "./state.js";
import { focusTextBox, onEnterView, showView } from "./views.js";

// Input that arrives sooner than this after a row is shown was meant for the previous row.
const INPUT_DELAY_MILLISECONDS = 300;
const RECENT_CLASS_COUNT = 5;

/** Replace the question and the classes by those of a server response. */
export function applyServerState(serverState) {
  const isSameRow = serverState.question?.row === state.question?.row;
  setState({ notice: "", ...serverState });
  if (!isSameRow) setState({ shownAt: performance.now() });
}

/** Post an edit and apply the response. Call this only from a queued job. */
export async function saveEdit(path, body) {
  try {
    applyServerState(await postJson(path, body));
  } catch (error) {
    if (error.serverState && "question" in error.serverState) applyServerState(error.serverState);
    else error.message = `Not saved. ${error.message}`;
    throw error;
  }
}

/** Label the displayed row, or skip it if `label` is null. Return whether the input was accepted. */
export function annotateRow(label, pressedAt) {
  const { question, returnView } = state;
  if (state.view !== "label" || !question) return false;
  if (state.isBusy || pressedAt - state.shownAt < INPUT_DELAY_MILLISECONDS) {
    setState({ inputNotice: "The last key or click came too soon, and was not used." });
    return false;
  }
  setState({ inputNotice: "" });
  enqueue(async () => {
    const { row, previousLabel } = question;
    await saveEdit("annotation", { row, label, previousLabel });
    const usedClasses = state.classes.some(({ name }) => name === label) ? [label] : [];
    const recentClasses = [...new Set([...usedClasses, ...state.recentClasses])];
    setState({ recentClasses: recentClasses.slice(0, RECENT_CLASS_COUNT) });
    if (question.isOpened && state.view === "label") showView(returnView);
  });
  return true;
}

export function undoEdit() {
  setState({ inputNotice: "" });
  enqueue(async () => {
    if (!state.lastEdit) return setState({ notice: "There is nothing to undo." });
    await saveEdit("undo", { id: state.lastEdit.id });
    if (state.view !== "label") showView(state.view);
  });
}

/** Show the row with the id `row` in the Label view. */
export async function openRow(row) {
  const returnView =
    state.view === "label" && state.question?.isOpened ? state.returnView : state.view;
  applyServerState(await getJson("row", { row }));
  setState({ returnView });
  showView("label", state.question.row);
  if (!state.question.isSample && !state.question.previousLabel) loadPrediction(state.question);
}

/** Add the prediction to `question`. This is slow, so it runs outside the queue. */
async function loadPrediction(question) {
  const serverState = await getJson("prediction", { row: question.row }).catch(() => null);
  if (serverState && state.question === question) {
    setState({
      question: { ...question, topClasses: serverState.question.topClasses },
      rowHtml: serverState.rowHtml,
    });
  }
}

/** Close any opened row, and show `view`. The default is the view that the row was opened from. */
export function navigateTo(view) {
  const isOpened = state.question?.isOpened;
  const defaultView = isOpened && state.view === "label" ? state.returnView : "label";
  if (isOpened) enqueue(async () => applyServerState(await getJson("row")));
  showView(view ?? defaultView);
}

// The browser's Back and Forward buttons restore an entry that `showView` pushed.
window.addEventListener("popstate", ({ state: entry }) => {
  getById("class-editor").close();
  if (entry.openedRow === null) {
    navigateTo(entry.view);
    focusTextBox();
  } else {
    enqueue(() => history.state.openedRow === entry.openedRow && openRow(entry.openedRow));
  }
});

onEnterView("label", () => {
  getById("row").focus({ preventScroll: true });
  window.scrollTo(0, 0);
});

delegateEvent("click", "open", (row) => enqueue(() => openRow(row)));

subscribe(({ rowHtml, question }) => {
  setHtml(getById("row"), rowHtml);
  getById("skip").hidden = Boolean(question?.isOpened);
  getById("skip").disabled = !question?.canSkip;
  getById("back").hidden = !question?.isOpened;
});
