"""Format an assessment's results as sentences and as HTML tables.

The sentences only state facts. `labeling/report/advice.py` decides what to do about them.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from comet_torch.metrics.intervals import CONFIDENCE_LEVEL, SAMPLE_BASIS, AccuracyEstimate
from comet_torch.metrics.per_class import MIN_RATE_LABELS, ClassMetrics
from comet_torch.metrics.prevalence import GroupPrevalences
from comet_torch.preprocessing.cells import get_natural_sort_key
from comet_torch.utils.messages import format_list

type MetricsByClass = Mapping[Any, ClassMetrics]

_MAX_LISTED_CLASSES = 4
# A model beats the majority class if it gains a point of accuracy, or avoids a tenth of its errors.
_MIN_ACCURACY_GAIN, _MIN_ERROR_REDUCTION = 0.01, 0.1
# With these CSS classes, Jupyter does not typeset text between dollar signs as a formula.
NO_MATHJAX_CLASSES = "tex2jax_ignore mathjax_ignore"


def format_estimate(estimate: AccuracyEstimate) -> str:
    """Return `estimate` in the form "86% (90% interval: 79% to 91%)"."""
    bounds = f"{estimate.low:.0%} to {estimate.high:.0%}"
    return f"{estimate.percent} ({CONFIDENCE_LEVEL:.0%} interval: {bounds})"


def format_classes(names: list[Any]) -> str:
    """Return the first few class `names` in quotes, and the count of the others."""
    return format_list(map(repr, names), _MAX_LISTED_CLASSES)


def describe_estimate(estimate: AccuracyEstimate) -> str:
    """Return the clause that follows the heading "Accuracy"."""
    text = format_estimate(estimate)
    if estimate.basis == SAMPLE_BASIS:
        return f"expect {text}, from {estimate.n:,} labels hidden from the model in turn"
    return (
        f"not measured without a sample. The cross-validation score on your own {estimate.n:,} "
        f"labels is {text}, and the other rows may score much lower"
    )


def describe_selection_bias(bias: str, accuracy: AccuracyEstimate | None) -> str:
    """Name the rows that `Assessment.bias` excludes, and the rows that `accuracy` uses instead."""
    text = f"{bias[0].upper()}{bias[1:]}. So their labels teach the model, but cannot measure it."
    if accuracy and accuracy.basis == SAMPLE_BASIS:
        return f"{text} The accuracy rests on the sample alone."
    return text


def is_at_baseline(accuracy: AccuracyEstimate | None, majority_accuracy: float | None) -> bool:
    """Return whether the model scores no better than always predicting the majority class."""
    if not accuracy or majority_accuracy is None or majority_accuracy == 1:
        return False
    min_gain = min(_MIN_ACCURACY_GAIN, _MIN_ERROR_REDUCTION * (1 - majority_accuracy))
    return accuracy.accuracy <= majority_accuracy + min_gain


def list_warnings(
    accuracy: AccuracyEstimate | None, majority_accuracy: float | None, per_class: MetricsByClass
) -> list[str]:
    """Return warnings for a model at the majority baseline, and for classes with a low recall."""
    warnings = []
    if is_at_baseline(accuracy, majority_accuracy):
        warnings.append(
            "As far as your labels show, the model does no better than always answering the "
            "commonest class."
        )
    missed = [(name, metrics) for name, metrics in per_class.items() if metrics.is_mostly_missed]
    recalls = [f"{name!r}, with a recall of {metrics.recall}" for name, metrics in missed]
    if accuracy and recalls:
        prefix = "The" if accuracy.basis == SAMPLE_BASIS else "In cross-validation, the"
        classes = format_list(recalls, _MAX_LISTED_CLASSES)
        warnings.append(f"{prefix} model misses most rows of {classes}.")
    return warnings


def find_unmeasured_classes(per_class: MetricsByClass) -> list[Any]:
    """Return the names of the classes that have no recall estimate."""
    return [name for name, metrics in per_class.items() if not metrics.recall]


def describe_unmeasured_classes(per_class: MetricsByClass) -> str | None:
    """Return sentences that name the classes without a recall estimate, or None if all have one."""
    if not (names := find_unmeasured_classes(per_class)):
        return None
    return (
        f"The recall of {format_classes(names)} is not measured, so the model may miss many such "
        f"rows. Measuring it takes {MIN_RATE_LABELS} random rows of the class."
    )


def format_metrics_html(
    accuracy: AccuracyEstimate | None,
    per_class: MetricsByClass,
    groups: Mapping[str, GroupPrevalences],
) -> str:
    """Return HTML tables of the per-class metrics and of each group's prevalences."""
    names = sorted(per_class, key=get_natural_sort_key)
    header = ["Share of all rows", "Your labels", "Model's guesses", "Precision", "Recall"]
    rows: list[list[Any]] = [
        [metrics.share, metrics.n_given, metrics.n_predicted, metrics.precision, metrics.recall]
        for metrics in (per_class[name] for name in names)
    ]
    html = _format_html_table(rows, names, header)
    if groups:
        rows = [[g.n_rows, g.n_sampled, *map((g.shares or {}).get, names)] for g in groups.values()]
        html += _format_html_table(rows, list(groups), ["Rows", "Sampled", *names])
    legend = f"In brackets are {CONFIDENCE_LEVEL:.0%} intervals. A dash means not measured."
    if accuracy and accuracy.basis != SAMPLE_BASIS:
        legend += " Precision and recall are cross-validation scores on your own labels."
    return f"{html}<p>{legend}</p>"


def _format_html_table(rows: list[list[Any]], index: list[Any], header: list[Any]) -> str:
    """Return an HTML table with escaped cells, in which None is a dash."""
    cells = [["\u2013" if cell is None else str(cell) for cell in row] for row in rows]
    return pd.DataFrame(cells, index, header).to_html(classes=NO_MATHJAX_CLASSES)
