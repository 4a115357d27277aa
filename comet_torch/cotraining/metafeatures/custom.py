"""User-defined meta-features: plain functions, which shards and checkpoints store by name."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from comet_torch.cotraining.metafeatures.container import MetaFeatures, get_family
from comet_torch.utils.user_code import hash_user_code

CUSTOM_FAMILY = "own"

#: Takes a round's `Proposal`, and returns one number per candidate or one for all of them.
type MetaFeature = Callable[[Any], Any]


def index_by_name(functions: Iterable[MetaFeature]) -> dict[str, MetaFeature]:
    """Return `functions` by their qualified meta-feature names, which must be unique."""
    named: dict[str, MetaFeature] = {}
    for function in functions:
        if not isinstance(function, FunctionType) or not function.__name__.isidentifier():
            raise ValueError(f"A meta-feature must be a function made with def, got {function!r}.")
        if named.setdefault(f"{CUSTOM_FAMILY}.{function.__name__}", function) is not function:
            raise ValueError(f"Two meta-features are called {function.__name__}. Rename one.")
    return named


def hash_meta_features(functions: Iterable[MetaFeature]) -> dict[str, str]:
    """Return a hash of each function's code, by its qualified meta-feature name."""
    return {name: hash_user_code(function) for name, function in index_by_name(functions).items()}


def append_custom_features(
    features: MetaFeatures, functions: Iterable[MetaFeature], proposal: Any
) -> MetaFeatures:
    """Return `features` with one more candidate-level column for each of `functions`."""
    named, n_candidates = index_by_name(functions), features.n_candidates
    if not named:
        return features
    columns = []
    for name, function in named.items():
        values = np.asarray(function(proposal), np.float32)
        is_valid_shape = values.shape in ((), (n_candidates,))
        if not is_valid_shape or not np.isfinite(values).all():
            raise ValueError(
                f"{name} must return a finite number for each of the {n_candidates} candidates, "
                f"got {'NaN or infinity' if is_valid_shape else values.shape}."
            )
        columns.append(np.broadcast_to(values, n_candidates))
    names = features.names._replace(candidate=(*features.names.candidate, *named))
    candidates = np.column_stack([features.candidates, *columns])
    return replace(features, names=names, candidates=candidates)


def select_required_functions(
    names: Iterable[str], functions: Iterable[MetaFeature]
) -> tuple[MetaFeature, ...]:
    """Return the function of each custom meta-feature in `names`, or raise if one is missing."""
    available = index_by_name(functions)
    required = [name for name in names if get_family(name) == CUSTOM_FAMILY]
    if missing := [name for name in required if name not in available]:
        function_name = missing[0].removeprefix(f"{CUSTOM_FAMILY}.")
        raise ValueError(
            f"This ranker reads {', '.join(missing)}, which is not built in. Pass the function, "
            f"with --meta-feature MODULE:{function_name} or meta_features=[{function_name}]."
        )
    return tuple(available[name] for name in required)
