"""Train the text rankers: the network with its two baseline networks, and the forest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.ensemble import RandomForestRegressor

from comet_torch.models.provenance import TEXT_PRESET, RankerProvenance
from comet_torch.models.text import ranker as text_ranker
from comet_torch.models.text import rounds
from comet_torch.models.text.ranker import FOREST_KIND, NEURAL_KIND, TextForest, TextRanker
from comet_torch.models.text.ranker_network import TextRankerNetworks, score_with_network
from comet_torch.models.text.rounds import FIXED_WEIGHTS, N_TEXT_ROUNDS, NETWORK, NO_ROUNDS
from comet_torch.models.trees import export_forest
from comet_torch.training.baselines import compare_with_baseline
from comet_torch.training.config import TextConfig, TextForestConfig
from comet_torch.training.forest import compute_importances
from comet_torch.training.text.corpus import Corpus
from comet_torch.training.text.tasks import TextExample, ValidationTasks, sample_example
from comet_torch.training.trainer import Trainer, UpdateWeights
from comet_torch.utils.parallel import limit_threads
from comet_torch.utils.torch_utils import limit_torch_threads, use_torch_seed

_ROUND_COUNTS = frozendict({NETWORK: N_TEXT_ROUNDS, FIXED_WEIGHTS: N_TEXT_ROUNDS, NO_ROUNDS: 0})
_AUXILIARY_LOSS_WEIGHT = 0.3  # That of the mean loss of all rounds. The last round's loss has 1.
_WARMUP_RATIO, _MAX_GRADIENT_NORM = 0.1, 2.0
_FIXED_WEIGHTS_RATE_FACTOR = 4  # That baseline has few weights, and each has further to move.
_N_FOREST_PASSES = 2
_N_SAMPLED_ROWS, _N_SAMPLED_CLASSES = 12, 4  # The forest's candidates from each round of a task.


def train_text_networks(
    corpora: Sequence[Corpus], validation: ValidationTasks, config: TextConfig, trainer: Trainer
) -> TextRanker:
    """Train the network and its two baseline networks on the same tasks, and return the ranker.

    The learning rate decays to zero and the last weights are kept, so `validation` only reports.
    """

    def validate(name: str) -> tuple[dict[str, float], np.ndarray]:
        return validation.evaluate(partial(score_with_network, networks[name]), _ROUND_COUNTS[name])

    def run_epoch(epoch: int, update_weights: UpdateWeights) -> tuple[dict, dict]:
        rng, losses = np.random.default_rng([config.seed, epoch]), []
        for step in range(epoch * config.n_steps, (epoch + 1) * config.n_steps):
            indices = rng.integers(len(corpora), size=config.minibatch_size).tolist()
            examples = [sample_example(corpora[index], rng) for index in indices]
            losses.append({name: _backpropagate(networks, name, examples) for name in networks})
            progress = (step + 1) / (config.n_epochs * config.n_steps + 1)
            update_weights(min(progress / _WARMUP_RATIO, (1 - progress) / (1 - _WARMUP_RATIO)))
        train = {"loss": float(np.mean([step_losses[NETWORK] for step_losses in losses]))}
        metrics = {name: validate(name)[0] for name in networks}
        return {"train": train, "validation": metrics.pop(NETWORK)} | metrics, {}

    with limit_torch_threads():
        with use_torch_seed(config.seed):
            networks = TextRankerNetworks(config.width)
        settings = asdict(config) | {"corpora": [(c.name, len(c.class_indices)) for c in corpora]}
        optimizer = _create_optimizer(networks, config)
        trainer.fit(networks, [optimizer], run_epoch, settings, keep_best=False)
        metrics, errors = validate(NETWORK)
        comparisons = {
            name: compare_with_baseline(errors, validate(name)[1], "error", "tasks")
            for name in (FIXED_WEIGHTS, NO_ROUNDS)
            if validation.corpora
        }
    training = asdict(config) | {"validation": metrics, "comparisons": comparisons}
    provenance = _build_provenance([*corpora, *validation.corpora], training)
    return TextRanker(NEURAL_KIND, {"width": config.width}, networks.to_arrays(), provenance)


def _create_optimizer(networks: TextRankerNetworks, config: TextConfig) -> torch.optim.AdamW:
    """Return AdamW with one parameter group per network."""
    groups: dict[str, dict] = {name: {"params": networks[name].parameters()} for name in networks}
    rate = config.learning_rate
    groups[FIXED_WEIGHTS] |= {"lr": _FIXED_WEIGHTS_RATE_FACTOR * rate, "weight_decay": 0}
    return torch.optim.AdamW(groups.values(), rate, weight_decay=config.weight_decay)


def _backpropagate(networks: TextRankerNetworks, name: str, examples: list[TextExample]) -> float:
    """Set the clipped gradients of the network `name`, and return its mean last-round loss.

    No gradient passes through the views' learners, so each round's loss is backpropagated at once.
    """
    network, n_rounds, last_losses = networks[name], _ROUND_COUNTS[name], []

    def score(example: TextExample, features: rounds.TextMetaFeatures) -> np.ndarray:
        logits, rows = network(features), example.unlabeled_indices
        loss = F.cross_entropy(logits[rows], torch.from_numpy(example.y_true[rows]))
        weight = _AUXILIARY_LOSS_WEIGHT / (n_rounds + 1)
        if features.round_index == n_rounds:
            weight += 1
            last_losses.append(loss.item())
        (loss * weight).backward()
        return logits.detach().numpy()

    for example in examples:
        rounds.compute_final_proba(example.task, partial(score, example), n_rounds)
    torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM)
    return float(np.mean(last_losses))


def train_text_forest(
    corpora: Sequence[Corpus], validation: ValidationTasks, config: TextForestConfig
) -> TextRanker:
    """Fit a forest that predicts whether a candidate's class is correct, and return the ranker.

    A round's meta-features depend on the ranker of the round before. So a first pass follows the
    plain sum of the views' scores, and the next pass follows the forest that was fitted to it.
    """
    rng, samples = np.random.default_rng(config.seed), list[tuple[np.ndarray, ...]]()
    score: rounds.ScoreFunction = lambda features: features.scores.mean(0).sum(0)  # noqa: E731
    regressor = RandomForestRegressor(config.n_trees, max_depth=config.max_depth, max_features=0.15)
    regressor.set_params(min_samples_leaf=40, max_samples=0.5, random_state=config.seed)
    n_tasks_per_pass = math.ceil(config.n_tasks / _N_FOREST_PASSES)
    with limit_threads():
        for _ in range(_N_FOREST_PASSES):
            for index in rng.integers(len(corpora), size=n_tasks_per_pass).tolist():
                samples += _sample_candidates(sample_example(corpora[index], rng), score, rng)
            X, y, sample_weights = map(np.concatenate, zip(*samples, strict=True))
            score = forest = TextForest(*export_forest(regressor.fit(X, y, sample_weights)))
        metrics = validation.evaluate(forest, N_TEXT_ROUNDS)[0]
    importances = compute_importances(regressor, text_ranker.get_flat_feature_names())
    training = asdict(config) | {"validation": metrics, "importances": importances}
    provenance = _build_provenance([*corpora, *validation.corpora], training)
    return TextRanker(FOREST_KIND, {"depth": forest.depth}, forest.nodes, provenance)


def _sample_candidates(
    example: TextExample, score: rounds.ScoreFunction, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield each round's sampled candidates: their features, correctness and sample weights.

    With many classes, nearly all candidates are clearly wrong. So the probable ones are sampled
    more often, and each is weighted by the inverse of its sampling probability.
    """
    for features, proba in rounds.iterate_rounds(example.task, score, N_TEXT_ROUNDS):
        rows, n_classes = rng.choice(example.unlabeled_indices, _N_SAMPLED_ROWS), proba.shape[1]
        sampling_proba = np.minimum(1, _N_SAMPLED_CLASSES * (proba[rows] + 1 / n_classes) / 2)
        indices, classes = np.nonzero(rng.random(sampling_proba.shape) < sampling_proba)
        X = text_ranker.flatten_meta_features(features, rows[indices] * n_classes + classes)
        yield X, example.y_true[rows[indices]] == classes, 1 / sampling_proba[indices, classes]


def _build_provenance(corpora: Sequence[Corpus], training: dict[str, Any]) -> RankerProvenance:
    """Return the provenance of a text ranker that was trained or validated on `corpora`."""
    return RankerProvenance(
        preset=TEXT_PRESET,
        names=rounds.STORED_FEATURE_NAMES,
        datasets=sorted(corpus.name for corpus in corpora),
        families=sorted({corpus.family for corpus in corpora}),
        training=training,
    )
