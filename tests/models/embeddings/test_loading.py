"""Tests of loading, downloading and selecting encoders, with tiny models and a local hub server."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
lazy from huggingface_hub import HfApi, constants
lazy from huggingface_hub.utils import _http
lazy from safetensors.torch import load_file
lazy from sentence_transformers import SentenceTransformer
lazy from sentence_transformers.sentence_transformer import modules
lazy from tokenizers import Tokenizer, models, pre_tokenizers
lazy from transformers import BertConfig, BertModel, BertTokenizer

from comet_torch import CoMetClassifier
from comet_torch.models.embeddings import hub as hub_client
from comet_torch.models.embeddings.bert import BertEncoder
from comet_torch.models.embeddings.embedder import Embedder, select_embedder
from comet_torch.models.embeddings.loading import load_encoder
from comet_torch.models.embeddings.model_files import BERT_FILES
from comet_torch.utils.embedding_names import ENGLISH_MODEL, MULTILINGUAL_MODEL, PINNED_REVISIONS
from tests.samples import hide_labels
from tests.texts import CLASS_NAMES, make_messages

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("bcdfgaeiou"), 7)) for _ in range(300)]
Y_TRUE = np.arange(300) % 2
NAME, COMMIT, MAX_TOKENS = "sentence-transformers/tiny", "0" * 40, 16


@pytest.fixture(scope="module")
def static_model(tmp_path_factory):
    """The directory of a static model whose vectors, unlike the spellings, reveal the class."""
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate([*WORDS, "?"])}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    vectors = RNG.standard_normal((301, 8), np.float32)
    vectors[:300, 0] += 6 * Y_TRUE - 3
    path = tmp_path_factory.mktemp("model")
    SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, vectors)]).save(str(path))
    return path


def test_fit_with_embeddings_outperforms_tfidf(static_model):
    frame = pd.DataFrame({"word": WORDS})
    tfidf_model, embedding_model = (
        CoMetClassifier(kinds={"word": "text"}, embeddings=name) for name in (None, static_model)
    )
    scores = [
        m.fit(frame, hide_labels(Y_TRUE)).score(frame[60:], Y_TRUE[60:])
        for m in (tfidf_model, embedding_model)
    ]
    assert scores[0] < 0.65 < 0.9 < scores[1]
    assert [m.columns_["embedded"].item() for m in (tfidf_model, embedding_model)] == [False, True]


def test_fit_paper_preset_uses_named_model(static_model):
    frame = pd.DataFrame({"word": WORDS, "x": np.random.default_rng(0).random(300)})
    model = CoMetClassifier("paper", n_rounds=0, kinds={"word": "text"}, embeddings=static_model)
    assert model.fit(frame, hide_labels(Y_TRUE)).score(frame[60:], Y_TRUE[60:]) > 0.9


def test_embed_texts_missing_directory_names_option(tmp_path):
    with pytest.raises(OSError, match="--embeddings DIRECTORY"):
        Embedder(str(tmp_path / "a" / "missing" / "model")).embed_texts(["text"])


@pytest.fixture(scope="module")
def transformer_model(tmp_path_factory):
    """The directory of a tiny BERT with CLS pooling and a dense layer."""
    bert_directory, path = tmp_path_factory.mktemp("parts"), tmp_path_factory.mktemp("transformer")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer({token: i for i, token in enumerate(tokens)}).save_pretrained(bert_directory)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **sizes)).save_pretrained(
        bert_directory
    )
    first_module = modules.Transformer(str(bert_directory), max_seq_length=MAX_TOKENS)
    model = SentenceTransformer(
        modules=[first_module, modules.Pooling(8, "cls"), modules.Dense(8, 4)]
    )
    model.save(str(path), create_model_card=False)
    return path


@pytest.fixture
def model_copy(transformer_model, tmp_path):
    return shutil.copytree(transformer_model, tmp_path / "copy")


def load_and_embed(name, texts=WORDS[:3]):
    """Embed `texts` with a reloaded encoder, as a new process would."""
    load_encoder.cache_clear()
    return Embedder(str(name)).embed_texts(texts)


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.model_directory` as the model `server.name`, or 503 if it is None.

    server.failures : for each next model request, a status code, "stall" or None for no failure
    server.token : the only token that is accepted; if it is set, the model is private
    """

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        directory, address = self.server.model_directory, self.path.partition("?")[0]
        commit = match[0] if (match := re.search("[0-9a-f]{40}", address)) else COMMIT
        failure = self.server.failures.pop(0) if self.server.failures and address != "/" else None
        if failure == "stall":
            self.rfile.read(1)  # Returns when the client closes the connection.
            return
        if self.headers["Authorization"] != (self.server.token and f"Bearer {self.server.token}"):
            failure = 401
        status, body = failure or (404 if directory else 503), b""
        if directory and self.server.name in address and not failure:
            files = [str(p.relative_to(directory)) for p in directory.rglob("*") if p.is_file()]
            if "/tree/" in address:
                entries = [{"type": "file", "path": f, "size": 1, "oid": commit} for f in files]
                status, body = 200, json.dumps(entries).encode()
            elif (file := address.partition("/resolve/")[2].partition("/")[2]) in files:
                status, body = 200, (directory / file).read_bytes()
        self.send_response(status)
        if status in (401, 404):
            is_known = status == 404 and self.server.name in address
            self.send_header("X-Error-Code", "EntryNotFound" if is_known else "RepoNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


def set_hub_port(port, monkeypatch):
    """Direct all requests of huggingface_hub to `port` on 127.0.0.1."""
    endpoint = f"http://127.0.0.1:{port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    # The libraries cache clients, each with the endpoint from the time of its creation.
    endpoint_property = property(
        lambda _: endpoint, lambda client, address: vars(client).update(endpoint=address)
    )
    monkeypatch.setattr(HfApi, "endpoint", endpoint_property, raising=False)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A local hub server, which answers 503 until it is given a model, and an empty cache."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "home" / "token"))
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.model_directory, server.name, server.requests = None, NAME, []
        server.failures, server.token = [], None
        set_hub_port(server.server_port, monkeypatch)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
    load_encoder.cache_clear()


@pytest.fixture
def disconnect(monkeypatch):
    """Return a function that points the library at a port that refuses connections."""
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        yield lambda: set_hub_port(closed_socket.getsockname()[1], monkeypatch)


@pytest.fixture
def cached_snapshot(transformer_model, tmp_path):
    """The cache directory into which a download would have put `transformer_model`."""
    root = tmp_path / "cache" / f"models--{NAME.replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text(COMMIT)
    return shutil.copytree(transformer_model, root / "snapshots" / COMMIT)


@pytest.mark.parametrize("name", [NAME, "tiny"])
def test_load_encoder_cached_model_sends_no_request(name, cached_snapshot, transformer_model, hub):
    assert_array_equal(load_and_embed(name), load_and_embed(transformer_model))
    assert not hub.requests


@pytest.mark.parametrize("has_modules_file", [True, False])
def test_load_encoder_second_load_sends_no_request(has_modules_file, model_copy, hub):
    if not has_modules_file:
        (model_copy / "modules.json").unlink()
    hub.model_directory = model_copy
    assert_array_equal(load_and_embed(NAME), load_and_embed(model_copy))
    hub.requests.clear()
    assert_array_equal(load_and_embed(NAME), load_and_embed(model_copy))
    assert not hub.requests


@pytest.mark.parametrize(
    "missing_file", ["modules.json", "model.safetensors", "1_Pooling/config.json"]
)
def test_load_encoder_partial_download_raises_and_later_resumes(
    missing_file, cached_snapshot, transformer_model, hub
):
    (cached_snapshot / missing_file).unlink()
    with pytest.raises(OSError, match="The embedding model"):
        load_and_embed(NAME)
    hub.model_directory = transformer_model
    assert_array_equal(load_and_embed(NAME), load_and_embed(transformer_model))


def test_load_encoder_offline_raises_without_retries(disconnect, caplog):
    disconnect()
    with pytest.raises(OSError, match=r"could not be downloaded.*--embeddings DIRECTORY"):
        load_and_embed("someone/else")
    assert "Retrying" not in caplog.text


@pytest.mark.parametrize("name", ["someone/else", "mistyped"])
def test_load_encoder_unknown_name_raises_not_found(name, transformer_model, hub):
    hub.model_directory = transformer_model
    with pytest.raises(OSError, match=rf"{name!r} is not a local directory.*no public model"):
        load_and_embed(name)


@pytest.mark.parametrize("file", ["config.json", "modules.json"])
def test_load_encoder_custom_code_raises_without_running_it(file, model_copy, tmp_path):
    (model_copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    settings = json.loads((model_copy / file).read_text())
    if file == "config.json":
        settings |= {
            "model_type": "custom",
            "auto_map": {"AutoConfig": "custom.A", "AutoModel": "custom.B"},
        }
    else:
        settings[0]["type"] = "custom.A"
    (model_copy / file).write_text(json.dumps(settings))
    with pytest.raises(ValueError, match=r"^[^\n]*needs trust_remote_code[^\n]*$"):
        load_and_embed(model_copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("fraction", [0, 0.5])
@pytest.mark.parametrize(
    "file",
    ["model.safetensors", "2_Dense/model.safetensors", "pytorch_model.bin", "tokenizer.json"],
)
def test_load_encoder_truncated_file_is_named_in_one_line(file, fraction, model_copy, capsys):
    if file == "pytorch_model.bin":
        torch.save(load_file(model_copy / "model.safetensors"), model_copy / file)
        (model_copy / "model.safetensors").unlink()
    content = (model_copy / file).read_bytes()
    (model_copy / file).write_bytes(content[: int(fraction * len(content))])
    capsys.readouterr()
    with pytest.raises(
        OSError, match=rf"^The embedding model .* truncated or corrupt file, {file}\. .*$"
    ):
        load_and_embed(model_copy)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "cause"),
    [("model.safetensors", "no file named model.safetensors"), ("tokenizer.json", "tokenizer's")],
)
def test_load_encoder_missing_file_is_named(file, cause, model_copy):
    (model_copy / file).unlink()
    with pytest.raises(OSError, match=cause):
        load_and_embed(model_copy)


def test_embed_texts_long_text_is_truncated(transformer_model):
    texts = [" ".join(WORDS[:n_words]) for n_words in (MAX_TOKENS // 2, MAX_TOKENS, 300)]
    short, full, long = load_and_embed(transformer_model, texts)
    assert_array_equal(full, long)
    assert (short != full).any()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_embed_texts_caller_torch_settings_are_ignored_and_restored(dtype, transformer_model):
    expected, random_state = load_and_embed(transformer_model), torch.get_rng_state()
    torch.set_default_dtype(dtype)
    try:
        with torch.device("meta"), torch.autocast("cpu"):
            assert_array_equal(load_and_embed(transformer_model), expected, strict=True)
            assert (torch.empty(1).dtype, torch.empty(1).is_meta) == (dtype, True)
            assert torch.is_autocast_enabled("cpu")
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), random_state)


FIRST_LOAD = """
import logging, os, sys, warnings
from comet_torch.models.embeddings.embedder import Embedder
assert "torch" not in sys.modules
import torch

def settings():
    levels = [logging.getLogger(name).level for name in ("", "transformers", "huggingface_hub")]
    return dict(os.environ), list(warnings.filters), levels

logging.getLogger("transformers").setLevel(logging.ERROR)
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
before = settings()
Embedder(sys.argv[1]).embed_texts(["text"])
assert settings() == before

from huggingface_hub.utils import are_progress_bars_disabled
from transformers.utils.logging import is_progress_bar_enabled, set_tqdm_hook
assert is_progress_bar_enabled() and not are_progress_bars_disabled() and not set_tqdm_hook(None)
"""


@pytest.mark.slow
def test_load_encoder_first_import_is_silent_and_restores_settings(cached_snapshot, hub):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TORCHINDUCTOR")}
    command = [sys.executable, "-c", FIRST_LOAD, NAME]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr, hub.requests) == (0, "", [])


@pytest.fixture
def bert_model(model_copy):
    """A model directory with the modules and files of the two default models."""
    module_entries = json.loads((model_copy / "modules.json").read_text())[:2]
    pooling = {"word_embedding_dimension": 8, "pooling_mode_mean_tokens": True}
    (model_copy / "modules.json").write_text(json.dumps(module_entries))
    (model_copy / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    (model_copy / "sentence_bert_config.json").write_text(
        json.dumps({"max_seq_length": MAX_TOKENS})
    )
    return model_copy


def test_bert_encoder_legacy_directory_matches_sentence_transformers(bert_model, transformer_model):
    texts = [" ".join(WORDS[:n_words]) for n_words in (1, 3, 3, 9, 300)]
    expected = SentenceTransformer(str(bert_model), device="cpu").encode(texts)
    assert_allclose(
        BertEncoder(bert_model, torch.float32).encode(texts, lambda n: None), expected, atol=1e-5
    )
    assert isinstance(load_encoder(str(bert_model)), BertEncoder)
    assert not isinstance(load_encoder(str(transformer_model)), BertEncoder)


def test_auto_downloads_once_and_sends_or_stores_no_cell(bert_model, hub, tmp_path):
    hub.model_directory, hub.name = bert_model, ENGLISH_MODEL
    frame = pd.DataFrame(
        {"note": [f"{a} {b} {c} zebracorn" for a, b, c in RNG.choice(WORDS, (300, 3))]}
    )
    assert CoMetClassifier().fit(frame, hide_labels(Y_TRUE)).columns_["embedded"].item()
    [snapshot] = (tmp_path / "cache").glob("*/snapshots/*")
    files = {p.relative_to(snapshot).as_posix() for p in snapshot.rglob("*") if p.is_file()}
    assert files == set(BERT_FILES) and "zebracorn" not in "".join(hub.requests)
    assert not any(b"zebracorn" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    hub.requests.clear()
    load_encoder.cache_clear()
    assert select_embedder("auto", WORDS, False) == (Embedder(ENGLISH_MODEL), [])
    assert not hub.requests


def test_auto_offline_other_language_falls_back_to_english(bert_model, hub, disconnect):
    hub.model_directory, hub.name = bert_model, ENGLISH_MODEL
    load_and_embed(ENGLISH_MODEL)
    disconnect()
    embedder, [note] = select_embedder("auto", ["saya sangat senang"] * 5, False)
    assert embedder.name == ENGLISH_MODEL and "multilingual" in note


def test_auto_offline_warns_and_uses_no_model(hub, disconnect, monkeypatch):
    frame, y_true = make_messages()
    disconnect()
    with pytest.warns(UserWarning, match="could not be downloaded"):
        model = CoMetClassifier(codebook=CLASS_NAMES).fit(frame)
    assert not model.columns_["embedded"].item() and (model.transduction_ == y_true).mean() > 0.8
    set_hub_port(hub.server_port, monkeypatch)
    CoMetClassifier(codebook=CLASS_NAMES, embeddings=None).fit(frame)
    CoMetClassifier().fit(Y_TRUE[:, None], hide_labels(Y_TRUE))
    assert not hub.requests


def test_fit_misleading_class_descriptions_are_ignored(static_model):
    frame, y = pd.DataFrame({"word": WORDS}), hide_labels(Y_TRUE)

    def compute_confidence(codebook):
        model = CoMetClassifier(kinds={"word": "text"}, embeddings=static_model, codebook=codebook)
        return model.fit(frame, y).labels_["confidence"].to_numpy()

    correct_names, swapped_names = (dict(enumerate(names)) for names in (WORDS[:2], WORDS[1::-1]))
    assert_array_equal(compute_confidence(swapped_names), compute_confidence(None))
    assert (compute_confidence(correct_names) != compute_confidence(None)).any()


@pytest.mark.parametrize("name", [ENGLISH_MODEL, NAME])
@pytest.mark.parametrize("failures", [[429, 429], [503, 503], [None, 429, 429], ["stall"]])
def test_download_transient_failure_is_retried(name, failures, bert_model, hub, monkeypatch):
    if "stall" in failures:
        monkeypatch.setattr(hub_client, "_MAX_TIMEOUT_SECONDS", 1)
    hub.model_directory, hub.name, hub.failures = bert_model, name, list(failures)
    assert_array_equal(load_and_embed(name), load_and_embed(bert_model))
    assert not hub.failures


@pytest.mark.parametrize("status", [403, 429, 503])
@pytest.mark.parametrize("success_count", [0, 1, 5])
def test_auto_persistent_http_error_raises_with_status(status, success_count, bert_model, hub):
    hub.model_directory, hub.name, hub.failures = (
        bert_model,
        ENGLISH_MODEL,
        [None] * success_count + [status] * 50,
    )
    with pytest.raises(OSError, match=f"answered HTTP {status}"):
        select_embedder("auto", [], False)


def test_auto_unwritable_cache_raises_with_directory(bert_model, hub, tmp_path):
    hub.model_directory, hub.name = bert_model, ENGLISH_MODEL
    (tmp_path / "cache").touch()  # Unlike permissions, this also stops the root user.
    with pytest.raises(OSError, match=f"cannot write to the cache directory {tmp_path}"):
        select_embedder("auto", WORDS, False)


def test_auto_tls_failure_raises_with_cause(hub, monkeypatch):
    monkeypatch.setattr(
        HubHandler, "handle", lambda handler: handler.wfile.write(b"not a TLS record")
    )
    monkeypatch.setattr(constants, "ENDPOINT", f"https://127.0.0.1:{hub.server_port}")
    with pytest.raises(OSError, match=r"downloaded: .*SSL"):
        select_embedder("auto", WORDS, False)


@pytest.mark.parametrize("name", [ENGLISH_MODEL, NAME])
def test_download_public_model_omits_expired_token(name, bert_model, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "expired")
    hub.model_directory, hub.name = bert_model, name
    assert_array_equal(load_and_embed(name), load_and_embed(bert_model))


def test_download_private_model_sends_token(bert_model, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "valid")
    hub.model_directory, hub.token = bert_model, "valid"
    assert_array_equal(load_and_embed(NAME), load_and_embed(bert_model))


@pytest.mark.parametrize("name", [ENGLISH_MODEL, NAME])
def test_download_huge_etag_timeout_succeeds(name, bert_model, hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    hub.model_directory, hub.name = bert_model, name
    assert_array_equal(load_and_embed(name), load_and_embed(bert_model))


@pytest.mark.parametrize("name", [ENGLISH_MODEL, MULTILINGUAL_MODEL])
def test_default_model_other_cached_commit_is_used_only_offline(
    name, bert_model, hub, tmp_path, disconnect, monkeypatch
):
    repository = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
    shutil.copytree(bert_model, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    disconnect()
    assert_array_equal(load_and_embed(name), load_and_embed(bert_model))
    set_hub_port(hub.server_port, monkeypatch)
    hub.model_directory, hub.name = bert_model, name
    load_and_embed(name)
    assert (repository / "snapshots" / PINNED_REVISIONS[name] / "model.safetensors").is_file()
    assert not any("/main" in path for path in hub.requests)


def test_download_legacy_weights_only_loads(model_copy, hub):
    torch.save(load_file(model_copy / "model.safetensors"), model_copy / "pytorch_model.bin")
    (model_copy / "model.safetensors").unlink()
    hub.model_directory = model_copy
    assert_array_equal(load_and_embed(NAME), load_and_embed(model_copy))


def update_json(path, values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize(
    ("filename", "settings"),
    [
        ("config.json", {}),
        ("sentence_bert_config.json", {"do_lower_case": True}),
        ("tokenizer_config.json", {"do_lower_case": True}),
        (
            "config_sentence_transformers.json",
            {"prompts": {"query": f"{WORDS[-1]} "}, "default_prompt_name": "query"},
        ),
    ],
)
def test_bert_version_6_directory_matches_sentence_transformers(
    filename, settings, model_copy, tmp_path
):
    first = modules.Transformer(
        str(model_copy), max_seq_length=MAX_TOKENS, processor_kwargs={"do_lower_case": False}
    )
    directory = tmp_path / "saved"
    model = SentenceTransformer(modules=[first, modules.Pooling(8, "mean")])
    model.save(str(directory), create_model_card=False)
    update_json(directory / filename, settings)
    texts = [WORDS[0], WORDS[1].upper(), " ".join(WORDS)]
    expected = SentenceTransformer(str(directory), device="cpu").encode(texts)
    assert isinstance(load_encoder(str(directory)), BertEncoder)
    assert_allclose(
        BertEncoder(directory, torch.float32).encode(texts, lambda _: None), expected, atol=1e-5
    )


def test_load_encoder_copied_cache_directory_loads_or_names_broken_link(bert_model, hub, tmp_path):
    hub.model_directory, hub.name = bert_model, ENGLISH_MODEL
    expected = load_and_embed(ENGLISH_MODEL)
    [repository] = (tmp_path / "cache").glob("models--*")
    [snapshot] = repository.glob("snapshots/*")
    assert_array_equal(
        load_and_embed(shutil.copytree(repository, tmp_path / "a", symlinks=True)), expected
    )
    assert_array_equal(load_and_embed(shutil.copytree(snapshot, tmp_path / "b")), expected)
    with pytest.raises(OSError, match=r"broken symbolic link.*cp -rL"):
        load_and_embed(shutil.copytree(snapshot, tmp_path / "c", symlinks=True))


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("./cpoy", "cpoy does not exist"),
        ("a/b/c", "a/b/c does not exist"),
        ("copy/config.json", "is a file"),
        (".", "is not a model directory"),
    ],
)
def test_load_encoder_wrong_path_names_cause(path, cause, model_copy, hub, monkeypatch):
    monkeypatch.chdir(model_copy.parent)
    with pytest.raises(OSError, match=cause):
        load_and_embed(path)
    assert not hub.requests


def test_embedder_without_token_vectors_embeds_texts_but_not_words(monkeypatch):
    class LengthEncoder:
        def encode(self, texts, on_progress):
            return np.array([[len(text), 4.0] for text in texts])

    monkeypatch.setattr(Embedder, "load_encoder", lambda _: LengthEncoder())
    assert_allclose(Embedder("length").embed_texts(["abc"]), [[0.6, 0.8]])
    with pytest.raises(ValueError, match=r"'length' has no tokenizer\.json"):
        Embedder("length").embed_words(["abc"])
