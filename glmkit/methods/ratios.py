"""The report of odds, rate or risk ratios."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from glmkit.report import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Ratios(Table):
    """Odds, rate or risk ratios with their intervals, as `Fit.ratios` gives them."""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot on a log scale, without the intercept.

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
        from glmkit.plots.figures import forest

        frame = self.to_frame()
        effects = frame[~frame.index.str.endswith("(Intercept)")]
        return forest(effects if len(effects) else frame, self.title, ax)
