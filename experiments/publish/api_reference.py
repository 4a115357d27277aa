"""Render the public docstrings as the Markdown of docs/api.md."""

import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import comet_torch

# Public objects that are not exported at the top level: the types that its functions return, and
# what docs/training.md imports.
_OTHER_OBJECTS = (
    "metrics.assessment.Assessment",
    "labeling.labeler.Question",
    "models.distilled.model.SavedModel",
    "training.collect.collect",
    "training.config.CollectConfig",
    "training.train.train",
    "training.train.train_text",
    "training.train.train_teacher",
)
_SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)  # As in NumPy's format.
_MAX_SIGNATURE_WIDTH = 100


def render_api_reference() -> str:
    """Return a section for each public object, with its signature and docstring."""
    paths = [name for name in comet_torch.__all__ if not name.startswith("_")] + [*_OTHER_OBJECTS]
    return "\n\n".join(block for path in paths for block in _render_object(f"comet_torch.{path}"))


def _render_object(path: str) -> Iterator[str]:
    module_name, _, name = path.rpartition(".")
    member = getattr(import_module(module_name), name)
    yield f"## {name}"
    yield _render_signature(path, member)
    yield from _render_docstring(member.__doc__)
    for method_name, method in vars(member).items() if inspect.isclass(member) else ():
        if inspect.isfunction(method) and method.__doc__ and not method_name.startswith("_"):
            yield f"### {name}.{method_name}"
            yield _render_signature(method_name, method)
            yield from _render_docstring(method.__doc__)


def _render_signature(name: str, function: Any) -> str:
    """Return the call signature without annotations, whose types the docstring gives."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"
    return f"```text\n{textwrap.fill(text, _MAX_SIGNATURE_WIDTH, subsequent_indent='    ')}\n```"


def _render_docstring(docstring: str) -> Iterator[str]:
    summary, *sections = _SECTION_HEADING.split(inspect.cleandoc(docstring))
    yield summary.strip()
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{heading}**"
        if heading == "Examples":
            yield f"```pycon\n{re.sub(r' *# doctest: .*', '', body).strip()}\n```"
        else:
            yield "\n".join(map(_render_entry, re.split(r"\n(?=\S)", body.strip())))


def _render_entry(entry: str) -> str:
    """Return a ``name : type`` line and its indented description as one list item."""
    header, _, description = entry.partition("\n")
    name, _, type_description = header.partition(" : ")
    title = f"`{name}`: {type_description}" if type_description else name
    separator = " " if title.endswith(".") else ". "
    return f"- {separator.join(filter(None, [title, ' '.join(description.split())]))}"
