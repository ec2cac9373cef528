"""Some estimated means with their labels, and the tables of them and of their contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.errors import GlmkitError, one_of
from glmkit.families import as_link
from glmkit.inference import adjustments
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.methods import contrasts
from glmkit.methods.contrasts import MeanContrasts
from glmkit.report import means as layout
from glmkit.report.results import Estimates

SCALES = {"difference": "identity", "ratio": "log", "odds": "logit"}  # and their links


@dataclass(frozen=True, eq=False)
class Cells:
    """Some means, and what each is the mean of. Those of one family are consecutive."""

    means: EstimatedMeans
    keys: dict[str, list[Any]]
    written: dict[str, list[str]]
    names: list[str]  # the columns that vary within a family
    within: list[str]
    level: float
    notes: list[str]
    caveats: list[str]  # the fit's own notes, which come last
    exists: Mask | None = None  # False where factors are nested, and the data has no such cell
    are_risks: bool = False

    def labels(self, name: str) -> list[str]:
        """As in emmeans, a number is written after its column's name."""
        first = self.keys[name][0]
        numeric = isinstance(first, int | float | np.number) and not isinstance(first, bool)
        return [name + label if numeric else label for label in self.written[name]]

    @property
    def family(self) -> list[tuple[str, str]]:
        """The two names of each mean in a family: as contrasts show it, and plain."""
        shown = map(" ".join, zip(*map(self.labels, self.names), strict=True))
        plain = map(" ".join, zip(*(self.written[name] for name in self.names), strict=True))
        return list(dict.fromkeys(zip(shown, plain, strict=True)))

    def fields(self, heading: str, more_notes: Sequence[str] = ()) -> dict[str, Any]:
        """Give the fields of the table of the means themselves."""
        with np.errstate(all="ignore"):
            table = self.means.table(self.level)
        notes = [*self.notes, f"Confidence level used: {self.level:g}", *more_notes]
        notes += self.caveats
        if np.isnan(table["estimate"][slice(None) if self.exists is None else self.exists]).any():
            notes.append(
                "NA: the mean takes in a cell that has no data. Choose cells with by= or at=."
            )
        fields = _fields(self.keys, self.written, self.within, table, heading, self.exists)
        return fields | {"notes": notes, "cells": self}

    def on(self, scale: str | None) -> EstimatedMeans:
        """Give the means on the scale on which they are to be compared."""
        if scale is None:
            nonlinear = self.means.solution is None and self.means.scale.name != "log"
            return self.means.through(as_link("identity")) if nonlinear else self.means
        scale = one_of("scale", scale, SCALES)
        if scale == "odds" and not self.are_risks:
            raise GlmkitError('scale="odds" is for probabilities. Use "difference" or "ratio".')
        return self.means.through(as_link(SCALES[scale]))

    def compared(self, means: EstimatedMeans, chosen: MeanContrasts, adjust: str) -> Estimates:
        """Lay out the same contrasts within each family."""
        adjust = one_of("adjust", adjust, adjustments.METHODS)
        tests, size = chosen.weights.shape
        families = means.rows.shape[0] // size
        contrasts.check_count(families * tests)
        weights = sparse.csr_array(sparse.kron(sparse.eye_array(families), chosen.weights))
        table = means.contrasts(weights, tests, adjust, self.level)
        keys, written = (
            {
                "contrast": chosen.labels * families,
                **{k: [v for v in each[k][::size] for _ in range(tests)] for k in self.within},
            }
            for each in (self.keys, self.written)
        )
        exists = None if self.exists is None else np.asarray(abs(weights) @ ~self.exists == 0)
        scale, notes = means.scale, [*self.notes, f"Confidence level used: {self.level:g}"]
        if adjust != "none" and tests > 1:
            scope = (
                f"comparing a family of {size} estimates" if adjust == "tukey" else f"{tests} tests"
            )
            notes.append(f"P value adjustment: {adjust} method for {scope}")
        heading = "estimate"
        if scale.log_ratio is not None:
            heading = "odds.ratio" if scale.of_odds else "ratio"
            name = "log odds ratio" if scale.of_odds else scale.name
            notes.append(f"Tests are performed on the {name} scale")
        elif scale.steps:
            notes.append(f"Contrasts are on the {scale.name} scale")
        fields = _fields(keys, written, self.within, table, heading, exists)
        return Estimates(**fields, notes=[*notes, *self.caveats])


def _fields(
    keys: Mapping[str, list[Any]],
    written: Mapping[str, list[str]],
    within: list[str],
    table: Mapping[str, Floats],
    heading: str,
    exists: Mask | None,
) -> dict[str, Any]:
    if exists is not None:
        rows = np.flatnonzero(exists)
        keys = {name: [values[i] for i in rows] for name, values in keys.items()}
        written = {name: [values[i] for i in rows] for name, values in written.items()}
        table = {name: values[rows] for name, values in table.items()}
    return layout.fields(keys, written, within, table, heading)
