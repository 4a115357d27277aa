"""Select the pretrained model for a table, and embed texts and words with it."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
lazy from tokenizers import Tokenizer

from comet_torch.models.embeddings import hub, loading
from comet_torch.models.embeddings.model_files import TOKENIZER_FILE, build_load_error
from comet_torch.preprocessing.tokenization import count_letters, normalize_text, split_terms
from comet_torch.utils import embedding_names
from comet_torch.utils.embedding_names import ENGLISH_MODEL, MULTILINGUAL_MODEL
from comet_torch.utils.messages import create_progress_bar

_MAX_CACHED_TEXTS = 50_000  # About 80 MB.
_BATCH_SIZE = 4096  # The number of texts whose tokens are in memory together.
# The English model has a token for 63% or more of the frequent words in the English tables of the
# text suite, including food names and programming questions, and for 30% or less in 13 other
# languages.
_MIN_ENGLISH_FRACTION = 0.5
_MIN_WORD_CELLS = 3  # A word in fewer cells is often a name, in any language.
_MIN_WORD_LETTERS = 4  # Shorter words of many languages are English tokens by chance.
_MAX_CELL_CHARACTERS = 300
_NO_MODEL_NOTE = (
    "The pretrained model for text could not be downloaded, so only TF-IDF features were used, "
    "which is less accurate. With a network, it is downloaded once. To run without it, pass "
    "--embeddings none, or embeddings=None."
)
_FALLBACK_NOTE = "The model {} suits this text best, but could not be downloaded. {} was used."

_lock = threading.RLock()  # Threads share the encoders and their caches.
# Each encoder's vectors by text, in memory only. The review page refits on the same cells often.
_vector_caches = defaultdict[loading.TextEncoder, dict[str, np.ndarray]](dict)


@dataclass(frozen=True)
class Embedder:
    """A picklable reference to a pretrained encoder, which is loaded on first use.

    Attributes
    ----------
    name : a sentence-transformers model on the Hugging Face hub, or its directory
    verbose : whether to show a progress bar
    """

    name: str
    verbose: bool = field(default=False, compare=False)

    def load_encoder(self) -> loading.TextEncoder:
        """Return the encoder, which is downloaded and loaded at most once in a process."""
        with _lock:
            return loading.load_encoder(self.name)

    def load_static_encoder(self) -> loading.StaticEncoder:
        """Return the encoder, or raise ValueError if it has no tokenizer and token vectors."""
        if isinstance(encoder := self.load_encoder(), loading.StaticEncoder):
            return encoder
        raise ValueError(f"The embedding model {self.name!r} has no tokenizer.json. Use another.")

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        """Return (n_texts, n_dimensions) unit-length embeddings. Each text is encoded once."""
        with _lock:
            encoder = self.load_encoder()
            if len(cache := _vector_caches[encoder]) > _MAX_CACHED_TEXTS:
                cache.clear()
            new_texts = sorted((t for t in dict.fromkeys(texts) if t not in cache), key=len)
            is_visible = self.verbose and bool(new_texts)
            with create_progress_bar("reading text", len(new_texts), "cell", is_visible) as bar:
                for batch in batched(new_texts, _BATCH_SIZE, strict=False):
                    vectors = normalize(encoder.encode(list(batch), bar.update))
                    cache.update(zip(batch, vectors, strict=True))
            return np.stack([cache[text] for text in texts])

    def embed_words(self, words: list[str]) -> np.ndarray:
        """Return (n_words, n_dimensions) static embeddings: the sum of each word's token vectors.

        This is only a table lookup, and measured as accurate as running the model on each token.
        """
        encoder = self.load_static_encoder()
        word_ids = [encoder.tokenizer.encode(word, add_special_tokens=False).ids for word in words]
        token_ids, indices = np.unique([i for ids in word_ids for i in ids], return_inverse=True)
        ones, offsets = np.ones(len(indices), np.float32), np.cumsum([0, *map(len, word_ids)])
        counts = sparse.csr_array((ones, indices, offsets), (len(words), len(token_ids)))
        return counts @ encoder.token_vectors[token_ids.astype(int)]


def select_embedder(
    embeddings: str, cells: Iterable[str], verbose: bool
) -> tuple[Embedder | None, list[str]]:
    """Return the embedder for the option `embeddings`, or None, and notes for the user.

    "auto" selects by the language of `cells`. Offline, it falls back to the English model and then
    to none. A model that the user named has no fallback.
    """
    if embeddings == embedding_names.NO_EMBEDDINGS:
        return None, []
    if embeddings != embedding_names.AUTO_EMBEDDINGS:
        return Embedder(embeddings, verbose), []
    try:
        is_english = compute_english_fraction(cells) >= _MIN_ENGLISH_FRACTION
    except hub.HubUnreachableError:
        return None, [_NO_MODEL_NOTE]
    names = [ENGLISH_MODEL] if is_english else [MULTILINGUAL_MODEL, ENGLISH_MODEL]
    for name in names:
        with suppress(hub.HubUnreachableError):
            (embedder := Embedder(name, verbose)).load_encoder()
            return embedder, [] if name == names[0] else [_FALLBACK_NOTE.format(names[0], name)]
    return None, [_NO_MODEL_NOTE]


def compute_english_fraction(cells: Iterable[str]) -> float:
    """Return the fraction of word occurrences that are single tokens of the English model."""
    with loading.preserve_process_settings():
        directory = hub.get_default_model(ENGLISH_MODEL, [TOKENIZER_FILE])
    try:
        tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
    except Exception as error:
        raise build_load_error(ENGLISH_MODEL, directory, error) from error
    term_sets = (set(split_terms(normalize_text(cell[:_MAX_CELL_CHARACTERS]))) for cell in cells)
    counts = Counter(term for terms in term_sets for term in terms)
    words = [t for t in counts if count_letters(t) >= (_MIN_WORD_LETTERS if t.isascii() else 1)]
    words = [word for word in words if counts[word] >= _MIN_WORD_CELLS] or words
    english = [word for word in words if word.isascii() and tokenizer.token_to_id(word) is not None]
    return sum(counts[w] for w in english) / sum(counts[w] for w in words) if words else 1.0
