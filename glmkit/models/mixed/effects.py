"""The conditional modes of the random effects, by grouping factor."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.tails import critical
from glmkit.errors import one_of
from glmkit.models.mixed.random_part import RandomPart


class RandomEffects(dict[str, pd.DataFrame]):
    """A frame for each grouping factor, with a row for each level and a column for each effect.

    Examples
    --------
    >>> from glmkit import datasets, glmer
    >>> fit = glmer("number ~ treat + (1 | age)", datasets.load("polyps"), family="poisson")
    >>> effects = fit.ranef()
    >>> effects["age"].shape == effects.se["age"].shape
    True
    """

    def __init__(self, random: RandomPart, errors: Callable[[int], Floats]) -> None:
        self._random, self._errors = random, errors
        super().__init__(_by_factor(random, [term.modes for term in random.terms]))

    @cached_property
    def se(self) -> dict[str, pd.DataFrame]:
        """The conditional standard deviations, which take the other estimates as known."""
        return _by_factor(self._random, list(map(self._errors, range(len(self._random.terms)))))

    def to_frame(self) -> pd.DataFrame:
        """Give one row for each effect, with lme4's columns."""
        parts = [
            pd.DataFrame(
                {
                    "grpvar": factor,
                    "term": frame.columns.repeat(len(frame)),
                    "grp": np.tile(frame.index, frame.shape[1]),
                    "condval": frame.to_numpy().ravel("F"),
                    "condsd": self.se[factor].to_numpy().ravel("F"),
                }
            )
            for factor, frame in self.items()
        ]
        return pd.concat(parts, ignore_index=True)

    def plot(self, factor: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """Draw a caterpillar plot: each effect's levels in order, with their intervals.

        Parameters
        ----------
        factor : str, optional
            One grouping factor. The default is all of them.
        level : float, default 0.95
        ax : matplotlib Axes, optional
            One for each effect.

        Returns
        -------
        Figure
        """
        from glmkit.models.mixed.panels import caterpillars

        chosen = list(self) if factor is None else [one_of("factor", factor, self)]
        reach = critical(level)
        return caterpillars({name: (self[name], reach * self.se[name]) for name in chosen}, ax)


def _by_factor(random: RandomPart, values: Sequence[Floats]) -> dict[str, pd.DataFrame]:
    """Set side by side the terms that share a factor, with the levels in R's order."""
    frames = {}
    for label in random.level_counts:
        own = [i for i, grouping in enumerate(random.groupings) if grouping.label == label]
        levels = random.groupings[own[0]].levels
        index = pd.Index(levels.labels, name=label)[levels.order]
        names = [name for i in own for name in random.groupings[i].names]
        frames[label] = pd.DataFrame(
            np.hstack([values[i] for i in own])[levels.order], index, names
        )
    return frames
