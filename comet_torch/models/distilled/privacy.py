"""Keep a table's cells out of a saved model: hash its terms, and aggregate its numbers.

Identifiers, such as addresses and long numbers, are removed however many rows have them.
"""

import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self

import numpy as np

from comet_torch.preprocessing.parsing import ValueFormat

_SALT_BYTES = blake2b.SALT_SIZE
_CACHED_TERM_COUNT = 2**17  # At most about 20 MB. Hashing a term costs more than finding it.
_HASH_BYTES = 8  # A million terms collide with a probability of 3e-8.

_MIN_GROUP_SIZE = 10  # The fewest cells that a stored number may describe.
_MAX_GROUP_COUNT = 200  # A long column has larger groups, so that their values are far apart.
_ISOLATED_VALUE_DIGITS = 3  # Significant digits of a value that has no neighbor.
_MAX_UNIT_LENGTH = 4  # As in km/h.
_ADDRESS = re.compile(
    r"""
    (?<!\S) \S*? (?: @\w | :// | \bwww\. ) \S*     # e-mail address, user name or URL
    | \b \d{1,3} (?: \.\d{1,3} ){3} \b             # IPv4 address
    | \b [\da-f]{1,4} (?: ::? [\da-f]{1,4} ){3,7}  # IPv6 or MAC address
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONG_NUMBER = re.compile(r"(?<!\w)\w*?\d(?:[\s().,/+-]{0,2}\d){5,}\w*")  # Six or more digits.
_AMOUNT = r"(?:[1-9]\d{0,2}(?:[.,]\d{3}){1,2}|[1-9]\d{0,5}|0)(?:[.,]\d\d?)?"
#: Categories such as "541511", "2019/2020" or "$100,000 - $149,999" have many digits too.
_CODE_OR_RANGE = re.compile(rf"\D*{_AMOUNT}(?:\s*[^\d\s.,]\D*{_AMOUNT})?\D*")


@dataclass(frozen=True, eq=False)
class HashedTerms:
    """An ordered set of strings that supports only lookup. `hashes` is (n_terms,) uint64."""

    salt: bytes
    hashes: np.ndarray

    @classmethod
    def from_terms(cls, terms: Iterable[str] = ()) -> Self:
        """Hash `terms` with a new random salt."""
        salt = secrets.token_bytes(_SALT_BYTES)
        return cls(salt, np.fromiter(map(_create_hash_function(salt), terms), np.uint64))

    def __len__(self) -> int:
        return len(self.hashes)

    def __reduce__(self) -> tuple[type, tuple[bytes, np.ndarray]]:
        """Pickle without the cache of `look_up`, which holds terms in plaintext."""
        return type(self), (self.salt, self.hashes)

    @cached_property
    def look_up(self) -> Callable[[str], int]:
        """A function from a term to its index plus 1, or to 0 if it is absent."""
        return _TermCache(self).__getitem__

    def get_index(self, term: str) -> int | None:
        """Return the index of `term`, or None if it is absent."""
        return number - 1 if (number := self.look_up(term)) else None

    def take(self, indices: np.ndarray) -> Self:
        """Return the terms at `indices`, with the same salt."""
        return type(self)(self.salt, self.hashes[indices])


class _TermCache(dict[str, int]):
    """The results of `HashedTerms.look_up`. A hit takes half the time of one in `lru_cache`."""

    def __init__(self, terms: HashedTerms) -> None:
        self._hash_term = _create_hash_function(terms.salt)
        hashes = terms.hashes.tolist()
        self._numbers = {term_hash: number for number, term_hash in enumerate(hashes, 1)}

    def __missing__(self, term: str) -> int:
        if len(self) >= _CACHED_TERM_COUNT:
            self.clear()
        number = self[term] = self._numbers.get(self._hash_term(term), 0)
        return number


def _create_hash_function(salt: bytes) -> Callable[[str], int]:
    """Return a function from a term to its 64-bit BLAKE2b hash under `salt`."""
    # Copying is faster than creating.
    copy_hasher = blake2b(digest_size=_HASH_BYTES, salt=salt).copy

    def hash_term(term: str) -> int:
        hasher = copy_hasher()
        hasher.update(term.encode("utf-8", "surrogatepass"))
        return int.from_bytes(hasher.digest())

    return hash_term


def has_identifier(category: str) -> bool:
    """Return whether `category` contains an address or a long number."""
    has_long_number = _LONG_NUMBER.search(category) and not _CODE_OR_RANGE.fullmatch(category)
    return bool(has_long_number or _ADDRESS.search(category))


def remove_identifiers(text: str) -> str:
    """Replace each address and long number in `text` with a space."""
    return _LONG_NUMBER.sub(" ", _ADDRESS.sub(" ", text))


def remove_free_text_unit(value_format: ValueFormat) -> ValueFormat:
    """Drop a unit that belongs to no known family and may be any word, as in "12 Highfield"."""
    is_free_text = len(value_format.units) == 1 and len(*value_format.units) > _MAX_UNIT_LENGTH
    return replace(value_format, units={}) if is_free_text else value_format


def aggregate_values(values: np.ndarray) -> np.ndarray:
    """Return a sorted copy of `values` in which every value represents at least 10 cells.

    This is microaggregation: the rare values are split into groups of neighbors, and each is
    replaced by its group's trimmed mean. `values` must be sorted and have no NaN. Rare values
    that are too few for a group are dropped.
    """
    group_size = max(_MIN_GROUP_SIZE, len(values) // _MAX_GROUP_COUNT)
    counts = np.unique(values, return_counts=True)[1]
    frequent_mask = np.repeat(counts >= group_size, counts)
    parts = [values[frequent_mask]]
    if group_count := (~frequent_mask).sum() // group_size:
        # An outlier would dominate an untrimmed mean, and could be read from it.
        groups = np.array_split(values[~frequent_mask], group_count)
        parts += [np.full(len(group), group[1:-1].mean()) for group in groups]
    distinct, counts = np.unique(np.concatenate(parts), return_counts=True)
    return np.repeat(_round_to_gaps(distinct), counts)


def _round_to_gaps(distinct: np.ndarray) -> np.ndarray:
    """Round sorted `distinct` values to the fewest digits that keep them well apart.

    A value that many rows repeat may still be one person's, such as an account number.
    """
    if len(distinct) < 2:
        return np.array([float(f"{value:.{_ISOLATED_VALUE_DIGITS}g}") for value in distinct])
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    decimals = -np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:])) - np.log10(2)).astype(int)
    return np.array(list(map(round, distinct.tolist(), decimals.tolist(), strict=True)))
