"""Reading `cluster=`, and finding the cluster of each row."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers
from glmkit.design import Grouping, as_factor, as_table, caller_scope, per_row
from glmkit.design.groups import column_members
from glmkit.errors import DataError, GlmkitError
from glmkit.formula.nodes import Chain, Name, Node, Unary, variable_names
from glmkit.formula.parser import parse
from glmkit.formula.terms import expand
from glmkit.formula.values import Factor, missing
from glmkit.inference.unmeasured import MARKS
from glmkit.sources.source import MemorySource, Source

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Clusters(NamedTuple):
    """The cluster of each row used. Partitions agree on the key of each label."""

    codes: Integers
    keys: NDArray[np.uint64]

    @classmethod
    def numbered(cls, codes: Integers, count: int) -> "Clusters":
        return cls(codes, pd.util.hash_array(np.arange(count, dtype=np.uint64)))

    def crossed(self, other: "Clusters") -> "Clusters":
        codes, keys = pd.factorize((self.keys * _GOLDEN)[self.codes] + other.keys[other.codes])
        return Clusters(codes, np.asarray(keys))

    def marks(self) -> Floats:
        """Give each row some numbers from 0 to 1 that follow from its cluster's label."""
        hashes = pd.util.hash_array(
            np.add.outer(np.arange(MARKS, dtype=np.uint64), self.keys).ravel()
        )
        return (hashes / 2.0**64).reshape(MARKS, -1).take(self.codes, axis=1)


@dataclass(frozen=True, eq=False)
class Clustering:
    """One or two ways of clustering. Each is the joint cells of some expressions or arrays."""

    ways: list[list[Any]]
    scope: Mapping[str, object]
    whole: MemorySource | None = None  # all the rows, if they are in memory
    groupings: Sequence[Grouping] = ()  # whose codes those rows have already

    @classmethod
    def read(
        cls, cluster: object, source: Source, groupings: Sequence[Grouping] = ()
    ) -> "Clustering":
        given = [cluster]
        if isinstance(cluster, pd.DataFrame):
            given = [column for _, column in cluster.items()]
        elif isinstance(cluster, list | tuple) and len(cluster) <= 3:
            given = list(cluster) if all(isinstance(way, Sized) for way in cluster) else given
        ways = [way for each in given for way in _terms(each, source)]
        if not 1 <= len(ways) <= 2:
            raise GlmkitError(f"cluster= takes one or two groupings; got {len(ways)}.")
        if isinstance(source, MemorySource):
            return cls(ways, caller_scope(), source, groupings)
        if not all(isinstance(member, Name) for way in ways for member in way):
            raise DataError("On partitioned data, cluster= must name the data's columns.")
        return cls(ways, {})

    @property
    def columns(self) -> list[str]:
        nodes = (member for way in self.ways for member in way if isinstance(member, Node))
        return [name for node in nodes for name in variable_names(node)]

    @property
    def labels(self) -> list[str]:
        return [":".join(map(_label, way)) for way in self.ways]

    def count(self, source: Source) -> int:
        """Count the clusters of the first way."""

        def keys(rows: MemorySource) -> NDArray[np.uint64]:
            found = self.of_rows(rows)[0]
            return found.keys[np.unique(found.codes)]

        return len(source.portions(keys, np.union1d, self.columns))

    def of_rows(self, rows: MemorySource) -> list[Clusters]:
        """Find the cluster of each row used, in each way."""
        return self._found_in(rows) if self.whole is None else list(self._of_whole)

    @cached_property
    def _of_whole(self) -> list[Clusters]:
        assert self.whole is not None
        return self._found_in(self.whole)

    def _found_in(self, rows: MemorySource) -> list[Clusters]:
        def clusters(member: Any) -> Clusters:
            for j, grouping in enumerate(self.groupings):
                if isinstance(member, Name) and grouping.term.keys == (member,):
                    codes = np.concatenate([block.groupings[j].codes for block in rows.blocks])
                    return Clusters.numbered(codes, len(grouping.levels))
            quick = None if self.whole is None else _by_text(member, rows)
            return quick or _clusters(member, rows, self.scope)

        return [reduce(Clusters.crossed, map(clusters, way)) for way in self.ways]


def _label(member: object) -> str:
    if isinstance(member, Node) and not isinstance(member, Name):
        return member.label
    return str(getattr(member, "name", None) or "group")


def _terms(given: object, source: Source) -> list[list[Any]]:
    """Read text as a formula's terms, in which fixest's a^b is a:b."""
    if not isinstance(given, str):
        return [[given]]
    if source.has_column(given):
        return [[Name(given)]]
    terms = expand(_without_powers(parse(given.strip().removeprefix("~"))))
    return [[terms.variables[i] for i in term] for term in terms.terms]


def _without_powers(node: Node) -> Node:
    if isinstance(node, Chain) and set(node.operators) == {"^"}:
        return Chain(node.map(_without_powers).children, (":",) * len(node.operators))
    return node.map(_without_powers) if isinstance(node, Chain | Unary) else node


def _by_text(member: Any, rows: MemorySource) -> Clusters | None:
    """Read a column of labels with no gaps. With no other partition, any keys will do."""
    if not (isinstance(member, Name) and member.name in rows.table):
        return None
    column = rows.table.raw(member.name)
    if getattr(getattr(column, "dtype", None), "kind", None) != "O":
        return None
    codes, groups = column_members(column, member.name)
    codes = codes if rows.rows is None else codes[rows.rows]
    return None if codes.min() < 0 else Clusters.numbered(codes, len(groups))


def _clusters(member: Any, rows: MemorySource, scope: Mapping[str, object]) -> Clusters:
    table, used = rows.table, rows.rows
    if isinstance(member, Name) and member.name in table:
        value = table.column(member.name)  # IDs may well be numbers held as text
    elif isinstance(member, Node):
        value = per_row(member.text, table, scope, "cluster")
    else:
        if used is not None and np.shape(member) == used.shape:
            table, used = as_table(pd.DataFrame(index=rows.index)), None
        value = per_row(member, table, scope, "cluster")
    chosen = slice(None) if used is None else used
    if lacking := np.count_nonzero(missing(value)[chosen]):
        raise DataError(
            f"{_label(member) if isinstance(member, Node) else 'cluster='} is missing in "
            f"{lacking:,} of the rows used, so they have no cluster. Fill it in, or fit without "
            "those rows."
        )
    if isinstance(value, Factor) or value.values.ndim > 1 or value.values.dtype == object:
        factor = as_factor(value)
        hashes = pd.util.hash_array(np.array(factor.levels, object), categorize=False)
        return Clusters(factor.codes[chosen], hashes)
    codes, values = pd.factorize(value.values[chosen])
    whole = values.astype(np.int64)
    # Equal numbers get one key whatever their dtype, and long IDs are not rounded.
    if values.dtype.kind == "f":
        whole = np.where(whole == values, whole, values.astype(float).view(np.int64))
    return Clusters(codes, pd.util.hash_array(whole))
