"""The options for reading a file, and the comet_options cell that stores them for the next run."""

import codecs
import json
import os
import re
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import parse_qs, urlencode

from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS, NO_EMBEDDINGS
lazy from comet_torch.preprocessing.codebook import Codebook

#: A comet_options cell: plain ASCII that needs no quoting, and that no spreadsheet reinterprets.
#: With `literal_quotes` it ends in a quotation mark, so a program that quotes properly encloses it.
OPTIONS_CELL_PATTERN = r'options\?([\w%=&.+~-]+)"?'
_MAX_ENCODED_CODEBOOK_LENGTH = 30_000  # A spreadsheet cell holds 32,767 characters.
_MAX_DECODED_CODEBOOK_BYTES = 2_000_000


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. Each field is the command-line option of that name.

    Attributes
    ----------
    ignore : columns that are not used as features
    kinds : by column name, "number", "date", "nominal", "text" or "id"
    unlabeled : target values that mean no label
    classes : target values that are classes, although they look like missing values
    codebook : a file of classes, or any value of the estimator's `codebook`
    embeddings : as for the estimator; by default the previous run's choice, or else "auto"
    forget_options : ignore the options of the run that wrote the file
    """

    ignore: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    unlabeled: Sequence[str] = ()
    classes: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None
    case_sensitive: bool = False
    sheet: str | None = None
    encoding: str | None = None
    literal_quotes: bool = False
    codebook: Any = None
    embeddings: str | os.PathLike | None = ""
    forget_options: bool = False

    def __post_init__(self) -> None:
        for name in ("ignore", "unlabeled", "classes"):
            values = getattr(self, name)
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise ValueError(f"{name} must be a list, such as [{values!r}]")
            object.__setattr__(self, name, tuple(dict.fromkeys(map(str, values))))
        embeddings = NO_EMBEDDINGS if self.embeddings is None else os.fspath(self.embeddings)
        object.__setattr__(self, "embeddings", embeddings)
        ColumnRules(self.kinds, self.decimal, self.dates)  # Validates these three.
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(f"{error}; name one such as utf-8 or cp1252") from error

    def to_flags(self) -> list[tuple[str, str]]:
        """Return the options that the next run keeps, as pairs of a flag's name and its value."""
        optional = {"decimal": self.decimal, "dates": self.dates, "encoding": self.encoding}
        if self.embeddings != AUTO_EMBEDDINGS:
            optional["embeddings"] = str(self.embeddings)
        switches = {"case-sensitive": self.case_sensitive, "literal-quotes": self.literal_quotes}
        return [
            *(("ignore", name) for name in self.ignore),
            *(("kind", f"{name}={kind}") for name, kind in self.kinds.items()),
            *(("unlabeled", value) for value in self.unlabeled),
            *(("class", value) for value in self.classes),
            *((flag, value) for flag, value in optional.items() if value),
            *((flag, "") for flag, is_set in switches.items() if is_set),
        ]

    def to_cell(self) -> str | None:
        """Return the text of the comet_options cell, or None if there is nothing to store."""
        flags = self.to_flags()
        if self.codebook:
            flags.append(("codebook", encode_codebook(self.codebook)))
        suffix = '"' if self.literal_quotes else ""
        return f"options?{urlencode(flags)}{suffix}" if flags else None

    @classmethod
    def from_cell(cls, cell: str, with_codebook: bool = True) -> Self:
        """Return the options in a comet_options `cell`, or the defaults if it has other text."""
        match = re.fullmatch(OPTIONS_CELL_PATTERN, cell)
        flags = parse_qs(match[1] if match else "", keep_blank_values=True)
        last_values = {flag: values[-1] for flag, values in flags.items()}
        has_codebook = with_codebook and "codebook" in flags
        return cls(
            ignore=flags.get("ignore", ()),
            kinds=dict(value.rpartition("=")[::2] for value in flags.get("kind", ())),
            unlabeled=flags.get("unlabeled", ()),
            classes=flags.get("class", ()),
            decimal=last_values.get("decimal"),
            dates=last_values.get("dates"),
            encoding=last_values.get("encoding"),
            case_sensitive="case-sensitive" in flags,
            literal_quotes="literal-quotes" in flags,
            codebook=decode_codebook(last_values["codebook"]) if has_codebook else None,
            embeddings=last_values.get("embeddings", ""),
        )

    def select_shared_options(self) -> ReadOptions:
        """Return the options that apply to other files too: those for labels and values."""
        label_options = ("unlabeled", "classes", "codebook")
        value_options = ("decimal", "dates", "case_sensitive", "encoding")
        return ReadOptions(**{name: getattr(self, name) for name in label_options + value_options})

    def merge_previous(self, previous: ReadOptions) -> Self:
        """Return these options plus the column and label options of `previous`. These win."""
        return replace(
            self,
            ignore=[*(name for name in previous.ignore if name not in self.kinds), *self.ignore],
            kinds={**previous.kinds, **self.kinds},
            unlabeled=[*(v for v in previous.unlabeled if v not in self.classes), *self.unlabeled],
            classes=[*(v for v in previous.classes if v not in self.unlabeled), *self.classes],
            decimal=self.decimal or previous.decimal,
            dates=self.dates or previous.dates,
            case_sensitive=self.case_sensitive or previous.case_sensitive,
            codebook=self.codebook or previous.codebook,
            embeddings=self.embeddings or previous.embeddings,
        )


def encode_codebook(codebook: Codebook) -> str:
    """Return `codebook` as compressed JSON in URL-safe base64, for the comet_options cell."""
    content = json.dumps(codebook.to_rows(), ensure_ascii=False).encode()
    if len(encoded := urlsafe_b64encode(zlib.compress(content))) > _MAX_ENCODED_CODEBOOK_LENGTH:
        raise ValueError(
            "the codebook is too long to be kept in the output; shorten each description to a "
            "sentence or two"
        )
    return encoded.decode().rstrip("=")


def decode_codebook(text: str) -> Codebook:
    """Return the codebook that `encode_codebook` turned into `text`."""
    try:
        compressed = urlsafe_b64decode(text + "==")
        content = zlib.decompressobj().decompress(compressed, _MAX_DECODED_CODEBOOK_BYTES)
        return Codebook.from_rows(json.loads(content))
    except (ValueError, TypeError, zlib.error) as error:
        raise ValueError(
            "the codebook in comet_options is damaged; pass --forget-options, and --codebook again"
        ) from error
