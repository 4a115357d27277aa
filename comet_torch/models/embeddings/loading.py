"""The encoder protocols, and the loading of an encoder by its name or directory."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
lazy from sentence_transformers import SentenceTransformer
lazy from tokenizers import Tokenizer
lazy from torch import nn
lazy from transformers.utils.logging import set_tqdm_hook

from comet_torch.models.embeddings import hub, model_files
from comet_torch.utils.embedding_names import PINNED_REVISIONS
from comet_torch.utils.parallel import preserve_warning_filters
lazy from comet_torch.models.embeddings.bert import BertEncoder
lazy from comet_torch.utils.torch_utils import use_torch_defaults, use_torch_seed

_DEFAULT_ORGANIZATION = "sentence-transformers"  # That library's default for a name without one.
# The hub's rule for `name` and `organization/name`. Anything else can only be a path.
_REPO_ID_PATTERN = re.compile(r"(?a)(?!.*(--|\.\.|\.git$))(\b[\w.-]+\b/)?\b[\w.-]{1,96}\b")


class TextEncoder(Protocol):
    """A model that maps texts to embedding vectors."""

    def encode(self, texts: list[str], on_progress: Callable[[int], object]) -> np.ndarray:
        """Return (n_texts, n_dimensions) embeddings. Text beyond the token limit is truncated.

        `on_progress` is called with the size of each completed batch.
        """


@runtime_checkable
class StaticEncoder(Protocol):
    """An optional capability of an encoder: one context-free vector for each token.

    Attributes
    ----------
    tokenizer : neither pads nor truncates
    token_vectors : (n_tokens, n_dimensions) the model's input embedding matrix
    """

    tokenizer: Tokenizer
    token_vectors: np.ndarray


class SentenceTransformerEncoder:
    """A `TextEncoder` for any model that sentence-transformers runs. It needs the `text` extra.

    It is also a `StaticEncoder` if the model has a tokenizer.json and an input embedding matrix.
    For error messages, `reason` states why `BertEncoder` cannot run the model.
    """

    def __init__(self, name: str, directory: Path, reason: str) -> None:
        with use_torch_seed(0):
            self._model = _load_sentence_transformer(name, directory, reason)
        module = self._model[0]
        tokenizer: Any = getattr(module, "tokenizer", None)
        # Without its files, transformers creates a tokenizer to which every word is unknown.
        special_ids = getattr(tokenizer, "all_special_ids", None)
        if special_ids is not None and len(tokenizer) <= len(special_ids):
            advice = model_files.REPAIR_ADVICE
            raise OSError(f"The embedding model {name!r} lacks its tokenizer's files. {advice}")
        tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
        table_types = (nn.Embedding, nn.EmbeddingBag)
        tables = [layer.weight for layer in module.modules() if isinstance(layer, table_types)]
        if tables and isinstance(tokenizer, Tokenizer):
            self.tokenizer = Tokenizer.from_str(tokenizer.to_str())
            self.tokenizer.no_padding()
            self.tokenizer.no_truncation()
            self.token_vectors = max(tables, key=len).detach().float().numpy()

    def encode(self, texts: list[str], on_progress: Callable[[int], object]) -> np.ndarray:
        """Return the (n_texts, n_dimensions) embeddings of `texts`."""
        with use_torch_defaults():
            vectors = self._model.encode(texts, show_progress_bar=False)
        on_progress(len(texts))
        return vectors


def _load_sentence_transformer(name: str, directory: Path, reason: str) -> SentenceTransformer:
    """Load `directory` on the CPU, without network access, custom code or a progress bar."""
    try:
        load = SentenceTransformer  # This triggers the lazy import.
    except ImportError as error:
        message = f"The embedding model {name!r} needs comet-torch[text], because it {reason}."
        raise ValueError(f"{message} Install that extra.") from error
    hook = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        return load(str(directory), device="cpu", local_files_only=True, trust_remote_code=False)
    except Exception as error:  # The parser of each corrupt file raises another exception type.
        raise model_files.build_load_error(name, directory, error) from error
    finally:
        set_tqdm_hook(hook)


@cache
def load_encoder(name: str) -> TextEncoder:
    """Load the directory `name` if it exists, and otherwise the hub's model of that name."""
    with preserve_process_settings():
        path = Path(os.path.expanduser(name))  # noqa: PTH111  (Path.expanduser can raise)
        if path.exists():
            return _load_directory(name, model_files.resolve_model_directory(name, path))
        if not _REPO_ID_PATTERN.fullmatch(name):
            raise FileNotFoundError(
                f"The embedding model directory {path.absolute()} does not exist. Check the path "
                "in --embeddings DIRECTORY, or embeddings=DIRECTORY."
            )
        repo_ids = [name] if "/" in name else [f"{_DEFAULT_ORGANIZATION}/{name}", name]
        if repo_ids[0] in PINNED_REVISIONS:
            return _load_directory(name, hub.get_default_model(repo_ids[0], model_files.BERT_FILES))
        return _load_hub_model(name, repo_ids)


def _load_hub_model(name: str, repo_ids: list[str]) -> TextEncoder:
    """Load the first of `repo_ids` that is cached, or else the first that the hub has."""
    for repo_id in repo_ids:
        if directory := hub.find_cached_model(repo_id):
            try:
                return _load_directory(name, directory)
            except OSError:  # An interrupted download can be resumed.
                with suppress(hub.HubUnreachableError):
                    directory = hub.download_model(repo_id)
                return _load_directory(name, directory)
    for repo_id in repo_ids[:-1]:
        with suppress(hub.ModelNotFoundError):
            return _load_directory(name, hub.download_model(repo_id))
    return _load_directory(name, hub.download_model(repo_ids[-1]))


def _load_directory(name: str, directory: Path) -> TextEncoder:
    """Load `directory` with `BertEncoder` if possible, and otherwise with sentence-transformers."""
    try:
        model_files.check_model_files(name, directory)
        return BertEncoder(directory)
    except model_files.UnsupportedModelError as error:
        return SentenceTransformerEncoder(name, directory, str(error))
    except FileNotFoundError:
        raise
    except Exception as error:  # The parser of each corrupt file raises another exception type.
        raise model_files.build_load_error(name, directory, error) from error


@contextmanager
def preserve_process_settings() -> Iterator[None]:
    """Undo the environment variables, warning filters and log levels set by the block's imports."""
    variable_names = set(os.environ)
    loggers = logging.root.manager.loggerDict.values()
    levels = {log: log.level for log in loggers if isinstance(log, logging.Logger) and log.level}
    try:
        with preserve_warning_filters:
            # In a notebook without widgets, huggingface_hub falls back to a plain progress bar.
            warnings.filterwarnings("ignore", "IProgress not found")
            yield
    finally:
        for name in set(os.environ) - variable_names:
            del os.environ[name]
        for logger, level in levels.items():
            logger.setLevel(level)
