"""Measure the coverage of accuracy estimates on the tuning suite, for each way to select labels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from comet_torch.labeling.queries import REPLACEMENT_SAMPLE_SIZE
from comet_torch.metrics.intervals import MIN_SAMPLE_SIZE
from comet_torch.models.dataset import SamplingMethod
from comet_torch.training.comparison.runner import ResultRecords
from experiments.estimation import (
    N_PASSES,
    LabelingScenario,
    evaluate_out_of_bag_estimates,
    evaluate_paper_calibration,
    evaluate_review_passes,
    evaluate_scenarios,
)
from experiments.fingerprints import compute_assessment_fingerprint, save_fingerprint
from experiments.harness import ExperimentContext, run_stages
from experiments.label_selection import (
    BIASED_SELECTORS,
    RowSelector,
    select_random_rows,
    select_with_leaking_column,
    select_without_one_class,
)
from experiments.saved_models import evaluate_threshold
from experiments.spreadsheet_edits import evaluate_edits

#: A stage takes the name of its result file, and the context.
type Stage = Callable[[str, ExperimentContext], None]


def _create_stage(function: Callable[..., ResultRecords], n_seeds: int, **settings: Any) -> Stage:
    """Return a stage that runs `function` on the splits of the tuning suite."""
    return lambda name, context: context.run_on_splits(
        name, function, context.load_suite("tuning"), n_seeds=n_seeds, **settings
    )


def _create_scenario_stage(
    scenarios: Mapping[str, LabelingScenario], n_seeds: int = 2, max_classes: int | None = None
) -> Stage:
    """Return a stage that evaluates `scenarios` on every table, reduced to two classes.

    With `max_classes`, it uses only the tables with 3 to `max_classes` classes, with all of them.
    """

    def run_scenarios(name: str, context: ExperimentContext) -> None:
        _create_stage(
            partial(evaluate_scenarios, scenarios=scenarios),
            n_seeds,
            get_arguments=lambda dataset: (context.work_directory / "findings" / dataset.name,),
            binary=max_classes is None,
            split_filter=lambda split: (
                max_classes is None or 2 <= split.y_train.max() < max_classes
            ),
        )(name, context)

    return run_scenarios


def _create_sampled_scenarios(
    selectors: Mapping[str, RowSelector], n_sampled: int
) -> dict[str, LabelingScenario]:
    """Return a scenario for each selector, in which `n_sampled` random labels follow."""
    return {
        f"{name}, then {n_sampled} sampled": LabelingScenario(selector, n_sampled)
        for name, selector in selectors.items()
    }


_RANDOM_SELECTORS: dict[str, RowSelector] = {"at random": select_random_rows}
_MISSING_CLASS_SELECTORS: dict[str, RowSelector] = {"without one class": select_without_one_class}
_SORTED_SELECTORS = {"top of a sorted table": BIASED_SELECTORS["top of a sorted table"]}
_DECLARED_RANDOM = LabelingScenario(select_random_rows, sampling_method=SamplingMethod.RANDOM)
_STAGE_FUNCTIONS: dict[str, Stage] = {
    "random": _create_scenario_stage({"at random": LabelingScenario(select_random_rows)}, 10),
    "biased": _create_scenario_stage(
        {name: LabelingScenario(selector) for name, selector in BIASED_SELECTORS.items()}, 3
    ),
    "reasons": _create_scenario_stage(
        {"with a column of reasons": LabelingScenario(select_with_leaking_column)},
        3,
    ),
    "sampled": _create_scenario_stage(
        _create_sampled_scenarios(_RANDOM_SELECTORS | BIASED_SELECTORS, MIN_SAMPLE_SIZE)
    ),
    "begun": _create_scenario_stage(_create_sampled_scenarios(_SORTED_SELECTORS, 1)),
    "settled": _create_scenario_stage(
        _create_sampled_scenarios(_SORTED_SELECTORS, REPLACEMENT_SAMPLE_SIZE)
    ),
    "edited": _create_stage(evaluate_edits, 2),
    "missing": _create_scenario_stage(
        {"without one class": LabelingScenario(select_without_one_class)}
        | _create_sampled_scenarios(_MISSING_CLASS_SELECTORS, MIN_SAMPLE_SIZE),
        6,
        max_classes=7,
    ),
    "classes": _create_scenario_stage(
        {"100 sampled, 3 to 30 classes": _DECLARED_RANDOM}, 4, max_classes=30
    ),
    "forest": _create_stage(
        partial(evaluate_out_of_bag_estimates, selectors=_RANDOM_SELECTORS | BIASED_SELECTORS), 3
    ),
    "quota": _create_stage(
        partial(evaluate_review_passes, selector=BIASED_SELECTORS["50 of each class"], n_passes=1),
        2,
    ),
    "progress": _create_stage(
        partial(evaluate_review_passes, selector=select_random_rows, n_passes=N_PASSES),
        1,
    ),
    "paper": _create_stage(evaluate_paper_calibration, 2),
    "threshold": _create_stage(evaluate_threshold, 2, sampling="random"),
}


def _run_stage(name: str, context: ExperimentContext) -> None:
    _STAGE_FUNCTIONS[name](f"trust-{name}", context)
    save_fingerprint(context.results_directory, f"trust-{name}", compute_assessment_fingerprint())


STAGES: dict[str, Callable[[ExperimentContext], None]] = {
    name: partial(_run_stage, name) for name in _STAGE_FUNCTIONS
}

if __name__ == "__main__":
    run_stages(__doc__, STAGES)
