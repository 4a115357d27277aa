"""The user's options for parsing columns, and the error that asks for one of them.

The command line imports this module at startup, so it uses only the standard library.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

COLUMN_KINDS = ("number", "date", "nominal", "text", "id")
DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("month-first", "day-first")


@dataclass(frozen=True)
class ColumnRules:
    """Options that override type inference. Except for `utc`, they are `CoMetClassifier`'s.

    Attributes
    ----------
    kinds : one of `COLUMN_KINDS` for each declared column name
    decimal, dates : one of `DECIMAL_MARKS` and of `DATE_ORDERS`, or None to infer it
    case_sensitive : whether nominal values that differ only in case are different categories
    utc : whether zoned timestamps are converted to UTC instead of keeping their local time. Row
        hashes and saved models of format version 2 require that
    """

    kinds: Mapping[Any, str] = field(default_factory=dict)
    decimal: str | None = None
    dates: str | None = None
    case_sensitive: bool = False
    utc: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.kinds, Mapping):
            raise ValueError(f"kinds must be a dict from column to kind, not {self.kinds!r}.")
        for column, kind in self.kinds.items():
            _check_option(f"The kind of {column!r}", kind, COLUMN_KINDS)
        _check_option("decimal", self.decimal or DECIMAL_MARKS[0], DECIMAL_MARKS)
        _check_option("dates", self.dates or DATE_ORDERS[0], DATE_ORDERS)

    def to_parameters(self) -> dict[str, Any]:
        """Return the keyword arguments of `CoMetClassifier` that hold these rules."""
        conventions = {"decimal": self.decimal, "dates": self.dates}
        return {"kinds": dict(self.kinds), "case_sensitive": self.case_sensitive, **conventions}


def _check_option(name: str, value: str, allowed: tuple[str, ...]) -> None:
    """Raise ValueError unless `value` is in `allowed`."""
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")


class AmbiguityError(ValueError):
    """The table has several valid interpretations, and the user must select one.

    `choices` holds (option name, value) pairs, which are formatted as keyword arguments or flags.
    """

    def __init__(self, description: str, choices: list[tuple[str, str]]) -> None:
        super().__init__(description, choices)
        self.description, self.choices = description, choices

    def __str__(self) -> str:
        keywords = (
            f"unlabeled=None if {value!r} is a class" if name == "class" else f"{name}={value!r}"
            for name, value in self.choices
        )
        return f"{self.description}; pass {' or '.join(keywords)}"

    def format_cli_message(self) -> str:
        """Return the message with command-line flags instead of keyword arguments."""
        flags = (f"--{name} {value}" for name, value in self.choices)
        return f"{self.description}; pass {' or '.join(flags)}"
