"""Synthetic labeled tables: a causal graph, columns that are observed from it, and a label."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from comet_torch.training.prior.sampling import (
    apply_random_function,
    gather_rows,
    sample_bernoulli,
    sample_gumbel,
    sample_log_uniform,
    standardize_columns,
)

_MAX_Z = 4  # Standardized columns are clipped to this before a nonlinear step.

# The causal graph.
_MIN_NODES, _NODE_SIZE, _MAX_CLUSTERS = 4, 16, 24
_P_CLUSTERED, _P_UNIFORM_NOISE, _P_INDEPENDENT_NODES = 0.55, 0.3, 0.3
_CLUSTER_SEPARATION, _CLUSTER_LOG_STD = (0.3, 3), 0.7
_NOISE_LEVEL, _NOISE_LOG_STD = (0.02, 1.5), 0.6
_MAX_INDEPENDENT_FRACTION = 1.5  # Above 1, so that all nodes of some graphs are independent.
_MASK_PENALTY = 50  # Subtracted from a log weight to exclude it.

# The distortions of the columns. A probability is that of a table, not of a column.
_P_NOMINAL, _P_NOMINAL_PER_COLUMN, _P_COMMON_FACTOR, _P_CENSORED = 0.3, 0.002, 0.12, 0.25
_P_SKEWED, _P_ROUNDED, _P_BINARY, _P_OUTLIERS, _P_MISSING = 0.55, 0.45, 0.35, 0.08, 0.15
_MAX_AFFECTED_FRACTION = 1.2  # Above 1, so that all columns are often affected.
_MIN_P_NEXT_LEVEL, _P_NEXT_LEVEL_WIDTH = 0.55, 0.42  # That a nominal column has one more level.
_SIGNAL_TO_FACTOR, _SKEW, _P_EQUAL_SKEW, _STEPS_PER_STD = (0.005, 1), (0.2, 1.6), 0.3, (0.6, 6)
_FLOOR_STD, _THRESHOLD_STD, _OUTLIER_RATE, _OUTLIER_FACTOR = 0.7, 0.8, 0.01, 10
_MISSING_RATE, _N_MEDIAN_ROWS = (0.01, 0.5), 31

# The label.
_NODE_PREFERENCE, _N_LABEL_UNITS = (0.3, 6), 32
_P_FROM_UNDISTORTED, _P_FROM_HIDDEN, _P_FROM_CLUSTERS = 0.45, 0.4, 0.4
_P_NOISE_IF_HIDDEN, _P_NOISE_IF_VISIBLE, _SCORE_NOISE = 0.35, 0.8, (0.05, 1.6)
_P_BALANCED, _MIN_BALANCED_PRIOR, _BALANCED_PRIOR_WIDTH, _RARE_PRIOR = 0.6, 0.2, 0.3, (0.025, 0.3)
_P_MIDDLE_CLASS, _POSITIVE_CLUSTER_RATE = 0.14, (0.05, 0.5)
_P_LABEL_NOISE, _FLIP_RATE = 0.25, (0.003, 0.15)

# The selection of tables by their signal, which is the R squared of a ridge regression.
_OVERSAMPLING, _SIGNAL_EXPONENT, _SIGNAL_OFFSET, _MAX_SIGNAL = 1.7, 1.2, 0.04, 0.5
_MAX_EXPANDED_COLUMNS, _RIDGE, _MAX_CHANCE_R2 = 48, 0.002, 0.8


def sample_tables(n_tables: int, n_rows: int, n_columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return tables, their (n_tables, n_rows) boolean labels, and a rough model's probabilities.

    People label tables that have some signal, so the less learnable tables are undersampled.
    """
    X, y = _sample_any_tables(max(n_tables + 1, int(_OVERSAMPLING * n_tables)), n_rows, n_columns)
    proba, signal = _fit_additive_model(X, y)
    keys = _SIGNAL_EXPONENT * (signal + _SIGNAL_OFFSET).log() + sample_gumbel(len(X))
    kept_indices = keys.topk(n_tables).indices[torch.rand(n_tables).argsort()]
    return X[kept_indices], y[kept_indices], proba[kept_indices]


def _sample_any_tables(n_tables: int, n_rows: int, n_columns: int) -> tuple[Tensor, Tensor]:
    """Return tables and their (n_tables, n_rows) boolean labels, whether learnable or not."""
    n_nodes, per_table = max(_MIN_NODES, n_columns // _NODE_SIZE + 2), (n_tables, 1)
    variables, clusters = _sample_causal_graph(n_tables, n_rows, n_nodes)
    node_keys = torch.randn(n_tables, n_nodes) * sample_log_uniform(_NODE_PREFERENCE, *per_table)
    keys = node_keys.repeat_interleave(_NODE_SIZE, 1) + sample_gumbel(n_tables, variables.shape[2])
    shuffle = torch.rand(n_tables, n_columns + 1).argsort(1)
    indices = keys.argsort(1, descending=True).gather(1, shuffle)
    hidden, undistorted = variables.take_along_dim(indices[:, None], 2).split([1, n_columns], 2)
    X = _distort_columns(undistorted)

    inputs = torch.where(sample_bernoulli(_P_FROM_UNDISTORTED, *per_table, 1), undistorted, X)
    visible = apply_random_function(inputs.clamp(-_MAX_Z, _MAX_Z), 1, _N_LABEL_UNITS)
    is_hidden = sample_bernoulli(_P_FROM_HIDDEN, *per_table)
    scores = torch.where(is_hidden, hidden[..., 0], visible[..., 0])
    noise_std = sample_log_uniform(_SCORE_NOISE, *per_table)
    noise_probability = torch.where(is_hidden, _P_NOISE_IF_HIDDEN, _P_NOISE_IF_VISIBLE)
    noise_std = noise_std.where(sample_bernoulli(noise_probability, *per_table), 0)
    y, prior = _threshold_scores(scores + noise_std * torch.randn(n_tables, n_rows))

    cluster_keys = torch.rand(n_tables, _MAX_CLUSTERS)
    cluster_labels = cluster_keys < sample_log_uniform(_POSITIVE_CLUSTER_RATE, *per_table)
    cluster_labels[:, 0], cluster_labels[:, 1] = True, False
    is_from_clusters = (clusters[:, :1] >= 0) & sample_bernoulli(_P_FROM_CLUSTERS, *per_table)
    y = torch.where(is_from_clusters, cluster_labels.gather(1, clusters.clamp(min=0)), y)
    flip_rate = sample_log_uniform(_FLIP_RATE, *per_table) * prior * 2
    flip_rate = flip_rate.where(sample_bernoulli(_P_LABEL_NOISE, *per_table), 0)
    return X, y ^ sample_bernoulli(flip_rate, n_tables, n_rows)


def _sample_causal_graph(n_tables: int, n_rows: int, n_nodes: int) -> tuple[Tensor, Tensor]:
    """Return ``n_nodes * _NODE_SIZE`` variables, and the root's (n_tables, n_rows) clusters.

    Each node after the root is a noisy random function of all earlier nodes, or pure noise.
    """
    (variables, clusters), per_table = _sample_root(n_tables, n_rows), (n_tables, 1, 1)
    noise_level = sample_log_uniform(_NOISE_LEVEL, *per_table)
    independence = torch.rand(per_table) * _MAX_INDEPENDENT_FRACTION
    independence = independence.where(sample_bernoulli(_P_INDEPENDENT_NODES, *per_table), 0)
    for _ in range(n_nodes - 1):
        noise, node = _sample_noise(n_tables, n_rows), apply_random_function(variables, _NODE_SIZE)
        noise_std = noise_level * (_NOISE_LOG_STD * torch.randn(n_tables, 1, _NODE_SIZE)).exp()
        node = noise.where(sample_bernoulli(independence, *per_table), node + noise * noise_std)
        variables = torch.cat([variables, standardize_columns(node)], 2)
    return variables, clusters


def _sample_root(n_tables: int, n_rows: int) -> tuple[Tensor, Tensor]:
    """Return the root node's variables, and each row's cluster, or -1 in a table without any."""
    per_table, per_cluster = (n_tables, 1, 1), (n_tables, _MAX_CLUSTERS, _NODE_SIZE)
    n_clusters = sample_log_uniform((2, _MAX_CLUSTERS), n_tables, 1).round()
    logits = torch.randn(n_tables, _MAX_CLUSTERS) * torch.rand(n_tables, 1)
    logits = logits.where(torch.arange(_MAX_CLUSTERS) < n_clusters, logits - _MASK_PENALTY)
    clusters = torch.searchsorted(logits.softmax(1).cumsum(1), torch.rand(n_tables, n_rows))
    clusters = clusters.clamp(max=_MAX_CLUSTERS - 1)
    separation = sample_log_uniform(_CLUSTER_SEPARATION, *per_table)
    separation = separation * (torch.randn(n_tables, 1, _NODE_SIZE) * torch.rand(per_table)).exp()
    centers = torch.randn(per_cluster) * separation
    stds = (torch.randn(per_cluster) * _CLUSTER_LOG_STD * torch.rand(per_table)).exp()
    is_clustered, noise = sample_bernoulli(_P_CLUSTERED, *per_table), _sample_noise(*clusters.shape)
    clustered = gather_rows(centers, clusters) + noise * gather_rows(stds, clusters)
    root = standardize_columns(torch.where(is_clustered, clustered, noise))
    return root, torch.where(is_clustered[..., 0], clusters, -1)


def _sample_noise(n_tables: int, n_rows: int) -> Tensor:
    """Return one node of unit-variance noise, which is uniform or Gaussian in each table."""
    shape = n_tables, n_rows, _NODE_SIZE
    uniform = (torch.rand(shape) - 0.5) * math.sqrt(12)
    return uniform.where(sample_bernoulli(_P_UNIFORM_NOISE, n_tables, 1, 1), torch.randn(shape))


def _distort_columns(X: Tensor) -> Tensor:
    """Make standardized variables resemble real columns: skewed, rounded, censored, imputed, ..."""
    n_tables, n_rows, n_columns = X.shape
    per_table, per_column = (n_tables, 1, 1), (n_tables, 1, n_columns)

    def select_columns(table_probability: float) -> Tensor:
        """Return a mask of a random fraction of the columns, in a random subset of the tables."""
        fraction = _MAX_AFFECTED_FRACTION * torch.rand(per_table)
        fraction = fraction.where(sample_bernoulli(table_probability, *per_table), 0)
        return sample_bernoulli(fraction, *per_column)

    eligible_mask = select_columns(_P_NOMINAL + _P_NOMINAL_PER_COLUMN * n_columns)
    nominal_mask, one_hot = _sample_nominal_columns(X, eligible_mask[:, 0])
    # Some columns mostly measure one common factor, such as size, that is unrelated to the label.
    factor = torch.randn(n_tables, n_rows, 1) / sample_log_uniform(_SIGNAL_TO_FACTOR, *per_table)
    X = torch.where(select_columns(_P_COMMON_FACTOR), standardize_columns(X + factor), X)
    X = torch.where(select_columns(_P_CENSORED), X.maximum(_FLOOR_STD * torch.randn(per_column)), X)
    is_equal = sample_bernoulli(_P_EQUAL_SKEW, *per_table)
    skews = sample_log_uniform(_SKEW, *per_table), sample_log_uniform(_SKEW, *per_column)
    skewed = standardize_columns((X.clamp(-_MAX_Z, _MAX_Z) * torch.where(is_equal, *skews)).exp())
    X = torch.where(select_columns(_P_SKEWED), skewed, X)
    mask, steps = select_columns(_P_ROUNDED), sample_log_uniform(_STEPS_PER_STD, *per_column)
    X = torch.where(mask, (X * steps + torch.rand(per_column)).floor(), X)
    mask, thresholds = select_columns(_P_BINARY), _THRESHOLD_STD * torch.randn(per_column)
    X = torch.where(mask, (standardize_columns(X) > thresholds).float(), X)
    mask = select_columns(_P_OUTLIERS) & sample_bernoulli(_OUTLIER_RATE, *X.shape)
    X = torch.where(mask, _OUTLIER_FACTOR * X, X)
    mask, rates = select_columns(_P_MISSING), sample_log_uniform(_MISSING_RATE, *per_column)
    medians = X[:, :_N_MEDIAN_ROWS].median(1, keepdim=True).values
    X = torch.where(mask & sample_bernoulli(rates, *X.shape), medians, X)
    return standardize_columns(torch.where(nominal_mask, one_hot, X)).nan_to_num(0, 0, 0)


def _sample_nominal_columns(X: Tensor, eligible_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Turn runs of adjacent columns into one-hot levels, and return their mask and their values."""
    n_tables, n_rows, n_columns = X.shape
    join_probability = _MIN_P_NEXT_LEVEL + _P_NEXT_LEVEL_WIDTH * torch.rand(n_tables, 1)
    joined_mask = eligible_mask & sample_bernoulli(join_probability, n_tables, n_columns)
    run_indices = (~joined_mask).cumsum(1)[:, None].expand_as(X)
    logits = X + torch.rand(n_tables, 1, 1) * torch.randn(n_tables, 1, n_columns)
    maxima = X.new_full((n_tables, n_rows, n_columns + 1), -math.inf)
    maxima = maxima.scatter_reduce(2, run_indices, logits, "amax").gather(2, run_indices)
    nominal_mask = joined_mask | F.pad(joined_mask[:, 1:], (0, 1))
    return nominal_mask[:, None], (logits == maxima).float()


def _threshold_scores(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return boolean labels for (n_tables, n_rows) `scores`, and each table's prior of class 1.

    Class 1 lies above one threshold or, like the middle class of an ordinal scale, between two.
    """
    per_table, sorted_scores = (len(scores), 1), scores.sort(1).values
    is_balanced = sample_bernoulli(_P_BALANCED, *per_table)
    prior = _MIN_BALANCED_PRIOR + _BALANCED_PRIOR_WIDTH * torch.rand(per_table)
    prior = prior.where(is_balanced, sample_log_uniform(_RARE_PRIOR, *per_table))
    is_middle = sample_bernoulli(_P_MIDDLE_CLASS, *per_table)
    start = torch.rand(per_table).where(is_middle, 1) * (1 - prior)
    quantiles, last_index = (start, start + prior + 1e-6), scores.shape[1] - 1
    low, high = (sorted_scores.gather(1, (quantile * last_index).long()) for quantile in quantiles)
    y = torch.where(low < high, (scores > low) & (scores <= high), scores >= low)
    return torch.where(y.all(1, keepdim=True), scores > low, y), prior


def _fit_additive_model(X: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a ridge regression to each table's columns and their absolute values.

    Return its (n_tables, n_rows) predictions, and its (n_tables,) R squared adjusted for chance.
    """
    n_rows, y = X.shape[1], labels.float()[..., None]
    if X.shape[2] <= _MAX_EXPANDED_COLUMNS:
        X = standardize_columns(torch.cat([X, X.abs()], 2).clamp(-_MAX_Z, _MAX_Z))
    cholesky = torch.linalg.cholesky_ex(X.mT @ X / n_rows + _RIDGE * torch.eye(X.shape[2])).L
    whitened = torch.linalg.solve_triangular(cholesky, X.mT @ y / n_rows, upper=False)
    weights = torch.linalg.solve_triangular(cholesky.mT, whitened, upper=True)
    predictions = X @ weights + y.mean(1, keepdim=True)
    r2 = whitened.square().sum((1, 2)) / (y.var((1, 2)) + 1e-6)
    chance_r2 = min(_MAX_CHANCE_R2, X.shape[2] / n_rows)
    signal = ((r2 - chance_r2) / (1 - chance_r2)).nan_to_num(0).clamp(0, _MAX_SIGNAL)
    return predictions[..., 0].nan_to_num(0), signal
