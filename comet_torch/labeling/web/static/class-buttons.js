// Render a button for each class. Their order is the same for every row.

import { createElement, delegateEvent, getById, renderIfChanged } from "./dom.js";
import { annotateRow } from "./labeling.js";
import { subscribe } from "./state.js";

const MAX_UNSORTED_COUNT = 12; // More classes are sorted by name, below a list of the top classes.
const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

function createClassButton({ name, text, shortcut, description }, id) {
  const title = description ? `${text}: ${description}` : text;
  const keyHint = shortcut ? [createElement("kbd", {}, shortcut)] : [];
  const nameParts = text.split(/(?<=_)/).flatMap((part) => [part, createElement("wbr", {})]);
  const attributes = { type: "button", id, "data-label": name, title };
  return createElement("button", attributes, ...keyHint, createElement("bdi", {}, ...nameParts));
}

function renderAllClasses(classes) {
  const isSorted =
    classes.length > MAX_UNSORTED_COUNT || classes.every(({ text }) => /^\d+$/.test(text));
  const entries = isSorted ? classes.toSorted((a, b) => compareNames(a.text, b.text)) : classes;
  const hint = "There is no class yet. Choose New class, and name this row's.";
  const buttons = entries.map((entry, index) => createClassButton(entry, `class-${index}`));
  const children = buttons.length ? buttons : [createElement("p", {}, hint)];
  getById("class-buttons").replaceChildren(...children);
}

function renderTopClasses(title, names, classes) {
  const entries = names.flatMap((name) => classes.filter((entry) => entry.name === name));
  getById("top-classes").ariaLabel = title;
  getById("top-classes").replaceChildren(
    createElement("small", {}, title),
    ...entries.map((entry, index) => createClassButton(entry, `top-class-${index}`)),
  );
}

delegateEvent("click", "label", (name, event) => annotateRow(name, event.timeStamp));

subscribe(({ classes, question, recentClasses }) => {
  renderIfChanged(getById("class-buttons"), classes, () => renderAllClasses(classes));
  // The server sends no prediction for a sampled row, so nothing here can reveal one.
  const topClasses = question?.topClasses ?? [];
  const content = topClasses.length
    ? ["Likeliest", topClasses, classes]
    : ["Used last", recentClasses, classes];
  renderIfChanged(getById("top-classes"), content, () => renderTopClasses(...content));
  getById("top-classes").hidden = classes.length <= MAX_UNSORTED_COUNT;
  const currentClass = question?.previousLabel ?? topClasses[0];
  for (const button of document.querySelectorAll("[data-label]")) {
    button.classList.toggle("current", button.dataset.label === currentClass);
  }
});
