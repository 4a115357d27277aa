"""Load a ranker of any kind, for tables or for text, by name or from a checkpoint."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from comet_torch.cotraining.metafeatures.custom import MetaFeature, select_required_functions
from comet_torch.cotraining.rankers import rules
from comet_torch.cotraining.rankers.base import Ranker, TrainedRanker
from comet_torch.cotraining.rankers.forest import ForestRanker
from comet_torch.models.provenance import TEXT_PRESET
from comet_torch.models.text.ranker import KINDS, TextRanker
from comet_torch.models.text.rounds import FIXED_WEIGHTS
from comet_torch.utils.parallel import preserve_warning_filters
from comet_torch.utils.serialization import CHECKPOINT_DIRECTORY, FormatError, load_arrays
lazy from comet_torch.cotraining.rankers.neural import NeuralRanker

SHIPPED_RANKER_NAMES = ("neural", "forest")
TEXT_RANKER_NAMES = (*SHIPPED_RANKER_NAMES, "rule")
RANKER_NAMES = (*TEXT_RANKER_NAMES, "confidence", "random")
_CHECKPOINT_KINDS = (*SHIPPED_RANKER_NAMES, *KINDS)


def load_ranker(
    ranker: str | os.PathLike = "neural",
    preset: str | None = None,
    meta_features: Iterable[MetaFeature] = (),
) -> Any:
    """Load a ranker, to pass as the estimator's `ranker` or to score candidates with.

    Parameters
    ----------
    ranker : {"neural", "forest", "confidence", "random", "rule"} or path, default="neural"
        A shipped ranker's name, or a checkpoint's path. Loading runs no code from the file.
        "rule:family.feature" prefers the highest value of that meta-feature.
    preset : {"default", "paper", "text"}, optional
        The rounds that the ranker must be trained for. If omitted, a name selects the default
        preset's ranker. "text" selects the text model's "neural", "forest" or "rule".
    meta_features : list of functions, optional
        The custom meta-features that it was trained with. Co-training with it requires them.

    Returns
    -------
    Ranker or TextRanker
        A `Ranker` has ``score(features)``, which gives one score per candidate. Trained rankers
        of both classes have a `provenance` and ``save(path)``.

    Raises
    ------
    ValueError
        If the checkpoint is truncated, altered, foreign, newer or for another preset.

    Examples
    --------
    >>> load_ranker("neural", preset="paper").provenance.preset
    'paper'
    """
    loaded, functions = _load_by_name_or_path(ranker, preset), tuple(meta_features)
    return bind_meta_features(loaded, functions) if functions else loaded


def bind_meta_features(ranker: Ranker, functions: Iterable[MetaFeature]) -> Ranker:
    """Return `ranker` with those of the custom meta-feature `functions` that it reads."""
    if not isinstance(ranker, TrainedRanker | rules.RuleRanker):
        return ranker
    available = tuple(functions) or ranker.meta_features
    required = select_required_functions(ranker.candidate_feature_names, available)
    return ranker if required == ranker.meta_features else replace(ranker, meta_features=required)


def get_trained_preset(ranker: Any) -> str | None:
    """Return the model variant that `ranker` was trained for: "default", "paper" or "text".

    A name, a rule and a custom ranker are not tied to a preset, and give None.
    """
    if isinstance(ranker, TrainedRanker | TextRanker):
        return ranker.provenance.preset
    is_path = isinstance(ranker, str | os.PathLike) and ranker not in RANKER_NAMES
    if not (is_path and Path(ranker).is_file()):
        return None
    metadata = load_arrays(Path(ranker), _CHECKPOINT_KINDS, with_arrays=False)[0]
    return metadata.get("preset", TEXT_PRESET)


def find_text_ranker(ranker: Any) -> TextRanker | None:
    """Return the text ranker that a name, path or object selects, or None if there is none."""
    if ranker not in TEXT_RANKER_NAMES and get_trained_preset(ranker) != TEXT_PRESET:
        return None
    return ranker if isinstance(ranker, TextRanker) else load_ranker(ranker, TEXT_PRESET)


def get_shipped_ranker_path(name: str, preset: str) -> Path:
    """Return the path of the shipped "neural" or "forest" checkpoint of `preset`."""
    return CHECKPOINT_DIRECTORY / f"{preset}-{name}.safetensors"


def _load_by_name_or_path(ranker: str | os.PathLike, preset: str | None) -> Any:
    """Return the ranker for `load_ranker`, without its custom meta-features."""
    if preset == TEXT_PRESET:
        if ranker in TEXT_RANKER_NAMES:
            return _load_shipped_text_ranker(ranker)
    elif preset not in (None, *rules.RULE_FEATURES):
        raise ValueError(f"preset must be 'default', 'paper' or 'text', got {preset!r}.")
    elif ranker in ("confidence", "random"):
        return rules.ConfidenceRanker() if ranker == "confidence" else rules.RandomRanker()
    elif ranker == "rule":
        return rules.RuleRanker(rules.RULE_FEATURES[preset or "default"])
    elif str(ranker).startswith("rule:"):
        return rules.RuleRanker(str(ranker).removeprefix("rule:"))
    elif ranker in SHIPPED_RANKER_NAMES:
        ranker = get_shipped_ranker_path(str(ranker), preset or "default")
    if not Path(ranker).is_file():
        names = TEXT_RANKER_NAMES if preset == TEXT_PRESET else RANKER_NAMES
        raise ValueError(f"No ranker {str(ranker)!r}. Pass a checkpoint's path, or one of {names}.")
    loaded = _read_checkpoint(Path(ranker))
    if preset not in (None, loaded.provenance.preset):
        raise FormatError(
            f"{ranker} was trained on other meta-features, those of preset="
            f"{loaded.provenance.preset!r}, and cannot be used with preset={preset!r}."
        )
    return loaded


@cache
def _load_shipped_text_ranker(name: str) -> TextRanker:
    """Return a shipped text ranker. "rule" is the neural checkpoint's fixed-weight baseline."""
    if name == "rule":
        return _load_shipped_text_ranker("neural").with_network(FIXED_WEIGHTS)
    return _read_checkpoint(get_shipped_ranker_path(name, TEXT_PRESET))


def _read_checkpoint(path: Path) -> Any:
    """Return the ranker in a checkpoint file, as the class that its stored kind names."""
    metadata, arrays = load_arrays(path, _CHECKPOINT_KINDS)
    if metadata["kind"] == "neural":
        with preserve_warning_filters:  # Importing torch adds warning filters.
            return NeuralRanker.from_checkpoint(metadata, arrays)
    ranker_class = ForestRanker if metadata["kind"] == "forest" else TextRanker
    return ranker_class.from_checkpoint(metadata, arrays)
