"""Names of columns: which one a name means, and the likeliest cause when there is none."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from glmkit.formula.labels import folded, listing
from glmkit.formula.nodes import quote_name


def trimmed(name: str) -> str:
    """A name without outer spaces or a byte-order mark, even one that was read as Latin-1."""
    return name.removeprefix("ï»¿").removeprefix("\ufeff").strip()


def name_key(name: str) -> str:
    """What is left of a name when case, outer spaces and a byte-order mark do not count."""
    return unicodedata.normalize("NFC", trimmed(name)).casefold()


def by_key(names: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(name_key(name), []).append(name)
    return found


def _bare(text: str) -> str:
    return re.sub(r"[\W_]", "", folded(trimmed(text)))


def hint(name: str, names: Sequence[str]) -> str:
    """Say why `name` is not among the columns, and what to do."""
    if len(alike := by_key(names).get(name_key(name), [])) > 1:
        return f"It could mean any of {listing(alike)}: write one of them exactly."
    for other in names:
        for separator in (";", "\t", ",", "|", " "):
            fields = [_bare(field) for field in other.split(separator)]
            telling = len(names) == 1 or (len(fields) > 2 and separator != " ")
            if telling and len(fields) > 1 and _bare(name) in fields:
                pattern = r"\s+" if separator == " " else separator
                return (
                    f"Its column {other[:60]!r} is a whole header line, so the file was not "
                    f"split into columns. Read it with sep={pattern!r}."
                )
    by_letters = {_bare(other): other for other in names[:5000]}
    if near := difflib.get_close_matches(_bare(name)[:100], by_letters, n=1):
        return f"Did you mean {quote_name(by_letters[near[0]])}?"
    found = f"Its columns are {listing(names, 12)}." if names else "It has no columns."
    unnamed = sum(other.startswith("Unnamed: ") or other.isdigit() for other in names)
    if len(names) == 1 or 2 * unnamed >= len(names) > 0:
        found += " If it came from a file, is the header on the first line? See skiprows=."
    return found
