"""Reading a response for a family, and refusing values outside the family's range."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from glmkit.arrays import Floats, largest, smallest
from glmkit.design import Design
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families import Family
from glmkit.families.distributions import is_whole
from glmkit.immutable import immutable


@immutable
class ResponseReader:
    """Completes a freshly cut block: its response becomes a vector and its weights one product."""

    name: str
    levels: tuple[str, ...] | None
    family: Family
    whole_for: str | None = None  # the fitter that needs whole counts, if this is one

    @classmethod
    def of(cls, design: Design, family: Family, whole_for: str | None = None) -> "ResponseReader":
        return cls(str(design.response_name), design.response_levels, family, whole_for)

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        shown = ", ".join(map(repr, self.levels[:5])) + (", ..." if self.levels[5:] else "")
        if not self.family.takes_proportions:
            self._refuse(
                f"holds categories ({shown}), but the {self.family.name} family needs numbers",
                "For a yes/no outcome use glm(..., family=binomial); otherwise convert the column "
                "with pd.to_numeric.",
            )
        if len(self.levels) != 2:
            self._refuse(
                f"has {len(self.levels)} level(s) ({shown}), but a binomial response needs two",
                f'Say which is the event, as in I({self.name} == "{self.levels[-1]}").',
            )

    def __call__(self, block: Block) -> Block:
        """Check one block and give it in the form that fitting uses."""
        y, weights, trials = block.y, block.weights, None
        if y.ndim == 2 and len(y) == 1:
            y = y[0]
        if y.ndim == 2:
            y, trials = self._proportions(y)
            weights = trials if weights is None else weights * trials
        elif y.size:
            if weights is not None and not weights.all() and self.family.takes_proportions:
                y = np.where(weights > 0, y, 0.0)
            self._check_range(y)
            if self.whole_for:
                proportions = self.family.takes_proportions
                self._check_whole(y * weights if proportions and weights is not None else y)
        if block.frequency is not None:
            weights = block.frequency if weights is None else weights * block.frequency
        if y is block.y and weights is block.weights:
            return block
        return replace(block, y=y, weights=weights, trials=trials)

    def _proportions(self, counts: Floats) -> tuple[Floats, Floats]:
        if not self.family.takes_proportions or len(counts) != 2:
            self._refuse(
                f"has {len(counts)} columns",
                "Only binomial families take several, as cbind(successes, failures). "
                "Fit other responses one at a time.",
            )
        if counts.size and counts.min() < 0:
            self._refuse(
                f"holds the negative count {counts.min():g}",
                "Write cbind(successes, failures), and check that no row has more events "
                "than trials.",
            )
        if self.whole_for:
            self._check_whole(counts.ravel())
        trials = counts[0] + counts[1]
        return np.divide(counts[0], trials, out=np.zeros_like(trials), where=trials > 0), trials

    def _check_range(self, y: Floats) -> None:
        family = self.family
        low, high = family.variance.mean_range
        if family.takes_proportions:
            if smallest(y) < low or largest(y) > high:
                self._refuse(
                    f"holds {y.max() if y.max() > high else y.min():g}, but the {family.name} "
                    "family needs values from 0 to 1",
                    "Code the outcome as 0/1, or write counts as cbind(successes, failures).",
                )
        elif low == 0 and (least := smallest(y)) <= 0:
            if least < 0:
                self._refuse(
                    f"holds {least:g}, but the {family.name} family has no negative values",
                    "If it is a code for a missing value, set it to NaN; or choose another family.",
                )
            if not family.allows_zero:
                self._refuse(
                    f"holds 0, but the {family.name} family needs positive values",
                    "For amounts with exact zeros use family=tweedie(1.5).",
                )

    def _check_whole(self, counts: Floats) -> None:
        if not is_whole(counts):
            self._refuse(
                f"gives the count {counts[np.abs(counts - np.rint(counts)).argmax()]:g}, "
                f"but {self.whole_for} needs whole numbers",
                "Give counts: of events with exposure=, or as cbind(successes, failures).",
            )

    def _refuse(self, problem: str, fix: str) -> NoReturn:
        raise DataError(f"The response `{self.name}` {problem}. {fix}")
