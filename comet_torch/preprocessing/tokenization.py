"""Normalize and tokenize text in any script.

Python's `\\w` excludes vowel signs and other combining marks, and *unspaced* scripts such as Thai
put no spaces between words. So neither `\\w+` nor `str.split` finds the words of every script.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

# Unicode blocks: Thai and Lao, Tibetan, Myanmar, Khmer; then kana and the Chinese characters.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff"
    "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
_LETTERS_PER_WORD = 2  # An approximation for unspaced scripts, not counting combining marks.
# Unicode has combining marks only in its first two planes, and among the variation selectors.
_MARK_RANGES = (range(0x300, 0x20000), range(0xE0100, 0xE01F0))
# The soft hyphen, joiners and direction marks, which writers use inconsistently.
_INVISIBLE = re.compile("[\xad\u061c\u200c-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# Hebrew points, and Arabic short vowels and tatweel, which most texts omit.
_OPTIONAL_MARKS = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]")
_ASCII_TERM = re.compile(r"\w+|\S")


@dataclass(frozen=True)
class WhitespaceTokenCounts:
    """Texts as counts of their whitespace-separated tokens.

    Tokens repeat, so later steps process each unique token once and multiply by `counts`.

    Attributes
    ----------
    counts : (n_texts, n_tokens), with one stored entry for each occurrence
    tokens : the unique normalized tokens
    """

    counts: sparse.csr_array
    tokens: list[str]

    @classmethod
    def from_texts(cls, texts: list[str]) -> WhitespaceTokenCounts:
        """Normalize `texts`, split them at whitespace, and count the tokens."""
        lists = pc.utf8_split_whitespace(pa.array(map(normalize_text, texts), pa.large_string()))
        encoded = lists.flatten().dictionary_encode()
        ones, tokens = np.ones(len(encoded), np.float32), encoded.dictionary.to_pylist()
        csr_arrays = ones, encoded.indices.to_numpy(), lists.offsets.to_numpy()
        return cls(sparse.csr_array(csr_arrays, (len(texts), len(tokens))), tokens)


@cache
def _compile_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return patterns for a letter with its marks, and for (unspaced letters)|(word or symbol)."""
    characters = map(chr, chain(*_MARK_RANGES))
    marks = "".join(c for c in characters if unicodedata.category(c).startswith("M"))
    spaced = rf"[^\W{_UNSPACED}]"
    mark = rf"(?:(?![\0-\xff])[{marks}])"  # The lookahead skips the slow class for Latin-1 text.
    term = rf"((?:(?=\w)[{_UNSPACED}]{mark}*)+)|({spaced}(?:{spaced}+|{mark})*|\S)"
    return re.compile(rf"[^\W\d_]{mark}*"), re.compile(term)


def normalize_text(text: str) -> str:
    """Return `text` in lowercase and in Unicode form NFC, without invisible characters."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text.replace("\u200b", " ")))
    return text.lower()


def split_terms(text: str) -> list[str]:
    """Return the words and symbols of `text`, and the letter 1-3-grams of unspaced scripts."""
    if text.isascii():
        return _ASCII_TERM.findall(text)
    letter_pattern, term_pattern = _compile_patterns()
    terms: list[str] = []
    for unspaced_text, word in term_pattern.findall(text):
        if word:
            terms += dict.fromkeys([word, _OPTIONAL_MARKS.sub("", word) or word])
            continue
        letters = letter_pattern.findall(unspaced_text) or [unspaced_text]
        for size in (1, 2, 3):
            terms += ("".join(letters[i : i + size]) for i in range(len(letters) - size + 1))
    return terms


def count_letters(text: str) -> int:
    """Return the number of letters and combining marks. A vowel sign stands for a letter."""
    return sum(unicodedata.category(character)[0] in "LM" for character in text)


def count_unspaced_words(text: str) -> int:
    """Return the approximate number of words that are written in unspaced scripts."""
    if text.isascii():
        return 0
    return len(re.findall(rf"(?=[^\W\d])[{_UNSPACED}]", text)) // _LETTERS_PER_WORD


def count_words(text: str) -> int:
    """Return the number of words that contain a letter, which excludes numbers and symbols."""
    return sum(max(1, count_unspaced_words(word)) for word in text.split() if count_letters(word))


def is_emoji_text(text: str) -> bool:
    """Return whether `text` has an emoji or a similar symbol, and no letter or digit."""
    return not any(map(str.isalnum, text)) and any(map(_is_emoji, text))


def append_emoji_names(text: str) -> str:
    """Append each distinct emoji's Unicode name. Most tokenizers have no tokens for emoji."""
    names = (unicodedata.name(symbol).lower() for symbol in dict.fromkeys(filter(_is_emoji, text)))
    return " ".join([text, *names])


def _is_emoji(character: str) -> bool:
    return unicodedata.category(character) == "So"
