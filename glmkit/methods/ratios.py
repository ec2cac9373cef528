"""The report of odds, rate or risk ratios."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from glmkit.report import PlainTable
from glmkit.report.journal import p_value, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Ratios(PlainTable):
    """Odds, rate or risk ratios with their intervals, as `Fit.ratios` gives them."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot on a log scale, with the numbers and without the intercept.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        Axes

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + ht", datasets.load("birthwt"), family="binomial")
        >>> fit.ratios().plot().get_xscale()
        'log'
        """
        from glmkit.plots.forest import Line, forest

        frame = self.to_frame()
        effects = frame[~frame.index.str.endswith("(Intercept)")]
        lines = [
            Line(name, ratio, lower, upper, [with_interval(ratio, lower, upper, 2), p_value(p)])
            for name, ratio, lower, upper, p in (effects if len(effects) else frame).itertuples()
        ]
        return forest(lines, self.title, ax, 1.0, ["Ratio (CI)", "p"])
