// Decide whether characters typed outside a text box are a shortcut or the start of a word.

import { findCommand } from "./commands.js";
import { annotateRow } from "./labeling.js";
import { setState, state } from "./state.js";
import { typeInTextBox } from "./views.js";

// A shortcut that could begin a word runs only if no other character follows within the timeout.
// 500 ms between keys is 24 words a minute. The start of a class's name is likelier to be a word.
const WORD_TIMEOUT_MILLISECONDS = 500;
const CLASS_NAME_TIMEOUT_MILLISECONDS = 1000;

const isLetter = (character) => /^\p{L}$/u.test(character);
const isDigit = (character) => /^\d$/.test(character);
const getActiveClasses = () => (state.view === "label" ? state.classes : []);

/** Return whether `text` begins a class's name or, from a letter, a later word of that name. */
function isClassNamePrefix(text) {
  return state.classes.some((entry) => {
    const name = entry.text.toLowerCase();
    const starts = isLetter(text[0]) ? [name, ...name.split(/[^\p{L}\p{N}]+/u)] : [name];
    return entry.shortcut !== text && starts.some((start) => start.startsWith(text));
  });
}

/** Return { run, opensTextBox } for the class or the command that has `keys`, or undefined. */
function findAction(keys) {
  const entry = getActiveClasses().find(({ shortcut }) => shortcut === keys);
  return entry ? { run: (pressedAt) => annotateRow(entry.name, pressedAt) } : findCommand(keys);
}

/** Return how long to wait for another character before running `action`. */
function getTimeout(action, keys) {
  if (action.opensTextBox) return 0;
  if (isClassNamePrefix(keys)) return CLASS_NAME_TIMEOUT_MILLISECONDS;
  return isLetter(keys.at(-1)) ? WORD_TIMEOUT_MILLISECONDS : 0;
}

/** Run the pending shortcut now, if it is complete. Return whether it was. */
export function flushPendingKeys() {
  const run = state.pendingKeys?.run;
  if (!run) return false;
  setState({ pendingKeys: null });
  run();
  return true;
}

/** Run `action` after its timeout, unless another key replaces the pending keys first. */
function scheduleAction(action, keys, sequence) {
  const pressCount = keys.length === 1 ? sequence.text.length : 1;
  const run = () => {
    for (let count = 0; count < pressCount; count++) action.run(sequence.pressedAt, keys);
  };
  const pendingKeys = { ...sequence, run };
  const timeout = getTimeout(action, keys);
  setState({ pendingKeys, inputNotice: "" });
  if (timeout) setTimeout(() => state.pendingKeys === pendingKeys && flushPendingKeys(), timeout);
  else flushPendingKeys();
}

/** Add `character` to the pending keys. Return whether the page used it. */
export function pressCharacter(character, pressedAt) {
  const previous = state.pendingKeys;
  const text = (previous?.text ?? "") + character;
  // The first key's time decides whether the row was visible.
  const sequence = { text, pressedAt: previous?.pressedAt ?? pressedAt };
  const isName = isClassNamePrefix(text.toLowerCase());
  // A repeated first key does not change the shortcut: j, j, 1 is j1.
  const keys = isName ? text.toLowerCase() : text.toLowerCase().replace(/^(.)\1+/u, "$1");
  const action = findAction(keys);

  if (!previous && state.selectedRows.size && isLetter(character)) {
    typeInTextBox(text);
  } else if (action) {
    scheduleAction(action, keys, sequence);
  } else if (getActiveClasses().some(({ shortcut }) => shortcut.startsWith(keys))) {
    setState({ pendingKeys: sequence, inputNotice: "" });
  } else if (isDigit(character) && !isName) {
    if (flushPendingKeys()) return pressCharacter(character, pressedAt);
    const isHandled = state.view === "label" && state.version >= 0;
    setState({ pendingKeys: null, inputNotice: isHandled ? `No class has the key ${keys}.` : "" });
    return isHandled;
  } else if (previous || isName || isLetter(character)) {
    setState({ pendingKeys: null, inputNotice: "" });
    typeInTextBox(text);
  } else {
    return false;
  }
  return true;
}

for (const type of ["pointerdown", "popstate"]) {
  window.addEventListener(type, () => state.pendingKeys && setState({ pendingKeys: null }));
}
