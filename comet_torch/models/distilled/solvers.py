"""Fit an MLP or a logistic regression to another model's probabilities (Hinton et al., 2015)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.preprocessing import normalize
lazy import torch
lazy from torch import nn
lazy from torch.optim.adamw import adamw

from comet_torch.models.distilled.network import Layer
from comet_torch.models.distilled.terms import Matrix
lazy from comet_torch.utils.torch_utils import limit_torch_threads, use_torch_seed

# The MLP's settings were chosen on the tuning suite.
_MINIBATCH_SIZE, _LEARNING_RATE, _N_WARMUP_STEPS, _WHITENING_RIDGE = 256, 0.01, 200, 0.3
_ADAMW_OPTIONS: frozendict[str, Any] = frozendict(
    beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.05, amsgrad=False, maximize=False, fused=True
)
_LBFGS_HISTORY_SIZE = 5
_TARGET_EXPONENT = 1.3  # Sharpens the targets, because a distilled model is underconfident.
_INTERCEPT_SCALE = 10


@dataclass(frozen=True, kw_only=True)
class DistillationBudget:
    """The size of a distilled model, and the time that its solvers may take.

    Attributes
    ----------
    hidden_size, n_mlp_steps : the MLP's width, and its number of AdamW steps
    whiten : whether the MLP's inputs are partly whitened, which takes cubic time in their number
    l2_penalty, n_logistic_steps : the logistic regression's penalty, and its number of L-BFGS steps
    """

    hidden_size: int
    n_mlp_steps: int
    whiten: bool
    l2_penalty: float
    n_logistic_steps: int


def fit_mlp(
    inputs: np.ndarray, proba: np.ndarray, budget: DistillationBudget, seed: int
) -> list[Layer]:
    """Return the layers of an MLP that maps `inputs` to the (n_rows, n_classes) `proba`.

    It is trained on centered and projected inputs. The first layer then absorbs that projection.
    """
    mean = inputs.mean(axis=0)
    centered = inputs - mean
    if budget.whiten:
        variances, axes = np.linalg.eigh((centered.T @ centered / len(inputs)).astype(np.float64))
        scaled_axes = axes / np.sqrt(variances.clip(min=0) + _WHITENING_RIDGE)
        projection = (scaled_axes @ axes.T).astype(np.float32)
    else:  # Only drop the constant inputs, such as most missing indicators.
        identity = sparse.eye_array(len(mean), dtype=np.float32, format="csc")
        projection = identity[:, np.ptp(inputs, axis=0) > 0]
    with limit_torch_threads(), use_torch_seed(seed):
        X = torch.tensor(centered @ projection).contiguous()
        (weights, bias), *later_layers = _train_mlp(X, torch.tensor(proba).float(), budget)
    weights = projection @ weights
    return [(weights, bias - mean @ weights), *later_layers]


def _train_mlp(X: torch.Tensor, Y: torch.Tensor, budget: DistillationBudget) -> list[Layer]:
    """Train two hidden layers by AdamW, with a linear warmup and decay of the learning rate.

    This uses the functional AdamW. The optimizer class, which torch's schedulers need, imports
    the compiler. That measured 1.7 s, which is more than this training takes.
    """
    width, n_steps = budget.hidden_size, budget.n_mlp_steps
    layers = [nn.Linear(X.shape[1], width), nn.Linear(width, width), nn.Linear(width, Y.shape[1])]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    weights = list[torch.Tensor](network.parameters())
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    step_counts = [torch.zeros(()) for _ in weights]
    rates = np.interp(range(n_steps), [-1, _N_WARMUP_STEPS, n_steps], [0, _LEARNING_RATE, 0])
    for rate, rows in zip(rates, torch.randint(len(X), (n_steps, _MINIBATCH_SIZE)), strict=True):
        logits = network(X.index_select(0, rows))
        loss = nn.functional.cross_entropy(logits, Y.index_select(0, rows))
        gradients = list(torch.autograd.grad(loss, weights))
        adamw(weights, gradients, means, squares, [], step_counts, lr=rate, **_ADAMW_OPTIONS)
    return [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in layers]


class LogisticCoefficients(NamedTuple):
    """The logits are the sum of `block @ weights`, `intercepts` and `offset_weight * offsets`."""

    block_weights: list[np.ndarray]
    intercepts: np.ndarray
    offset_weight: np.float32


def fit_logistic(
    blocks: list[Matrix], offsets: np.ndarray, proba: np.ndarray, budget: DistillationBudget
) -> LogisticCoefficients:
    """Fit a multinomial logistic regression to `proba`, on dense or sparse `blocks` of features.

    The (n_rows, n_classes) `offsets` are added to the logits with one learned weight. scikit-learn
    supports neither that nor soft targets. A ridge regression is faster, but 6 points less
    accurate with 77 classes.
    """
    proba = normalize(proba**_TARGET_EXPONENT, "l1").astype(np.float32)
    # Centering the blocks decouples their weights from the intercepts.
    means = [block.mean(axis=0) for block in blocks]
    log_priors = np.log(proba.mean(axis=0) + 1e-9)
    block_ends = np.cumsum([block.shape[1] for block in blocks])
    # The intercepts and the offset weight move all logits, so they have a smaller unit.
    unit, penalty = np.float32(1 / np.sqrt(len(proba))), budget.l2_penalty

    def unpack_parameters(parameters: np.ndarray) -> LogisticCoefficients:
        matrix = parameters[:-1].astype(np.float32).reshape(-1, len(log_priors))
        *weights, intercepts = np.split(matrix, block_ends)
        centering = sum(map(np.matmul, means, weights, strict=True))
        intercepts = log_priors + _INTERCEPT_SCALE * unit * intercepts - centering
        return LogisticCoefficients(weights, intercepts, unit * float(parameters[-1]))

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalized cross-entropy and its gradient."""
        weights, intercepts, offset_weight = unpack_parameters(parameters)
        logits = sum(block @ part for block, part in zip(blocks, weights, strict=True))
        log_proba = log_softmax(logits + intercepts + offset_weight * offsets, axis=1)
        errors = np.exp(log_proba) - proba
        totals = errors.sum(axis=0)
        pairs = zip(blocks, means, strict=True)
        gradients = [(block.T @ errors - np.outer(mean, totals)).ravel() for block, mean in pairs]
        gradients += [_INTERCEPT_SCALE * unit * totals, [unit * (errors * offsets).sum()]]
        loss = -(proba * log_proba).sum(dtype=np.float64) + penalty * parameters @ parameters / 2
        return loss, np.concatenate(gradients) + penalty * parameters

    start = np.zeros((block_ends[-1] + 1) * proba.shape[1] + 1)
    options = {"maxiter": budget.n_logistic_steps, "maxcor": _LBFGS_HISTORY_SIZE}
    result = minimize(compute_objective, start, jac=True, method="L-BFGS-B", options=options)
    return unpack_parameters(result.x)
