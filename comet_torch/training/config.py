"""Settings for collecting and training.

The command line reads its defaults here, so this module must not import NumPy. The field names are
public parameters, and a checkpoint stores them under ``provenance.training``: do not rename them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS


def _check(config: object, name: str, is_valid: bool, requirement: str) -> None:
    """Raise a ValueError that gives the field `name` and its value, unless `is_valid`."""
    if not is_valid:
        raise ValueError(f"{name} must be {requirement}, got {getattr(config, name)!r}.")


def _check_positive(config: object, *names: str) -> None:
    """Raise a ValueError unless each of these fields of `config` is above 0."""
    for name in names:
        _check(config, name, getattr(config, name) > 0, "positive")


@dataclass(frozen=True)
class CollectConfig:
    """The co-training runs to record on each dataset.

    Attributes
    ----------
    ranker : the name or checkpoint path of the ranker that picks each round's candidate
    seeds, label_counts : one run is recorded for each seed and number of labels
    n_kept : the number of candidates to store from each round
    without : families of meta-features to leave out, such as "teacher"
    meta_features : custom functions, each of which returns one number per candidate
    """

    preset: str = "default"
    ranker: str = "rule"
    seeds: tuple[int, ...] = (1, 2)
    label_counts: tuple[int, ...] = (30, 60, 100, 150, 300)
    n_rounds: int = 20
    n_kept: int = 64
    without: tuple[str, ...] = ()
    meta_features: Sequence[Callable] = ()

    def __post_init__(self) -> None:
        _check_positive(self, "n_rounds")
        _check(self, "n_kept", self.n_kept >= 2, "2 or more")
        _check(self, "seeds", min(self.seeds, default=-1) >= 0, "integers from 0 up")
        _check(self, "label_counts", min(self.label_counts, default=0) >= 4, "integers from 4 up")


@dataclass(frozen=True)
class TrainConfig:
    """The hyperparameters for training the neural ranker.

    Attributes
    ----------
    loss : "ranking" compares a round's candidates; "pointwise" regresses each candidate's gain
    validation_share : the fraction of the families that is held out for early stopping
    patience : the number of epochs without a lower validation loss after which training stops
    max_loaded_rounds : bounds memory; more rounds than this are loaded in chunks
    """

    loss: str = "ranking"
    n_epochs: int = 5
    minibatch_size: int = 64
    learning_rate: float = 0.0005
    weight_decay: float = 3.0  # Gains are mostly noise, which a weaker decay would overfit.
    validation_share: float = 0.15
    patience: int = 3
    max_loaded_rounds: int = 30_000
    seed: int = 0

    def __post_init__(self) -> None:
        _check(self, "loss", self.loss in ("ranking", "pointwise"), "'ranking' or 'pointwise'")
        _check_positive(self, "n_epochs", "minibatch_size", "learning_rate")
        _check_positive(self, "patience", "max_loaded_rounds")
        _check(self, "validation_share", 0 < self.validation_share < 1, "in (0, 1)")


@dataclass(frozen=True)
class ForestConfig:
    """The hyperparameters for training the forest ranker.

    Attributes
    ----------
    target : "paper" classifies whether the AUC gain reaches 0.005, and as in the paper ignores the
        teacher's meta-features; "ranking" regresses the network's target on all meta-features
    max_candidates : the number of candidates to sample from the shards
    without : meta-feature families to ignore, for ablations
    """

    target: str = "paper"
    n_trees: int = 60
    max_depth: int = 12
    max_candidates: int = 60_000
    seed: int = 0
    without: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check(self, "target", self.target in ("paper", "ranking"), "'paper' or 'ranking'")
        _check_positive(self, "n_trees", "max_depth", "max_candidates")


@dataclass(frozen=True)
class TeacherConfig:
    """The hyperparameters for training the teacher. The defaults approximate the shipped one's.

    Attributes
    ----------
    n_steps : optimizer steps per epoch. Each epoch ends with validation and a saved state.
    minibatch_size : tasks per step, or fewer if they are large
    start : the path of a teacher checkpoint to initialize from, in place of random weights
    """

    n_epochs: int = 360
    n_steps: int = 50
    minibatch_size: int = 128
    learning_rate: float = 0.0015
    weight_decay: float = 0.03
    start: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _check_positive(self, "n_epochs", "n_steps", "minibatch_size", "learning_rate")


@dataclass(frozen=True)
class TextConfig:
    """The hyperparameters for training the text ranker's network and its two baseline networks.

    Attributes
    ----------
    n_steps : optimizer steps per epoch. Each epoch ends with validation and a saved state.
    minibatch_size : tasks per step
    validation_share : the fraction of the families that is held out, or 0 for no validation
    embeddings : as for the estimator
    """

    n_epochs: int = 8
    n_steps: int = 100
    minibatch_size: int = 2
    learning_rate: float = 0.005
    weight_decay: float = 0.05
    width: int = 32
    validation_share: float = 0.15
    embeddings: str = AUTO_EMBEDDINGS
    seed: int = 0

    def __post_init__(self) -> None:
        _check_positive(self, "n_epochs", "n_steps", "minibatch_size", "width", "learning_rate")
        _check(self, "validation_share", 0 <= self.validation_share < 1, "in [0, 1)")


@dataclass(frozen=True)
class TextForestConfig:
    """The hyperparameters for training the text forest. The last three are as in `TextConfig`."""

    n_tasks: int = 400
    n_trees: int = 30
    max_depth: int = 12
    validation_share: float = 0.15
    embeddings: str = AUTO_EMBEDDINGS
    seed: int = 0

    def __post_init__(self) -> None:
        _check_positive(self, "n_tasks", "n_trees", "max_depth")
        _check(self, "validation_share", 0 <= self.validation_share < 1, "in [0, 1)")
