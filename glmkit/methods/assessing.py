"""`performance`: how well a model predicts some rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmkit.core.call import PerRow
from glmkit.core.model import Model
from glmkit.core.reader import ResponseReader
from glmkit.core.tails import critical
from glmkit.design import caller_scope
from glmkit.design.block import Block
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.rows import array_name
from glmkit.errors import DataError, GlmkitError, one_of
from glmkit.inference.performance import Predicted
from glmkit.methods.intervals import as_names
from glmkit.methods.units import exposure_name
from glmkit.report import Table
from glmkit.report.journal import significant
from glmkit.sources.source import MemorySource
from glmkit.sources.threads import thread_count

if TYPE_CHECKING:
    from glmkit.fit import Fit

Plot = Literal["roc", "calibration", "lift"]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Performance(Table):
    """Measures of predictive performance, as `Fit.performance` gives them."""

    predicted: Predicted = field(repr=False)

    def plot(self, which: Plot | Sequence[Plot] | None = None, *, ax: Any = None) -> Any:
        """Draw the ROC curve, the calibration or the lift.

        Parameters
        ----------
        which : {"roc", "calibration", "lift"} or a list of them, optional
            The default is the first two for probabilities, and otherwise the last two.
        ax : matplotlib Axes, optional
            One for each plot.

        Returns
        -------
        Figure or Axes
            The axes if `which` is one name, and otherwise the figure.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + lwt", datasets.load("birthwt"), family="binomial")
        >>> fit.performance().plot("roc").get_title()
        'ROC curve'
        """
        from glmkit.plots import figures, performance

        each = self.predicted
        offered = ["roc"] if each.are_risks else []
        offered += ["calibration"] if each.levels else ["calibration", "lift"]
        names = [one_of("which", name, offered) for name in as_names(which) or offered[:2]]
        with figures.panels(ax, len(names), (4.6, 4.2)) as axes, np.errstate(all="ignore"):
            for name, own in zip(names, axes, strict=True):
                getattr(performance, name)(own, each)
        return axes[0] if isinstance(which, str) else axes[0].figure


def performance(
    fit: Fit,
    newdata: object = None,
    *,
    level: float = 0.95,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
) -> Performance:
    """Measure how well the model predicts new rows, or the rows used.

    Risks get the ``AUC`` with DeLong's interval, the ``Brier`` score, and the ``calibration
    slope`` and ``calibration intercept``. Counts and amounts get the ``deviance``, ``RMSE``,
    ``Gini`` and ``actual / expected``. A categorical outcome gets each level's AUC.

    Parameters
    ----------
    newdata : DataFrame, dict or table, optional
        It needs the response too. Without it the measures are optimistic: see `validate`.
    level : float, default 0.95
    weights, frequency, offset, exposure : array or str, optional
        Those of the new rows. The default is the fit's own expressions.

    Returns
    -------
    Performance
        With ``estimate``, ``se``, ``lower`` and ``upper``. ``.plot()`` draws it.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> births = datasets.load("birthwt")
    >>> fit = glm("low ~ smoke + lwt + ht", births[::2], family="binomial")
    >>> fit.performance(births[1::2]).to_frame().loc["AUC"].round(2).to_dict()
    {'estimate': 0.65, 'se': 0.06, 'lower': 0.53, 'upper': 0.77}
    """
    model, multiplier = fit._model.for_prediction(None), critical(level)
    given = {"weights": weights, "frequency": frequency, "offset": offset, "exposure": exposure}
    given = {name: value for name, value in given.items() if value is not None}
    if newdata is None and given:
        raise GlmkitError(f"{next(iter(given))}= describes new rows, so give newdata too.")
    threads = thread_count(fit._call.keywords.get("threads"))
    if newdata is None:
        source, notes = rows_in_memory(model), ["These are the fit's own rows: see validate()."]
    else:
        source, notes = with_responses(model, newdata, threads, **given), []
    every = predicted_on(model, source)
    predicted = every.weighted(every.weights)
    found = predicted.measures()
    estimate, se = np.array([each[:2] for each in found.values()]).T
    bounds = np.array([each.bounds for each in found.values()]).T
    lower, upper = ((estimate + sign * multiplier * se).clip(*bounds) for sign in (-1, 1))
    if lost := np.count_nonzero(every.weights) - len(predicted.y):
        notes.append(f"Note: {lost:,} rows have no finite prediction, and are left out.")
    columns = {"estimate": estimate.round(10) + 0, "se": se, "lower": lower, "upper": upper}
    return Performance(
        title=f"Performance on {len(predicted.y):,} rows, with {100 * level:g}% intervals",
        rows=list(found),
        columns=columns,
        digits=3,
        writes=significant,
        missing="",
        notes=notes,
        predicted=predicted,
    )


def predicted_on(model: Model, source: MemorySource) -> Predicted:
    exposed = exposure_name(model) is not None and model.family.link.name == "log"
    return Predicted.on(model, source, exposed and not model.gives_risks)


def rows_in_memory(model: Model) -> MemorySource:
    source = model.problem.source
    if not isinstance(source, MemorySource):
        raise GlmkitError("This needs its rows in memory. Compute a sample of the data.")
    return source


def with_responses(model: Model, data: object, threads: int, **given: Any) -> MemorySource:
    """Encode new rows with their responses, as the fit's own were."""
    design = model.design
    if design.parsed.response is None:
        raise GlmkitError('This needs the response, so give it in the formula, as in "y ~ x".')
    if "weights" not in design.keywords.keys() | given.keys() and model.recorded.get("weighting"):
        given["weights"] = model.weighting  # a loaded model knows only the expression
        if model.weighting == array_name("weights").text:
            raise DataError("The model's weights were an array. Give the new rows' as weights=.")
    keywords = {name: node for name, node in design.keywords.items() if name != "subset"}
    own, scope = replace(design, keywords=keywords), caller_scope()
    frame = own.without_groupings().encode(data, response=True, scope=scope, **given)
    if design.groupings:  # as for any prediction, a group may be new
        offsets = {
            name: value for name, value in given.items() if name in (*OFFSET_KEYWORDS, "unseen")
        }
        grouped = own.encode(data, scope=scope, **offsets)
        rows = [each.rows for each in (frame, grouped) if each.rows is not None]
        frame = replace(
            frame, groupings=grouped.groupings, rows=reduce(np.intersect1d, rows) if rows else None
        )
    reader = (
        ResponseReader.of(design, model.family) if None in model.response() else _with_frequency
    )
    return MemorySource.of(own, frame, threads, finish=reader)


def _with_frequency(block: Block) -> Block:
    prior = 1 if block.weights is None else block.weights
    return replace(block, weights=block.occurrences * prior)
