"""A fit's random terms: what they add to any rows' predictors, and how lme4 lists them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import Grouping
from glmkit.design.block import Block
from glmkit.models.mixed.structure import FittedTerm, RandomStructure
from glmkit.solvers.semidefinite import triangle


class Component(NamedTuple):
    """Effects that may be correlated: a whole term, or one column of a term with ||."""

    name: str  # the grouping factor's, with .1 and so on for its further components
    term: int
    effects: slice  # among the term's
    names: tuple[str, ...]
    root: Floats

    @property
    def rank(self) -> int:
        """The number of directions in which the effects vary."""
        return int(np.count_nonzero(self.root.any(axis=0)))


def conditional_shift(terms: Sequence[FittedTerm], block: Block) -> Floats:
    """Give Z b at the conditional modes, which are zero for an unseen level."""
    shift = np.zeros(len(block))
    for term, (codes, effects) in zip(terms, block.groupings, strict=True):
        for modes, column in zip(term.modes.T, effects, strict=True):
            shift += np.append(modes, 0).take(codes) * column
    return shift


@dataclass(frozen=True, eq=False)
class RandomPart:
    """The terms as they were written, placed and fitted. It holds no rows."""

    groupings: tuple[Grouping, ...]
    structure: RandomStructure
    terms: tuple[FittedTerm, ...]

    @cached_property
    def components(self) -> list[Component]:
        """In lme4's order, which has the factors with the most levels first."""
        found = [(i, run) for i, term in enumerate(self.structure.terms) for run in term.components]
        levels = np.array([len(self.groupings[i].levels) for i, _ in found])
        if (np.diff(levels) > 0).any():
            found = [found[k] for k in np.argsort(levels, kind="stable")[::-1]]
        seen: Counter[str] = Counter()
        components = []
        for i, run in found:
            label, names = self.groupings[i].label, self.groupings[i].names[run]
            name = f"{label}.{seen[label]}" if seen[label] else label
            components.append(Component(name, i, run, names, self.terms[i].root[run, run]))
            seen[label] += 1
        return components

    @property
    def level_counts(self) -> dict[str, int]:
        """The number of levels of each grouping factor."""
        shown = (self.groupings[component.term] for component in self.components)
        return {grouping.label: len(grouping.levels) for grouping in shown}

    def variance(self, block: Block, unseen_only: bool = False) -> Floats:
        """Give z'Sigma z for each row, over all the terms or those whose level is unseen."""
        total = np.zeros(len(block))
        for term, (codes, effects) in zip(self.terms, block.groupings, strict=True):
            own = (np.dot(term.root.T, effects) ** 2).sum(axis=0)
            total += own * (codes < 0) if unseen_only else own
        return total

    def variance_slopes(self, block: Block) -> Iterator[Floats]:
        """Differentiate `variance` in each entry of the search's covariance matrices."""
        effects = self.structure.effects(block)
        for factor, span in self.structure.components:
            z = effects[factor][span]
            for i, j in zip(*triangle(len(z)), strict=True):
                yield z[i] * z[j] * (1 if i == j else 2)

    def draw(self, blocks: Sequence[Block], rng: np.random.Generator) -> Floats:
        """Give Z b for the rows of a fit, with new effects for every level."""
        drawn = [
            term._replace(modes=rng.standard_normal(term.modes.shape) @ term.root.T)
            for term in self.terms
        ]
        return np.concatenate([conditional_shift(drawn, block) for block in blocks])
