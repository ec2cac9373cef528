"""`performance`: how well a model predicts some rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmkit.arrays import Integers
from glmkit.core.call import PerRow
from glmkit.core.model import Model
from glmkit.core.reader import ResponseReader
from glmkit.core.tails import critical
from glmkit.design import caller_scope
from glmkit.design.block import Block
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.rows import array_name
from glmkit.errors import DataError, GlmkitError, LimitError, one_of
from glmkit.inference.clusters import Clustering
from glmkit.inference.performance import Predicted, SurveyErrors
from glmkit.methods.intervals import as_names
from glmkit.methods.units import exposure_name
from glmkit.report import PlainTable
from glmkit.report.journal import significant
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.threads import thread_count

if TYPE_CHECKING:
    from glmkit.fit import Fit

Plot = Literal["roc", "calibration", "lift"]
MAX_ROWS = 100_000_000  # whose predictions are held at once


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Performance(PlainTable):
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
    cluster: object = None,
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
    cluster : str or array, optional
        Groups of these rows that the errors should allow for. For the fit's own rows, the default
        is a `geeglm`'s id or a `svyglm`'s design.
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
    {'estimate': 0.69, 'se': 0.06, 'lower': 0.58, 'upper': 0.8}
    """
    model = fit._model.for_prediction(None)
    critical(level)
    given = {"weights": weights, "frequency": frequency, "offset": offset, "exposure": exposure}
    given = {name: value for name, value in given.items() if value is not None}
    if newdata is not None:
        threads = thread_count(fit._call.keywords.get("threads"))
        source: Source = with_responses(model, newdata, threads, **given)
    elif given:
        raise GlmkitError(f"{next(iter(given))}= describes new rows, so give newdata too.")
    elif (source := model.problem.source).size > MAX_ROWS:
        raise LimitError(f"This ranks up to {MAX_ROWS:,} rows. Give a sample of them as newdata.")
    every, notes = predicted_on(model, source), []
    if found := _independent_units(fit._model, source, cluster, newdata is None):
        every = replace(every, clusters=found[0])
        label = found[1]
        if newdata is None and cluster is None and (variance := fit._model.design_variance()):
            every = replace(every, design=SurveyErrors(variance, fit._model.df_test))
            label = str(fit._model.covariance().label)
        notes.append(f"Standard errors: {label}.")
    predicted = every.usable()
    if newdata is None:
        notes.append("These are the fit's own rows: see validate().")
    if predicted is not every and (lost := np.count_nonzero(every.weights) - len(predicted.y)):
        notes.append(f"Note: {lost:,} rows have no finite prediction, and are left out.")
    return _report(predicted, level, notes)


def _report(predicted: Predicted, level: float, notes: list[str]) -> Performance:
    found = predicted.measures()
    estimate, se = np.array([each[:2] for each in found.values()]).T
    bounds = np.array([each.bounds for each in found.values()]).T
    reach = critical(level, predicted.df or math.inf) * se
    return Performance(
        title=f"Performance on {len(predicted.y):,} rows, with {100 * level:g}% intervals",
        rows=list(found),
        columns={
            "estimate": estimate.round(10) + 0,
            "se": se,
            "lower": (estimate - reach).clip(*bounds),
            "upper": (estimate + reach).clip(*bounds),
        },
        digits=3,
        writes=significant,
        missing="",
        notes=notes,
        predicted=predicted,
    )


def _independent_units(
    model: Model, source: Source, cluster: object, own_rows: bool
) -> tuple[Integers, str] | None:
    """Give each row's unit for the errors, unless each observation is one, and say what it is."""
    groupings = model.design.groupings
    own = next((i for i, each in enumerate(groupings) if each.role in ("id", "cluster")), None)
    if cluster is not None:
        codes, label = chosen_clusters(cluster, source)
    elif own is not None and own_rows:
        codes, label = group_codes(source, own), groupings[own].label
    elif model.has_sampling_weights:
        return np.arange(source.size), "for a weighted sample of rows"
    else:
        return None
    return codes, f"clustered by {label}"


def chosen_clusters(cluster: object, source: Source) -> tuple[Integers, str]:
    """Read `cluster=`. Gives each row's code, and the grouping's name."""
    if not isinstance(source, MemorySource):
        raise GlmkitError("cluster= needs these rows in memory. Compute a sample of the data.")
    clustering = Clustering.read(cluster, source)
    if len(clustering.ways) > 1:
        raise GlmkitError("This takes one grouping, and cluster= gives two.")
    return clustering.of_rows(source)[0].codes, clustering.labels[0]


def group_codes(source: Source, grouping: int) -> Integers:
    """Give each row's level of one of the design's groupings."""
    return np.concatenate(source.sum(lambda block: [block.groupings[grouping].codes], operator.add))


def predicted_on(model: Model, source: Source) -> Predicted:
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
