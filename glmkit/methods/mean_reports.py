"""The reports of `emmeans` and `margins`, which can compare their means and draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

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

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Adjustment = Literal["tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr", "none"]
ContrastScale = Literal["difference", "ratio", "odds"]
_LINKS = {"difference": "identity", "ratio": "log", "odds": "logit"}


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
        scale = one_of("scale", scale, _LINKS)
        if scale == "odds" and not self.are_risks:
            raise GlmkitError('scale="odds" is for probabilities. Use "difference" or "ratio".')
        return self.means.through(as_link(_LINKS[scale]))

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


def _sign(means: EstimatedMeans) -> str:
    return " - " if means.scale.log_ratio is None else " / "


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MarginalMeans(Estimates):
    """Estimated marginal means, as `Fit.emmeans` gives them."""

    cells: Cells = field(repr=False)

    def pairs(
        self,
        adjust: Adjustment = "tukey",
        reverse: bool = False,
        *,
        scale: ContrastScale | None = None,
    ) -> Estimates:
        """Compare every pair of means, within each level of `by`.

        Parameters
        ----------
        adjust : {"tukey", "holm", "bonferroni", "sidak", "fdr", "none"}, default "tukey"
            Of p-values and intervals. As in emmeans, Holm's and FDR intervals are Bonferroni's.
        reverse : bool, default False
            Whether to compare later levels with earlier ones.
        scale : {"difference", "ratio", "odds"}, optional
            The default is ratios for the log and logit links, and otherwise differences on the
            scale of the link.

        Returns
        -------
        Report
            With ``estimate``, ``se``, ``df``, ``lower``, ``upper``, ``statistic`` and ``p``.

        Examples
        --------
        >>> from glmkit import datasets, glm_nb
        >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
        >>> fit.emmeans("treat").pairs().to_frame()["estimate"].round(3).to_dict()
        {'drug / placebo': 0.255}
        """
        return self.contrast("pairwise", adjust=adjust, reverse=reverse, scale=scale)

    def contrast(
        self,
        method: Literal["control", "pairwise", "consecutive"] | Mapping[str, Any] = "control",
        *,
        ref: object = None,
        interaction: bool = False,
        adjust: Adjustment | None = None,
        reverse: bool = False,
        scale: ContrastScale | None = None,
    ) -> Estimates:
        """Compare the means with a control, or in any other way, within each level of `by`.

        Parameters
        ----------
        method : {"control", "pairwise", "consecutive"} or dict, default "control"
            A dict names contrasts of your own: each a weight for every mean, or weights by level.
        ref : optional
            The control's level. The default is the first.
        interaction : bool, default False
            Whether to apply `method` to each column in turn, for differences of differences.
        adjust : str, optional
            As in `pairs`, or "dunnett", which is the default for "control". That for "pairwise"
            is "tukey", and for the rest "none".
        reverse, scale
            As in `pairs`.

        Returns
        -------
        Report
            As from `pairs`.

        Examples
        --------
        >>> from glmkit import datasets, lm
        >>> means = lm("bwt ~ factor(race)", datasets.load("birthwt")).emmeans("race")
        >>> means.contrast("control").to_frame()["p"].round(3).to_dict()
        {'race2 - race1': 0.032, 'race3 - race1': 0.019}
        >>> means.contrast({"1 - others": [1, -0.5, -0.5]}).to_frame()["estimate"].round().tolist()
        [340.0]
        """
        cells = self.cells
        with np.errstate(all="ignore"):
            means, family, usual = cells.on(scale), cells.family, "none"
            if isinstance(method, Mapping):
                chosen = contrasts.custom(method, family)
            elif interaction:
                if len(cells.names) < 2 or ref is not None:
                    raise GlmkitError(
                        "interaction=True needs the means of two or more columns, and compares "
                        "with their first levels."
                    )
                levels = (list(dict.fromkeys(cells.labels(name))) for name in cells.names)
                each = [contrasts.differences(method, one, _sign(means), reverse) for one in levels]
                chosen = contrasts.crossed(each)
            else:
                control = 0 if ref is None else contrasts.place(ref, family)
                shown = [label for label, _ in family]
                chosen = contrasts.differences(method, shown, _sign(means), reverse, control)
                kind = contrasts.METHODS[method.lower()]
                usual = {"control": "dunnett", "pairwise": "tukey"}.get(kind, usual)
            if adjust in ("tukey", "dunnett") and adjust != usual:
                raise GlmkitError(
                    'adjust="tukey" is for all the pairs, and "dunnett" for comparisons with a '
                    'control. Use "holm", "sidak" or "bonferroni".'
                )
            return cells.compared(means, chosen, adjust or usual)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the means with their intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> from glmkit import datasets, lm
        >>> lm("bwt ~ smoke", datasets.load("birthwt")).emmeans("smoke").plot().get_xlabel()
        'emmean with 95% interval'
        """
        from glmkit.plots.forest import Line, forest

        frame, lines, last = self.to_frame(), [], None
        names = zip(*(self.columns[name] for name in self.decoration), strict=True)
        for i, name in enumerate(names):
            if self.groups is not None and self.groups[i] != last:
                lines.append(Line((last := self.groups[i]).removesuffix(":"), is_heading=True))
            estimate, lower, upper = frame.iloc[i][["estimate", "lower", "upper"]]
            lines.append(Line(" ".join(name), estimate, lower, upper, indented=last is not None))
        title = f"{self.headings['estimate']} with {100 * self.cells.level:g}% interval"
        return forest(lines, title, ax, null=None)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Margins(MarginalMeans):
    """Standardised risks, rates or means, as `Fit.margins` gives them."""

    per: float = 1.0

    def pairs(
        self,
        adjust: Adjustment = "none",
        reverse: bool = False,
        *,
        scale: ContrastScale | None = "difference",
    ) -> Estimates:
        """Compare every pair, within each level of `by`.

        Parameters
        ----------
        adjust : {"none", "tukey", "holm", "bonferroni", "sidak", "fdr"}, default "none"
        reverse : bool, default False
            Whether to compare later levels with earlier ones.
        scale : {"difference", "ratio", "odds"}, default "difference"
            The intervals of ratios and odds ratios are made on the log scale.

        Returns
        -------
        Report
            As from `MarginalMeans.pairs`. Differences of risks also have ``nnt``, the number
            needed to treat for one event more or fewer, with its limits.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + lwt", datasets.load("birthwt"), family="binomial")
        >>> fit.margins("smoke").pairs(reverse=True).to_frame()[["estimate", "nnt"]].round(2)
                         estimate   nnt
        contrast
        smoke1 - smoke0      0.14  6.99
        """
        return self.contrast("pairwise", adjust=adjust, reverse=reverse, scale=scale)

    def contrast(self, method: Any = "control", **keywords: Any) -> Estimates:
        """Make other comparisons, as `MarginalMeans.contrast` does, by default as differences.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ factor(race)", datasets.load("birthwt"), family="binomial")
        >>> fit.margins("race").contrast(scale="ratio").to_frame()["estimate"].round(2).tolist()
        [1.77, 1.56]
        """
        scale = one_of("scale", keywords.pop("scale", None) or "difference", _LINKS)
        if scale == "odds" and self.per != 1:
            raise GlmkitError('scale="odds" needs the risks themselves. Leave out per=.')
        report = super().contrast(method, scale=scale, **keywords)  # type: ignore[arg-type]
        pairwise = isinstance(method, str) and not keywords.get("interaction")
        if not (scale == "difference" and self.cells.are_risks and pairwise):
            return report
        return _with_number_needed(report, self.per)


def _with_number_needed(report: Estimates, per: float) -> Estimates:
    """Add the reciprocal of a risk difference, with Altman's (1998) limits."""
    estimate, lower, upper = (np.asarray(report.columns[k]) for k in ("estimate", "lower", "upper"))
    ends = np.sign(estimate) * np.array([lower, upper])
    with np.errstate(divide="ignore"):
        needed = {
            "nnt": per / np.abs(estimate),
            "nnt.lower": per / ends.max(axis=0),
            "nnt.upper": per / ends.min(axis=0).clip(0),
        }
    note = "nnt: the number treated for one event more or fewer (Inf: there may be no difference)"
    return replace(
        report,
        columns={**report.columns, **needed},
        formats={**report.formats, **dict.fromkeys(needed, layout.one_decimal)},
        notes=[note, *report.notes],
    )
