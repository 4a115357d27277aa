"""Find a model in the Hugging Face cache, or download it. No request contains a cell."""

import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy import huggingface_hub as hf
lazy from huggingface_hub import constants, errors
lazy from huggingface_hub.utils import httpx

from comet_torch.models.embeddings.model_files import CONFIG_FILE, MODULES_FILE, SETTINGS_FILES
from comet_torch.utils.embedding_names import PINNED_REVISIONS
from comet_torch.utils.messages import ProgressBar

_CONNECT_TIMEOUT_SECONDS = 5  # Without a connection by then, the machine counts as offline.
_DEFAULT_TIMEOUT_SECONDS = 20  # For each attempt at a request that has no timeout of its own.
_MAX_TIMEOUT_SECONDS = 86_400  # Some mirrors advise 1500000000, which overflows in httpcore2.
# What sentence-transformers reads. Repositories also hold the weights for other frameworks.
_MODEL_PATTERNS = ("*.json", "*.txt", "*.model", "*.safetensors", "*/pytorch_model.bin")
_IGNORED_PATTERNS = ["onnx/*", "openvino/*", "coreml/*"]
_LEGACY_WEIGHTS_PATTERN = "pytorch_model*.bin"
_OFFLINE_ADVICE = "Offline, copy the model and pass --embeddings DIRECTORY or embeddings=DIRECTORY."


class HubUnreachableError(OSError):
    """The model is not cached, and no connection to the hub can be opened."""


class ModelNotFoundError(FileNotFoundError):
    """The hub has no such repository, or denies access to it."""


class _HiddenBar(ProgressBar):
    """A progress bar that is always disabled."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})


def get_default_model(repo_id: str, filenames: Sequence[str]) -> Path:
    """Return a cache directory with `filenames` of a model in `PINNED_REVISIONS`.

    Offline, a cached main branch substitutes for a pinned revision that is not cached.
    """
    revision = PINNED_REVISIONS[repo_id]
    if directory := _find_cached_files(repo_id, filenames, revision):
        return directory
    try:
        with _connect(repo_id):
            return _download_snapshot(repo_id, revision, filenames, token=False)
    except HubUnreachableError:
        if directory := _find_cached_files(repo_id, filenames, "main"):
            return directory
        raise


def find_cached_model(repo_id: str) -> Path | None:
    """Return the cached main branch of `repo_id`, unless a settings file has yet to be downloaded.

    Any other missing file fails the load, but missing settings would silently change the vectors.
    """
    if hf.try_to_load_from_cache(repo_id, MODULES_FILE, _get_cache_directory()) is None:
        return None  # It is not known whether the repository has that file.
    with suppress(errors.LocalEntryNotFoundError):
        return _get_snapshot(repo_id, SETTINGS_FILES, local_files_only=True)
    return None


def download_model(repo_id: str) -> Path:
    """Download the main branch of `repo_id`. A stored token is sent only if the hub requires it."""
    with _connect(repo_id):
        try:
            return _download_main_branch(repo_id, token=False)
        except errors.RepositoryNotFoundError:  # Also raised for private and gated repositories.
            if not hf.get_token():
                raise
            return _download_main_branch(repo_id, token=True)


def _download_main_branch(repo_id: str, token: bool) -> Path:
    """Download the files that sentence-transformers reads, and return their directory."""
    options: dict[str, Any] = {"cache_dir": _get_cache_directory(), "tqdm_class": _HiddenBar}
    # A file request resolves the commit with retries; snapshot_download's own lookup has none.
    try:
        path = hf.hf_hub_download(repo_id, MODULES_FILE, token=token, **options)
    except errors.RemoteEntryNotFoundError:  # A plain transformers model.
        path = hf.hf_hub_download(repo_id, CONFIG_FILE, token=token, **options)
    revision = Path(path).parent.name
    directory = _download_snapshot(repo_id, revision, _MODEL_PATTERNS, token)
    if not any(directory.glob("*.safetensors")):
        _download_snapshot(repo_id, revision, [_LEGACY_WEIGHTS_PATTERN], token)
    return directory


def _download_snapshot(repo_id: str, revision: str, patterns: Sequence[str], token: bool) -> Path:
    """Download the files of `revision` that match `patterns`, with one progress bar."""
    bars: list[ProgressBar] = []

    def create_bar(**options: Any) -> ProgressBar:
        # The library creates three bars and closes one. The first counts the downloaded bytes.
        bars.append(ProgressBar(**options | {"disable": bool(bars), "leave": False}))
        return bars[-1]

    # With several workers, Ctrl-C would wait for each of them to finish its file.
    options = {"ignore_patterns": _IGNORED_PATTERNS, "max_workers": 1, "tqdm_class": create_bar}
    try:
        return _get_snapshot(repo_id, patterns, revision=revision, token=token, **options)
    finally:
        for bar in bars:
            bar.close()


def _get_snapshot(repo_id: str, patterns: Sequence[str], **options: Any) -> Path:
    """Call `snapshot_download` with `options` for the files that match `patterns`."""
    options |= {"cache_dir": _get_cache_directory(), "allow_patterns": list(patterns)}
    return Path(hf.snapshot_download(repo_id, **options))


def _find_cached_files(repo_id: str, filenames: Sequence[str], revision: str) -> Path | None:
    """Return the cache directory of `revision` if it has all of `filenames`, else None."""
    cache_directory = _get_cache_directory()
    paths = [hf.try_to_load_from_cache(repo_id, f, cache_directory, revision) for f in filenames]
    if not all(isinstance(path, str) for path in paths):
        return None
    return Path(str(paths[0]).removesuffix(filenames[0]))


def _get_cache_directory() -> str:
    """Return the cache directory that sentence-transformers would use."""
    return os.environ.get("SENTENCE_TRANSFORMERS_HOME") or constants.HF_HUB_CACHE


@contextmanager
def _connect(repo_id: str) -> Iterator[None]:
    """Check the connection, bound the timeouts of the block's requests, and translate errors."""
    try:
        _check_connection(repo_id)
        request_hooks = hf.get_session().event_hooks["request"]
        request_hooks.append(_limit_timeouts)
        try:
            yield
        finally:
            request_hooks.remove(_limit_timeouts)
    except HubUnreachableError:
        raise
    except errors.RepositoryNotFoundError as error:
        raise ModelNotFoundError(
            f"The embedding model {repo_id!r} is not a local directory, and {constants.ENDPOINT} "
            f"has no public model of that name (HTTP {error.response.status_code}). Check the "
            "spelling. A private or gated model needs a valid token: run `hf auth login`."
        ) from error
    except Exception as error:  # The network, file system and Xet errors have no common base.
        raise OSError(
            f"The embedding model {repo_id!r} could not be downloaded: {_describe_failure(error)} "
            "To run without a model, pass --embeddings none, or embeddings=None."
        ) from error


def _check_connection(repo_id: str) -> None:
    """Raise HubUnreachableError if offline. The library would retry for half a minute first."""
    try:
        session = hf.get_session()
        session.head(constants.ENDPOINT, timeout=_CONNECT_TIMEOUT_SECONDS, follow_redirects=False)
    except (errors.OfflineModeIsEnabled, httpx.ConnectError, httpx.ConnectTimeout) as error:
        if any(isinstance(cause, ssl.SSLError) for cause in _iterate_causes(error)):
            raise
        is_offline_mode = isinstance(error, errors.OfflineModeIsEnabled)
        reason = "HF_HUB_OFFLINE is set" if is_offline_mode else error
        raise HubUnreachableError(
            f"The embedding model {repo_id!r} is not a local directory, is not cached, and could "
            f"not be downloaded from {constants.ENDPOINT} ({reason}). {_OFFLINE_ADVICE}"
        ) from error
    except httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError:
        pass  # The connection was opened. The library retries slow and dropped responses.


def _limit_timeouts(request: httpx.Request) -> None:
    """Give each phase of `request` a finite timeout."""
    request.extensions["timeout"] = {
        phase: min(seconds or _DEFAULT_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS)
        for phase, seconds in request.extensions["timeout"].items()
    }


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and each exception in its chain of causes."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _describe_failure(error: BaseException) -> str:
    """Return a sentence that states the root cause of a failed download."""
    if isinstance(error, errors.LocalEntryNotFoundError):  # It always blames the connection.
        error = error.__cause__ or error
    if isinstance(error, errors.HfHubHTTPError):
        status = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        return f"{constants.ENDPOINT} answered {status}. Try again later."
    if isinstance(error, OSError) and error.errno:
        return (
            f"cannot write to the cache directory {_get_cache_directory()} ({error.strerror}). "
            "Set HF_HOME to a writable directory with free space."
        )
    message = " ".join(str(error).split()).rstrip(".")
    return f"{type(error).__name__} for {constants.ENDPOINT}: {message}."
