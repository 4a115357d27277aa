"""A tiny BERT encoder with seeded random weights, for fingerprints that download nothing."""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

_WIDTH, _MAX_TOKENS = 16, 64
_CONFIG = frozendict(
    model_type="bert",
    hidden_act="gelu",
    hidden_size=_WIDTH,
    intermediate_size=_WIDTH,
    type_vocab_size=1,
    num_hidden_layers=1,
    num_attention_heads=2,
    max_position_embeddings=_MAX_TOKENS,
    layer_norm_eps=1e-12,
)
_LAYER = "encoder.layer.0"
_LINEAR_NAMES = (
    *(f"{_LAYER}.attention.self.{part}" for part in ("query", "key", "value")),
    *(f"{_LAYER}.{part}.dense" for part in ("attention.output", "intermediate", "output")),
)
_NORMALIZED_NAMES = ("embeddings", f"{_LAYER}.attention.output", f"{_LAYER}.output")


def write_tiny_encoder(directory: Path) -> None:
    """Write a sentence-transformers model, whose tokens are single letters, to `directory`."""
    letters = string.ascii_lowercase
    tokens = ["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertWordPieceTokenizer({token: index for index, token in enumerate(tokens)})
    tokenizer.save(str(directory / "tokenizer.json"))

    rng, weights = np.random.default_rng(0), dict[str, np.ndarray]()
    for name, row_count in {"word": len(tokens), "position": _MAX_TOKENS, "token_type": 1}.items():
        weights[f"embeddings.{name}_embeddings.weight"] = rng.normal(size=(row_count, _WIDTH))
    for name in _LINEAR_NAMES:
        weights[f"{name}.weight"] = rng.normal(size=(_WIDTH, _WIDTH)) / np.sqrt(_WIDTH)
        weights[f"{name}.bias"] = np.zeros(_WIDTH)
    for name in _NORMALIZED_NAMES:
        weights[f"{name}.LayerNorm.weight"] = np.ones(_WIDTH)
        weights[f"{name}.LayerNorm.bias"] = np.zeros(_WIDTH)
    save_file(
        {name: weight.astype(np.float32) for name, weight in weights.items()},
        directory / "model.safetensors",
    )

    modules = [
        {"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"},
        {"name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]
    (directory / "1_Pooling").mkdir()
    for filename, contents in {
        "config.json": dict(_CONFIG, vocab_size=len(tokens)),
        "sentence_bert_config.json": {"max_seq_length": _MAX_TOKENS},
        "modules.json": modules,
        "1_Pooling/config.json": {
            "word_embedding_dimension": _WIDTH,
            "pooling_mode_mean_tokens": True,
        },
    }.items():
        (directory / filename).write_text(json.dumps(contents))
