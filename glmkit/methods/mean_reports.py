"""The reports of `emmeans` and `margins`, which can compare their means and draw them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.methods import contrasts
from glmkit.methods.cells import Cells
from glmkit.report import means as layout
from glmkit.report.results import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Adjustment = Literal["tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr", "none"]
ContrastMethod = Literal["control", "pairwise", "consecutive"] | Mapping[str, Any]
ContrastScale = Literal["difference", "ratio", "odds"]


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
        method: ContrastMethod = "control",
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

    def contrast(
        self,
        method: ContrastMethod = "control",
        *,
        ref: object = None,
        interaction: bool = False,
        adjust: Adjustment | None = None,
        reverse: bool = False,
        scale: ContrastScale | None = "difference",
    ) -> Estimates:
        """Make other comparisons, as `MarginalMeans.contrast` does, by default as differences.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ factor(race)", datasets.load("birthwt"), family="binomial")
        >>> fit.margins("race").contrast(scale="ratio").to_frame()["estimate"].round(2).tolist()
        [1.77, 1.56]
        """
        scale = scale or "difference"
        if scale == "odds" and self.per != 1:
            raise GlmkitError('scale="odds" needs the risks themselves. Leave out per=.')
        report = super().contrast(
            method, ref=ref, interaction=interaction, adjust=adjust, reverse=reverse, scale=scale
        )
        of_two = isinstance(method, str) and not interaction
        if scale == "difference" and self.cells.are_risks and of_two:
            return _with_number_needed(report, self.per)
        return report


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
