"""Create the model cards' tables from the shipped checkpoints."""

import hashlib
from pathlib import Path

from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path, load_ranker
from comet_torch.models.tabular.teacher.network import SHIPPED_TEACHER_PATH, TEACHER_KIND
from comet_torch.utils.serialization import load_arrays
from experiments.build_checkpoints import CONFIGS
from experiments.publish.results import format_table

# The keys of a checkpoint's training record that hold measurements, and not settings.
_MEASUREMENT_KEYS = ("validation", "baselines", "rule", "comparisons")


def _create_card_table(path: Path, training: dict, extra_rows: list[list[str]]) -> str:
    """Return the size, checksum and `training` settings of the checkpoint at `path`."""
    settings = (
        f"`{key}={value}`" for key, value in training.items() if key not in _MEASUREMENT_KEYS
    )
    return format_table(
        ["Property", "Value"],
        [
            ["File", f"`{path.name}`, {path.stat().st_size / 1000:,.0f} kB"],
            ["SHA-256", f"`{hashlib.sha256(path.read_bytes()).hexdigest()}`"],
            *extra_rows,
            ["Settings", ", ".join(settings)],
        ],
    )


def create_model_card_tables() -> dict[str, str]:
    """Return the table of each shipped checkpoint, by the name of its marker in the card."""
    metadata, weights = load_arrays(SHIPPED_TEACHER_PATH, (TEACHER_KIND,))
    rows = [["Weights", f"{sum(array.size for array in weights.values()):,}"]]
    settings = metadata["config"] | metadata["training"]
    tables = {"teacher-facts": _create_card_table(SHIPPED_TEACHER_PATH, settings, rows)}
    for name in (*CONFIGS, "text-neural", "text-forest"):
        preset, kind = name.split("-")
        path = get_shipped_ranker_path(kind, preset)
        provenance = load_ranker(path).provenance
        rows = [["Trained on", f"{len(provenance.datasets):,} tables"]]
        if preset != "text":
            counts = "{} per round, {} per row, {} per candidate".format(
                *map(len, provenance.names)
            )
            rows.append(["Meta-features", counts])
        tables[f"{name}-facts"] = _create_card_table(path, provenance.training, rows)
    return tables
