"""The training record that the checkpoint of every kind of ranker stores."""

from dataclasses import dataclass, field
from typing import Any, Self

#: The `preset` of a ranker for the text model's rounds. It is not a preset of the estimator.
TEXT_PRESET = "text"


@dataclass(frozen=True, kw_only=True)
class RankerProvenance[Names = Any]:
    """The data and settings that a ranker was trained with.

    Attributes
    ----------
    preset : the preset whose rounds it was trained on, or `TEXT_PRESET`
    names : the names of the meta-features that it reads
    datasets : the datasets that it was trained or validated on
    families : their families, and those of every ranker that was followed to collect its shards.
        It must not be evaluated on any of them.
    training : the settings of its training, including the seed, and its validation metrics
    table_hashes : a content hash of each table of those families, which a renamed copy shares
    """

    preset: str
    names: Names
    datasets: list[str]
    families: list[str]
    training: dict[str, Any]
    table_hashes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the provenance under the keys of the checkpoint format.

        Checkpoints for text have no "preset" key, and "tables" is optional.
        """
        stored: dict[str, Any] = {"names": self.names, "training": self.training}
        stored |= {"datasets": self.datasets, "families": self.families}
        if self.preset != TEXT_PRESET:
            stored["preset"] = self.preset
        return stored | ({"tables": self.table_hashes} if self.table_hashes else {})

    @classmethod
    def from_dict(cls, stored: dict[str, Any], names: Names) -> Self:
        """Return the provenance in a checkpoint's metadata. The caller parses its `names`."""
        return cls(
            preset=stored.get("preset", TEXT_PRESET),
            names=names,
            datasets=stored["datasets"],
            families=stored["families"],
            training=stored["training"],
            table_hashes=stored.get("tables", []),
        )
