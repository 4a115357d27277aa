// Utilities for creating, updating and listening to DOM elements.

export const getById = (id) => document.getElementById(id);

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

export function createElement(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function createClassOptions(classes) {
  return classes.map((entry) => createElement("option", { value: entry.name }, entry.text));
}

const renderedContents = new WeakMap();

/** Call `render` unless `element` already displays `content`, and restore the focus afterward. */
export function renderIfChanged(element, content, render) {
  const json = JSON.stringify(content);
  if (renderedContents.get(element) === json) return;
  renderedContents.set(element, json);
  const focusedId = element.contains(document.activeElement) && document.activeElement.id;
  render();
  if (focusedId) getById(focusedId)?.focus({ preventScroll: true });
}

/** Set the HTML of `element`. It must come from the server's templates, which escape every cell. */
export function setHtml(element, html) {
  renderIfChanged(element, html, () => {
    element.innerHTML = html;
  });
}

export function setText(element, text) {
  renderIfChanged(element, text, () => element.replaceChildren(text));
}

/** Call `handler(value, event, element)` for events on any element with `data-${name}`. */
export function delegateEvent(type, name, handler) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest(`[data-${name}]`);
    if (element) handler(element.getAttribute(`data-${name}`), event, element);
  });
}

/** Call `handler` with the fields of the form `id`, in place of submitting it. */
export function onSubmit(id, handler) {
  getById(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handler(Object.fromEntries(new FormData(event.target)));
  });
}
