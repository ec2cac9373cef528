"""The variance components: as parameters, as lme4's table, and what a singular fit should say."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.models.mixed.profiles import ComponentLimits
from glmkit.models.mixed.random_part import Component, RandomPart
from glmkit.report import PlainTable, Report
from glmkit.report.grid import Element, TextColumn, TextTable
from glmkit.report.numbers import format_fixed, format_numbers


def _correlations(root: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        unit = root / np.linalg.norm(root, axis=1)[:, None]
    matrix: Floats = unit @ unit.T
    return np.sign(matrix) if np.count_nonzero(root.any(axis=0)) == 1 else matrix.clip(-1, 1)


@dataclass(frozen=True, repr=False, eq=False)
class VarianceComponents(Report):
    """The standard deviations and correlations of the random effects, as lme4's ``VarCorr``.

    Examples
    --------
    >>> from glmkit import datasets, glmer
    >>> fit = glmer("number ~ treat + (1 | age)", datasets.load("polyps"), family="poisson")
    >>> list(fit.varcorr().to_frame())
    ['grp', 'var1', 'var2', 'vcov', 'sdcor']
    """

    components: Sequence[Component]
    sigma: float | None
    limits: ComponentLimits | None = None
    level: float = math.nan

    @property
    def covariances(self) -> dict[str, pd.DataFrame]:
        """Each covariance matrix, under its name in the table."""
        return {
            each.name: pd.DataFrame(each.root @ each.root.T, list(each.names), list(each.names))
            for each in self.components
        }

    def to_frame(self) -> pd.DataFrame:
        """Give lme4's rows: each term's variances, then its covariances, and last the residual."""
        rows: list[tuple[object, ...]] = []
        for name, term, effects, names, root in self.components:
            covariance, correlation = root @ root.T, _correlations(root)
            np.fill_diagonal(correlation, np.sqrt(covariance.diagonal()))
            own = range(len(names))
            for i, j in (*zip(own, own, strict=True), *combinations(own, 2)):
                ends = (
                    () if self.limits is None else self.limits.terms[term][effects, effects][i, j]
                )
                second = None if i == j else names[j]
                rows.append((name, names[i], second, covariance[i, j], correlation[i, j], *ends))
        if self.sigma is not None:
            ends = () if self.limits is None or self.limits.sigma is None else self.limits.sigma
            rows.append(("Residual", None, None, self.sigma**2, self.sigma, *ends))
        columns = ["grp", "var1", "var2", "vcov", "sdcor", "lower", "upper"]
        return pd.DataFrame(rows, columns=columns[: len(rows[0])])

    def blocks(self) -> Iterator[Element]:
        if self.limits is None:
            yield self.grid(5)
            return
        frame = self.to_frame()
        names = [
            "sd" if pd.isna(a) else f"sd {a}" if pd.isna(b) else f"cor {a}, {b}"
            for a, b in zip(frame["var1"], frame["var2"], strict=True)
        ]
        numbers = {"Estimate": frame["sdcor"], "lower": frame["lower"], "upper": frame["upper"]}
        yield from PlainTable(
            title=f"Random effects, with {100 * self.level:g}% profile intervals",
            columns={"Groups": list(frame["grp"]), "Name": names}
            | {name: values.to_numpy() for name, values in numbers.items()},
            digits=4,
        ).blocks()

    def grid(self, digits: int, variances: bool = False) -> TextTable:
        """Lay out the table, with a row for each effect."""
        names: list[str] = []
        groups, sds, lower = [], [], []
        for each in self.components:
            groups += [each.name, *[""] * (len(each.names) - 1)]
            names += each.names
            sds += list(np.linalg.norm(each.root, axis=1))
            lower += [row[:i] for i, row in enumerate(_correlations(each.root))]
        if self.sigma is not None:
            groups, names, sds = [*groups, "Residual"], [*names, ""], [*sds, self.sigma]
            lower.append(np.zeros(0))
        columns = [("", [""] * len(groups)), ("Groups", groups), ("Name", names)]
        if variances:
            columns.append(("Variance", format_numbers(np.square(sds), digits)))
        columns.append(("Std.Dev.", format_numbers(sds, digits)))
        written = format_fixed(np.concatenate(lower), digits - 2)
        cells = iter(cell.strip().rjust(max(map(len, written))) for cell in written)
        rows = [[next(cells) for _ in row] for row in lower]
        for j in range(max(map(len, rows)) + 1 if written else 0):
            columns.append(("" if j else "Corr", [row[j] if j < len(row) else "" for row in rows]))
        return TextTable([TextColumn(heading, cells, left=True) for heading, cells in columns])


def singular_notes(random: RandomPart) -> Iterator[str]:
    """Name each variance of zero or correlation of 1, and the simpler term to try."""
    for component in random.components:
        names, rank, grouping = component.names, component.rank, random.groupings[component.term]
        if rank == len(names):
            continue
        label, effects = grouping.label, getattr(grouping.term.effects, "label", "1")
        written = f"({effects} {'|' if grouping.correlated else '||'} {label})"
        if not rank:
            plural = len(names) > 1
            found = f"the variance{'s' if plural else ''} of {' and '.join(names)} for {label} "
            found += "are zero" if plural else "is zero"
            whole = len(names) == len(grouping.names)
            simpler = f"the model without {written}" if whole else f"{written} without {names[0]}"
        else:
            if len(names) == 2:
                sign = _correlations(component.root)[0, 1]
                found = f"the correlation of {names[0]} and {names[1]} for {label} is {sign:+.0f}"
            else:
                directions = "one direction" if rank == 1 else f"{rank} directions"
                found = f"the {len(names)} effects for {label} vary in only {directions}"
            simpler = f"({effects} || {label}) or (1 | {label})"
        yield f"Note: singular fit: {found}. Try {simpler}."
