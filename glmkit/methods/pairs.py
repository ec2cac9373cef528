"""The report of pairwise contrasts between marginal means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.errors import GlmkitError, one_of
from glmkit.inference import adjustments
from glmkit.inference.marginal_means import Means
from glmkit.report import means as layout
from glmkit.report.results import Estimates


@dataclass(frozen=True, eq=False)
class Pairs:
    """What `MarginalMeans.pairs` calls."""

    means: Means
    keys: dict[str, list[Any]]
    written: dict[str, list[str]]
    names: list[str]
    within: list[str]
    level: float
    notes: list[str]
    caveats: list[str]  # the fit's own notes, which come last

    def __call__(self, adjust: str, reverse: bool) -> Estimates:
        method = one_of("adjust", adjust, adjustments.METHODS)
        means = self.means
        if means.solution is None and means.scale.name != "log":  # probabilities of outcomes
            means = means.unlinked()
        scale = means.scale
        cells = list(zip(*(self._tagged(name) for name in self.names), strict=True))
        size, ratios = len(set(cells)), scale.log_ratio is not None
        if size < 2:
            raise GlmkitError("There is only one mean to compare. Give more values with at=.")
        with np.errstate(all="ignore"):
            first, second, table = means.pairs(size, reverse, method, self.level)
        sign = " / " if ratios else " - "
        contrasts = [
            " ".join(cells[a]) + sign + " ".join(cells[b])
            for a, b in zip(first, second, strict=True)
        ]
        keys, written = (
            {
                "contrast": contrasts,
                **{name: [each[name][i] for i in first] for name in self.within},
            }
            for each in (self.keys, self.written)
        )
        notes = [*self.notes, f"Confidence level used: {self.level:g}"]
        if method != "none" and size > 2:
            scope = (
                f"comparing a family of {size} estimates"
                if method == "tukey"
                else f"{size * (size - 1) // 2} tests"
            )
            notes.append(f"P value adjustment: {method} method for {scope}")
        if scale.steps:
            name = "log odds ratio" if scale.of_odds and ratios else scale.name
            notes.append(
                f"Tests are performed on the {name} scale"
                if ratios
                else f"Contrasts are on the {name} scale"
            )
        heading = "estimate" if not ratios else "odds.ratio" if scale.of_odds else "ratio"
        fields = layout.fields(keys, written, self.within, table, heading)
        return Estimates(**fields, notes=[*notes, *self.caveats])

    def _tagged(self, name: str) -> list[str]:
        """As in emmeans, a number is written after its column's name."""
        numeric = isinstance(self.keys[name][0], int | float | np.number) and not isinstance(
            self.keys[name][0], bool
        )
        return [name * numeric + label for label in self.written[name]]
