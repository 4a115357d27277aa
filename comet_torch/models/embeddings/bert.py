"""A fast path for BERT models with mean pooling, which include both default models.

sentence-transformers gives the same vectors. But importing it takes longer than embedding 2,000
cells, and this implementation also embeds them faster. docs/text-results.md has the measurements.
Any other architecture is left to sentence-transformers; do not extend this one.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer, Lowercase, Sequence

from comet_torch.models.embeddings import model_files
from comet_torch.models.embeddings.model_files import UnsupportedModelError, read_optional_json
from comet_torch.utils.parallel import parallel_map
from comet_torch.utils.torch_utils import limit_torch_threads, use_torch_defaults

_BATCH_TOKENS = 1024  # The activations of this many tokens fit in a core's cache.
_TOKEN_VECTORS_KEY = "embeddings.word_embeddings.weight"
_SUPPORTED_MODULES = ("Transformer", "Pooling", "Normalize")


def get_fastest_dtype() -> torch.dtype:
    """Return bfloat16 if the processor multiplies it natively, and otherwise float32."""
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


class BertEncoder:
    """A `TextEncoder` and `StaticEncoder` for BERT (Devlin et al., 2019) with mean pooling.

    `directory` has the layout of sentence-transformers 2 to 6. The constructor raises
    UnsupportedModelError for any other model.
    """

    def __init__(self, directory: Path, dtype: torch.dtype | None = None) -> None:
        self._config, self._dtype = _read_config(directory), dtype or get_fastest_dtype()
        self._prompt = _read_prompt(directory)
        self.tokenizer, max_tokens = _load_tokenizer(directory)
        position_count = self._config["max_position_embeddings"]
        self._max_tokens = min(max_tokens or position_count, position_count)
        with use_torch_defaults(), safe_open(directory / model_files.WEIGHTS_FILE, "pt") as stream:
            weights = {name: stream.get_tensor(name) for name in stream.keys()}  # noqa: SIM118
            if _TOKEN_VECTORS_KEY not in weights:
                raise UnsupportedModelError(f"has no tensor named {_TOKEN_VECTORS_KEY}")
            # The token vectors are most of the file. They stay memory-mapped, and are read on use.
            self.token_vectors = weights.pop(_TOKEN_VECTORS_KEY).float().numpy()
            self._weights = {name: weight.to(self._dtype) for name, weight in weights.items()}

    def _tokenize(self, text: str) -> list[int]:
        """Return the token ids of `text`. A long text is truncated, but keeps its end token."""
        *token_ids, end_id = self.tokenizer.encode(self._prompt + text).ids
        return [*token_ids[: self._max_tokens - 1], end_id]

    def encode(self, texts: list[str], on_progress: Callable[[int], object]) -> np.ndarray:
        """Return (n_texts, n_dimensions) embeddings. A batch has texts of one length, unpadded."""
        token_ids = list(map(self._tokenize, texts))
        lengths, batches = np.array(list(map(len, token_ids))), []
        for length in np.unique(lengths)[::-1].tolist():
            rows = np.flatnonzero(lengths == length)
            batches += np.array_split(rows, -(-len(rows) // max(1, _BATCH_TOKENS // length)))
        vectors = np.empty((len(texts), self._config["hidden_size"]), np.float32)

        def encode_batch(rows: np.ndarray) -> None:
            with limit_torch_threads():
                vectors[rows] = self._forward(np.array([token_ids[row] for row in rows])).numpy()
            on_progress(len(rows))

        parallel_map(encode_batch, batches)
        return vectors

    def _forward(self, token_ids: np.ndarray) -> torch.Tensor:
        """Return the mean-pooled (n_texts, n_dimensions) output for (n_texts, n_tokens) ids."""
        x = torch.from_numpy(self.token_vectors[token_ids]).to(self._dtype)
        x += self._weights["embeddings.position_embeddings.weight"][: token_ids.shape[1]]
        x += self._weights["embeddings.token_type_embeddings.weight"][0]
        x = self._apply_layer_norm(x, "embeddings")
        for layer_index in range(self._config["num_hidden_layers"]):
            x = self._apply_layer(x, f"encoder.layer.{layer_index}")
        return x.mean(dim=1, dtype=torch.float32)

    def _apply_layer(self, x: torch.Tensor, key: str) -> torch.Tensor:
        """Apply the self-attention and feed-forward blocks whose weights have the prefix `key`."""
        heads = (self._config["num_attention_heads"], -1)
        queries, keys, values = (
            self._project(x, f"{key}.attention.self.{name}").unflatten(2, heads).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        x = self._add_residual(x, attended, f"{key}.attention.output")
        hidden = F.gelu(self._project(x, f"{key}.intermediate.dense"))
        return self._add_residual(x, hidden, f"{key}.output")

    def _add_residual(self, x: torch.Tensor, hidden: torch.Tensor, key: str) -> torch.Tensor:
        """Return LayerNorm(x + Linear(hidden))."""
        return self._apply_layer_norm(self._project(hidden, f"{key}.dense").add_(x), key)

    def _project(self, x: torch.Tensor, key: str) -> torch.Tensor:
        """Apply the linear layer whose weights have the prefix `key`."""
        return F.linear(x, self._weights[f"{key}.weight"], self._weights[f"{key}.bias"])

    def _apply_layer_norm(self, x: torch.Tensor, key: str) -> torch.Tensor:
        weight, bias = (self._weights[f"{key}.LayerNorm.{name}"] for name in ("weight", "bias"))
        return F.layer_norm(x, weight.shape, weight, bias, self._config["layer_norm_eps"])


def _read_config(directory: Path) -> dict[str, Any]:
    """Return the content of config.json, after checking the modules, architecture and files."""
    if not (modules := read_optional_json(directory / model_files.MODULES_FILE)):
        raise UnsupportedModelError(f"has no {model_files.MODULES_FILE}")
    for module in modules:
        package, _, class_name = module["type"].rpartition(".")
        if not package.startswith("sentence_transformers") or class_name not in _SUPPORTED_MODULES:
            raise UnsupportedModelError(f"has the module {module['type']}")
    config = read_optional_json(directory / model_files.CONFIG_FILE)
    model_type, activation = config.get("model_type"), config.get("hidden_act")
    positions = config.get("position_embedding_type", "absolute")
    if (model_type, activation, positions) != ("bert", "gelu", "absolute"):
        raise UnsupportedModelError(f"is not a standard BERT (model_type={model_type!r})")
    for filename in (model_files.TOKENIZER_FILE, model_files.WEIGHTS_FILE):
        if not (directory / filename).is_file():
            raise UnsupportedModelError(f"has no {filename}")
    return config


def _read_prompt(directory: Path) -> str:
    """Return the prefix of every text, after checking that the output is the mean of all tokens."""
    settings = read_optional_json(directory / model_files.MODEL_CONFIG_FILE)
    pooling = read_optional_json(directory / model_files.POOLING_CONFIG_FILE)
    prompt = settings.get("prompts", {}).get(settings.get("default_prompt_name")) or ""
    # Older releases store one flag for each mode instead of "pooling_mode".
    flags = [key for key, enabled in pooling.items() if key.startswith("pooling_mode") and enabled]
    is_mean = pooling.get("pooling_mode", flags) in ("mean", ["mean"], ["pooling_mode_mean_tokens"])
    if not is_mean or (prompt and not pooling.get("include_prompt", True)):
        raise UnsupportedModelError("does not pool by the mean of all tokens")
    if settings.get("truncate_dim"):
        raise UnsupportedModelError("sets truncate_dim")
    return prompt


def _load_tokenizer(directory: Path) -> tuple[Tokenizer, int | None]:
    """Return the tokenizer, which neither pads nor truncates, and the token limit if one is set."""
    settings = read_optional_json(directory / model_files.TOKENIZER_CONFIG_FILE)
    module_settings = read_optional_json(directory / model_files.TRANSFORMER_CONFIG_FILE)
    tokenizer = Tokenizer.from_file(str(directory / model_files.TOKENIZER_FILE))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, BertNormalizer) and settings.get("do_lower_case") is not None:
        normalizer.lowercase = settings["do_lower_case"]
    if module_settings.get("do_lower_case"):  # This applies before the tokenizer's own normalizer.
        steps = [Lowercase()] if normalizer is None else [Lowercase(), normalizer]
        tokenizer.normalizer = Sequence(steps)
    return tokenizer, module_settings.get("max_seq_length") or settings.get("model_max_length")
