"""Vectorized parsers for numbers, booleans, dates and durations that are written as text.

A number may have either decimal mark, grouped digits, a sign, a currency and a unit. For dates and
durations, regular expressions select the valid cells, and pandas converts them.
"""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.preprocessing import cells
from comet_torch.preprocessing.cells import DASHES, keep_where, match_pattern, replace_patterns

#: The value of 1.234 or 1,234 depends on the decimal mark.
AMBIGUOUS_NUMBER_PATTERN = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
#: The start of any number: no letter precedes the first digit, except for a currency code.
NUMBER_PATTERN = r"^(?:[A-Z]{1,3})?[^A-Za-z]*[\d\x{ff10}-\x{ff19}]"
#: In a numeric column these are missing values, and are not reported as parse failures.
MISSING_NUMBERS = (*DASHES, ".", "inf", "+inf", "-inf", "infinity", "-infinity")

#: The digit group separator for each decimal mark, which is also the other decimal mark.
_OTHER_MARK = frozendict({".": ",", ",": "."})
_LETTER = r"A-Za-z\x{80}-\x{ffff}"  # A class of all Unicode letters takes milliseconds to compile.
_UNIT = rf"\s*(?P<unit>[{_LETTER}%][{_LETTER}/]*[23]?)\.?$"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|\b(?:USD|EUR|GBP|CHF|CAD|AUD|JPY|INR)\b"
_NUMBER_REPLACEMENTS = [
    (r"[\x{2212}\x{2013}]", "-"),
    # A leading non-ASCII letter is accepted as a currency sign from another code page.
    (rf"\s*(?:{_CURRENCY})\s*|^[^\x00-\x7f] ?", ""),
    (r"^\((.+)\)$|^(.+)-$", r"-\1\2"),
    (r"[ '\x{2019}](\d{3})", r"\1"),
]
MAGNITUDES = frozendict(
    dict.fromkeys(["k", "thousand", "tsd"], 1e3)
    | dict.fromkeys(["m", "mm", "mn", "mio", "million"], 1e6)
    | dict.fromkeys(["b", "bn", "mrd", "billion"], 1e9)
    | dict.fromkeys(["t", "tn", "trillion"], 1e12)
    | {"%": 0.01}
)
_DAYS_PER_UNIT = frozendict(day=1, week=7, month=30.44, year=365.25)
#: The units that one column may mix, each with its conversion factor within the family.
_UNIT_FAMILIES = [
    {"mm": 1e-3, "cm": 1e-2, "km": 1e3, "m": 1},
    {"mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6, "oz": 28.3495, "lb": 453.592, "lbs": 453.592},
    {"ml": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1},
    {"b": 1, "bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12},
    {unit + suffix: days for unit, days in _DAYS_PER_UNIT.items() for suffix in ("", "s")},
]
UNITS = frozenset(unit for family in _UNIT_FAMILIES for unit in family)
# The fraction of the cells with a unit that must be in one family. Below it, 12B is a code such as
# a seat number, and not 12 billion.
_MIN_FAMILY_FRACTION = 0.9

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# This excludes version numbers such as 1.2.10.
_YEAR_LAST = r"^(?:\d\d?[/-]\d\d?[/-](?:\d\d)?|\d\d\.\d\d\.|\d\d?\.\d\d?\.\d\d)\d\d(?:$|,? )"
DATE_PATTERN = (
    rf"(?i){_YEAR_LAST}|^\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:$|[ T])|^(?:19|20)\d\d-(?:0\d|1[012])$"
    rf"|^(?:[a-z]+,? )?(?:\d\d?\w*\.?[ -]{_MONTH},?[ -]\d\d|{_MONTH} (?:\d\d?\w*,? )?\d{{4}})"
)
_DATE_REPLACEMENTS = [
    (r"^(\d+)[/.](\d+)[/.](\d+),?", r"\1-\2-\3"),
    (r"^(\d\d?-\d\d?-)([0-5]\d)\b", r"\120\2"),
    (r"^(\d\d?-\d\d?-)([6-9]\d)\b", r"\119\2"),
    (r"(:\d\d\.\d{6})\d+", r"\1"),  # At nanosecond resolution, distant years overflow in pandas.
]
_OVER_12, _UP_TO_12 = r"(1[3-9]|[23]\d)", r"(0?\d|1[012])"
#: For each date order, the pattern of the dates that are valid only in it, and their ISO format.
_UNAMBIGUOUS_DATES = {
    "day-first": (rf"^{_OVER_12}[-/.]{_UP_TO_12}[-/.](\d{{2,4}})\b", r"\3-\2-\1"),
    "month-first": (rf"^{_UP_TO_12}[-/.]{_OVER_12}[-/.](\d{{2,4}})\b", r"\3-\1-\2"),
}
_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_TIME = rf"{_CLOCK}(?: ?[ap]m)?"
_ZONE = r" ?(?:Z|UTC|GMT|(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?)(?: \(.*\)|\[.*\])?"
ZONED_TIME_PATTERN = rf"(?i){_TIME}{_ZONE}$"
_SPAN = r"\d+(?:\.\d+)? ?(?:w|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?|ms)"
DURATION_PATTERN = rf"(?i)^(?:-?(?:{_SPAN},? ?)+(?:\+?{_CLOCK})?|-?{_TIME}|P(?:T?[\d.]+[WDHMS])+)$"
_DURATION_REPLACEMENTS = [
    (r"(?i)^(\d+:\d\d)( ?[ap]m)?$", r"\1:00\2"),
    (r"(?i)^12(:.*[ap]m)$", r"0\1"),
    (r"(?i) ?am$", ""),
    (r"(?i)^(.*?) ?pm$", r"12h \1"),
    (r"(?i)(hr|min|sec)s\b", r"\1"),
    (r"(?i)(\d ?)w(?:eeks?)?", r"\1W"),
    (r"(?i)(\d ?)d(?:ays?)?", r"\1D"),
    (r"(\d ?)(?:H|Hr)( |$)", r"\1h\2"),
]


def _match_decimal_mark(numbers: pa.Array, decimal: str) -> np.ndarray:
    """Return a mask of the unitless `numbers` that are valid with the decimal mark `decimal`."""
    group = _OTHER_MARK[decimal]
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    pattern = rf"^[+-]?(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?$"
    return match_pattern(numbers, pattern)


def _split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each cell's number without currency and unit, and its lowercase unit or null."""
    if match_pattern(text, r"^-?[\d.,]+$").all():
        return text, pa.nulls(len(text), pa.string())
    text = replace_patterns(pc.utf8_normalize(text, "NFKC"), _NUMBER_REPLACEMENTS)
    units = pc.utf8_lower(pc.extract_regex(text, r"\d" + _UNIT).flatten()[0])
    return pc.replace_substring_regex(text, r"(\d)" + _UNIT, r"\1"), units


def infer_unit_factors(text: pa.Array) -> Mapping[str, float]:
    """Return the units that a numeric column accepts, each with its factor to a common unit."""
    counts = Counter(_split_units(text)[1].to_pylist())
    n_unitless = counts.pop(None, 0)
    if not counts:
        return MAGNITUDES
    [(main_unit, _)] = counts.most_common(1)
    # Beside unitless numbers, a single letter is a magnitude (5k) or a part of a code (1a).
    is_letter_suffix = bool(n_unitless) and len(main_unit) == 1
    families = [MAGNITUDES, *_UNIT_FAMILIES] if is_letter_suffix else [*_UNIT_FAMILIES, MAGNITUDES]
    for family in families:
        family_count = sum(counts[unit] for unit in family)
        if main_unit in family and family_count >= _MIN_FAMILY_FRACTION * counts.total():
            base_factor = 1 if family is MAGNITUDES else family[main_unit]
            return {unit: factor / base_factor for unit, factor in family.items()}
    return {} if is_letter_suffix else {main_unit: 1.0}


def list_units(text: pa.Array) -> set[str]:
    """Return every unit that follows a number in `text`, in lowercase."""
    return set(_split_units(text)[1].drop_null().unique().to_pylist())


def detect_decimal_marks(text: pa.Array) -> set[str]:
    """Return each decimal mark for which some cell is a valid number only with that mark."""
    numbers = _split_units(text.filter(match_pattern(text, "[.,]")).unique())[0]
    masks = {mark: _match_decimal_mark(numbers, mark) for mark in _OTHER_MARK}
    return {mark for mark, other in _OTHER_MARK.items() if (masks[mark] & ~masks[other]).any()}


def parse_numbers(text: pa.Array, decimal: str, units: Mapping[str, float]) -> np.ndarray:
    """Return the cells as float64, multiplied by their factor in `units`, or NaN if invalid.

    A cell that is valid only with the other decimal mark is parsed with that mark.
    """
    plain_mask = match_pattern(text, rf"^-?\d+(?:[{decimal}]\d+)?$")
    point_text = text if decimal == "." else pc.replace_substring(text, ",", ".")
    digits = keep_where(plain_mask, point_text)
    factors = np.ones(len(text))
    if (formatted_mask := cells.get_filled_mask(text) & ~plain_mask).any():
        numbers, suffixes = _split_units(text.filter(formatted_mask))
        digits = pc.replace_with_mask(digits, formatted_mask, _normalize_numbers(numbers, decimal))
        unit_indices = pc.index_in(suffixes, pa.array([None, *units], pa.string()))
        factors[formatted_mask] = pa.array([1.0, *units.values()]).take(unit_indices)
    values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False) * factors
    return np.where(np.isfinite(values), values + 0.0, np.nan)  # Adding zero turns -0 into 0.


def _normalize_numbers(numbers: pa.Array, decimal: str) -> pa.Array:
    """Return unitless `numbers` with a decimal point and no digit groups, or null if invalid."""
    candidates = []
    for mark in (decimal, _OTHER_MARK[decimal]):
        ungrouped = pc.replace_substring(numbers, _OTHER_MARK[mark], "")
        candidates.append(keep_where(_match_decimal_mark(numbers, mark), ungrouped))
    return pc.replace_substring(pc.coalesce(*candidates), ",", ".")


def parse_booleans(text: pa.Array) -> np.ndarray:
    """Return 1 for "true" and 0 for "false" in any case, as `pandas.read_csv` does, else NaN."""
    values = pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"]))
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def detect_date_orders(text: pa.Array) -> set[str]:
    """Return each order of day and month for which some cell is a valid date only in that order."""
    patterns = _UNAMBIGUOUS_DATES.items()
    return {order for order, (pattern, _) in patterns if match_pattern(text, pattern).any()}


def parse_dates(text: pa.Array, order: str, pattern: str, utc: bool = False) -> np.ndarray:
    """Return the cells as datetime64[us], with NaT if invalid or not matching `pattern`.

    `order` resolves ambiguous dates. A zoned timestamp keeps its local time, or with `utc` is
    converted to UTC.
    """
    # Days and times of day each repeat far more than whole cells do, so they are parsed separately.
    # A zone that is not matched here stays in `day`, where pandas applies it.
    ignored_zone = "" if utc else f"(?:{_ZONE})?"
    groups = rf"(?is)^(?P<day>.*?)(?:(?:,? |T)(?P<time>{_TIME}){ignored_zone})?$"
    days, times = pc.extract_regex(keep_where(match_pattern(text, pattern), text), groups).flatten()
    ambiguous_dates = (r"^(\d\d?)-(\d\d?)-(\d{4})", _UNAMBIGUOUS_DATES[order][1])
    iso_replacements = [*_DATE_REPLACEMENTS, *_UNAMBIGUOUS_DATES.values(), ambiguous_dates]

    def parse_days(unique_days: pa.Array) -> np.ndarray:
        iso_days = replace_patterns(unique_days, iso_replacements).to_pandas()
        timestamps = pd.to_datetime(iso_days, format="mixed", errors="coerce", utc=True)
        return timestamps.dt.tz_localize(None).to_numpy("datetime64[us]")

    microseconds = np.nan_to_num(parse_durations(times) * 1e6).round()
    return _parse_unique_values(days, parse_days) + microseconds.astype("timedelta64[us]")


def parse_durations(text: pa.Array) -> np.ndarray:
    """Return durations and times of day in seconds, with NaN for any other cell."""

    def parse_seconds(unique_text: pa.Array) -> np.ndarray:
        valid_text = keep_where(match_pattern(unique_text, DURATION_PATTERN), unique_text)
        normalized = replace_patterns(valid_text, _DURATION_REPLACEMENTS).to_pandas().astype(object)
        return pd.to_timedelta(normalized, errors="coerce").dt.total_seconds().to_numpy()

    return _parse_unique_values(text, parse_seconds)


def _parse_unique_values(text: pa.Array, parse: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    """Return `parse(text)`, but parse each unique value only once."""
    encoded = text.dictionary_encode(null_encoding="encode")
    return parse(encoded.dictionary)[encoded.indices.to_numpy()]


def extract_date_parts(timestamps: np.ndarray) -> np.ndarray:
    """Return (n_rows, 4) days since 1970, month, day of the week and hour of datetime64[us]."""
    days = (timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    dates = pd.DatetimeIndex(timestamps)
    return np.column_stack([days, dates.month, dates.day_of_week, dates.hour])
