"""Notice text columns that come from a wrongly read or untidy file."""

import re
from collections.abc import Iterable, Sequence

from glmkit.errors import DataError
from glmkit.formula.labels import folded, level_key, listing
from glmkit.formula.nodes import quote_name

_SAMPLE = 500  # distinct values that decide what a column holds
_FEW = 12  # up to this many, "5 mg" and "3+" are taken as the names of groups

_NO_VALUE = {"", "na", "n/a", "n.a.", "nan", "null", "none", "missing", "unknown", "nd", "n.d."}
_NO_VALUE |= {".", "..", "?", "-", "--", "\u2013", "\u2014", "#n/a", "#value!", "#div/0!", "<na>"}
_DIGITS = r"(?:\d+(?:[.,'\u2019 _]\d+)*\.?|[.,]\d+)(?:e[-+]?\d+)?"
_SIGN = r"[-+\u2212\u2013]?"
_NUMBER = re.compile(rf"""(?:="|['"(])?{_SIGN}[$€£¥]? ?{_SIGN}{_DIGITS} ?[%$€£¥*-]?['")]?""")
_CENSORED = re.compile(rf"(?:[<>]=?|[≤≥~]) ?{_SIGN}{_DIGITS} ?%?")
_BAND = re.compile(rf"{_DIGITS} ?(?:\+|(?:[-\u2013]|to) ?{_DIGITS})")
_WITH_UNIT = re.compile(rf"{_SIGN}{_DIGITS} ?([^\W\d]|°)[^\d]{{0,9}}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?"
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{4}|\d\d)"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH},?[- /]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}})"
    r"(?:,?[ t]\d\d?:\d\d.*)?"
)


def check_text(column: str, used: Sequence[str], values: Sequence[str]) -> None:
    """Refuse a text column unless the distinct values in use are a clean set of categories."""
    problem = _disguise(column, used[:_SAMPLE], values)
    if problem:
        raise DataError(f"{problem} {_if_meant(column)}")
    first: dict[str, str] = {}
    for value in used:
        if (other := first.setdefault(_spelling(value), value)) != value:
            raise _variants(column, other, value)


def _spelling(value: str) -> str:
    return folded(value).rstrip(".\0") or value.strip()


def check_spelling(column: str, values: Iterable[str], wanted: Iterable[str]) -> None:
    """Refuse to compare a text column with text that it matches but for case or inner spaces."""
    exact = set(map(level_key, wanted))
    targets = {_spelling(target): target for target in exact}
    for value in values:
        if level_key(value) not in exact and _spelling(value) in targets:
            raise _variants(column, targets[_spelling(value)], value)


def not_numbers(name: str, values: Sequence[str], declared: bool) -> DataError:
    """The error for text or categories where numbers are needed."""
    if declared:
        return DataError(
            f"{name} holds categories ({listing(values, 3)}) where numbers are needed. "
            f"Write as.numeric({name}) for their ranks, or convert the column with astype(float)."
        )
    problem = _disguise(name.strip("`"), values[:_SAMPLE], values)
    return DataError(
        problem or f"{name} holds text ({listing(values, 3)}) where numbers are needed."
    )


def _if_meant(column: str) -> str:
    return (
        f"If these are the categories you mean, write factor({quote_name(column)}) "
        "or make the column a Categorical."
    )


def _variants(column: str, one: str, other: str) -> DataError:
    if one.lower() == other.lower():
        how, fix = "case", ".str.lower()"
    else:
        how = "inner spaces, a final stop or a look-alike character"
        fix = f".replace({other!r}, {one!r})"
    return DataError(
        f"Column {column!r}: {one!r} and {other!r} differ only by {how}. "
        f"Tidy the column, as with data[{column!r}]{fix}. {_if_meant(column)}"
    )


def _disguise(column: str, some: Sequence[str], values: Sequence[str]) -> str | None:
    """Say so if `some` are really numbers or dates, with the culprit among `values` and the fix."""
    plain = [folded(value) for value in some]
    if all(key[:1].isalpha() and not key[-2:].isdigit() for key in plain):
        return None
    header = folded(column)
    sample = {
        value: key[:60]
        for value, key in zip(some, plain, strict=True)
        if key not in _NO_VALUE and key != header
    }
    dates = [value for value, key in sample.items() if _DATE.fullmatch(key)]
    if 2 * len(dates) > len(sample):
        return (
            f"Column {column!r} holds dates as text, such as {dates[0]!r}. Convert it with "
            f"pd.to_datetime(data[{column!r}], format=...), and it will count as days."
        )
    if not _mostly_numbers(list(sample.values())):
        return None
    odd = [value for value in values if not _is_float(value)]
    example = next((value for value in odd if folded(value) == header), (odd or values)[0])
    return f"Column {column!r} holds numbers as text, such as {example!r}. {_fix(column, example)}"


def _mostly_numbers(values: list[str]) -> bool:
    others = [value for value in values if not _NUMBER.fullmatch(value)]
    plain = len(values) - len(others)
    if len(values) > _FEW:
        units = [found[1] for found in map(_WITH_UNIT.fullmatch, others) if found]
        plain += len(units) if len(set(units)) == 1 else 0
    elif any(map(_BAND.fullmatch, others)):
        return False
    censored = sum(1 for value in others if _CENSORED.fullmatch(value))
    return plain > 0 and 2 * (plain + censored) > len(values)


def _is_float(value: str) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True


def _fix(column: str, example: str) -> str:
    key, convert = folded(example), f"pd.to_numeric(data[{column!r}])"
    if key == folded(column):
        return f"That is a header row among the data: drop it, then use {convert}."
    if key in _NO_VALUE:
        return f"If that means missing, read the file with na_values=[{example!r}]."
    if _is_float(example):
        return f"Convert it with {convert}."
    if _CENSORED.fullmatch(key):
        return f"Decide what number such a limit stands for and replace it, then use {convert}."
    if re.fullmatch(rf"{_SIGN}{_DIGITS}", key) and re.search(r"[,' ]|\..*\.", key):
        return (
            "Tell read_csv how they are written: decimal=',' for decimal commas, "
            "thousands=',' (or '.' or ' ') for grouped digits."
        )
    return f"Remove or correct what is not part of a number, then use {convert}."
