"""The summary of a labeling run, and its text for the terminal, the report and the review page."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.labeling.report.instructions import INSTRUCTIONS, Interface
from comet_torch.labeling.report.trend import compute_trend, get_comparable_steps
from comet_torch.metrics import intervals
from comet_torch.metrics.formatting import describe_estimate, format_estimate, format_metrics_html
from comet_torch.metrics.per_class import ClassMetrics
from comet_torch.metrics.prevalence import GroupPrevalences
from comet_torch.utils import messages
from comet_torch.utils.messages import SummaryLine, format_count, format_list
from comet_torch.utils.templates import create_template_environment

_MAX_LISTED_STEPS = 6


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a labeling run read and added, and the estimated quality of the added labels.

    `label_file` returns it, and so do `Labeler.summary` and `Labeler.finish`. `str` gives the text
    that the command prints. The attributes are the keys of ``--json``. Those from `columns_used` on
    are filled only if there is a model, which needs labels of two classes or a codebook.

    Attributes
    ----------
    input : str
        The path of the input file.
    output, report, saved_model : str or None
        The paths of the files that the run writes.
    target : str
        The name of the label column.
    n_rows : int
        The number of rows in the input.
    given, added : dict of int
        By class, the labels that were read (except a program's), and those that the model added.
    learnt_from : dict of int
        By auxiliary file, the labels that it provided, except a program's.
    n_reviewed, n_copied, n_by_program : int
        The labels that were given while a prediction was visible, that look pasted from the
        predictions, and that a program gave.
    n_abstentions : int
        A program's answers that were no known class, since the `Labeler` was created.
    n_cotrained, n_predicted : int
        The added labels that come from co-training, and from the final model.
    n_left_blank, n_blind : int
        The rows without a label, and those of them that are blank because they are marked `sample`.
    min_confidence : float
        The requested minimum confidence of an added label.
    min_accuracy : float or None
        The requested minimum accuracy of the added labels.
    accuracy_note : str or None
        Why `accuracy` is None, or is based on the sampled rows alone.
    class_note : str or None
        The classes that have no recall estimate, and how many rows would measure them.
    warnings, notes : list of str
        Warnings about the model's quality, and other remarks on the run.
    next_step : str
        The one piece of advice, worded for `interface`.
    interface : {"command", "page", "page header", "labeler"}
        The user interface whose flags, views or calls the advice names.
    progress : list of ProgressStep
        One entry for each run since the population of unlabeled rows last changed.
    row_word : str
        The input format's word for a row, such as "line".
    sample_rows, review_rows, doubtful_rows : list of int
        The rows that are marked `sample`, `review` and `looks wrong`, numbered as in the input.
    columns_left_out, columns_used : dict of str
        By column, why it was excluded, or its kind.
    columns_drifted : list of str
        The columns whose distribution differs from that in the auxiliary files.
    embeddings : str or None
        The pretrained model that encoded the text.
    n_rounds : int
        The number of co-training rounds behind the predictions.
    stopped : str or None
        Why those rounds stopped.
    accuracy, accuracy_kept : AccuracyEstimate or None
        The accuracy of all predictions, and of those that a threshold keeps.
    majority_accuracy : float or None
        The accuracy of always predicting the most frequent class, on the same labels.
    n_more_labels : int or None
        About how many more sampled labels would show `min_accuracy` for many more rows.
    per_class : dict of ClassMetrics
        Each class's precision, recall, prevalence and counts.
    by : str or None
        The column that defines `groups`.
    groups : dict of GroupPrevalences
        The class prevalences in each group.
    confusion : dict of dict of int
        The confusion matrix of the evaluation set, by true class and then by predicted class.
    """

    input: str
    output: str | None
    report: str | None
    saved_model: str | None
    target: str
    n_rows: int
    given: dict[str, int]
    added: dict[str, int]
    learnt_from: dict[str, int]
    n_reviewed: int
    n_copied: int
    n_by_program: int
    n_abstentions: int
    n_cotrained: int
    n_predicted: int
    n_left_blank: int
    n_blind: int
    min_confidence: float
    min_accuracy: float | None
    accuracy_note: str | None
    class_note: str | None
    warnings: list[str]
    next_step: str
    interface: Interface
    progress: list[ProgressStep]
    row_word: str
    sample_rows: list[int]
    review_rows: list[int]
    doubtful_rows: list[int]
    notes: list[str]
    columns_left_out: dict[str, str]
    columns_used: dict[str, str] = field(default_factory=dict)
    columns_drifted: list[str] = field(default_factory=list)
    embeddings: str | None = None
    n_rounds: int = 0
    stopped: str | None = None
    accuracy: intervals.AccuracyEstimate | None = None
    accuracy_kept: intervals.AccuracyEstimate | None = None
    majority_accuracy: float | None = None
    n_more_labels: int | None = None
    per_class: dict[str, ClassMetrics] = field(default_factory=dict)
    by: str | None = None
    groups: dict[str, GroupPrevalences] = field(default_factory=dict)
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)

    @property
    def has_threshold(self) -> bool:
        """Whether a threshold has selected the labels, so that `accuracy_kept` describes them."""
        is_filtered = bool(self.min_confidence) and self.n_left_blank > self.n_blind
        return bool(self.min_accuracy) or is_filtered

    @property
    def has_sample(self) -> bool:
        """Whether `accuracy` is estimated from a random sample."""
        return self.accuracy is not None and self.accuracy.basis == intervals.SAMPLE_BASIS

    @property
    def _written_paths(self) -> list[str]:
        return [path for path in (self.output, self.report, self.saved_model) if path]

    def __str__(self) -> str:
        lines = describe_summary(self)
        index = [heading for heading, _ in lines].index("Accuracy") + 1
        sections = {"By group": _describe_groups(self), "By class": _describe_classes(self)}
        for heading, texts in sections.items():  # Each is inserted before the previous one.
            lines[index:index] = [("" if i else heading, text) for i, text in enumerate(texts)]
        return messages.format_summary_lines(lines, self._written_paths)

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        lines = [*describe_summary(self), *(("Wrote", path) for path in self._written_paths)]
        environment = create_template_environment("comet_torch.labeling.report")
        html = environment.get_template("notebook.html").render(lines=lines)
        if self.per_class:
            html += format_metrics_html(self.accuracy, self.per_class, self.groups)
        return html


def describe_summary(summary: Summary) -> list[SummaryLine]:
    """Return the summary as pairs of a heading and a text, without the per-class metrics."""
    n_labels, n_added = sum(summary.given.values()), sum(summary.added.values())
    rows = format_count(summary.n_rows, "row")
    label_kind = "a person's label" if summary.n_by_program else "a label"
    classes = (f"{name} ({count:,})" for name, count in summary.given.items() if count)
    added = format_list(f"{name} ({count:,})" for name, count in summary.added.items())
    file_counts = summary.learnt_from.items()
    files = (f"{path} ({format_count(count, 'label')})" for path, count in file_counts)
    excluded = (f"{name} ({reason})" for name, reason in summary.columns_left_out.items())
    instructions, columns = INSTRUCTIONS[summary.interface], summary.columns_used
    copied = (
        f"{summary.n_copied:,} labels repeat the model's own, and look pasted. They are kept, but "
        f"not learnt from or counted. {instructions.confirm_copied}"
    )
    label_issues = (
        f"given labels that look wrong, by {summary.row_word}: "
        f"{format_list(map(str, summary.doubtful_rows))}. {instructions.correct}"
    )
    used = f"{format_count(len(columns), 'column')}: {format_list(columns)}"
    encoders = f"read by its spelling, and by the model {summary.embeddings}"
    lines = [
        ("Read", f"{rows}, {n_labels:,} with {label_kind} in {summary.target!r}"),
        ("Classes", format_list(classes)),
        ("Learnt from", format_list(files)),
        ("Copied", copied if summary.n_copied else ""),
        ("Program", " ".join(_describe_program_labels(summary))),
        ("Used", used if columns else ""),
        ("Text", encoders if summary.embeddings else ""),
        ("Left out", format_list(excluded)),
        ("Drifted", format_list(summary.columns_drifted)),
        ("Added", f"{format_count(n_added, 'model label')}: {added}" if summary.per_class else ""),
        ("Stopped", _describe_stop_reason(summary)),
        *describe_outcome(summary),
        ("Unmeasured", summary.class_note or ""),
        ("Progress", _describe_progress(summary.progress)),
        ("Check", label_issues if summary.doubtful_rows else ""),
        *(("Note", note) for note in summary.notes),
        ("Next", summary.next_step),
    ]
    return [(heading, text) for heading, text in lines if text]


def describe_outcome(summary: Summary) -> list[SummaryLine]:
    """Return the summary's lines on the rows left blank, the accuracy and the warnings."""
    blank_rows = " ".join(_describe_blank_rows(summary)) if summary.per_class else ""
    return [
        *([("Left blank", blank_rows)] if blank_rows else []),
        ("Accuracy", f"{_describe_accuracy(summary)} {summary.accuracy_note or ''}".strip()),
        *(("Warning", warning) for warning in summary.warnings),
    ]


def _describe_program_labels(summary: Summary) -> Iterator[str]:
    """Yield the sentences on a program's labels and abstentions."""
    if summary.n_by_program:
        rows = format_count(summary.n_by_program, "other row")
        yield (
            f"{rows} with a program's label. Such labels are learnt from, but "
            "prove nothing, and the shares' intervals allow for their being wrong."
        )
    if summary.n_abstentions:
        abstentions = format_count(summary.n_abstentions, "abstention")
        yield f"{abstentions}: an answer that is no known class gives no label."


def _describe_stop_reason(summary: Summary) -> str:
    """Return why co-training stopped early, or an empty string."""
    prefix, instructions = f"at round {summary.n_rounds},", INSTRUCTIONS[summary.interface]
    if summary.stopped == "pool_exhausted":
        return f"{prefix} because too few unlabelled rows were left for another round"
    if summary.stopped == "no_unlabeled":
        return f"{prefix} as every row has a label. {instructions.declare_unlabeled}".strip()
    return ""


def _describe_blank_rows(summary: Summary) -> Iterator[str]:
    """Yield the sentences on the rows that are blank for the sample, or because of a threshold."""
    if summary.n_blind:
        rows = format_count(summary.n_blind, "row")
        yield f"{rows} of the sample, which must be labelled without a guess in view."
    if (row_count := summary.n_left_blank - summary.n_blind) and summary.has_threshold:
        rows = format_count(row_count, "other row" if summary.n_blind else "row")
        yield f"{rows}: {_describe_threshold(summary)}."
        if any(summary.added.values()):
            kept_counts = format_list(
                f"{name} {summary.added[name]:,} of {metrics.n_predicted:,}"
                for name, metrics in summary.per_class.items()
            )
            yield f"Kept of each class: {kept_counts}."


def _describe_threshold(summary: Summary) -> str:
    """Return why `min_confidence` or `min_accuracy` leaves rows blank."""
    reasons = []
    if summary.min_confidence:
        reasons.append(f"their confidence is below {summary.min_confidence:g}")
    if summary.min_accuracy:
        minimum = f"the minimum accuracy of {summary.min_accuracy * 100:g}%"
        if not summary.has_sample:
            return f"only a sample of random rows can show {minimum}"
        rows = "with them" if any(summary.added.values()) else "for any of them"
        level = f"{intervals.CONFIDENCE_LEVEL:.0%} confidence"
        reasons.append(f"your sample does not show {minimum} {rows}, with {level}")
    return ", or ".join(reasons)


def _describe_accuracy(summary: Summary) -> str:
    """Return the sentences on the accuracy of the added labels, and on the majority baseline."""
    if summary.accuracy is None:
        return "not stated."
    baseline = f"Always answering the commonest class scores {summary.majority_accuracy:.0%}."
    overall = describe_estimate(summary.accuracy)
    if summary.has_sample and summary.n_reviewed:
        overall += f", not counting {summary.n_reviewed:,} reviewed"
    if not summary.has_sample or not summary.has_threshold:
        return f"{overall}. {baseline}"
    if not any(summary.added.values()):
        return f"no label of the model's is kept. Were every row labelled: {overall}. {baseline}"
    kept_labels = format_count(sum(summary.added.values()), "label")
    text = f"not stated for the {kept_labels} kept, as too few of yours are like them."
    if summary.accuracy_kept:
        text = f"expect {format_estimate(summary.accuracy_kept)} of the {kept_labels} kept."
    if summary.n_left_blank != summary.n_blind:
        text += f" Were every row labelled: about {summary.accuracy.percent}."
    return f"{text} {baseline}"


def _describe_progress(steps: list[ProgressStep]) -> str:
    """Return the last steps' mean confidence, and its gain if the advice uses that as a trend."""
    if len(steps := get_comparable_steps(steps)) < 2:
        return ""
    points = [f"{step.mean_confidence:.1%} at {step.n_labels:,}" for step in steps]
    text = f"the model's own mean confidence was {', '.join(points[-_MAX_LISTED_STEPS:])} labels"
    if (trend := compute_trend(steps)).label_count:
        text += f": {100 * trend.gain:+.1f} points for the last {trend.label_count:,}"
    return f"{text}."


def _describe_classes(summary: Summary) -> list[str]:
    """Return a line for each class: its prevalence, precision, recall and commonest error."""
    lines, prefix = [], "" if summary.has_sample else "cross-validated "
    for name, metrics in summary.per_class.items() if summary.accuracy else ():
        parts = [f"{metrics.share} of all rows"] if metrics.share else []
        if metrics.precision:
            parts.append(f"{prefix}precision {metrics.precision}")
        recall = metrics.recall
        parts.append(f"{prefix}recall {recall}" if recall else "recall not measured")
        error_counts = summary.confusion.get(name, {}) | {name: 0}
        predicted, count = max(error_counts.items(), key=lambda item: item[1])
        if count and recall:
            parts.append(f"{count} of {recall.n} taken for {predicted}")
        lines.append(f"{name}: {', '.join(parts)}")
    return _truncate_lines(lines)


def _describe_groups(summary: Summary) -> list[str]:
    """Return a line for each group's prevalences, and one for the groups that have none."""
    lines, small_groups = [], []
    for name, group in summary.groups.items():
        if group.shares:
            shares = format_list(f"{label} {share}" for label, share in group.shares.items())
            lines.append(f"{name} ({format_count(group.n_rows, 'row')}): {shares}")
        else:
            small_groups.append(f"{name} has {group.n_sampled}")
    note = f"no shares where fewer than {intervals.MIN_SAMPLE_SIZE} rows are sampled"
    lines = _truncate_lines(lines)
    return [*lines, f"{note}: {format_list(small_groups)}."] if small_groups else lines


def _truncate_lines(lines: list[str]) -> list[str]:
    """Return the first few of `lines`, and a line that counts the others."""
    if len(lines) <= (limit := messages.MAX_LISTED_ITEMS):
        return lines
    return [*lines[:limit], f"and {len(lines) - limit} more, in the report"]
