"""Shards: files that hold one co-training run's meta-features and each candidate's true gain."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames, MetaFeatures
from comet_torch.models.provenance import RankerProvenance
from comet_torch.training.datasets import load_suite
from comet_torch.utils.serialization import FormatError, NewerFormatError, load_arrays, save_arrays

SHARD_SUFFIX = ".shard"
_KIND = "shard"
_REQUIRED_KEYS = {"checksum", "dataset", "family", "n_labels", "n_rounds", "names", "preset"}
_REQUIRED_KEYS |= {"steering_families"}
# The stored key of each array, in the order of the fields of `RecordedRounds`.
_ARRAY_KEYS = ("round", "rows", "candidates", "members", "adds_mask", "rival_mask", "gains")


@dataclass(frozen=True)
class RecordedRounds:
    """The arrays of `MetaFeatures` for several rounds, stacked along a new first axis.

    Attributes
    ----------
    gains : (n_rounds, n_candidates) each candidate's change in test AUC
    """

    round: np.ndarray
    rows: np.ndarray
    candidates: np.ndarray
    members: np.ndarray
    adds_mask: np.ndarray
    reference_mask: np.ndarray
    gains: np.ndarray

    def __len__(self) -> int:
        return len(self.gains)

    @property
    def feature_arrays(self) -> tuple[np.ndarray, ...]:
        """Every field except `gains`, in order."""
        masks = self.adds_mask, self.reference_mask
        return self.round, self.rows, self.candidates, self.members, *masks

    @classmethod
    def from_round(cls, features: MetaFeatures, gains: np.ndarray) -> Self:
        """Return a stack of one round, in the dtypes that a shard stores."""
        levels = features.round, features.rows, features.candidates
        masks = features.adds_mask, features.reference_mask
        arrays = *levels, features.members.astype(np.uint8), *masks, gains.astype(np.float32)
        return cls(*(array[None] for array in arrays))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return all rounds of `parts`, padded to the most rows and cut to the fewest candidates.

        No candidate refers to a padding row. Candidates are in random order, so cutting is safe.
        """
        n_rows = max(part.rows.shape[1] for part in parts)
        n_kept = min(part.gains.shape[1] for part in parts)
        aligned = []
        for part in parts:
            rows = part.rows.take(range(n_rows), axis=1, mode="wrap")
            per_candidate = *part.feature_arrays[2:], part.gains
            aligned.append([part.round, rows, *(array[:, :n_kept] for array in per_candidate)])
        return cls(*map(np.concatenate, zip(*aligned, strict=True)))

    def get_features(self, round_index: int, names: MetaFeatureNames) -> MetaFeatures:
        """Return the meta-features of one round, whose columns `names` describes."""
        return MetaFeatures(names, *(array[round_index] for array in self.feature_arrays))


@dataclass(frozen=True)
class Shard:
    """A shard's path and metadata. Its rounds stay on disk until `load` is called."""

    path: Path
    info: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read the metadata of the shard at `path`."""
        metadata = load_arrays(path, (_KIND,), with_arrays=False)[0]
        if missing := sorted(_REQUIRED_KEYS - set(metadata)):
            raise FormatError(f"{path} was altered: its metadata lacks {missing}.")
        return cls(path, metadata)

    @property
    def family(self) -> str:
        """The family of its dataset."""
        return self.info["family"]

    @property
    def families(self) -> set[str]:
        """Its own family, and the training families of the ranker that picked its candidates."""
        return {self.family, *self.info["steering_families"]}

    @property
    def code_versions(self) -> dict[str, str]:
        """The code hash of each custom meta-feature, by name."""
        return self.info.get("own", {})

    @property
    def names(self) -> MetaFeatureNames:
        """The names of its meta-features."""
        return MetaFeatureNames(*map(tuple, self.info["names"]))

    def load(self, names: MetaFeatureNames | None = None) -> RecordedRounds:
        """Read the rounds, with all meta-features or with only those in `names`."""
        stored = load_arrays(self.path, (_KIND,))[1]
        arrays = [stored[key] for key in _ARRAY_KEYS]
        if names is not None and names != self.names:
            for level, column_indices in enumerate(self.names.get_indices(names)):
                arrays[level] = arrays[level][..., column_indices]
        return RecordedRounds(*arrays)


def write_shard(path: Path, metadata: dict[str, Any], rounds: RecordedRounds) -> None:
    """Write `rounds` and `metadata` to a shard file, atomically."""
    arrays = dict(zip(_ARRAY_KEYS, (*rounds.feature_arrays, rounds.gains), strict=True))
    save_arrays(path, metadata | {"kind": _KIND, "n_rounds": len(rounds)}, arrays)


def is_shard_up_to_date(path: Path, content_hash: str) -> bool:
    """Return whether `path` is an intact shard of the code and table with this `content_hash`.

    A shard in a newer format counts as up to date, so that it is not overwritten.
    """
    try:
        return path.exists() and load_arrays(path, (_KIND,))[0].get("content_hash") == content_hash
    except FormatError as error:
        return isinstance(error, NewerFormatError)


def find_shards(folders: Iterable[Path], exclude_families: Iterable[str] = ()) -> list[Shard]:
    """Return the shards in the directories `folders`, sorted by path.

    A shard is left out if its dataset is in `exclude_families`, or if the ranker that picked its
    candidates was trained on one of those families.
    """
    paths = {directory: list(Path(directory).glob(f"*{SHARD_SUFFIX}")) for directory in folders}
    message = "No usable shards in {}. Run comet-torch collect first."
    if empty := [directory for directory in paths if not paths[directory]]:
        raise ValueError(message.format(empty[0]))
    shards = [Shard.open(path) for path in sorted(chain(*paths.values()))]
    families = {dataset.family for dataset in load_suite("all")}
    families.update(*(shard.families for shard in shards))
    if unknown := sorted((excluded := set(exclude_families)) - families):
        matches = difflib.get_close_matches(unknown[0], families, n=1)
        hint = f"; did you mean {matches[0]!r}?" if matches else "."
        raise ValueError(f"No shard or suite has the family {unknown[0]!r}{hint}")
    if not (usable := [shard for shard in shards if not shard.families & excluded]):
        raise ValueError(message.format(", ".join(map(str, paths))))
    return usable


def hold_out_families(
    shards: Sequence[Shard], fraction: float, rng: np.random.Generator
) -> tuple[list[Shard], list[Shard]]:
    """Split `shards` into training and validation shards that have no family in common."""
    families = sorted({shard.family for shard in shards})
    if len(families) < 2:
        raise ValueError(f"Training needs two or more families, to hold one out; got {families}.")
    n_held_out = min(max(1, round(fraction * len(families))), len(families) - 1)
    held_out = set(rng.permutation(families)[:n_held_out])
    train_shards = [shard for shard in shards if shard.family not in held_out]
    return train_shards, [shard for shard in shards if shard.family in held_out]


def build_provenance(
    shards: Sequence[Shard], training: dict[str, Any], ignored_families: Sequence[str] = ()
) -> RankerProvenance[MetaFeatureNames]:
    """Return the provenance of a ranker that is trained on `shards`.

    It reads the meta-features that all shards have, except those of `ignored_families`.
    """
    first = shards[0]
    for shard in shards:
        if shard.info["preset"] != first.info["preset"]:
            raise FormatError(
                f"{shard.path} has other meta-features than {first.path}. Train on one preset's "
                "shards at a time."
            )
        if differing := sorted(shard.code_versions.items() ^ first.code_versions.items()):
            raise ValueError(
                f"{shard.path} and {first.path} differ in {differing[0][0]}: one lacks it, or its "
                "code changed in between. Run collect again with it, on all of these tables."
            )
    shared = set.intersection(*(set().union(*names) for names in {shard.names for shard in shards}))
    names = MetaFeatureNames(*(tuple(filter(shared.__contains__, level)) for level in first.names))
    return RankerProvenance(
        preset=first.info["preset"],
        names=names.drop_families(ignored_families),
        datasets=sorted({shard.info["dataset"] for shard in shards}),
        families=sorted(set().union(*(shard.families for shard in shards))),
        training=training,
        table_hashes=sorted(set().union(*(shard.info.get("tables", []) for shard in shards))),
    )
