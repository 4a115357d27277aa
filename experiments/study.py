"""Run the study: compare the forest and the network with each other and with other tools."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from comet_torch.cotraining.rankers.base import Ranker, TrainedRanker
from comet_torch.cotraining.rankers.loading import load_ranker
from comet_torch.cotraining.rankers.rules import RuleRanker
from comet_torch.learners.candidates import MIN_POOL
from comet_torch.training.baselines import score_rounds
from comet_torch.training.comparison.competitors import ORACLE, resolve_competitors
from comet_torch.training.config import CollectConfig
from comet_torch.training.datasets import Dataset, Folder
from comet_torch.training.objectives import PAPER_GAIN_THRESHOLD, compute_ranking_metrics
from comet_torch.training.shards import Shard
from experiments.baselines import evaluate_semi_supervised_baselines
from experiments.fingerprints import (
    Fingerprint,
    compute_tabular_fingerprint,
    compute_text_fingerprint,
    find_changes,
    read_fingerprints,
    save_fingerprint,
)
from experiments.harness import (
    N_SEEDS,
    ExperimentContext,
    create_stage_parser,
    exit_on_error,
    save_result,
)
from experiments.methods import LABEL_COUNTS, CompetitorsByPreset, evaluate_methods
from experiments.pmlbmini import measure_pmlbmini
from experiments.publish.figures import draw_figures
from experiments.publish.pages import publish
from experiments.publish.study_tables import create_study_tables
from experiments.rankers import (
    RANKER_SPECS,
    REAL_DATA_RANKERS,
    SYNTHETIC_DATA_RANKERS,
    TEACHER_FREE_RULE,
    HeldOutRankers,
    assign_family_folds,
    collect_published_shards,
    collect_shards,
    train_synthetic_rankers,
)
from experiments.text.accuracy import measure_accuracy
from experiments.text.rankers import train_fold_rankers

_STANDARD_COTRAINING = frozendict(confidence="confidence")
_N_OTHER_SEEDS = 5  # At label counts other than the protocol's.
_N_QUICK_ROWS = 140  # A round labels 8 rows, and the pool must last for all of `CURVE_ROUNDS`.
# Rounds for evaluation only. Batches are selected at random, so the candidates are unbiased.
_EVALUATION_COLLECTION = CollectConfig("paper", "random", seeds=(1, 2, 3), label_counts=(100,))
_CHANGE_RULE = RuleRanker("lookahead.combined_change")


def _limit_rows_if_quick(context: ExperimentContext) -> ExperimentContext:
    return replace(context, max_rows=_N_QUICK_ROWS) if context.quick else context


def train_rankers(context: ExperimentContext) -> Callable[[Dataset], dict[str, TrainedRanker]]:
    """Train the paper preset's rankers, and return a function that gets those for a dataset."""
    shards = collect_published_shards(context)
    folds = assign_family_folds(context.load_suite("study"))
    held_out = {
        name: HeldOutRankers(context, name, RANKER_SPECS[spec_name], shards, folds)
        for name, spec_name in REAL_DATA_RANKERS.items()
    }
    synthetic = train_synthetic_rankers(context, SYNTHETIC_DATA_RANKERS)
    synthetic["neural"] = load_ranker("neural", "paper")
    return lambda dataset: (
        synthetic | {name: get_ranker(dataset) for name, get_ranker in held_out.items()}
    )


def run_main_stage(context: ExperimentContext) -> None:
    """Evaluate every ranker of both presets, the supervised baselines and the ablations."""
    get_rankers = train_rankers(context)

    default_competitors = resolve_competitors(
        {"neural": "neural", "forest": "forest", **_STANDARD_COTRAINING}, "default"
    )

    def list_competitors(dataset: Dataset) -> CompetitorsByPreset:
        untrained_rankers = {
            "rule, no teacher": TEACHER_FREE_RULE,
            ORACLE: ORACLE,
            **_STANDARD_COTRAINING,
        }
        return {
            "paper": resolve_competitors(get_rankers(dataset) | untrained_rankers, "paper"),
            "default": default_competitors,
        }

    _limit_rows_if_quick(context).run_on_splits(
        "study",
        evaluate_methods,
        context.load_suite("study"),
        lambda dataset: (list_competitors(dataset), True),
    )


def run_baselines_stage(context: ExperimentContext) -> None:
    """Evaluate the semi-supervised baselines from other libraries."""
    n_seeds = 1 if context.quick else N_SEEDS
    _limit_rows_if_quick(context).run_on_splits(
        "study-peers",
        evaluate_semi_supervised_baselines,
        context.load_suite("study"),
        n_seeds=n_seeds,
    )


def run_label_counts_stage(context: ExperimentContext) -> None:
    """Evaluate the main methods with fewer and with more labels than the protocol's."""
    competitors = {
        "paper": resolve_competitors({"neural": "neural", **_STANDARD_COTRAINING}, "paper")
    }
    for n_labels in LABEL_COUNTS:
        _limit_rows_if_quick(context).run_on_splits(
            f"study-labels-{n_labels}",
            evaluate_methods,
            context.load_suite("study"),
            lambda dataset: (competitors,),
            n_seeds=1 if context.quick else _N_OTHER_SEEDS,
            split_filter=lambda split: len(split.X_train) - split.n_labeled >= MIN_POOL,
            n_labels=n_labels,
        )


def run_rankers_stage(context: ExperimentContext) -> None:
    """Evaluate how each ranker orders the stored candidates of a dataset that it has not seen."""
    get_rankers, records = train_rankers(context), []
    all_shards = collect_shards(
        context, context.load_suite("study"), "judged", _EVALUATION_COLLECTION
    )
    for dataset in context.load_suite("study"):
        shards = [shard for shard in all_shards if shard.info["dataset"] == dataset.name]
        records.append(
            {"dataset": dataset.name, "method": "change", **_compute_gains_by_change(shards)}
        )
        for name, ranker in get_rankers(dataset).items():
            records.append(
                {
                    "dataset": dataset.name,
                    "method": f"paper/{name}",
                    **_evaluate_ranker(ranker, shards),
                    "with_change": _correlate_with_change(ranker, shards),
                    "training_seconds": ranker.provenance.training.get("cpu_seconds"),
                    "fingerprint": ranker.compute_fingerprint(),
                    "trained_on": " ".join(ranker.provenance.families),
                }
            )
    save_result(context.results_directory, "study-rankers", pd.DataFrame(records))


def _score_shard(ranker: Ranker, shard: Shard) -> np.ndarray:
    """Return the (n_rounds, n_candidates) scores that `ranker` gives to the rounds of `shard`."""
    return score_rounds(ranker, shard.load(), shard.names)


def _evaluate_ranker(ranker: Ranker, shards: list[Shard]) -> dict[str, float]:
    """Return the mean within-round rank correlation and top-1 regret of `ranker` on `shards`."""
    metrics = [
        compute_ranking_metrics(_score_shard(ranker, shard), shard.load().gains) for shard in shards
    ]
    return {name: float(np.mean([values[name] for values in metrics])) for name in metrics[0]}


def _correlate_with_change(ranker: TrainedRanker, shards: list[Shard]) -> float:
    """Return the mean rank correlation of the scores with `lookahead.combined_change`."""
    pairs = [(_score_shard(ranker, shard), _score_shard(_CHANGE_RULE, shard)) for shard in shards]
    return float(np.mean([compute_ranking_metrics(*pair)["rank_correlation"] for pair in pairs]))


def _compute_gains_by_change(shards: list[Shard]) -> dict[str, float]:
    """Return the gains in the quartiles of candidates that change the model least and most."""
    change = np.vstack([_score_shard(_CHANGE_RULE, shard) for shard in shards])
    gains = np.vstack([shard.load().gains for shard in shards])
    least, *_, most = np.array_split(np.take_along_axis(gains, change.argsort(), 1), 4, axis=1)
    return {
        "least_gain": least.mean(),
        "most_gain": most.mean(),
        "least_positive": (least >= PAPER_GAIN_THRESHOLD).mean(),
        "most_positive": (most >= PAPER_GAIN_THRESHOLD).mean(),
    }


def run_text_stage(context: ExperimentContext) -> None:
    """Train the cross-validation rankers for text, and evaluate the text model."""
    train_fold_rankers(context)
    measure_accuracy(context)


class Stage(NamedTuple):
    """A stage of the study, and the fingerprint of the code that its results depend on.

    `option` names the command-line option for its table directory, if it does not use the suites.
    """

    run: Callable[[ExperimentContext], None]
    compute_fingerprint: Callable[[], Fingerprint] = compute_tabular_fingerprint
    option: str | None = None


STAGES = frozendict(
    main=Stage(run_main_stage),
    peers=Stage(run_baselines_stage),
    labels=Stage(run_label_counts_stage),
    rankers=Stage(run_rankers_stage),
    pmlbmini=Stage(measure_pmlbmini, option="pmlbmini"),
    text=Stage(run_text_stage, compute_text_fingerprint, option="text"),
)


def run_stage(name: str, context: ExperimentContext) -> None:
    """Run the stage `name`, and save its fingerprint.

    Each fingerprint has its own work directory, so that no run resumes from stale files.
    """
    stage = STAGES[name]
    fingerprint_hash = joblib.hash(stage.compute_fingerprint())[:8]
    stage.run(replace(context, work_directory=context.work_directory / fingerprint_hash))
    save_fingerprint(context.results_directory, name, stage.compute_fingerprint())


def is_stale(name: str, results_directory: Path) -> bool:
    """Return whether the code's fingerprint differs from the one saved with the stage's results."""
    return bool(
        find_changes(
            read_fingerprints(results_directory).get(name, {}), STAGES[name].compute_fingerprint()
        )
    )


def main() -> None:
    """Run the selected stages, and publish the results if all stages were selected."""
    parser = create_stage_parser(__doc__, STAGES)
    add = parser.add_argument
    add("--text", type=Path, metavar="DIR", help="the directory of labelled text tables")
    add("--pmlbmini", type=Path, metavar="DIR", help="its Parquet tables and published.csv")
    add("--stale", action="store_true", help="run only the stages whose results are out of date")
    args = parser.parse_args()
    context = ExperimentContext.from_arguments(args)
    for name in args.only or STAGES:
        if args.stale and not is_stale(name, context.results_directory):
            continue
        if not (option := STAGES[name].option):
            run_stage(name, context)
        elif directory := vars(args)[option]:
            run_stage(name, replace(context, source=Folder(directory)))
        else:
            print(f"{name}: skipped, because --{option} DIR was not given")
    if context.quick and not args.only:
        print(*create_study_tables(context.results_directory).values(), sep="\n\n")
        draw_figures(context.results_directory, context.results_directory)
    elif not args.only:
        publish()


if __name__ == "__main__":
    with exit_on_error():
        main()
