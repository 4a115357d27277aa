// The page's state. Modules change it with `setState`, and render it in a `subscribe` callback.

export const state = {
  view: document.body.dataset.initialView,
  // From the server: see views.py.
  version: -1,
  reloadCount: 0,
  warnings: [],
  emptiedClass: null,
  classes: [],
  lastEdit: null,
  question: null,
  rowHtml: "",
  progressVersion: "",
  predictionVersion: null,
  nextStep: "",
  progressHtml: "",
  labelIssueRow: null,
  // Labeling
  shownAt: Infinity, // The time at which the question became visible.
  returnView: "label", // The view from which the current row was opened.
  recentClasses: [],
  pendingKeys: null, // { text, pressedAt, run }; `run` is set once they form a whole shortcut.
  picker: null, // { isAdding, text, commandKey, activeIndex } while a class name is being typed.
  // Lists
  filters: { query: "", rowFilter: "all", className: "", page: 0 },
  list: null, // { view, html, filters, predictionVersion, isPending, openedButtonId }
  selectedRows: new Map(), // By row id: { previousLabel, displayedLabel }.
  editedClass: null, // The name of the class in the editor.
  // Export
  exportResult: null, // { html, accuracy, isWritten }, or null while it is being computed.
  // Messages and status
  notice: "", // About the last edit.
  inputNotice: "", // About the last key or click, if it was rejected.
  error: "",
  isBusy: true,
  isStopped: false,
};

const subscribers = [];

/** Call `render(state)` after every `setState`. */
export function subscribe(render) {
  subscribers.push(render);
}

export function setState(changes) {
  Object.assign(state, changes);
  for (const render of subscribers) render(state);
}
