"""A maximum with absorbed factors: the slopes as for any model, and the levels' effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.solution import Solution
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.models.absorbed.connections import Components
from glmkit.models.absorbed.factors import Factors, SlopesAndEffects
from glmkit.models.absorbed.separation import infinite_sides
from glmkit.models.absorbed.within import Within

_UNSEEN = 1e-5  # a product with `Effects.shift`, which is about 1 unless it should be 0


@dataclass(frozen=True, eq=False)
class AbsorbedEffects:
    """All that predictions need of the absorbed factors."""

    factors: Factors
    values: Floats  # one solution of many; 0 for a level with no rows left
    used: Mask  # the levels with a finite effect
    shift: SlopesAndEffects  # is zero in just the rows that the data can estimate
    sets: Mapping[tuple[int, int], Components]  # within which references are chosen
    rank: int  # of the dummies
    finite_rank: int  # in the rows that are not separated
    kept_levels: tuple[int, ...]  # of each factor, once separated levels are removed
    escapes: tuple[SlopesAndEffects, ...] = ()  # directions to infinity, the fastest first

    def saved(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "factors"}
        return own | {"sets": [[*pair, *found[:3]] for pair, found in self.sets.items()]}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], factors: Factors, width: int) -> "AbsorbedEffects":
        def by_level(values: Any, kind: type = float) -> Any:
            return np.array(values, kind).reshape(factors.levels)

        def linear(pair: list[Any]) -> SlopesAndEffects:
            return SlopesAndEffects(np.array(pair[0], float).reshape(width), by_level(pair[1]))

        sets = {
            (i, j): Components(count, np.array(earlier, int), np.array(later, int))
            for i, j, count, earlier, later in saved["sets"]
        }
        return cls(
            factors,
            by_level(saved["values"]),
            by_level(saved["used"], bool),
            linear(saved["shift"]),
            sets,
            saved["rank"],
            saved["finite_rank"],
            tuple(saved["kept_levels"]),
            tuple(map(linear, saved["escapes"])),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedSolution(Solution):
    """`coef`, `rank` and `inverse` are the slopes'. The effects count in `parameters`."""

    effects: AbsorbedEffects
    within: Within | None = None  # a file does not hold it
    weak: bool = False  # whether the levels are weakly connected

    @property
    def point(self) -> SlopesAndEffects:
        return SlopesAndEffects(self.coef, self.effects.values)

    def folded(self, directions: Floats) -> "AbsorbedSolution":
        def fold(linear: SlopesAndEffects) -> SlopesAndEffects:
            own, extra = np.split(linear.coef, [len(directions)])
            return SlopesAndEffects(own + directions @ extra, linear.effects)

        escapes = tuple(map(fold, self.effects.escapes))
        effects = replace(self.effects, shift=fold(self.effects.shift), escapes=escapes)
        return replace(absorbed(super().folded(directions)), effects=effects, within=None)

    def predictor(
        self, layout: Layout, part: int = 0, columns: Mask | None = None
    ) -> Callable[[Block], Floats]:
        effects, factors = self.effects, self.effects.factors
        linear, shift = self.point.values(factors, layout), effects.shift.values(factors, layout)
        sides = infinite_sides(effects.escapes, factors, layout)
        unused = None if effects.used.all() else (~effects.used).astype(float)

        def predict(block: Block) -> Floats:
            eta = linear(block) if block.offset is None else linear(block) + block.offset
            eta[np.abs(shift(block)) > _UNSEEN] = np.nan
            if unused is not None:
                eta[factors.spread(unused, block) > 0] = np.nan
            if effects.escapes:
                side = sides(block)
                eta[side != 0] = side[side != 0] * np.inf
            for membership in block.groupings:
                eta[membership.codes < 0] = np.nan
            return eta

        return predict


def absorbed(solution: Solution) -> AbsorbedSolution:
    """The solution of an absorbed problem, as what it is."""
    assert isinstance(solution, AbsorbedSolution)
    return solution
