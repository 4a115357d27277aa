// Start the page, and keep it in sync with the server: the model, other tabs and reloaded files.

import "./class-buttons.js";
import "./class-editor.js";
import "./keyboard.js";
import { getJson } from "./api.js";
import { createElement, getById, renderIfChanged } from "./dom.js";
import { applyServerState } from "./labeling.js";
import { isListView, loadList, refreshStaleList } from "./lists.js";
import { enqueue } from "./queue.js";
import { setState, state, subscribe } from "./state.js";
import { showView } from "./views.js";

const POLL_MILLISECONDS = 400;
const STOPPED_POLL_MILLISECONDS = 3000;
const RELOAD_NOTICE = "A file was saved, so this page has read it again.";
let fetchedFor = null; // The { reloadCount, classNames } of the displayed question and list.

async function pollProgress() {
  try {
    const parameters = { version: state.progressVersion, ...(isListView() && { lists: 1 }) };
    const serverState = await getJson("progress", parameters);
    // An edit that was saved during the request has brought a newer state.
    if (!(serverState.version < state.version)) setState(serverState);
    await refreshStaleList();
  } catch {
    // `getJson` has recorded whether the server is stopped, and the next poll retries.
  }
  setTimeout(pollProgress, state.isStopped ? STOPPED_POLL_MILLISECONDS : POLL_MILLISECONDS);
}

async function refetchQuestionAndList(isReload) {
  const { question, notice, error } = state;
  // An opened row may have been removed from the file.
  const openedRowState =
    question?.isOpened && (await getJson("row", { row: question.row }).catch(() => null));
  applyServerState(openedRowState || (await getJson("row")));
  setState({ notice: isReload ? RELOAD_NOTICE : notice, error });
  await loadList();
}

subscribe(({ warnings }) => {
  const createWarning = (text) => createElement("p", { class: "file-warning warning" }, text);
  renderIfChanged(getById("warnings"), warnings, () =>
    getById("warnings").replaceChildren(...warnings.map(createWarning)),
  );
  getById("warnings").hidden = !warnings.length;
});

// Refetch when the server has reloaded a file, or a class was renamed or removed.
subscribe(({ reloadCount, classes, isBusy, error }) => {
  if (isBusy) return;
  const previous = fetchedFor;
  fetchedFor = { reloadCount, classNames: classes.map(({ name }) => name) };
  if (!previous) return;
  const isReload = reloadCount !== previous.reloadCount;
  if (isReload || previous.classNames.some((name) => !fetchedFor.classNames.includes(name))) {
    enqueue(() => {
      setState({ error }); // The queue clears it, but the user has not seen it yet.
      return refetchQuestionAndList(isReload);
    });
  }
});

// The second click of a double click would repeat an edit, or hit whatever the first one revealed.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

const initialLoad = enqueue(async () => applyServerState(await getJson("row")));
showView(state.view);
await initialLoad;
pollProgress();
