"""Train the text rankers: one per cross-validation fold of families, and the shipped ones."""

from functools import cache
from pathlib import Path

from comet_torch import load_ranker
from comet_torch.models.text.ranker import TextRanker
from comet_torch.training.config import TextConfig, TextForestConfig
from comet_torch.training.datasets import Dataset, Folder
from comet_torch.training.text.corpus import Corpus, read_corpus
from comet_torch.training.train import train_text
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS
from comet_torch.utils.serialization import CHECKPOINT_DIRECTORY
from experiments.harness import ROOT, ExperimentContext

N_FOLDS = 3
# Every table is evaluated with a ranker from another fold, so no validation tables are needed.
_CONFIGS: dict[str, TextConfig | TextForestConfig] = {
    "neural": TextConfig(validation_share=0),
    "forest": TextForestConfig(validation_share=0),
}
_QUICK_CONFIGS: dict[str, TextConfig | TextForestConfig] = {
    "neural": TextConfig(n_epochs=1, n_steps=3, validation_share=0),
    "forest": TextForestConfig(n_tasks=4, n_trees=2, validation_share=0),
}


def _get_fold(dataset: Dataset, context: ExperimentContext) -> int:
    """Return the fold of `dataset`. Families are assigned round-robin in alphabetical order."""
    families = sorted({other.family for other in context.get_table_directory().datasets()})
    return families.index(dataset.family) % N_FOLDS


def _get_ranker_path(context: ExperimentContext, kind: str, fold: int) -> Path:
    return context.work_directory / "text-rankers" / f"{kind}-{fold}.safetensors"


def load_held_out_ranker(dataset: Dataset, context: ExperimentContext, kind: str) -> TextRanker:
    """Return the ranker of this `kind` that was trained without the family of `dataset`."""
    if not (path := _get_ranker_path(context, kind, _get_fold(dataset, context))).exists():
        raise ValueError(f"{path} does not exist. Run the stage 'rankers' first.")
    ranker = load_ranker(path, "text")
    if dataset.family in ranker.provenance.families:
        raise ValueError(f"{path} was trained on {dataset.name}. Empty the --work directory.")
    return ranker


@cache
def _read_cached_corpus(source: Folder, dataset: Dataset) -> Corpus:
    return read_corpus(source, dataset, AUTO_EMBEDDINGS, verbose=False)


def _train_and_save(
    context: ExperimentContext, kind: str, datasets: list[Dataset], path: Path, log_root: Path
) -> None:
    corpora = [_read_cached_corpus(context.get_table_directory(), dataset) for dataset in datasets]
    config = (_QUICK_CONFIGS if context.quick else _CONFIGS)[kind]
    train_text(corpora, path, config, log_root / "runs" / path.stem)
    print(f"Wrote {path}", flush=True)


def train_fold_rankers(context: ExperimentContext) -> None:
    """Train each missing ranker on all tables outside its fold."""
    for kind in _CONFIGS:
        for fold in range(N_FOLDS):
            if not (path := _get_ranker_path(context, kind, fold)).exists():
                datasets = [
                    dataset
                    for dataset in context.get_table_directory().datasets()
                    if _get_fold(dataset, context) != fold
                ]
                _train_and_save(context, kind, datasets, path, context.work_directory)


def train_shipped_rankers(context: ExperimentContext) -> None:
    """Train the shipped text rankers on all tables."""
    for kind in _CONFIGS:
        path = (
            context.results_directory if context.quick else CHECKPOINT_DIRECTORY
        ) / f"text-{kind}.safetensors"
        _train_and_save(
            context,
            kind,
            context.get_table_directory().datasets(),
            path,
            context.work_directory if context.quick else ROOT,
        )
