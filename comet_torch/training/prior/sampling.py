"""The prior's building blocks: random tensors, and random functions of a table's columns."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_P_TREE, _P_ADDITIVE, _P_MIXED_ACTIVATIONS, _P_INTERACTIONS = 0.25, 0.35, 0.3, 0.45
_P_SECOND_SPLIT, _P_THIRD_SPLIT = 0.7, 0.4  # For each unit of a tree-like function.
_IMPORTANCE_STD, _STRENGTH_STD = (0.3, 4), (0.2, 2.5)
# The softmax temperatures with which a unit weights its inputs.
_TEMPERATURE, _SINGLE_INPUT_TEMPERATURE = (0.4, 4), 0.02
_UNIT_BIAS_STD, _UNIT_GAIN, _MAX_UNIT_Z = 0.7, (0.5, 2.5), 6
_MASK_PENALTY = 30  # Subtracted from a log weight to exclude it.
_NONLINEAR_ODDS = 0.6  # The odds that a function has no linear term.
_STEP_INDEX = 1  # That of the step function below.
_ACTIVATIONS: list[Callable[[Tensor], Tensor]] = [
    *(lambda x: x, lambda x: (x > 0).float(), torch.tanh, torch.relu, F.softplus, torch.abs),
    *(torch.sin, lambda x: (-x.square() / 2).exp(), torch.sigmoid),
]


def sample_log_uniform(bounds: tuple[float, float], *shape: int) -> Tensor:
    """Return values whose logarithms are uniform between those of `bounds`."""
    low, high = bounds
    return (math.log(low) + math.log(high / low) * torch.rand(shape)).exp()


def sample_bernoulli(probability: float | Tensor, *shape: int) -> Tensor:
    """Return a mask whose entries are True with this `probability`."""
    return torch.rand(shape) < probability


def sample_gumbel(*shape: int) -> Tensor:
    """Return Gumbel noise. Added to log weights, its top k are a sample without replacement."""
    return -(-torch.rand(shape).clamp(1e-9, 1 - 1e-7).log()).log()


def standardize_columns(X: Tensor) -> Tensor:
    """Return the z-scores within each column of each table."""
    return (X - X.mean(1, keepdim=True)) / (X.std(1, keepdim=True) + 1e-6)


def gather_rows(X: Tensor, row_indices: Tensor) -> Tensor:
    """Return each table's rows at (n_tables, n_selected) `row_indices`."""
    return X.gather(1, row_indices[..., None].expand(-1, -1, X.shape[2]))


def apply_random_function(X: Tensor, n_outputs: int, n_units: int = 24) -> Tensor:
    """Return `n_outputs` standardized columns, from a new random function of each table of `X`.

    The function has one hidden layer of `n_units`. It is linear, additive, smooth or tree-like, and
    depends on few or on many of the columns.
    """
    n_tables, _, n_columns = X.shape
    per_table, weight_shape = (n_tables, 1, 1), (n_tables, n_columns, n_units)
    importance = torch.randn(n_tables, n_columns, 1)
    importance = importance * sample_log_uniform(_IMPORTANCE_STD, *per_table)
    last_rank = sample_log_uniform((1.5, 3 * n_columns), *per_table).long().clamp(max=n_columns - 1)
    used_mask = importance >= importance.sort(1, descending=True).values.gather(1, last_rank)
    importance = torch.where(used_mask, importance, importance - _MASK_PENALTY)

    is_tree = sample_bernoulli(_P_TREE, *per_table)
    has_single_inputs = is_tree | sample_bernoulli(_P_ADDITIVE, *per_table)
    temperature = sample_log_uniform(_TEMPERATURE, *per_table)
    temperature = torch.where(has_single_inputs, _SINGLE_INPUT_TEMPERATURE, temperature)
    weights = ((importance / 2 + sample_gumbel(*weight_shape)) / temperature).softmax(1) * used_mask
    units = standardize_columns(X @ (weights * torch.randn(weight_shape)))
    units = units + _UNIT_BIAS_STD * torch.randn(n_tables, 1, n_units)
    units = _apply_activations(units * sample_log_uniform(_UNIT_GAIN, *per_table), is_tree)
    units = standardize_columns(_add_interactions(units, is_tree)).clamp(-_MAX_UNIT_Z, _MAX_UNIT_Z)

    output_shape = n_tables, n_units, n_outputs
    strengths = (torch.randn(output_shape) * sample_log_uniform(_STRENGTH_STD, *per_table)).exp()
    nonlinear = standardize_columns(units @ (strengths * torch.randn(output_shape)))
    linear_weights = importance.div(2).softmax(1) * torch.randn(n_tables, n_columns, n_outputs)
    linear = standardize_columns(X @ linear_weights)
    linearity = ((1 + _NONLINEAR_ODDS) * torch.rand(per_table) - _NONLINEAR_ODDS).clamp(0, 1)
    return standardize_columns(torch.lerp(nonlinear, linear, linearity))


def _apply_activations(units: Tensor, is_tree: Tensor) -> Tensor:
    """Apply one random activation function per table or per unit. Trees use the step function."""
    n_tables, _, n_units = units.shape
    is_mixed = sample_bernoulli(_P_MIXED_ACTIVATIONS, n_tables, 1, 1)
    mixed, same = (torch.randint(len(_ACTIVATIONS), (n_tables, 1, size)) for size in (n_units, 1))
    indices, outputs = torch.where(is_tree, _STEP_INDEX, torch.where(is_mixed, mixed, same)), units
    for index, activation in enumerate(_ACTIVATIONS):
        outputs = torch.where(indices == index, activation(units), outputs)
    return outputs


def _add_interactions(units: Tensor, is_tree: Tensor) -> Tensor:
    """Multiply a random subset of the units by one or two of their neighbors."""
    per_unit, per_table = (len(units), 1, units.shape[2]), is_tree.shape
    pair_rate = torch.rand(per_table).where(sample_bernoulli(_P_INTERACTIONS, *per_table), 0)
    pair_mask = sample_bernoulli(torch.where(is_tree, _P_SECOND_SPLIT, pair_rate), *per_unit)
    triple_mask = is_tree & sample_bernoulli(_P_THIRD_SPLIT, *per_unit)
    return units * units.roll(1, 2).where(pair_mask, 1) * units.roll(2, 2).where(triple_mask, 1)
