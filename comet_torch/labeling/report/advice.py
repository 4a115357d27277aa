"""Decide the next step and the warnings. The summary, the report and the review page share them."""

import math
from typing import NamedTuple

from comet_torch.labeling.queries import get_min_sample_size
from comet_torch.labeling.report.advice_inputs import AdviceInputs
from comet_torch.labeling.report.instructions import INSTRUCTIONS, Instructions, Interface
from comet_torch.labeling.report.trend import TrendDirection, compute_trend
from comet_torch.metrics import formatting
from comet_torch.metrics.intervals import SAMPLE_BASIS, USER_LABELS_BASIS
from comet_torch.metrics.per_class import MIN_RATE_LABELS
from comet_torch.utils.messages import format_count

_ROW_COUNT_MULTIPLE = 10  # An estimated number of rows is rounded up to a multiple of this.


class Advice(NamedTuple):
    """The advice to the user. Only `next_step` says what to do; the other fields state facts.

    Attributes
    ----------
    accuracy_note : why there is no accuracy estimate, or which labels it is based on
    class_note : the classes that the accuracy estimate does not measure
    """

    next_step: str
    warnings: list[str]
    accuracy_note: str | None
    class_note: str | None


class _NextStep(NamedTuple):
    """A task, the format string that says how to do it, and its number of random rows to label."""

    task: str
    instruction: str = ""
    row_count: int = 0


def decide_advice(inputs: AdviceInputs, interface: Interface) -> Advice:
    """Return the most urgent next step, worded for `interface`, with the warnings and notes."""
    instructions = INSTRUCTIONS[interface]
    step = (
        _choose_prerequisite(inputs, instructions)
        or _choose_sample_step(inputs, instructions)
        or _choose_min_accuracy_step(inputs, instructions)
        or _choose_model_step(inputs, instructions)
    )
    return Advice(
        next_step=_format_step(step, inputs, instructions),
        warnings=_list_warnings(inputs),
        accuracy_note=_describe_basis(inputs, step),
        class_note=_describe_unmeasured_classes(inputs, step),
    )


def _choose_prerequisite(inputs: AdviceInputs, instructions: Instructions) -> _NextStep | None:
    """Return a step for conflicts, a fully labeled table, missing classes or marked rows."""
    if inputs.has_conflicts:
        return _NextStep("Some rows have two labels: choose the right one for each.")
    if not inputs.unlabeled_count:
        return _NextStep(f"You can stop{instructions.stop}: every row has a label.")
    if (instruction := instructions.marked) is None:
        task = "Begin by naming your classes, or name each as you meet its first row."
        return None if inputs.has_classes else _NextStep(task)
    sizes = {"sample": inputs.marked_sample_count, "review": inputs.marked_review_count}
    marks = [f"{format_count(size, 'row')} marked {mark!r}" for mark, size in sizes.items() if size]
    if inputs.skipped_count:
        instruction += f" {instructions.abandon_sample}"
    task = f"Label the {' and the '.join(marks)} in comet_review."
    return _NextStep(task, instruction, inputs.marked_sample_count) if marks else None


def _count_missing_rows(inputs: AdviceInputs) -> int:
    """Return how many labeled random rows the sample lacks."""
    blank_count = inputs.skipped_count if inputs.basis != SAMPLE_BASIS else 0
    return max(blank_count, get_min_sample_size(inputs.assessment) - inputs.sampled_count)


def _choose_sample_step(inputs: AdviceInputs, instructions: Instructions) -> _NextStep | None:
    """Return a step that completes the random sample, or None if it is complete."""
    if not (count := _count_missing_rows(inputs)):
        return None
    if count >= inputs.unlabeled_count:
        rows = format_count(inputs.unlabeled_count, "row")
        task = f"Label the last {rows} yourself: too few are left to measure the model on a sample."
        return _NextStep(task, instructions.sample, inputs.unlabeled_count)
    if inputs.skipped_count >= count:
        rows = format_count(inputs.skipped_count, "random row")
        task = f"Finish the sample: label the {rows} that you skipped or left blank."
        return _NextStep(task, instructions.skipped, inputs.skipped_count)
    task = f"Label a {'new ' if inputs.has_expired_sample else ''}sample of {count} random rows"
    if inputs.sampled_count:
        task = f"Finish the sample: label {format_count(count, 'more random row')}"
    purpose = "so that the accuracy can be measured"
    if inputs.basis == SAMPLE_BASIS:
        purpose = "to narrow the accuracy's interval"
    return _NextStep(f"{task}, {purpose}.", instructions.sample, count)


def _choose_min_accuracy_step(inputs: AdviceInputs, instructions: Instructions) -> _NextStep | None:
    """Return a step if `min_accuracy` keeps no row, or far fewer than a larger sample would."""
    if not inputs.min_accuracy or not inputs.assessment or inputs.basis != SAMPLE_BASIS:
        return None
    threshold = inputs.assessment.evidence.promise(inputs.min_accuracy)
    minimum = f"{100 * inputs.min_accuracy:g}%"
    if count := threshold.n_more_labels:
        goal = f"{'more ' if threshold.accuracy else ''}labels at a minimum accuracy of {minimum}"
        task = f"To keep {goal}, label about {count:,} more random rows."
        return _NextStep(task, instructions.sample, count)
    if threshold.accuracy:
        return None
    task, outlook = "Lower the minimum accuracy", f"unlikely to show {minimum}"
    if compute_trend(inputs.steps).direction in (TrendDirection.SATURATED, TrendDirection.PLATEAU):
        return _NextStep(f"{task}: more labels are {outlook}.")
    task += f", or label more rows to improve the model: a larger sample alone is {outlook}."
    return _NextStep(task, instructions.review)


def _choose_model_step(inputs: AdviceInputs, instructions: Instructions) -> _NextStep:
    """Return whether to label more rows or to stop. It is never to stop beside a model warning."""

    def request_labels(reason: str = ", to see whether the model improves") -> _NextStep:
        return _NextStep(f"Label more rows{reason}.", instructions.review)

    if inputs.label_class_count < 2:
        return request_labels(": so far, all your labels are of one class")
    assessment, trend = inputs.assessment, compute_trend(inputs.steps)
    if not assessment or not assessment.accuracy:
        return request_labels()
    per_class, recent_labels = assessment.per_class, f"the last {trend.label_count:,} labels"
    if names := [name for name, metrics in per_class.items() if metrics.is_mostly_missed]:
        return request_labels(f", so that the model learns {formatting.format_classes(names)}")
    is_at_baseline = formatting.is_at_baseline(assessment.accuracy, assessment.majority_accuracy)
    if is_at_baseline and trend.direction == TrendDirection.PLATEAU:
        return _NextStep(f"Add columns that tell the classes apart: {recent_labels} hardly helped.")
    if is_at_baseline or trend.direction == TrendDirection.UNKNOWN:
        return request_labels()
    if trend.direction == TrendDirection.RISING:
        return request_labels(f": {recent_labels} still made the model surer")
    condition, reason = "", f"{recent_labels} hardly made the model surer"
    if trend.direction == TrendDirection.SATURATED:
        reason = "the model is sure of nearly every row"
    if names := formatting.find_unmeasured_classes(per_class):
        condition = f", unless you need {formatting.format_classes(names)} measured"
    return _NextStep(f"You can stop{instructions.stop}{condition}: {reason}.")


def _format_step(step: _NextStep, inputs: AdviceInputs, instructions: Instructions) -> str:
    """Return the task of `step`, followed by the instructions that apply to it."""
    if not step.instruction:
        return step.task
    values = {"count": step.row_count, "output": inputs.output_name, "target": inputs.target}
    sentences = [step.task, step.instruction.format(**values)]
    if inputs.has_auxiliary_files:
        sentences.append(instructions.repeat_learn_from)
    if step.row_count and inputs.basis == USER_LABELS_BASIS and not inputs.sampled_count:
        sentences.append(instructions.declare_random)
    return " ".join(filter(None, sentences))


def _list_warnings(inputs: AdviceInputs) -> list[str]:
    """Return the assessment's warnings, and one for the classes that a threshold drops."""
    if not (assessment := inputs.assessment) or not inputs.unlabeled_count:
        return []
    accuracies = assessment.accuracy, assessment.majority_accuracy
    warnings = formatting.list_warnings(*accuracies, assessment.per_class)
    if inputs.dropped_classes:
        names = formatting.format_classes(inputs.dropped_classes)
        warnings.append(f"No row was kept as {names}, so the labels that are kept understate it.")
    return warnings


def _describe_basis(inputs: AdviceInputs, step: _NextStep) -> str | None:
    """Return why there is no accuracy estimate, or which labels it is based on.

    The count of random rows is that of `step`, so that the user sees only one count.
    """
    if not (assessment := inputs.assessment):
        return inputs.no_model_reason
    sentences = []
    if assessment.bias:
        sentences.append(formatting.describe_selection_bias(assessment.bias, assessment.accuracy))
    if inputs.basis == SAMPLE_BASIS:
        if inputs.skipped_count:
            note = "Passing over hard rows flatters the figure."
            sentences.append(f"Sampled but still blank: {inputs.skipped_count:,}. {note}")
    elif inputs.has_expired_sample:
        sentences.append(
            "Rows were added, removed, or labelled with the model's help, so the earlier labels no "
            "longer stand for the rows that are left."
        )
    elif not assessment.accuracy and not assessment.bias:
        sentences.append(
            "It is measured on labels of rows that were drawn from this table at random."
        )
    missing_count = _count_missing_rows(inputs)
    if 0 < missing_count < inputs.unlabeled_count and not inputs.has_rejected_sample:
        total_count = inputs.sampled_count + max(missing_count, step.row_count)
        sentences.append(f"{inputs.sampled_count:,} of {total_count:,} random rows done.")
    return " ".join(sentences) or None


def _describe_unmeasured_classes(inputs: AdviceInputs, step: _NextStep) -> str | None:
    """Name the classes without a recall, and about how many random rows would measure them all."""
    assessment = inputs.assessment
    if not assessment or not assessment.accuracy or not inputs.unlabeled_count:
        return None
    text = formatting.describe_unmeasured_classes(assessment.per_class)
    if not text or step.row_count:  # `step` already names a number of random rows.
        return text
    supports = assessment.confusion.sum(axis=1)
    names = formatting.find_unmeasured_classes(assessment.per_class)
    min_support = int(supports[supports.index.isin(names)].min())
    # A class without a label in the evaluation set is assumed to occur once in that many rows.
    count = (MIN_RATE_LABELS - min_support) * supports.sum() / max(1, min_support)
    count = math.ceil(count / _ROW_COUNT_MULTIPLE) * _ROW_COUNT_MULTIPLE
    if count >= inputs.unlabeled_count:
        return f"{text} For the rarest, that may be every row that is left."
    return f"{text} For the rarest, that is about {count:,} more random rows."
