"""The levels of a factor: found part by part, merged, sorted, and applied to any rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from itertools import compress
from typing import Any

import numpy as np

from glmkit.arrays import Integers, Mask, all_true
from glmkit.formula.contrasts import Contrast
from glmkit.formula.labels import collation_key, level_key
from glmkit.formula.untidy import check_text
from glmkit.formula.values import LOGICAL_LEVELS, Factor, Sorting, recoded

_GLANCE = 4096  # rows that usually show every level


@dataclass(frozen=True)
class Levels:
    """What some rows show of a factor: its levels, and which of them occur."""

    labels: tuple[str, ...]
    used: tuple[str, ...]
    sorting: Sorting
    ordered: bool
    column: str | None
    contrast: Contrast | None

    @classmethod
    def of(cls, factor: Factor, rows: Integers | Mask | None = None) -> "Levels":
        codes = factor.codes if rows is None else factor.codes[rows]
        seen = np.zeros(len(factor.levels) + 1, bool)  # the last is for missing values
        glance = min(32 * len(seen), _GLANCE)
        seen.put(codes[:glance], True)
        if len(codes) > glance and not all_true(seen[:-1]):
            seen[codes] = True
        used = tuple(compress(factor.levels, seen.tolist()))
        return cls(
            factor.levels, used, factor.sorting, factor.ordered, factor.column, factor.contrast
        )

    def merge(self, other: "Levels") -> "Levels":
        if not (self.labels and other.labels):
            return self if self.labels else other
        labels = self.labels
        if other.labels != labels:
            labels = tuple(dict.fromkeys(labels + other.labels))
            if self.sorting != "text":
                labels = _in_shared_order(labels, self.labels, other.labels)
        used = {*self.used, *other.used}
        return replace(self, labels=labels, used=tuple(filter(used.__contains__, labels)))

    def in_use(self, tidy: bool = True) -> tuple[str, ...]:
        """The levels that occur, in R's order. With `tidy`, an untidy text column is refused."""
        if tidy and self.column is not None:
            check_text(self.column, self.used, self.labels)
        return tuple(sorted(self.used, key=collation_key)) if self.sorting == "text" else self.used


def _in_shared_order(labels: tuple[str, ...], *parts: tuple[str, ...]) -> tuple[str, ...]:
    """Sort `labels` in the way that all the parts are sorted, if there is one."""
    keys: tuple[Callable[[str], Any], ...] = (Decimal, str, collation_key)
    for key in keys:
        try:
            if all(list(part) == sorted(part, key=key) for part in parts):
                return tuple(sorted(labels, key=key))
        except InvalidOperation:
            continue
    return labels


def positions(labels: Sequence[str], levels: Sequence[str]) -> list[int]:
    """Where each label is among the levels, or -1.

    Failing that, text finds its level whatever its outer spaces or Unicode form, a number however
    it is written (100000 or 1e+05), and 0 or 1 finds a logical.
    """
    known = {level: code for code, level in enumerate(levels)}
    found = [known.get(label, -1) for label in labels]
    for key in (level_key, _number):
        if -1 not in found:
            break
        taken = set(found)
        free = {key(level): code for level, code in known.items() if code not in taken}
        free.pop(None, None)
        if free:
            pairs = zip(labels, found, strict=True)
            found = [free.get(key(label), -1) if code < 0 else code for label, code in pairs]
    return found


def _number(label: str) -> Decimal | None:
    if label in LOGICAL_LEVELS:
        return Decimal(LOGICAL_LEVELS.index(label))
    # Codes such as 007 are not numbers: R would never write one so.
    if not label[-1:].isdigit() or (label[0] == "0" and label[1:2].isdigit()):
        return None
    try:
        number = Decimal(label)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def conformed(factor: Factor, levels: Sequence[str]) -> Factor:
    """`factor` with these levels first. Any others that it has come after them."""
    levels = tuple(levels)
    if factor.levels == levels:
        return Factor(factor.codes, levels, ordered=factor.ordered, contrast=factor.contrast)
    new, others = positions(factor.levels, levels), list[str]()
    for code, label in enumerate(factor.levels):
        if new[code] < 0:
            new[code] = len(levels) + len(others)
            others.append(label)
    codes = recoded(factor.codes, new)
    return Factor(codes, (*levels, *others), ordered=factor.ordered, contrast=factor.contrast)
