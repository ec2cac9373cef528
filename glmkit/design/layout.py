"""How a design's columns are stored: numbers as they are, and factors as integer codes.

The model matrix is never built. It is [numbers | indicators of cells] times a small coding
matrix, so sums are taken over numbers and cells, and the contrasts are applied to the sums.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.design import Design, Term

Coding: TypeAlias = Any  # a dense array when it is small, or else a sparse.csr_array

SMALL_MATRIX = 20_000  # entries; below this, a pass is all overhead
DENSE_MATRIX = 100_000  # entries; below this, one dense tile is quicker than codes
ABSORB_LEVELS = 200  # from here up, the largest factor is eliminated from X'WX
_TABLE_CELLS = 100_000  # a cross-table should be no larger than the tile that fills it
_STORED_BASES = 2**21  # entries
_DENSE_CODING = 100_000  # entries


@dataclass(frozen=True, eq=False)
class Group:
    """Factors that share one code for each row, and the model columns that the code gives."""

    factors: tuple[int, ...]  # variables; the first varies fastest in the code
    sizes: tuple[int, ...]
    slope: tuple[tuple[int, int], ...]  # (variable, column) of numbers that multiply the cell
    coding: Coding  # cells x columns
    columns: Integers

    @property
    def cells(self) -> int:
        """The number of codes."""
        return math.prod(self.sizes)

    @cached_property
    def transposed(self) -> Coding:
        """Columns x cells."""
        return self.coding.T if isinstance(self.coding, np.ndarray) else self.coding.T.tocsr()


class Combination(NamedTuple):
    """Coefficients (a vector, or a matrix of them) as they apply to numbers and cells."""

    numbers: Floats
    cells: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class Layout:
    """The storage of one design. Every block of a source has the same."""

    width: int  # columns in the model
    height: int  # rows in `Block.numbers`; the first is all ones
    dense: tuple[tuple[Term, int], ...]  # terms stored as numbers, with their first row
    rows: Integers  # numbers[rows[i]] is the model's column columns[i]
    columns: Integers
    groups: tuple[Group, ...] = ()
    absorbs: bool = False  # whether the last group is one factor with a diagonal block in X'WX
    levels: int = 0  # of the factors after a bar, for each of which a tile has sums
    defers: bool = False  # whether stored blocks hold the smooths' variables, and not their bases

    @cached_property
    def is_plain(self) -> bool:
        """Whether `Block.numbers` is the transposed model matrix itself."""
        return not self.groups and self.rows.tolist() == list(range(self.height))

    @cached_property
    def stored_height(self) -> int:
        """The rows in the numbers of a stored block."""
        curves = (term for term, _ in self.dense if self.defers and term.curve)
        return self.height - sum(len(term.columns) - len(term.variables) for term in curves)

    @cached_property
    def tile_rows(self) -> int:
        """The most rows in a tile: few enough for the cache, but with each call on them long
        enough that threads seldom wait for Python's lock."""
        rows = min(2**17, max(2**21 // self.height, 4096))
        if self.defers:  # each pass makes the tile anew, and should find it still in the cache
            rows = max(2**19 // self.height, 4096)
        if self.levels:  # each pass writes out the tile's columns
            rows = min(rows, 2**22 // max(self.width, 1))
        return max([rows, 2 * self.levels, *(2 * group.cells for group in self.groups)])

    def is_small(self, rows: int) -> bool:
        """Tell whether a pass over this many rows costs next to nothing."""
        return rows * self.height <= SMALL_MATRIX and self.width <= 64

    def expand(self, coef: Floats) -> Combination:
        """Prepare coefficients for `Block.times`, once for all the tiles."""
        if self.is_plain:
            return Combination(coef, ())
        numbers = np.zeros((self.height, *coef.shape[1:]), coef.dtype)
        np.add.at(numbers, self.rows, coef[self.columns])
        return Combination(numbers, tuple(g.coding @ coef[g.columns] for g in self.groups))

    def contract(self, sums: Combination) -> Floats:
        """Turn the sums of `Block.transposed` into X'v."""
        if self.is_plain:
            return np.asarray(sums.numbers, float)
        result = np.empty((self.width, *sums.numbers.shape[1:]))
        result[self.columns] = sums.numbers[self.rows]
        for group, cells in zip(self.groups, sums.cells, strict=True):
            result[group.columns] = group.transposed @ cells
        return result

    def extended(self, count: int) -> "Layout":
        """Give the layout of blocks that have `count` more numeric columns at the end."""
        return replace(
            self,
            width=self.width + count,
            height=self.height + count,
            rows=np.append(self.rows, self.height + np.arange(count)),
            columns=np.append(self.columns, self.width + np.arange(count)),
        )

    def with_constant(self) -> "Layout":
        """Give the same blocks one more column, of ones, for a parameter that all rows share."""
        rows, columns = np.append(self.rows, 0), np.append(self.columns, self.width)
        return replace(self, width=self.width + 1, rows=rows, columns=columns)


INTERCEPT_ONLY = Layout(1, 1, (), np.zeros(1, np.intp), np.zeros(1, np.intp))


_dense_layouts: WeakKeyDictionary[Design, Layout] = WeakKeyDictionary()


def plan_layout(design: Design, rows: int, absorb: bool = True) -> Layout:
    """Choose the storage for a design that has about this many rows."""
    if rows * len(design.names) > DENSE_MATRIX:
        return _layout(design, _worth_coding(design), rows, absorb)
    if design.parsed.smooths:
        return _layout(design, [], rows, absorb)
    if (layout := _dense_layouts.get(design)) is None:
        layout = _dense_layouts[design] = _layout(design, [], rows, absorb)
    return layout


def _layout(design: Design, coded: list[Term], rows: int, absorb: bool) -> Layout:
    first_rows: dict[object, int] = {((), ()): 0}  # a term in both parts is stored once
    dense, height = [], 1
    number_rows: list[int] = []
    columns: list[int] = []
    for term in design.terms:
        if term in coded:
            continue
        key = term.smooth or (term.variables, term.contrasted)
        first = first_rows.setdefault(key, height)
        if first == height and term.columns:
            dense.append((term, first))
            height += len(term.columns)
        elif first == height:
            del first_rows[key]
        number_rows += range(first, first + len(term.columns))
        columns += term.columns
    groups, absorbs = _groups(design, coded, rows, height) if coded else ((), False)
    levels = sum(len(each.levels) for each in design.groupings if each.role == "absorbed")
    absorbs &= absorb and not levels
    stored = np.array(number_rows, np.intp), np.array(columns, np.intp)
    defers = rows * sum(len(term.columns) for term, _ in dense if term.curve) > _STORED_BASES
    return Layout(len(design.names), height, tuple(dense), *stored, groups, absorbs, levels, defers)


def _factors(design: Design, term: Term) -> tuple[int, ...]:
    return tuple(v for v in term.variables if design.variables[v].levels is not None)


def _sizes(design: Design, factors: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(len(design.variables[v].levels or ()) for v in factors)


def _worth_coding(design: Design) -> list[Term]:
    """Find the terms to store as codes. Beside many numbers, a few dummies cost less."""
    products = [term for term in design.terms if term.columns and term.curve is None]
    with_factors = [term for term in products if _factors(design, term)]
    spare = (len(design.names) - sum(len(term.columns) for term in with_factors)) // 3
    coded = []
    for term in sorted(with_factors, key=lambda term: len(term.columns)):
        factors = _factors(design, term)
        if len(term.columns) <= spare:
            spare -= len(term.columns)
        elif factors == term.variables or math.prod(_sizes(design, factors)) > 3:
            coded.append(term)
    return coded


def _groups(
    design: Design, terms: list[Term], rows: int, height: int
) -> tuple[tuple[Group, ...], bool]:
    pure = [term for term in terms if _factors(design, term) == term.variables]
    groups = [group for term in terms if term not in pure for group in _slopes(design, term)]
    absorbed = _absorbable(design, pure)
    last = [_pack(design, absorbed[0].variables, absorbed)] if absorbed else []
    pure = [term for term in pure if term not in absorbed]
    beside = max([height, *(group.cells for group in groups + last)])
    for factors in _packs(design, pure, rows, beside):
        inside = [term for term in pure if set(term.variables) <= set(factors)]
        pure = [term for term in pure if term not in inside]
        if inside:
            groups.append(_pack(design, factors, inside))
    return (*groups, *last), bool(last)


def _absorbable(design: Design, terms: list[Term]) -> list[Term]:
    """Find the largest factor whose columns are plain dummies, if it is large, in each part."""

    def is_plain(term: Term) -> bool:
        coding = sparse.csr_array(_term_coding(design, term))
        return bool((coding.data == 1).all() and np.diff(coding.indptr).max() == 1)

    large = [t for t in terms if len(t.variables) == 1 and len(t.columns) >= ABSORB_LEVELS]
    plain = sorted(filter(is_plain, large), key=lambda term: -len(term.columns))
    return [term for term in plain if term.variables == plain[0].variables]


def _packs(design: Design, terms: list[Term], rows: int, beside: int) -> list[tuple[int, ...]]:
    """Merge small factors, since every pair of codes costs a cross-table in each pass."""

    def cells(factors: frozenset[int]) -> int:
        return math.prod(_sizes(design, tuple(factors)))

    sets = list(dict.fromkeys(frozenset(term.variables) for term in terms))
    packs = sorted((s for s in sets if not any(s < other for other in sets)), key=cells)
    while len(packs) > 1:
        merged, others = packs[0] | packs[1], packs[2:]
        widest = max([beside, *map(cells, others)])
        if cells(merged) > min(rows // 8, 4096, _TABLE_CELLS // widest):
            break
        packs = sorted([merged, *others], key=cells)
    return [tuple(sorted(pack)) for pack in packs]


def _pack(design: Design, factors: tuple[int, ...], terms: list[Term]) -> Group:
    sizes = _sizes(design, factors)
    cells = np.unravel_index(np.arange(math.prod(sizes)), sizes, order="F")
    columns = np.concatenate([np.arange(t.columns.start, t.columns.stop) for t in terms])
    pieces = []
    for term in terms:
        levels = [cells[factors.index(v)] for v in term.variables]
        own = np.ravel_multi_index(levels, _sizes(design, term.variables), order="F")
        pieces.append(_term_coding(design, term)[own])
    return Group(factors, sizes, (), _side_by_side(pieces), columns)


def _slopes(design: Design, term: Term) -> list[Group]:
    """Give one group for each numeric column that the term's factors multiply."""
    factors = _factors(design, term)
    numeric = [v for v in term.variables if v not in factors]
    widths = [
        design.variables[v].coding(contrasted).shape[1]
        if v in factors
        else design.variables[v].width
        for v, contrasted in zip(term.variables, term.contrasted, strict=True)
    ]
    positions = np.array(term.columns).reshape(widths, order="F")
    coding, groups = _side_by_side([_term_coding(design, term)]), []
    for choice in itertools.product(*(range(design.variables[v].width) for v in numeric)):
        slope = dict(zip(numeric, choice, strict=True))
        columns = positions[tuple(slope.get(v, slice(None)) for v in term.variables)].ravel("F")
        groups.append(Group(factors, _sizes(design, factors), (*slope.items(),), coding, columns))
    return groups


def _term_coding(design: Design, term: Term) -> Coding:
    """Give cells x columns for the factors of a term."""
    codings: list[Coding] = [
        design.variables[v].coding(contrasted)
        for v, contrasted in zip(term.variables, term.contrasted, strict=True)
        if design.variables[v].levels is not None
    ]
    if _fits_dense(codings, math.prod(math.prod(c.shape) for c in codings)):
        return reduce(lambda fast, slow: np.kron(slow, fast), codings)
    return sparse.csr_array(reduce(lambda fast, slow: sparse.kron(slow, fast, "csr"), codings))


def _side_by_side(codings: list[Coding]) -> Coding:
    if _fits_dense(codings, sum(math.prod(c.shape) for c in codings)):
        return np.hstack(codings)
    return sparse.csr_array(sparse.hstack([sparse.csr_array(c) for c in codings], format="csr"))


def _fits_dense(codings: list[Coding], entries: int) -> bool:
    return entries <= _DENSE_CODING and all(isinstance(c, np.ndarray) for c in codings)
