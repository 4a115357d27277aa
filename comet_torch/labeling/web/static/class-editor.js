// Add, describe, rename, merge and remove classes.

import {
  createClassOptions,
  createElement,
  delegateEvent,
  getById,
  onSubmit,
  setText,
} from "./dom.js";
import { saveEdit } from "./labeling.js";
import { loadList } from "./lists.js";
import { enqueue } from "./queue.js";
import { setState, state, subscribe } from "./state.js";

const dialog = getById("class-editor");
const classListInput = getById("class-lines");

function openEditor(name) {
  const entry = state.classes.find((other) => other.name === name);
  if (!entry) return;
  const { newName, description, keywords } = getById("edit-class").elements;
  newName.value = entry.text;
  description.value = entry.description;
  keywords.value = entry.keywords;
  getById("merge-class").elements.targetName.replaceChildren(
    createElement("option", { value: "" }),
    ...createClassOptions(state.classes.filter((other) => other !== entry)),
  );
  setText(getById("class-editor-title"), `The class ${entry.text}`);
  setState({ editedClass: name, error: "" });
  dialog.showModal();
}

function saveClassEdit(path, fields) {
  const name = state.editedClass;
  if (state.isBusy) return; // A second click must not repeat the edit.
  enqueue(async () => {
    await saveEdit(path, { name, ...fields });
    dialog.close();
    await loadList();
  });
}

onSubmit("add-classes", () => {
  const text = classListInput.value;
  enqueue(async () => {
    await saveEdit("classes/add", { text });
    if (classListInput.value === text) classListInput.value = "";
    classListInput.blur();
    await loadList();
  });
});
classListInput.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});

delegateEvent("click", "edit", openEditor);
onSubmit("edit-class", (fields) => saveClassEdit("classes/edit", fields));
onSubmit("merge-class", (fields) => saveClassEdit("classes/merge", fields));
onSubmit("remove-class", () => saveClassEdit("classes/remove"));
dialog.addEventListener("close", () => setState({ editedClass: null, error: "" }));

getById("remove-emptied").addEventListener("click", () => {
  const name = state.emptiedClass;
  enqueue(() => saveEdit("classes/remove", { name }));
});

subscribe(({ error, editedClass, classes, emptiedClass }) => {
  setText(getById("class-error"), editedClass ? error : "");
  const entry = classes.find(({ name }) => name === emptiedClass);
  getById("remove-emptied").hidden = !entry;
  setText(getById("remove-emptied"), entry ? `Remove the unused class ${entry.text}` : "");
});
