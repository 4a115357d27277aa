"""Build the `Summary` of a labeling run."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from comet_torch.annotations.history import LabelProvenance
from comet_torch.annotations.learning_curve import read_progress
from comet_torch.labeling.batch import LabelingRun
from comet_torch.labeling.report.advice import decide_advice
from comet_torch.labeling.report.advice_inputs import collect_run_inputs
from comet_torch.labeling.report.instructions import Interface
from comet_torch.labeling.report.summary import Summary
from comet_torch.metrics.drift import find_drifted_columns
from comet_torch.preprocessing.type_inference import UNINFORMATIVE_TEXT_KIND
from comet_torch.utils.messages import format_count

_MAX_QUOTED_CHARACTERS = 80
#: By the kind of an unused column. For any other kind, the reason is the kind itself.
_EXCLUSION_REASONS = frozendict(id="row id", text=UNINFORMATIVE_TEXT_KIND)


def summarize_run(run: LabelingRun, interface: Interface = Interface.COMMAND) -> Summary:
    """Return the summary of `run`, with its advice worded for `interface`."""
    advice = decide_advice(collect_run_inputs(run), interface)
    result, inputs, files = run.result, run.result.inputs, run.result.inputs.auxiliary_files
    store, table, row_numbers = inputs.store, inputs.table, inputs.table.raw.index
    added_rows = result.label_frame[result.kept_mask & ~store.labeled_mask]
    added_counts, classes = added_rows["label"].value_counts(), table.labels.classes
    user_labels = table.labels.class_indices[store.labeled_mask & ~store.program_mask]
    counts = zip(classes, np.bincount(user_labels, minlength=len(classes)).tolist(), strict=True)
    label_counts = dict(sorted(counts, key=lambda item: -item[1]))
    label_counts |= {name: 0 for name in inputs.classes if name not in label_counts}
    derived_columns = dict.fromkeys(store.file.derived_columns, "written by this tool")
    summary = Summary(
        input=str(inputs.path),
        output=str(run.output_file.path),
        report=str(run.report_file.path) if run.report_file else None,
        saved_model=str(run.model_file.path) if run.model_file else None,
        target=table.raw.target_name,
        n_rows=len(table.features),
        given=label_counts,
        added={name: int(added_counts.get(name, 0)) for name in label_counts},
        learnt_from={str(file.path): len(file.y) - file.program_label_count for file in files},
        n_reviewed=store.count_labels(LabelProvenance.REVIEWED, LabelProvenance.CHECKED),
        n_copied=store.count_labels(LabelProvenance.COPIED),
        n_by_program=int(store.program_mask.sum()),
        n_abstentions=len(run.abstentions),
        n_cotrained=int((added_rows["source"] == "co-training").sum()),
        n_predicted=int((added_rows["source"] == "predicted").sum()),
        n_left_blank=int((~result.kept_mask).sum()),
        n_blind=int(result.unassisted_mask.sum()),
        min_confidence=result.options.min_confidence,
        min_accuracy=result.options.min_accuracy,
        accuracy_note=advice.accuracy_note,
        class_note=advice.class_note,
        warnings=advice.warnings,
        next_step=advice.next_step,
        interface=interface,
        progress=result.trend_steps,
        row_word=table.raw.sheet.row_unit,
        sample_rows=sorted(row_numbers[result.query_batch.sample_indices].tolist()),
        review_rows=row_numbers[result.query_batch.review_indices].tolist(),
        doubtful_rows=row_numbers[[issue.row for issue in result.fit.label_issues]].tolist(),
        notes=list(_collect_notes(run)),
        columns_left_out=table.excluded_columns | derived_columns,
    )
    return _add_model_fields(summary, run)


def _collect_notes(run: LabelingRun) -> Iterator[str]:
    """Yield the notes of the inputs, the annotations, the model and `run` itself."""
    inputs, fit = run.result.inputs, run.result.fit
    yield from inputs.store.warnings
    yield from (warning for file in inputs.auxiliary_files for warning in file.warnings)
    for file in inputs.auxiliary_files:
        if file.program_label_count:
            labels = f"{format_count(file.program_label_count, 'more label')} of {file.path.name}"
            yield f"{labels} came from a program, and served only for learning."
    if run.abstentions:
        yield f"The first abstention was {run.abstentions[0][:_MAX_QUOTED_CHARACTERS]!r}."
    model_notes = fit.model.notes if fit.model else ()
    yield from (*inputs.table.notes, *inputs.store.notes, *model_notes, *run.notes)
    if (steps := read_progress(inputs.table.raw)) and steps[-1].n_labels > fit.label_count:
        yield (
            f"The last pass learnt from {steps[-1].n_labels:,} labels, and this one from "
            f"{fit.label_count:,}. If it had --learn-from, pass that again."
        )
    if fit.model and fit.assessment and np.ptp(fit.model.class_weights):
        yield (
            "The classes' shares among the labels are not those of the table, so the model follows "
            "its estimate of the table's."
        )


def _add_model_fields(summary: Summary, run: LabelingRun) -> Summary:
    """Return `summary` with the fields that need a model, if `run` has one."""
    result, table = run.result, run.result.inputs.table
    if not (model := result.fit.model) or not (assessment := result.fit.assessment):
        return summary
    kinds, used_mask = model.columns["kind"], model.columns["used"]
    unused = {name: _EXCLUSION_REASONS.get(kind, kind) for name, kind in kinds[~used_mask].items()}
    used, drifted = kinds[used_mask].to_dict(), []
    if files := result.inputs.auxiliary_files:
        reference_rows = pd.concat([file.reference_rows for file in files])
        drifted = find_drifted_columns(reference_rows, table.features, used, table.rules)
    history, threshold = model.get_labeling_history(), result.selective_threshold
    stop_reason = history.termination_condition if history else None
    embedder = model.embedder if model.columns["embedded"].any() else None
    return replace(
        summary,
        columns_used=used,
        columns_left_out=unused | summary.columns_left_out,
        columns_drifted=drifted,
        n_rounds=int(max(history.frame["round"], default=0)) if history else 0,
        stopped="no_unlabeled" if result.labeled_mask.all() else stop_reason,
        embeddings=embedder.name if embedder else None,
        accuracy=assessment.accuracy,
        accuracy_kept=result.accuracy_kept,
        majority_accuracy=assessment.majority_accuracy,
        n_more_labels=threshold.n_more_labels if threshold else None,
        per_class=assessment.per_class,
        by=result.options.by,
        groups=assessment.groups,
        confusion=assessment.confusion.to_dict("index") if assessment.accuracy else {},
    )
