"""Collect shards and train the study's rankers, on synthetic tables or with families held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from time import process_time

from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.cotraining.rankers.loading import load_ranker
from comet_torch.cotraining.rankers.neural import NetworkConfig
from comet_torch.training.collect import collect
from comet_torch.training.config import CollectConfig, ForestConfig, TrainConfig
from comet_torch.training.datasets import Dataset, generate_synthetic_table, list_synthetic_datasets
from comet_torch.training.forest import train_forest
from comet_torch.training.neural import train_neural
from comet_torch.training.shards import Shard, find_shards
from comet_torch.utils.parallel import run_jobs
from experiments.harness import ExperimentContext

# The best rule that does not use the teacher, which the published method lacks.
TEACHER_FREE_RULE = "rule:lookahead.first_correlation"
# A rule selects the batches. It has seen no dataset, so no other family leaks into a shard.
PUBLISHED_COLLECTION = CollectConfig("paper", TEACHER_FREE_RULE, (1, 2, 3), without=("teacher",))
N_SYNTHETIC = frozendict(paper=2000, default=1000)  # The table counts of the shipped rankers.
_N_STUDY_SYNTHETIC = 600  # Fewer, so that the study can be repeated in an hour or two.
_N_QUICK_SYNTHETIC, _N_QUICK_ROUNDS, _N_QUICK_TREES = 3, 3, 4
N_FOLDS = 5  # Of families. One ranker for each of the 32 would take six times as long.


@dataclass(frozen=True)
class RankerSpec:
    """A ranker's training settings and, for a network, its architecture."""

    config: TrainConfig | ForestConfig
    architecture: NetworkConfig | None = None

    def shrink_if_quick(self, context: ExperimentContext) -> RankerSpec:
        """Return this specification, with fewer trees if `context` is quick."""
        if context.quick and isinstance(self.config, ForestConfig):
            return replace(self, config=replace(self.config, n_trees=_N_QUICK_TREES))
        return self


RETRAINED = "neural, retrained"
RANKER_SPECS = frozendict(
    {
        "neural": RankerSpec(TrainConfig()),
        RETRAINED: RankerSpec(TrainConfig()),
        "forest": RankerSpec(ForestConfig("paper")),
        "ranking forest": RankerSpec(ForestConfig("ranking")),
        "neural, no teacher": RankerSpec(TrainConfig(), NetworkConfig(without=("teacher",))),
        "ranking forest, no teacher": RankerSpec(ForestConfig("ranking", without=("teacher",))),
    }
)
# The study's rankers for the paper preset. Those trained on synthetic tables are named by their
# key in RANKER_SPECS; those trained on real tables map their name to such a key.
SYNTHETIC_DATA_RANKERS = (
    RETRAINED,
    "ranking forest",
    "neural, no teacher",
    "ranking forest, no teacher",
)
REAL_DATA_RANKERS = frozendict(
    {"forest": "forest", "ranking forest, real": "ranking forest", "neural, real": "neural"}
)


def collect_shards(
    context: ExperimentContext, suite: Sequence[Dataset], name: str, config: CollectConfig
) -> list[Shard]:
    """Return the shards of `suite` in the work subdirectory `name`, collecting missing ones."""
    directory = context.work_directory / "shards" / name
    if context.quick:
        config = replace(config, seeds=config.seeds[:1], label_counts=(100,))
    if failures := collect(
        suite, context.source, directory, config, context.n_jobs, context.scheduler
    ).failures:
        raise ValueError(f"Some datasets could not be collected: {failures}")
    names = {dataset.name for dataset in suite}
    return [shard for shard in find_shards([directory]) if shard.info["dataset"] in names]


def collect_published_shards(context: ExperimentContext) -> list[Shard]:
    """Return the shards of all real datasets, collected as in the paper."""
    return collect_shards(context, context.load_suite("all"), "published", PUBLISHED_COLLECTION)


def collect_synthetic_shards(context: ExperimentContext, preset: str, n_tables: int) -> list[Shard]:
    """Return the shards that `comet-torch collect --synthetic N --preset PRESET` writes."""
    directory = context.work_directory / "shards" / f"synthetic-{preset}-{n_tables}"
    tables = list_synthetic_datasets(_N_QUICK_SYNTHETIC if context.quick else n_tables)
    config = (
        CollectConfig(preset, n_rounds=_N_QUICK_ROUNDS) if context.quick else CollectConfig(preset)
    )
    collect(tables, generate_synthetic_table, directory, config, context.n_jobs, context.scheduler)
    return find_shards([directory])


def train_synthetic_rankers(
    context: ExperimentContext, names: Sequence[str]
) -> dict[str, TrainedRanker]:
    """Return the rankers `names` for the paper preset, trained on synthetic tables if missing.

    They have seen no real dataset, so they can be evaluated on any.
    """
    paths = {
        name: context.work_directory / "rankers" / "synthetic" / f"{name}.safetensors"
        for name in names
    }
    if missing := [name for name, path in paths.items() if not path.exists()]:
        shards = collect_synthetic_shards(context, "paper", _N_STUDY_SYNTHETIC)
        jobs = [
            (RANKER_SPECS[name].shrink_if_quick(context), shards, paths[name]) for name in missing
        ]
        list(run_jobs(_train_and_save, jobs, context.n_jobs))
    return {name: load_ranker(path) for name, path in paths.items()}


def assign_family_folds(suite: Iterable[Dataset]) -> dict[str, frozenset[str]]:
    """Map each family to the families of its fold, assigned round-robin in alphabetical order."""
    families = sorted({dataset.family for dataset in suite})
    return {
        name: frozenset(families[index % N_FOLDS :: N_FOLDS]) for index, name in enumerate(families)
    }


class HeldOutRankers:
    """One ranker per fold, each trained without that fold's families."""

    def __init__(
        self,
        context: ExperimentContext,
        name: str,
        spec: RankerSpec,
        shards: Sequence[Shard],
        folds: dict[str, frozenset[str]],
    ) -> None:
        directory = context.work_directory / "rankers" / name
        self.paths = {
            family: directory / f"{min(fold)}.safetensors" for family, fold in folds.items()
        }
        jobs = [
            (
                spec.shrink_if_quick(context),
                [shard for shard in shards if not shard.families & fold],
                self.paths[min(fold)],
            )
            for fold in sorted(set(folds.values()), key=min)
            if not self.paths[min(fold)].exists()
        ]
        list(
            run_jobs(_train_and_save, jobs, context.n_jobs)
        )  # No scheduler: the shards are local files.

    def __call__(self, dataset: Dataset) -> TrainedRanker:
        """Return the ranker that was trained without the family of `dataset`."""
        ranker = load_ranker(self.paths[dataset.family])
        if dataset.family in ranker.provenance.families:
            raise ValueError(f"{self.paths[dataset.family]} has seen the family {dataset.family}.")
        return ranker


def _train_and_save(spec: RankerSpec, shards: list[Shard], path: Path) -> None:
    start, ranker = process_time(), _train_ranker(spec, shards)
    ranker.provenance.training["cpu_seconds"] = process_time() - start
    ranker.save(path)


def _train_ranker(spec: RankerSpec, shards: list[Shard]) -> TrainedRanker:
    if isinstance(spec.config, ForestConfig):
        return train_forest(shards, spec.config)
    return train_neural(shards, spec.config, spec.architecture)
