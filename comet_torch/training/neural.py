"""Train the neural ranker on shards."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames
from comet_torch.cotraining.rankers import neural
from comet_torch.cotraining.rankers.neural import FeatureTensors, NetworkConfig, SetAwareMLP
from comet_torch.training import objectives
from comet_torch.training.baselines import RULE, UNTRAINED, compare_regrets, find_best_rule
from comet_torch.training.config import TrainConfig
from comet_torch.training.shards import RecordedRounds, Shard, build_provenance, hold_out_families
from comet_torch.training.trainer import Trainer, UpdateWeights, check_device
from comet_torch.utils.torch_utils import limit_torch_threads, use_torch_defaults, use_torch_seed

_N_SAMPLED_ROUNDS = 4000  # Training rounds for the feature scalers and for the ranking metrics.
_OBJECTIVES = frozendict(
    ranking=(objectives.compute_ranking_targets, objectives.compute_ranking_loss),
    pointwise=(objectives.compute_pointwise_targets, objectives.compute_pointwise_loss),
)

type _Minibatch = tuple[FeatureTensors, np.ndarray]  # The network's inputs, and the gains.


class ShardLoader:
    """Yields minibatches of rounds with bounded memory.

    The shards are split at random into chunks of up to about `max_loaded_rounds` rounds, and one
    chunk is in memory at a time.
    """

    def __init__(
        self, shards: Sequence[Shard], names: MetaFeatureNames, config: TrainConfig, rng: Generator
    ) -> None:
        self.names, self.config = names, config
        self.n_rounds = sum(shard.info["n_rounds"] for shard in shards)
        self.n_chunks = min(math.ceil(self.n_rounds / config.max_loaded_rounds), len(shards))
        chunks = np.array_split(rng.permutation(len(shards)), self.n_chunks)
        self._chunks = [[shards[index] for index in chunk.tolist()] for chunk in chunks]
        self._cache: dict[int, RecordedRounds] = {}

    def load_chunk(self, chunk_index: int) -> RecordedRounds:
        """Return the rounds of one chunk, and evict the previous chunk from memory."""
        if chunk_index not in self._cache:
            self._cache.clear()
            parts = [shard.load(self.names) for shard in self._chunks[chunk_index]]
            self._cache[chunk_index] = RecordedRounds.concatenate(parts)
        return self._cache[chunk_index]

    def iterate_minibatches(self, rng: Generator, device: torch.device) -> Iterator[_Minibatch]:
        """Yield one epoch of shuffled minibatches, with their inputs on `device`."""
        for chunk_index in rng.permutation(self.n_chunks).tolist():
            rounds = self.load_chunk(chunk_index)
            n_minibatches = math.ceil(len(rounds) / self.config.minibatch_size)
            for indices in np.array_split(rng.permutation(len(rounds)), n_minibatches):
                yield _to_tensors(rounds, indices, device), rounds.gains[indices]
            del rounds  # Free this chunk before the next one is loaded.


def train_neural(
    shards: Sequence[Shard],
    config: TrainConfig | None = None,
    architecture: NetworkConfig | None = None,
    device: str = "cpu",
    trainer: Trainer | None = None,
) -> neural.NeuralRanker:
    """Train on `shards`, and return the ranker of the epoch with the lowest validation loss."""
    config, architecture = config or TrainConfig(), architecture or NetworkConfig()
    check_device(device)
    provenance = build_provenance(shards, asdict(config), architecture.without)
    names, rng = provenance.names, np.random.default_rng(config.seed)
    train_shards, validation_shards = hold_out_families(shards, config.validation_share, rng)
    train = ShardLoader(train_shards, names, config, rng)
    validation = ShardLoader(validation_shards, names, config, rng)

    with limit_torch_threads(), use_torch_defaults(device):
        with use_torch_seed(config.seed):
            network = SetAwareMLP(names, architecture)
        sample = slice(None, None, math.ceil(len(train.load_chunk(0)) / _N_SAMPLED_ROUNDS))
        network.fit_normalization(_to_tensors(train.load_chunk(0), sample, "cpu"))
        rule, rule_scorer = find_best_rule(train.load_chunk(0), names)
        scorers: dict = {RULE: rule_scorer, UNTRAINED: partial(_score_rounds, deepcopy(network))}
        network.to(device)
        chunks = map(validation.load_chunk, range(validation.n_chunks))
        rule_metrics = [objectives.compute_ranking_metrics(rule_scorer(c), c.gains) for c in chunks]
        baselines = {
            RULE: {key: float(np.mean([m[key] for m in rule_metrics])) for key in rule_metrics[0]},
            UNTRAINED: _run_pass(network, validation, rng)[0],
        }

        def run_epoch(epoch: int, update_weights: UpdateWeights) -> tuple[dict, dict]:
            rng, metrics, scores = np.random.default_rng([config.seed, epoch + 1]), {}, {}
            step = partial(update_weights, (1 + math.cos(math.pi * epoch / config.n_epochs)) / 2)
            metrics["train"], scores["train"] = _run_pass(network, train, rng, step)
            metrics["validation"], scores["validation"] = _run_pass(network, validation, rng)
            return metrics | baselines, scores

        optimizer = torch.optim.AdamW(
            network.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
        )
        checksums = [shard.info["checksum"] for shard in shards]
        settings = asdict(config) | architecture.to_dict() | {"shards": checksums}
        summary = (trainer or Trainer()).fit(network, [optimizer], run_epoch, settings)
        scorer = partial(_score_rounds, network.cpu())
        comparisons = compare_regrets(scorer, scorers, validation_shards, names)
    provenance.training.update(summary, baselines=baselines, rule=rule, comparisons=comparisons)
    return neural.NeuralRanker(provenance, network)


def _to_tensors(rounds: RecordedRounds, indices: np.ndarray | slice, device: Any) -> FeatureTensors:
    """Return the network's inputs for the rounds at `indices`."""
    return FeatureTensors(*(torch.from_numpy(a[indices]).to(device) for a in rounds.feature_arrays))


@torch.no_grad()
def _score_rounds(network: SetAwareMLP, rounds: RecordedRounds) -> np.ndarray:
    """Return the (n_rounds, n_candidates) scores of a network that is on the CPU."""
    return network(_to_tensors(rounds, slice(None), "cpu")).numpy()


def _run_pass(
    network: SetAwareMLP, loader: ShardLoader, rng: Generator, step: Callable | None = None
) -> tuple[dict[str, float], np.ndarray]:
    """Pass over all rounds once, and return the metrics and the scores that they are based on.

    With `step`, which applies the gradients, the network is trained, and the ranking metrics come
    from a sample of the minibatches.
    """
    compute_targets, compute_loss = _OBJECTIVES[loader.config.loss]
    device = network.output.weight.device
    total_loss, sample = 0.0, list[tuple[np.ndarray, np.ndarray]]()
    with torch.set_grad_enabled(step is not None):
        for inputs, gains in loader.iterate_minibatches(rng, device):
            scores = network(inputs)
            loss = compute_loss(scores, torch.from_numpy(compute_targets(gains)).to(device))
            if step:
                loss.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
                step()
            total_loss += loss.item() * len(gains)
            if not step or not sample or rng.random() < _N_SAMPLED_ROUNDS / loader.n_rounds:
                sample.append((scores.detach().cpu().numpy(), gains))
    n_candidates = min(gains.shape[1] for _, gains in sample)
    all_scores, all_gains = np.hstack([np.stack(pair)[..., :n_candidates] for pair in sample])
    metrics = objectives.compute_ranking_metrics(all_scores, all_gains)
    return {"loss": total_loss / loader.n_rounds} | metrics, all_scores
