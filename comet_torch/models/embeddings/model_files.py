"""The files of a model directory, and the errors that name a missing or corrupt one.

In this module, `name` is the user's value of `embeddings`, and is used only in error messages.
"""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
lazy import torch

# It lists a model's modules. Without it, sentence-transformers guesses them, and vectors differ.
MODULES_FILE = "modules.json"
CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE = "config.json", "tokenizer.json", "model.safetensors"
MODEL_CONFIG_FILE = "config_sentence_transformers.json"
POOLING_CONFIG_FILE = "1_Pooling/config.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
TRANSFORMER_CONFIG_FILE = "sentence_bert_config.json"
#: The optional files that change a model's vectors.
SETTINGS_FILES = (MODULES_FILE, MODEL_CONFIG_FILE, TOKENIZER_CONFIG_FILE, TRANSFORMER_CONFIG_FILE)
_BERT_CONFIG_FILES = (MODULES_FILE, CONFIG_FILE, TRANSFORMER_CONFIG_FILE, POOLING_CONFIG_FILE)
#: The files that are downloaded for a default model.
BERT_FILES = (*_BERT_CONFIG_FILES, TOKENIZER_FILE, WEIGHTS_FILE)
_MARKER_FILES = (MODULES_FILE, CONFIG_FILE)  # Every model has at least one.
REPAIR_ADVICE = "Copy it again, or delete it from the Hugging Face cache if it was downloaded."


class UnsupportedModelError(Exception):
    """Only sentence-transformers can run the model. The message completes "because it ..."."""


def resolve_model_directory(name: str, path: Path) -> Path:
    """Return `path`, or its current snapshot if it is a repository directory of the hub's cache."""
    if not path.is_dir():
        raise NotADirectoryError(f"The embedding model {name!r} is a file. Pass its directory.")
    snapshots = sorted(path.glob("snapshots/*/"))
    if (main_ref := path / "refs" / "main").is_file():
        commit = main_ref.read_text().strip()
        snapshots = [snapshot for snapshot in snapshots if snapshot.name == commit] or snapshots
    if len(snapshots) > 1:
        raise ValueError(
            f"The embedding model {name!r} has {len(snapshots)} snapshots. Pass one of them, such "
            f"as {snapshots[0]}."
        )
    return snapshots[0] if snapshots else path


def check_model_files(name: str, directory: Path) -> None:
    """Raise FileNotFoundError if `directory` is no model, or lacks a file that any loader needs."""
    prefix = f"The embedding model {name!r}"
    if not any((directory / file).exists(follow_symlinks=False) for file in _MARKER_FILES):
        markers = " or ".join(_MARKER_FILES)
        raise FileNotFoundError(f"{prefix} is not a model directory: it has no {markers}.")
    paths = sorted(directory.rglob("*"))
    if broken_links := [path for path in paths if not path.exists()]:
        raise FileNotFoundError(
            f"{prefix} has a broken symbolic link, {broken_links[0].relative_to(directory)}. The "
            "Hugging Face cache stores links into its blobs directory: copy with `cp -rL`."
        )
    if not any(path.suffix in (".safetensors", ".bin") for path in paths):
        raise FileNotFoundError(f"{prefix} has no file named {WEIGHTS_FILE}. {REPAIR_ADVICE}")
    for module in read_optional_json(directory / MODULES_FILE):
        config_file = Path(module.get("path", ""), CONFIG_FILE)
        needs_config = module["type"].endswith((".Transformer", ".Pooling", ".Dense"))
        if needs_config and not (directory / config_file).is_file():
            raise FileNotFoundError(f"{prefix} has no file named {config_file}. {REPAIR_ADVICE}")


def read_optional_json(path: Path) -> Any:
    """Return the parsed content of the JSON file `path`, or {} if it does not exist."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


def build_load_error(name: str, directory: Path, error: Exception) -> ValueError | OSError:
    """Return a one-line exception that states why loading `directory` raised `error`.

    It is an OSError if a new copy of the files might load.
    """
    prefix, message = f"The embedding model {name!r}", " ".join(str(error).split())
    if "trust_remote_code" in message:
        return ValueError(f"{prefix} needs trust_remote_code, which is never set. Choose another.")
    if path := next(filter(_is_corrupt, sorted(directory.rglob("*"))), None):
        file = path.relative_to(directory).as_posix()
        return OSError(f"{prefix} has a truncated or corrupt file, {file}. {REPAIR_ADVICE}")
    return OSError(f"{prefix} cannot be loaded. {type(error).__name__}: {message}")


def _is_corrupt(path: Path) -> bool:
    """Return whether `path` fails to parse. The libraries' errors name no file, or a wrong one."""
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.match("pytorch_model*.bin"):
            torch.load(path, "meta", weights_only=True)
    except Exception:
        return True
    return False
