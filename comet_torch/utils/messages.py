"""Output for the user: formatted lists and summaries, warnings, and progress bars.

Internal functions return *notes* for the user as strings. Only a public entry point, such as `fit`,
turns them into warnings.
"""

import os
import textwrap
import warnings
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

MAX_LISTED_ITEMS = 12
_SUMMARY_WIDTH, _HEADING_WIDTH = 100, 12
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"

#: A heading and its text.
type SummaryLine = tuple[str, str]


def format_count(count: int, noun: str) -> str:
    """Return `count` and the singular or plural of `noun`, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[str], max_items: int = MAX_LISTED_ITEMS) -> str:
    """Return the first `max_items` items joined by commas, and the number of remaining ones."""
    items = list(items)
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(items[:max_items]) + suffix


def format_summary_lines(lines: Iterable[SummaryLine], output_paths: Iterable[str]) -> str:
    """Return each heading with its wrapped text, and then each of `output_paths` unwrapped."""
    wrapper = textwrap.TextWrapper(_SUMMARY_WIDTH, break_long_words=False, break_on_hyphens=False)
    wrapper.subsequent_indent, paragraphs = " " * _HEADING_WIDTH, list[str]()
    for heading, text in lines:
        wrapper.initial_indent = heading.ljust(_HEADING_WIDTH)
        printable_text = "".join(char if char.isprintable() else " " for char in text)
        paragraphs.append(wrapper.fill(printable_text))
    return "\n".join(paragraphs + ["Wrote".ljust(_HEADING_WIDTH) + path for path in output_paths])


def emit_warnings(notes: Iterable[str]) -> None:
    """Issue each note as a UserWarning that points to the first caller outside this package."""
    for note in notes:
        warnings.warn(note, skip_file_prefixes=(_PACKAGE_PREFIX,))


class ProgressBar(tqdm):
    """A tqdm bar without the monitor thread, which even a disabled bar would leave running."""

    monitor_interval = 0


def create_progress_bar(description: str, total: int, unit: str, is_visible: bool) -> tqdm:
    """Return a progress bar that is cleared when it closes."""
    return ProgressBar(
        desc=description, total=total, unit=unit, disable=not is_visible, leave=False
    )
