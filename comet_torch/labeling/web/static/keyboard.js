// Dispatch each key press to a list, a scroll box, a command or the pending key sequence.

import { findCommand } from "./commands.js";
import { getById } from "./dom.js";
import { flushPendingKeys, pressCharacter } from "./key-sequences.js";
import { isListView, moveListFocus } from "./lists.js";
import { runOrEnqueue } from "./queue.js";
import { toggleFocusedRow } from "./selection.js";
import { setState, state } from "./state.js";

const SCROLL_BOXES = ".text-cells > div, .text-cells, .short-cells, div.grow, #class-buttons";
const LINE_PIXELS = 40; // Chromium's step for an arrow key.
const PAGE_FRACTION = 0.85; // The remainder stays visible, for continuity.
const SCROLL_DISTANCES = {
  ArrowDown: () => LINE_PIXELS,
  ArrowUp: () => -LINE_PIXELS,
  PageDown: (box) => box.clientHeight * PAGE_FRACTION,
  PageUp: (box) => -box.clientHeight * PAGE_FRACTION,
  End: (box) => box.scrollHeight,
  Home: (box) => -box.scrollHeight,
};

const isTextField = (element) => element.matches("textarea, select, input:not([type=checkbox])");

/** Return the job for `key` in a list, or null. It is a job because the rows may not be loaded. */
function getListJob(key, target) {
  if (key === "ArrowDown" && (!isTextField(target) || target.id === "query")) {
    return () => moveListFocus(1);
  }
  if (isTextField(target)) return null;
  if (key === "ArrowUp") return () => moveListFocus(-1);
  if (key === " " && (state.isBusy || target.matches(".list-row button"))) return toggleFocusedRow;
  if (key === "Enter" && state.isBusy) return () => document.activeElement.click();
  return null;
}

/** Cancel or complete `state.pendingKeys`. Return whether that consumed `key`. */
function resolvePendingKeys(key) {
  if (["Escape", "Backspace", "Delete"].includes(key)) {
    setState({ pendingKeys: null });
    return true;
  }
  if (key === "Enter") return flushPendingKeys();
  if (key === "Tab" || key.startsWith("Arrow")) flushPendingKeys();
  return false;
}

/** Scroll the view's first box that can move in the direction of `key`. Return whether one moved. */
function scrollView(key) {
  const getDistance = SCROLL_DISTANCES[key];
  if (!getDistance) return false;
  const boxes = [...getById(`view-${state.view}`).querySelectorAll(SCROLL_BOXES)];
  const orderedBoxes = getDistance(document.body) > 0 ? boxes : boxes.toReversed();
  return orderedBoxes.some((box) => {
    const previousTop = box.scrollTop;
    box.scrollTop += getDistance(box);
    return box.scrollTop !== previousTop;
  });
}

/** Scroll the current view, whichever element has the focus. Return whether it moved. */
function handleScrollKey({ key, target, shiftKey }) {
  // With the focus in the progress panel, the browser scrolls that panel.
  if (target.closest("aside")) return false;
  if (isTextField(target)) return key.startsWith("Page") && scrollView(key);
  if (key !== " ") return scrollView(key);
  if (state.pendingKeys || target.matches("button, input")) return false;
  return scrollView(shiftKey ? "PageUp" : "PageDown");
}

/** Handle a keydown `event`. Return whether the page consumed it. */
function handleKey(event) {
  const { key, target, timeStamp, repeat } = event;
  if (state.pendingKeys && resolvePendingKeys(key)) return true;
  const isInList = isListView() && state.view !== "classes" && !state.pendingKeys;
  const job = isInList && getListJob(key, target);
  if (job) runOrEnqueue(job);
  if (job || handleScrollKey(event)) return true;
  if (isTextField(target) && key !== "Escape") return false;
  if (repeat) return key.length === 1 || key === "Enter"; // Auto-repeat has no effect.
  if (key.length === 1) return pressCharacter(key, timeStamp);
  const command = findCommand(key);
  command?.run(timeStamp);
  return Boolean(command);
}

document.addEventListener("keydown", (event) => {
  // On some keyboards the symbols need AltGr, which Windows reports as Ctrl and Alt.
  const hasModifier =
    event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"));
  if (hasModifier || event.isComposing || state.editedClass || state.isStopped) return;
  if (handleKey(event)) event.preventDefault();
});
