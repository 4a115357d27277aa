// The commands, with their keyboard shortcuts and buttons.

import { openPicker } from "./class-picker.js";
import { delegateEvent, setText } from "./dom.js";
import { stopServer } from "./export.js";
import { annotateRow, navigateTo, openRow, undoEdit } from "./labeling.js";
import { findRows } from "./lists.js";
import { enqueue } from "./queue.js";
import { state, subscribe } from "./state.js";
import { focusTextBox } from "./views.js";

function openView(view) {
  navigateTo(view);
  focusTextBox();
}

/** Open the class picker in the Label view, and in other views the nearest equivalent. */
function openClassInput(isAdding, key) {
  if (state.view === "label") openPicker(isAdding, key);
  else openView(isAdding ? "classes" : "rows");
}

// A class's shortcut overrides a command's letter, so each such command also has a symbol. A command
// that `opensTextBox` runs without delay, since the text box receives any letters that follow.
const COMMANDS = {
  label: { keys: ["Escape"], run: () => navigateTo("label") },
  back: { keys: ["Escape"], run: () => navigateTo() },
  classes: { keys: ["c", "#"], run: () => openView("classes"), opensTextBox: true },
  rows: { keys: ["r", "?"], run: () => openView("rows"), opensTextBox: true },
  clusters: { keys: ["g", "*"], run: () => openView("clusters") },
  finish: { keys: ["f", "="], run: () => openView("finish"), opensTextBox: true },
  newClass: { keys: ["n", "+"], run: (_, key) => openClassInput(true, key), opensTextBox: true },
  findClass: { keys: ["/"], run: () => openClassInput(false), opensTextBox: true },
  skip: {
    keys: ["s", "."],
    run: (pressedAt) => state.question?.canSkip && annotateRow(null, pressedAt),
  },
  undo: { keys: ["u", "Backspace"], run: undoEdit },
  labeledRows: { keys: ["e", ","], run: () => findRows({ rowFilter: "labelled" }) },
  labelIssue: {
    keys: ["!"],
    run: () => enqueue(() => state.labelIssueRow !== null && openRow(state.labelIssueRow)),
  },
  stop: { keys: [], run: stopServer },
};
const KEY_NAMES = { Escape: "Esc", Backspace: "⌫" };

const isClassShortcut = (key) => state.classes.some(({ shortcut }) => shortcut === key);

/** Return the command that `key` runs, or undefined. */
export function findCommand(key) {
  if (isClassShortcut(key)) return undefined;
  return Object.values(COMMANDS).findLast(({ keys }) => keys.includes(key));
}

delegateEvent("click", "command", (name, event) => COMMANDS[name].run(event.timeStamp));

subscribe(() => {
  for (const hint of document.querySelectorAll("[data-command] > kbd")) {
    const { keys } = COMMANDS[hint.parentElement.dataset.command];
    const key = keys.find((candidate) => !isClassShortcut(candidate));
    setText(hint, KEY_NAMES[key] ?? key);
    hint.parentElement.ariaKeyShortcuts = key;
  }
});
