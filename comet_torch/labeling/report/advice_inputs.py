"""Collect the inputs of `decide_advice` from a batch run or from an interactive session."""

from dataclasses import dataclass, field
from typing import Any

from comet_torch.annotations.history import LabelProvenance
from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.annotations.store import AnnotationStore
from comet_torch.labeling.batch import LabelingRun
from comet_torch.labeling.fit import FitResult
from comet_torch.labeling.queries import count_valid_sample
from comet_torch.labeling.session import LabelingSession
from comet_torch.metrics.assessment import Assessment
from comet_torch.metrics.intervals import MIN_SAMPLE_SIZE, Basis

_NO_MODEL_REASON = "There is no model until the labels hold two classes."


@dataclass(frozen=True, kw_only=True)
class AdviceInputs:
    """The state of the labeling on which the advice depends. Counts are of distinct rows.

    Attributes
    ----------
    assessment : None without a model, or if a session's last fit used a sample that has expired
    steps : the progress curve, all of one population
    sampled_count : the labeled random rows, without those that a selection bias test has rejected
    label_class_count : the classes that have a label, in any file
    skipped_count : the unlabeled random rows, if they are too many to ignore
    marked_sample_count, marked_review_count : the rows that the output marks
    dropped_classes : the predicted classes of which a threshold keeps no row
    """

    assessment: Assessment | None
    steps: list[ProgressStep]
    unlabeled_count: int
    sampled_count: int
    label_class_count: int
    target: str
    no_model_reason: str | None = None
    skipped_count: int = 0
    has_classes: bool = True
    has_conflicts: bool = False
    has_expired_sample: bool = False
    has_rejected_sample: bool = False
    has_auxiliary_files: bool = False
    min_accuracy: float | None = None
    output_name: str = ""
    marked_sample_count: int = 0
    marked_review_count: int = 0
    dropped_classes: list[str] = field(default_factory=list)

    @property
    def basis(self) -> Basis | None:
        """The basis of the accuracy estimate, or None if there is none."""
        return self.assessment.evidence.basis if self.assessment else None


def collect_run_inputs(run: LabelingRun) -> AdviceInputs:
    """Return the advice inputs for a batch `run`."""
    result, inputs, labels = run.result, run.result.inputs, run.result.label_frame["label"]
    predicted_mask = ~result.labeled_mask & ~result.unassisted_mask
    kept_classes = set(labels[predicted_mask & result.kept_mask].unique())
    dropped_classes = set(labels[predicted_mask].unique()) - kept_classes if kept_classes else set()
    return _collect_inputs(
        store=inputs.store,
        fit=result.fit,
        fit_store=inputs.store,
        steps=result.trend_steps,
        has_classes=bool(inputs.classes),
        has_auxiliary_files=bool(inputs.auxiliary_files),
        min_accuracy=result.options.min_accuracy,
        output_name=run.output_file.path.name,
        marked_sample_count=len(result.query_batch.sample_indices),
        marked_review_count=len(result.query_batch.review_indices),
        dropped_classes=[name for name in inputs.classes if name in dropped_classes],
    )


def collect_session_inputs(session: LabelingSession) -> AdviceInputs:
    """Return the advice inputs for the current state of `session`."""
    store, latest_fit = session.store, session.latest_fit
    return _collect_inputs(
        store=store,
        fit=latest_fit.fit,
        fit_store=latest_fit.store or store,
        steps=session.steps,
        has_classes=bool(session.classes.entries),
        min_accuracy=session.min_accuracy,
    )


def _collect_inputs(
    store: AnnotationStore, fit: FitResult | None, fit_store: AnnotationStore, **fields: Any
) -> AdviceInputs:
    """Return the advice inputs that follow from `store` and `fit`, together with `fields`.

    `fit` was trained on `fit_store`, which may be older than `store`.
    """
    assessment = fit.assessment if fit else None
    sampled_count = count_valid_sample(store, fit_store, assessment)
    has_sample_expired = store.n_sampled < min(fit_store.n_sampled, MIN_SAMPLE_SIZE)
    class_count = len({label.name for label in store.labels.values()})
    if fit and fit.model:  # The model also has the labels of auxiliary files.
        class_count = max(class_count, int((fit.model.labels.class_counts > 0).sum()))
    has_partial_sample = store.count_labels(LabelProvenance.PARTLY_SAMPLED)
    return AdviceInputs(
        assessment=None if has_sample_expired else assessment,
        unlabeled_count=len(store.file.distinct_row_indices) - len(store.labels),
        sampled_count=sampled_count,
        label_class_count=class_count,
        target=store.file.raw.target_name,
        no_model_reason=None if not fit or fit.model else fit.no_model_reason or _NO_MODEL_REASON,
        skipped_count=len(store.pending_sample_indices) if has_partial_sample else 0,
        has_conflicts=bool(store.conflicts),
        has_expired_sample=bool(store.count_labels(LabelProvenance.OUTDATED)),
        has_rejected_sample=sampled_count < store.n_sampled,
        **fields,
    )
