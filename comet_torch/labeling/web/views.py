"""Build the parts of the review page, each as JSON for `static/state.js` with rendered HTML."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import mean
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from markupsafe import Markup, escape

from comet_torch.annotations.history import PROGRAM_PROVENANCES
from comet_torch.estimator.data_issues import find_outlier_clusters
from comet_torch.io.input_table import InputTable
from comet_torch.labeling.report.advice import decide_advice
from comet_torch.labeling.report.advice_inputs import collect_session_inputs
from comet_torch.labeling.report.charts import build_progress_chart
from comet_torch.labeling.report.instructions import Interface
from comet_torch.labeling.report.rendering import get_cell_texts, get_template_environment
from comet_torch.labeling.search import RowFilter, RowFinder, split_words
from comet_torch.labeling.session import LabelingSession
from comet_torch.metrics.intervals import SAMPLE_BASIS
from comet_torch.preprocessing.cells import unescape_formula
from comet_torch.preprocessing.tokenization import count_words

type Json = dict[str, Any]

_ROWS_PER_PAGE, _EXAMPLES_PER_CLASS, _MAX_LABEL_ISSUES = 50, 3, 5
_EXCERPT_LENGTH, _EXCERPT_CONTEXT_LENGTH = 220, 60
# A letter of a script that has spaces between its words. From Thai (U+0E00) on, scripts have none.
_LETTER_PATTERN = r"[^\W_\u0e00-\uffff]"

_MIN_TEXT_LENGTH = 100  # A cell longer than one line is displayed as text, in any column.
_MIN_MEAN_WORD_COUNT = 2.5  # More than a person's name or a timestamp has.
_INSPECTED_ROW_COUNT = 50
_MAX_RESERVED_WIDTH = 20  # One long cell must not widen its field in every row.
_MAX_UNHIGHLIGHTED_COUNT = 12  # So few columns can be read at a glance.

# The result of `_compute_layout`. It does not depend on the model, so that no refit moves a column.
_layout_cache = WeakKeyDictionary[LabelingSession, tuple[set[str], dict[str, int]]]()


class DisplayedCells(NamedTuple):
    """One row's cells by column name, in the file's order, split into long texts and short cells.

    Attributes
    ----------
    highlighted_columns : the names in `short_cells` that matter most to the model
    widths : the characters to reserve per column, so that fields keep their position in each row
    """

    text_cells: dict[str, str]
    short_cells: dict[str, str]
    highlighted_columns: set[str]
    widths: dict[str, int]


def render_template(template_name: str, session: LabelingSession, **context: Any) -> str:
    """Render a template with `context`, `session`, and the numbers and ids of its rows."""
    raw_table = session.inputs.table.raw
    context |= {"row_unit": raw_table.sheet.row_unit, "row_numbers": raw_table.index}
    template = get_template_environment("comet_torch.labeling.web").get_template(template_name)
    return template.render(context, session=session, row_ids=session.row_ids.ids)


def build_shared_state(session: LabelingSession) -> Json:
    """Return the state that any edit may change, whether it is made in this tab or another."""
    version, last_edit = session.version, session.last_change
    classes = [
        {
            "name": entry.name,
            "text": unescape_formula(entry.name),
            "shortcut": entry.shortcut,
            "description": entry.description,
            "keywords": ", ".join(entry.keywords),
        }
        for entry in session.classes.entries
    ]
    return {
        "version": version,
        "emptiedClass": session.emptied_class,
        "reloadCount": session.files.reload_count,
        "warnings": session.warnings,
        "classes": classes,
        "lastEdit": last_edit and {"id": last_edit.id, "description": last_edit.description},
    }


def build_question_state(
    session: LabelingSession, row_index: int | None = None, include_prediction: bool = False
) -> Json:
    """Return the Label view for `row_index`, or for the next row to label.

    Predicting an opened row is slow, so the page asks again with `include_prediction`.
    """
    if not (question := session.get_question(row_index)):
        html = render_template("no_row.html", session)
        return build_shared_state(session) | {"question": None, "rowHtml": html}
    if include_prediction and not question.is_sample:
        question = replace(question, prediction=session.predict_row(question.row))
    prediction, cells = question.prediction, get_displayed_cells(session, question.row)
    words = prediction.words if prediction else {}
    cell_html = {
        name: highlight_words(cell, words.get(name, ()), whole_words=True)
        for name, cell in (cells.text_cells | cells.short_cells).items()
    }
    html = render_template("row.html", session, question=question, cells=cells, cell_html=cell_html)
    top_entries = map(session.classes.find_entry, prediction.top_classes if prediction else ())
    label_entry = session.classes.find_entry(question.label)
    question_state = {
        "row": int(session.row_ids.ids[question.row]),
        "previousLabel": label_entry.name if label_entry else None,
        "isSample": question.is_sample,
        "isOpened": question.is_opened,
        "canSkip": not question.is_opened and not question.conflict,
        "topClasses": [entry.name for entry in top_entries if entry],
    }
    return build_shared_state(session) | {"question": question_state, "rowHtml": html}


def build_progress_state(
    session: LabelingSession, client_version: str | None, is_list_visible: bool
) -> Json:
    """Return the next step and the progress panel, unless `client_version` is still current.

    While `is_list_visible`, each call keeps the background prediction of the whole table going.
    """
    latest_fit, store, reload_count = session.latest_fit, session.store, session.files.reload_count
    version = f"{session.version}/{latest_fit.version}/{reload_count}/{session.min_accuracy}"
    state: Json = {"predictionVersion": None}
    if is_list_visible:
        predictions = session.get_table_predictions()[0]
        state["predictionVersion"] = f"{latest_fit.version}/{predictions.completed_fraction}"
    if client_version == version:
        return state
    model = latest_fit.fit.model if latest_fit.fit else None
    inputs = collect_session_inputs(session)
    advice, issues = decide_advice(inputs, Interface.PAGE_HEADER), session.reveal_label_issues()
    program_label_count = store.count_labels(*PROGRAM_PROVENANCES)
    state["progressHtml"] = render_template(
        "progress.html",
        session,
        latest_fit=latest_fit,
        user_label_count=len(store.labels) - program_label_count,
        program_label_count=program_label_count,
        assessment=inputs.assessment,
        advice=advice,
        chart=build_progress_chart(inputs.steps, inputs.basis == SAMPLE_BASIS) if model else None,
        label_issues=issues[:_MAX_LABEL_ISSUES],
        notes=[*session.inputs.table.notes, *store.notes, *(model.notes if model else ())],
    )
    state["labelIssueRow"] = int(session.row_ids.ids[issues[0].row]) if issues else None
    state |= {"progressVersion": version, "nextStep": advice.next_step}
    return build_shared_state(session) | state


def build_row_list(
    session: LabelingSession,
    finder: RowFinder,
    row_filter: RowFilter,
    class_name: str,
    query: str,
    page_index: int,
) -> Json:
    """Return one page of the rows that match `row_filter`, and `class_name` and `query` if set."""
    needs_model = row_filter in (RowFilter.MOST_CONFIDENT, RowFilter.LEAST_CONFIDENT)
    needs_model |= row_filter == RowFilter.ALL and bool(class_name)
    snapshot = finder.take_snapshot(predict_all=needs_model)
    row_indices = finder.find_rows(snapshot, row_filter, class_name, query)
    page_index = min(page_index, max(0, len(row_indices) - 1) // _ROWS_PER_PAGE)
    start, words = page_index * _ROWS_PER_PAGE, split_words(query)
    page_rows = row_indices[start : start + _ROWS_PER_PAGE].tolist()
    rows = [(snapshot.describe_row(row), _render_excerpt(session, row, words)) for row in page_rows]
    context = {"rows": rows, "start": start, "match_count": len(row_indices)}
    context["predicted_fraction"] = snapshot.predictions.completed_fraction if needs_model else 1
    html = render_template("rows.html", session, **context)
    return {"html": html, "page": page_index, "isPending": needs_model and not len(row_indices)}


def build_cluster_list(session: LabelingSession, finder: RowFinder) -> Json:
    """Return the clusters of unlabeled rows that fit no class."""
    fit, snapshot, clusters = session.latest_fit.fit, finder.take_snapshot(predict_all=False), []
    render_excerpt = partial(_render_excerpt, session, whole_words=True)
    if fit and fit.model:
        for cluster in find_outlier_clusters(fit.model):
            rows = [
                (snapshot.describe_row(index), render_excerpt(index, cluster.words))
                for index in fit.row_indices[cluster.row_indices].tolist()
                if snapshot.visible_mask[index]
            ]
            if len(rows) > 1:
                clusters.append((cluster.words, rows))
    has_model = bool(fit and fit.model)
    html = render_template("clusters.html", session, clusters=clusters, has_model=has_model)
    return {"html": html, "isPending": not has_model}


def build_class_list(session: LabelingSession, finder: RowFinder) -> Json:
    """Return each class with its label count, its fraction of the predictions, and examples."""
    snapshot, get_key, cards = finder.take_snapshot(predict_all=True), session.classes.get_key, []
    predictions, label_counts = snapshot.predictions, Counter[object]()
    for name, count in Counter(snapshot.labels.values()).items():
        label_counts[get_key(name)] += count
    model_names = {get_key(name): name for name in predictions.class_names}
    n_predicted = int(snapshot.visible_mask.sum())
    for entry in session.classes.entries:
        key = get_key(entry.name)
        indices = predictions.rank_by_confidence([model_names.get(key)], snapshot.visible_mask)
        examples = [_render_excerpt(session, i) for i in indices[:_EXAMPLES_PER_CLASS].tolist()]
        cards.append((entry, label_counts[key], len(indices) / max(1, n_predicted), examples))
    return {"html": render_template("classes.html", session, cards=cards, n_predicted=n_predicted)}


def get_displayed_cells(session: LabelingSession, row_index: int) -> DisplayedCells:
    """Return a row's cells for display. The layout reveals nothing about the row's prediction."""
    table = session.inputs.table
    if session not in _layout_cache:
        _layout_cache[session] = _compute_layout(table)
    text_columns, widths = _layout_cache[session]
    cells = get_cell_texts(table, row_index, table.column_indices)
    text_names = text_columns | {name for name in cells if len(cells[name]) >= _MIN_TEXT_LENGTH}
    text_cells = {name: cells[name] for name in cells if name in text_names or len(cells) == 1}
    short_cells = {name: cell for name, cell in cells.items() if name not in text_cells}
    is_wide = len(cells) > _MAX_UNHIGHLIGHTED_COUNT
    highlighted = short_cells.keys() & session.latest_fit.important_columns if is_wide else set()
    return DisplayedCells(text_cells, short_cells, highlighted, widths)


def _compute_layout(table: InputTable) -> tuple[set[str], dict[str, int]]:
    """Return the text columns and each column's width, from evenly spaced rows.

    A text column is one whose cells are mostly distinct phrases.
    """
    row_count, text_columns, widths = len(table.features), set(), {}
    row_indices = range(0, row_count, row_count // _INSPECTED_ROW_COUNT + 1)
    rows = [get_cell_texts(table, index, table.column_indices) for index in row_indices]
    for name in table.column_indices:
        cells = [row[name] for row in rows if row[name]]
        widths[name] = min(max(map(len, cells), default=1), _MAX_RESERVED_WIDTH)
        is_varied = len(set(cells)) > len(cells) / 2
        if is_varied and mean(map(count_words, cells)) >= _MIN_MEAN_WORD_COUNT:
            text_columns.add(name)
    return text_columns, widths


def _render_excerpt(
    session: LabelingSession, row_index: int, words: Sequence[str] = (), whole_words: bool = False
) -> Markup:
    """Return a row as one line of HTML, cut so that the first of the highlighted `words` shows."""
    cells = get_displayed_cells(session, row_index)
    fields = (f"{name}: {cell}" for name, cell in cells.short_cells.items() if cell)
    line = " ".join(" · ".join(filter(None, [*cells.text_cells.values(), *fields])).split())
    offsets = (line.lower().find(word.lower()) for word in words)
    match_offset = min((offset for offset in offsets if offset >= 0), default=0)
    is_visible = match_offset < _EXCERPT_LENGTH - _EXCERPT_CONTEXT_LENGTH
    start = 0 if is_visible else match_offset - _EXCERPT_CONTEXT_LENGTH
    end = start + _EXCERPT_LENGTH
    excerpt = f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
    return highlight_words(excerpt, words, whole_words)


def highlight_words(text: str, words: Iterable[str], whole_words: bool = False) -> Markup:
    """Return `text` as escaped HTML, with each of `words` in a <mark> element, ignoring case.

    With `whole_words`, a match inside a longer word is not highlighted.
    """
    if not (alternatives := "|".join(map(re.escape, sorted(words, key=len, reverse=True)))):
        return escape(text)
    pattern = f"({alternatives})"
    if whole_words:
        pattern = f"(?<!{_LETTER_PATTERN}){pattern}(?!{_LETTER_PATTERN})"
    parts, mark = re.split(pattern, text, flags=re.IGNORECASE), Markup("<mark>{}</mark>").format
    return Markup().join(mark(part) if index % 2 else part for index, part in enumerate(parts))
