// The Finish view. The output is written only after the user has seen its preview.

import { postJson } from "./api.js";
import { delegateEvent, getById, isTouchScreen, onSubmit, setHtml, setText } from "./dom.js";
import { enqueue } from "./queue.js";
import { setState, state, subscribe } from "./state.js";
import { onEnterView } from "./views.js";

const LOADING_HTML = "<h2>Labelling the whole table…</h2><p>You can go on labelling meanwhile.</p>";
const accuracyInput = getById("accuracy");
let lastRequestId = 0; // Only the response to the last request is shown.

/** Request "preview" or "write" after all queued edits. It is slow, so the queue does not wait. */
function requestExport(path) {
  const [accuracy, requestId] = [accuracyInput.value, ++lastRequestId];
  setState({ exportResult: null });
  enqueue(() => {
    postJson(path, { accuracy }).then(
      ({ html }) => showResult(requestId, { html, accuracy, isWritten: path === "write" }, ""),
      (error) => showResult(requestId, { html: "", accuracy: null }, error.message),
    );
  });
}

function showResult(requestId, exportResult, error) {
  if (requestId !== lastRequestId) return;
  setState({ exportResult, error });
  if (exportResult.isWritten && state.view === "finish") {
    getById("export-result").querySelector("a").focus();
  }
}

const isPreviewCurrent = () =>
  state.exportResult?.accuracy === accuracyInput.value && !state.exportResult.isWritten;

export function stopServer() {
  enqueue(async () => {
    await postJson("stop");
    setState({ isStopped: true });
  });
}

onEnterView("finish", () => {
  requestExport("preview");
  // With the focus in the input, a touch screen's keyboard would cover the preview.
  (isTouchScreen() ? getById("write") : accuracyInput).focus();
});

onSubmit("finish", () => {
  if (state.exportResult) requestExport(isPreviewCurrent() ? "write" : "preview");
});
delegateEvent("click", "accuracy", (accuracy) => {
  accuracyInput.value = accuracy;
  requestExport("preview");
  getById("write").focus();
});
accuracyInput.addEventListener("input", () => setState({}));

subscribe(({ exportResult }) => {
  setHtml(getById("export-result"), exportResult?.html ?? LOADING_HTML);
  const caption = isPreviewCurrent() || !exportResult ? "Write the file" : "Show what it keeps";
  setText(getById("write"), caption);
  getById("write").ariaDisabled = !exportResult;
});
