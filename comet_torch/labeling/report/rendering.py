"""Render the HTML report, which needs no network and runs no script.

The review page shares the template environment and `get_cell_texts`.
"""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment

from comet_torch.estimator.explanation import compute_importances
from comet_torch.io.input_table import InputTable
from comet_torch.labeling.fit import explain_rows
from comet_torch.labeling.report import charts
from comet_torch.labeling.report.instructions import INSTRUCTIONS
from comet_torch.labeling.report.summary import Summary, describe_outcome, describe_summary
from comet_torch.labeling.result import LabelingResult
from comet_torch.metrics.per_class import ClassMetrics
from comet_torch.metrics.prevalence import Prevalence
from comet_torch.preprocessing.cells import get_natural_sort_key, unescape_formula
from comet_torch.utils.templates import create_template_environment

_MAX_ROWS, _MAX_COLUMNS, _MAX_IMPORTANCES = 100, 8, 10
_TABLE_THRESHOLDS = (0.0, 0.6, 0.7, 0.8, 0.9, 0.95)
_CURVE_QUANTILES = np.arange(1, 20) / 20


@cache
def get_template_environment(*package_names: str) -> Environment:
    """Return the environment with the report's templates and filters, and those packages' too."""
    environment = create_template_environment(*package_names, "comet_torch.labeling.report")
    environment.filters |= {
        "percent": "{:.0%}".format,
        "thousands": "{:,}".format,
        "natural_sort": partial(sorted, key=get_natural_sort_key),
        "unescape_formula": unescape_formula,
        "rank_prevalences": _rank_prevalences,
        "describe_outcome": describe_outcome,
    }
    return environment


def _rank_prevalences(per_class: Mapping[str, ClassMetrics]) -> dict[str, Prevalence]:
    """Return the prevalence of each class that has one, in descending order."""
    prevalences = {name: metrics.share for name, metrics in per_class.items() if metrics.share}
    return dict(sorted(prevalences.items(), key=lambda item: -item[1].value))


def get_cell_texts(table: InputTable, row_index: int, names: Iterable[str]) -> dict[str, str]:
    """Return one row's cells in the columns `names`, untruncated and as the file has them."""
    columns, sheet_index = table.raw.sheet.columns, int(table.raw.row_indices[row_index])
    cells = {name: columns[table.column_indices[name]][sheet_index].as_py() for name in names}
    return {name: "" if cell is None else str(cell) for name, cell in cells.items()}


def render_report(result: LabelingResult, summary: Summary) -> str:
    """Return the report on `result` as one self-contained HTML page."""
    template = get_template_environment().get_template("report.html")
    return template.render(
        _build_confidence_context(result, summary) | _build_row_context(result),
        summary=summary,
        file_name=Path(summary.input).name,
        summary_lines=describe_summary(summary),
        progress_chart=charts.build_progress_chart(summary.progress, summary.has_sample),
        instructions=INSTRUCTIONS[summary.interface],
    )


def _build_confidence_context(result: LabelingResult, summary: Summary) -> dict[str, Any]:
    """Return the template variables for the confidence histogram and the coverage curve."""
    assessment = result.fit.assessment
    if not assessment or not len(confidence := assessment.evidence.confidence):
        return {"confidence_chart": None}

    def compute_points(thresholds: Iterable[float]) -> list[charts.CoveragePoint]:
        return [
            charts.CoveragePoint(threshold, float(np.mean(confidence >= threshold)), estimate)
            for threshold in thresholds
            if (estimate := assessment.evidence.estimate_selective_accuracy(threshold))
        ]

    metric_name = "Accuracy" if summary.has_sample else "Cross-validation score"
    curve = compute_points([0, *np.quantile(confidence, _CURVE_QUANTILES)])
    # A minimum accuracy has its own interval, which the curve's would contradict.
    has_curve = curve and not summary.min_accuracy
    return {
        "confidence_chart": charts.build_confidence_chart(result.confidence[~result.labeled_mask]),
        "coverage_chart": charts.build_coverage_chart(curve, metric_name) if has_curve else None,
        "coverage_points": compute_points(_TABLE_THRESHOLDS),
        "metric_name": metric_name,
    }


def _build_row_context(result: LabelingResult) -> dict[str, Any]:
    """Return the template variables for the column importances and the three tables of rows.

    Those tables show the most important columns, in the file's order.
    """
    table, fit, batch = result.inputs.table, result.fit, result.query_batch
    importances, names = dict[str, float](), list(table.features)
    if fit.model:
        used_mask = fit.model.columns["used"]
        ranked = compute_importances(fit.model)[used_mask].sort_values(ascending=False)
        importances = ranked[:_MAX_IMPORTANCES].clip(lower=0).to_dict() if fit.label_count else {}
        names.sort(key=lambda name: name not in ranked.index[:_MAX_COLUMNS])
    names = [name for name in table.features if name in names[:_MAX_COLUMNS]]

    def build_row(index: int, **fields: object) -> dict[str, object]:
        return {"index": index, "cells": get_cell_texts(table, index, names), **fields}

    review_indices, issues = batch.review_indices[:_MAX_ROWS], fit.label_issues[:_MAX_ROWS]
    review_rows = [build_row(index) for index in review_indices]
    if review_rows and fit.model:
        explanations = explain_rows(fit, table, review_indices).to_dict("records")
        for row, explanation in zip(review_rows, explanations, strict=True):
            row["explanation"] = explanation
    return {
        "importances": importances,
        "column_names": names,
        "row_numbers": table.raw.index,
        "sample_rows": [build_row(index) for index in np.sort(batch.sample_indices)[:_MAX_ROWS]],
        "review_rows": review_rows,
        "label_issue_rows": [build_row(issue.row, issue=issue) for issue in issues],
    }
