"""The fit, put together from its groups of methods."""

from glmkit.methods.diagnostics import DiagnosticMethods
from glmkit.methods.plotting import PlotMethods
from glmkit.methods.predicting import PredictionMethods
from glmkit.methods.saving import SaveMethods
from glmkit.methods.selection import SelectionMethods
from glmkit.methods.tidying import TidyMethods


class Fit(
    SaveMethods, TidyMethods, SelectionMethods, DiagnosticMethods, PredictionMethods, PlotMethods
):
    """A fitted model, as `lm`, `glm` and the other fitters return. It never changes.

    Examples
    --------
    >>> from glmkit import Fit, datasets, glm
    >>> fit = glm("number ~ treat + age", datasets.load("polyps"), family="poisson")
    >>> isinstance(fit, Fit), round(fit.deviance, 2), fit.df_residual
    (True, 179.54, 17)
    """

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A fit never changes, so {name} cannot be set. See update().")
