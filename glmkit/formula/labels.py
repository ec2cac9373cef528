"""Numbers as R writes them in names, and text in the order that R sorts it."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any


def number_label(x: float) -> str:
    """Write `x` to 15 significant digits, in scientific notation if that is shorter.

    >>> [number_label(x) for x in (0.1 + 0.2, 123456.0, 100000.0, 0.0001)]
    ['0.3', '123456', '1e+05', '1e-04']
    """
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else "Inf" if x > 0 else "-Inf"
    if x == 0:
        return "0"
    if 1e15 <= abs(x) < 2**64 and x == int(x) != float(f"{x:.14e}"):
        return str(int(x))  # 15 digits would give two long ids one name
    mantissa, exponent = f"{x:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = max(len(mantissa.partition(".")[2]) - int(exponent), 0)
    fixed, scientific = f"{x:.{decimals}f}", f"{mantissa}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def listing(labels: Iterable[object], most: int = 6) -> str:
    """The first few labels, quoted, for a message."""
    items = list(labels)
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(repr(item) for item in items[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def tidied(text: str) -> str:
    """`text` without outer spaces, and in one Unicode form. If it is so already, it is `text`."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text)).strip()


def are_plain(items: Iterable[Any]) -> bool:
    """Are all these ASCII text with no outer spaces? It is far quicker than `tidied` on each."""
    try:
        text = "|".join(["", *items, ""])
    except TypeError:
        return False
    return text.isascii() and text.isprintable() and "| " not in text and " |" not in text


def level_key(text: str) -> str:
    """What the spellings of one level share: full-width letters and ligatures count as plain.

    Raised digits and fractions do not, since 10² is not 102.
    """
    if text.isascii() or any(unicodedata.category(character) == "No" for character in text):
        return tidied(text)
    return unicodedata.normalize("NFKC", text).strip()


def folded(text: str) -> str:
    """`text` without the differences that are easy to miss: case, spacing, a byte-order mark."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.casefold().split())


# Unicode's default collation: spaces, punctuation and symbols, then digits, then letters.
_SYMBOLS = (
    "\t\n\r _-\u2013\u2014,;:!¡?¿.'\u2018\u2019\"“”«»()[]{}§¶@*/\\&#%‰`^°©®+±÷\u00d7<=>¬|~"
    "\u2212≤≥¢$£¥€"
)
_LETTERS = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d"})
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0327\u0328\u0304"
_ACCENT_ORDER = {ord(accent): 0x300 + rank for rank, accent in enumerate(_ACCENTS)}


class _BaseLetters(dict[int, str]):
    """A table for `str.translate` that ranks characters, ignoring accents and case."""

    def __missing__(self, point: int) -> str:
        plain = unicodedata.normalize("NFKD", chr(point)).casefold().translate(_LETTERS)
        self[point] = "".join(self._rank(c) for c in plain if not unicodedata.combining(c))
        return self[point]

    @staticmethod
    def _rank(character: str) -> str:
        if character in _SYMBOLS:
            return chr(_SYMBOLS.index(character))
        if not character.isalnum():
            return chr(_SYMBOLS.index("≥")) + character
        return chr(ord(character) + len(_SYMBOLS))


_BASE_LETTERS = _BaseLetters()
_ASCII_RANKS = bytes(ord(_BASE_LETTERS[point][0]) for point in range(128)).ljust(256)


def collation_order(texts: Sequence[str]) -> list[int]:
    """Give the positions that sort by `collation_key`, whose first part alone mostly decides.

    >>> collation_order(["b", "A", "a"])
    [2, 1, 0]
    """
    keys: list[Any] = []
    if are_plain(texts):  # one translation of bytes serves them all
        keys = "\n".join(texts).encode().translate(_ASCII_RANKS).split(_ASCII_RANKS[10:11])
    if len(set(keys)) != len(texts):
        keys = list(map(collation_key, texts))
    return sorted(range(len(texts)), key=keys.__getitem__)


def collation_key(text: str) -> tuple[str, str, str]:
    """Sort as R does in English: by letters, then by accents, then lower case first.

    >>> sorted(["Treated", "placebo", "active"], key=collation_key)
    ['active', 'placebo', 'Treated']
    """
    accents = text.lower()
    if not text.isascii():
        accents = unicodedata.normalize("NFD", accents).translate(_ACCENT_ORDER)
    return text.translate(_BASE_LETTERS), accents, text.swapcase()
