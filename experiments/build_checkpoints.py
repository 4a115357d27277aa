"""Rebuild the shipped rankers, with TensorBoard logs under runs/."""

from functools import partial

from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from comet_torch.training.config import ForestConfig, TrainConfig
from comet_torch.training.train import train
from experiments.harness import ROOT, ExperimentContext, run_stages
from experiments.rankers import N_SYNTHETIC, collect_published_shards, collect_synthetic_shards

CONFIGS: dict[str, TrainConfig | ForestConfig] = {
    "paper-neural": TrainConfig(),
    "default-neural": TrainConfig(),
    "paper-forest": ForestConfig("paper"),
    "default-forest": ForestConfig("ranking"),
}


def build_checkpoint(name: str, context: ExperimentContext) -> None:
    """Train and save the ranker `name`.

    The paper's forest is trained on real datasets, as published, and the others on synthetic ones.
    """
    preset, kind = name.split("-")
    if name == "paper-forest":
        shards = collect_published_shards(context)
    else:
        shards = collect_synthetic_shards(context, preset, N_SYNTHETIC[preset])
    path = (
        context.results_directory / f"{name}.safetensors"
        if context.quick
        else get_shipped_ranker_path(kind, preset)
    )
    train(
        shards,
        path,
        CONFIGS[name],
        log_dir=(context.work_directory if context.quick else ROOT) / "runs" / name,
    )
    print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    run_stages(__doc__, {name: partial(build_checkpoint, name) for name in CONFIGS})
