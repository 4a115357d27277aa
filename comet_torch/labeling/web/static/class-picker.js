// The combobox that finds a class by its name, or adds a new one.

import { createElement, delegateEvent, getById, renderIfChanged } from "./dom.js";
import { annotateRow } from "./labeling.js";
import { setState, state, subscribe } from "./state.js";

const MAX_MATCH_COUNT = 8;
const input = getById("class-name");
const SEPARATORS = /[\s_/.:\p{Pd}]+/u;
// A separator at either end is part of the name, as in "-1" or "A-".
const INNER_SEPARATORS = new RegExp(
  `(?<=[\\p{L}\\p{M}\\p{N}])${SEPARATORS.source}(?=[\\p{L}\\p{N}])`,
  "gu",
);
const WORD_BOUNDARY = /[^\p{L}\p{M}\p{N}]+|(?<=\p{Ll})(?=\p{Lu})/u;
const SAME_NAME_RANK = 0;
const SAME_WORDS_RANK = 1;

const foldCase = (text) => text.normalize().toLowerCase().trim().replaceAll(/\s+/g, " ");
const foldSeparators = (text) => foldCase(text).replaceAll(INNER_SEPARATORS, " ");

/** Return how well `name` matches `query`, where 0 is best, or -1 if it does not match. */
function rankName(name, query) {
  const [foldedName, foldedQuery] = [name, query].map(foldSeparators);
  const terms = foldedQuery.split(SEPARATORS).filter(Boolean);
  const words = name.normalize().split(WORD_BOUNDARY).map(foldCase);
  const matchesAllTerms = (matches) => terms.length > 0 && terms.every(matches);
  return [
    foldCase(name) === foldCase(query),
    foldedName === foldedQuery,
    foldedName.startsWith(foldedQuery),
    matchesAllTerms((term) => words.some((word) => word.startsWith(term))),
    matchesAllTerms((term) => foldedName.includes(term)),
    matchesAllTerms((term) => words.join("").includes(term)),
  ].indexOf(true);
}

/** Return the options for a picker's text, each as { name, text, isNew }. */
function getOptions({ isAdding, text, commandKey }) {
  if (!text.trim()) return [];
  const getRank = (entry) => rankName(entry.text, text);
  const matches = state.classes
    .filter((entry) => getRank(entry) >= 0)
    .toSorted((a, b) => getRank(a) - getRank(b))
    .slice(0, MAX_MATCH_COUNT);
  const bestRank = matches.length ? getRank(matches[0]) : -1;
  if (bestRank === SAME_NAME_RANK) return matches;
  const newClass = { name: text.trim(), text: `Add the class “${text.trim()}”`, isNew: true };
  if (!isAdding || bestRank === SAME_WORDS_RANK) return [...matches, newClass];
  // The key that opened the picker may begin a name: n, e, u, t is `neutral`, not a class `eut`.
  const completions = state.classes.filter(
    (entry) =>
      commandKey && foldSeparators(entry.text).startsWith(commandKey + foldSeparators(text)),
  );
  return [...new Set([...completions.slice(0, MAX_MATCH_COUNT), newClass, ...matches])];
}

/** Copy the input's text to the state. In a search, a new class is never the active option. */
function updatePicker(isAdding, commandKey = state.picker?.commandKey) {
  const picker = { isAdding, text: input.value, commandKey };
  const activeIndex = isAdding || !getOptions(picker)[0]?.isNew ? 0 : -1;
  setState({ picker: { ...picker, activeIndex } });
}

export function openPicker(isAdding, commandKey) {
  input.focus();
  updatePicker(isAdding, commandKey);
}

function closePicker() {
  input.value = "";
  setState({ picker: null });
  getById("row").focus({ preventScroll: true });
}

function selectOption(index, pressedAt) {
  const option = getOptions(state.picker)[index];
  if (option && annotateRow(option.name, pressedAt)) closePicker();
}

function moveActiveOption(offset) {
  const { picker } = state;
  const count = getOptions(picker).length;
  const start = picker.activeIndex < 0 && offset < 0 ? 0 : picker.activeIndex;
  if (count) setState({ picker: { ...picker, activeIndex: (start + offset + count) % count } });
}

function renderOptions(picker) {
  const options = picker ? getOptions(picker) : [];
  const activeIndex = picker?.activeIndex;
  const items = options.map(({ text }, index) => {
    const attributes = {
      id: `match-${index}`,
      role: "option",
      "aria-selected": index === activeIndex,
      "data-option": index,
    };
    return createElement("li", attributes, createElement("bdi", {}, text));
  });
  if (options.length === 1 && options[0].isNew && !picker.isAdding) {
    items.unshift(createElement("li", { role: "alert" }, "No class matches."));
  }
  getById("matches").replaceChildren(...items);
  getById("matches").hidden = !options.length;
  input.ariaExpanded = options.length > 0;
  input.setAttribute("aria-activedescendant", options[activeIndex] ? `match-${activeIndex}` : "");
  input.placeholder = picker?.isAdding ? "Name of the new class" : "Find a class";
}

input.addEventListener("input", () =>
  updatePicker(state.picker?.isAdding ?? !state.classes.length),
);
input.addEventListener("blur", () => setState({ picker: null }));
input.addEventListener("keydown", (event) => {
  const handler = {
    Escape: closePicker,
    Enter: () => selectOption(state.picker.activeIndex, event.timeStamp),
    ArrowDown: () => moveActiveOption(1),
    ArrowUp: () => moveActiveOption(-1),
  }[event.key];
  if (!handler || event.isComposing) return;
  event.preventDefault();
  event.stopPropagation();
  if (!state.picker) updatePicker(false);
  handler();
});
// The input keeps the focus, and so the list stays open, until the click is complete.
getById("matches").addEventListener("mousedown", (event) => event.preventDefault());
delegateEvent("click", "option", (index, event) => selectOption(Number(index), event.timeStamp));

subscribe(({ picker, classes }) =>
  renderIfChanged(getById("matches"), [picker, classes], () => renderOptions(picker)),
);
