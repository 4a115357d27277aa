"""Write and read the file of a `SavedModel`. docs/saved-models.md describes what it holds."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
lazy from tokenizers import Tokenizer

from comet_torch.models.distilled.columns import SavedColumn
from comet_torch.models.distilled.model import UNREACHABLE_CONFIDENCE, SavedModel
from comet_torch.models.distilled.network import DistilledNetwork, InputEncoder
from comet_torch.models.distilled.privacy import HashedTerms
from comet_torch.models.distilled.terms import (
    HashedVocabulary,
    PretrainedVocabulary,
    TermWeights,
    TextWeights,
)
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.parsing import ValueFormat
from comet_torch.utils import serialization
from comet_torch.utils.atomic_files import write_file
from comet_torch.utils.messages import emit_warnings
from comet_torch.utils.serialization import SAVED_MODEL_KIND, Arrays

_PLAINTEXT_VERSION = 2  # It stored terms and categories unhashed, and no threshold.
_MAX_INT8 = 127  # Each term's weights are quantized to int8, relative to the largest of them.


def check_model_path(path: Path) -> None:
    """Raise ValueError unless `path` is new, empty or a saved model, in an existing directory."""
    if not path.parent.is_dir():
        raise ValueError(f"The directory {path.parent} does not exist. Create it, or name another.")
    is_occupied = path.exists() and (path.is_dir() or path.stat().st_size)
    if is_occupied and (path.is_dir() or serialization.read_file_kind(path) != SAVED_MODEL_KIND):
        raise ValueError(f"{path} exists and is no saved model, so it is kept. Name another file.")


def write_model(
    path: Path, build_model: Callable[[], SavedModel], source: Path | None = None
) -> None:
    """Check `path`, and only then build the model and write it. `source` is as in `FileWrite`."""
    check_model_path(path)
    write_file(path, serialize_model(model := build_model()), source=source)
    if model.min_confidence == UNREACHABLE_CONFIDENCE:
        emit_warnings([model.describe_threshold()])


def serialize_model(model: SavedModel) -> bytes:
    """Return the content of the file for `model`, in the latest format version."""
    classes, encoder = model.classes_.tolist(), model.network.encoder
    for name in [*classes, *(column.name for column in model.columns)]:
        if not isinstance(name, str | int | float):
            raise ValueError(
                "A saved model's class and column names must be strings or numbers, got "
                f"{name!r}. Rename it, and fit again."
            )
    arrays = {"favor": model.decision_weights, "spread": model.histograms, "center": encoder.center}
    arrays |= {"scale": encoder.scale, "knots": encoder.knots, "starts": encoder.level_offsets}
    for index, (weights, bias) in enumerate(model.network.layers):
        arrays |= {f"layer.{index}.weights": weights, f"layer.{index}.bias": bias}
    texts = []
    for i, text in enumerate(model.texts):
        parts = [_store_weights(part, f"text.{i}.{j}", arrays) for j, part in enumerate(text.parts)]
        texts.append({"columns": text.column_indices, "parts": parts})
    rules: dict[str, Any] = {"decimal": model.rules.decimal, "dates": model.rules.dates}
    rules |= {"case_sensitive": model.rules.case_sensitive, "utc": model.rules.utc}
    metadata = {
        "kind": SAVED_MODEL_KIND,
        "classes": classes,
        "classes_dtype": model.classes_.dtype.str,
        "columns": [_column_to_dict(column) for column in model.columns],
        "n_features_in": model.n_features_in_,
        "rules": rules,
        "n_layers": len(model.network.layers),
        "texts": texts,
        "min_confidence": model.min_confidence,
        "min_accuracy": model.min_accuracy,
    }
    return serialization.serialize_arrays(metadata, arrays)


def _column_to_dict(column: SavedColumn) -> dict[str, Any]:
    form = column.value_format
    reader = form and {"form": form.syntax, "units": dict(form.units), "choice": form.convention}
    return {
        "name": column.name,
        "position": column.position,
        "kind": column.kind,
        "reader": reader,
        "levels": _terms_to_dict(column.levels),
    }


def _terms_to_dict(terms: HashedTerms) -> dict[str, str]:
    hashes = b64encode(terms.hashes.astype("<u8").tobytes()).decode()
    return {"salt": terms.salt.hex(), "hashes": hashes}


def _store_weights(part: TermWeights, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Add the arrays of `part` to `arrays` under `prefix`, and return its metadata."""
    vocabulary, weights, squared_norms = part.vocabulary, part.weights, part.squared_norms
    metadata = {}
    if isinstance(vocabulary, HashedVocabulary):
        order = vocabulary.terms.hashes.argsort()  # Alphabetical order would narrow down each term.
        weights, squared_norms = weights[order], squared_norms[order]
        terms = _terms_to_dict(vocabulary.terms.take(order))
        metadata = {"splitter": vocabulary.splitter, "terms": terms}
    else:
        arrays["tokenizer"] = np.frombuffer(vocabulary.tokenizer.to_str().encode(), np.uint8)
    step = (np.abs(weights).max(axis=1, keepdims=True) / _MAX_INT8 + 1e-30).astype(np.float32)
    arrays[f"{prefix}.steps"] = (weights / step).round().astype(np.int8)
    arrays |= {f"{prefix}.step": step, f"{prefix}.sizes": squared_norms}
    return metadata


def load_model(path: str | os.PathLike) -> SavedModel:
    """Load a model that `CoMetClassifier.save` or ``--save-model`` wrote. This runs no code.

    Raises
    ------
    ValueError
        If the file is missing, unreadable, damaged, not a saved model, or from a later release.
    """
    path = Path(path)
    try:
        metadata, arrays = serialization.load_arrays(path, (SAVED_MODEL_KIND,))
    except FileNotFoundError as error:
        raise ValueError(f"There is no saved model at {path}.") from error
    except OSError as error:
        reason = error.strerror or error
        raise ValueError(f"Cannot read the saved model {path}: {reason}.") from error
    try:
        return _deserialize_model(metadata, arrays)
    except (KeyError, TypeError) as error:
        raise serialization.FormatError(f"{path} is damaged ({error!r}). Save it again.") from error


def _deserialize_model(metadata: dict[str, Any], arrays: Arrays) -> SavedModel:
    """Build the model from the content of a file of format version 2 or 3."""
    is_plaintext = metadata["format_version"] == _PLAINTEXT_VERSION
    read_terms = HashedTerms.from_terms if is_plaintext else _terms_from_dict

    def read_weights(part: dict[str, Any], prefix: str) -> TermWeights:
        weights = arrays[f"{prefix}.steps"] * arrays[f"{prefix}.step"]
        squared_norms = arrays[f"{prefix}.sizes"]
        if part:
            vocabulary = HashedVocabulary(part["splitter"], read_terms(part["terms"]))
            return TermWeights(vocabulary, squared_norms, weights)
        tokenizer = Tokenizer.from_str(arrays["tokenizer"].tobytes().decode())
        return TermWeights(PretrainedVocabulary(tokenizer, len(weights)), squared_norms, weights)

    def read_column(column: dict[str, Any]) -> SavedColumn:
        reader, levels = column["reader"], read_terms(column["levels"])
        value_format = reader and ValueFormat(reader["form"], reader["units"], reader["choice"])
        return SavedColumn(column["name"], column["position"], column["kind"], value_format, levels)

    encoder = InputEncoder(arrays["center"], arrays["scale"], arrays["knots"], arrays["starts"])
    layer_indices, rules, texts = range(metadata["n_layers"]), metadata["rules"], []
    layers = [(arrays[f"layer.{i}.weights"], arrays[f"layer.{i}.bias"]) for i in layer_indices]
    for i, text in enumerate(metadata["texts"]):
        parts = [read_weights(part, f"text.{i}.{j}") for j, part in enumerate(text["parts"])]
        texts.append(TextWeights(text["columns"], parts))
    utc = rules.get("utc", is_plaintext)
    return SavedModel(
        classes_=np.array(metadata["classes"], metadata["classes_dtype"]),
        columns=list(map(read_column, metadata["columns"])),
        n_features_in_=metadata["n_features_in"],
        rules=ColumnRules({}, rules["decimal"], rules["dates"], rules["case_sensitive"], utc),
        network=DistilledNetwork(encoder, layers),
        texts=texts,
        decision_weights=arrays["favor"],
        histograms=arrays["spread"],
        min_confidence=0.0 if is_plaintext else metadata["min_confidence"],
        min_accuracy=None if is_plaintext else metadata["min_accuracy"],
    )


def _terms_from_dict(terms: Any) -> HashedTerms:
    hashes = np.frombuffer(b64decode(terms["hashes"]), "<u8")
    return HashedTerms(bytes.fromhex(terms["salt"]), hashes)
