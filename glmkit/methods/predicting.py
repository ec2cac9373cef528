"""Predictions for new rows, or for the rows used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast, get_args, overload

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.call import PerRow
from glmkit.core.model import Model
from glmkit.data.results import in_library_of
from glmkit.data.table import is_partitioned
from glmkit.design import Design, caller_scope
from glmkit.design.block import Block
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.layout import Layout
from glmkit.design.rows import array_name
from glmkit.design.unseen import Unseen
from glmkit.errors import DataError, GlmkitError, one_of
from glmkit.inference.grid import prediction_columns
from glmkit.inference.prediction import PredictedColumns, Predictions
from glmkit.methods.covariances import chosen_covariance
from glmkit.methods.prediction_types import LabelledRows, Options, Uncertain
from glmkit.options import PredictionInterval, PredictionType, RandomView, ValueType, VcovKind
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.threads import thread_count

if TYPE_CHECKING:
    import polars as pl

    from glmkit.fit import Fit

    RowResults: TypeAlias = pd.Series[Any] | pd.DataFrame | pl.Series


_UNSEEN = get_args(Unseen)


def _evaluated(source: Source, maker: Callable[[Layout], PredictedColumns], single: bool) -> Any:
    """Give the predictions for a source's rows: as a Series if `single`, or else a frame."""
    columns = maker(source.layout)
    return source.series(lambda block: columns(block)["fit"]) if single else source.frame(columns)


@overload
def predict(
    fit: Fit,
    newdata: LabelledRows = None,
    type: ValueType = ...,
    *,
    se: Literal[False] = ...,
    interval: None = ...,
    **options: Unpack[Options],
) -> pd.Series[Any]: ...
@overload
def predict(
    fit: Fit, newdata: LabelledRows = None, type: PredictionType = ..., **options: Unpack[Uncertain]
) -> pd.DataFrame: ...
@overload
def predict(
    fit: Fit,
    newdata: pl.DataFrame | pl.LazyFrame,
    type: ValueType = ...,
    **options: Unpack[Options],
) -> pl.Series: ...
@overload
def predict(
    fit: Fit, newdata: object, type: PredictionType = ..., **options: Unpack[Uncertain]
) -> Any: ...
def predict(
    fit: Fit,
    newdata: object = None,
    type: PredictionType = "response",
    *,
    se: bool = False,
    interval: PredictionInterval | None = None,
    level: float = 0.95,
    offset: PerRow = None,
    exposure: PerRow = None,
    weights: PerRow = None,
    counts: Any = None,
    random: RandomView | None = None,
    unseen: Unseen = "error",
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> RowResults:
    """Predict for new rows, or for the rows used.

    Parameters
    ----------
    newdata : DataFrame, dict or table, optional
        It needs the predictors, and the columns of any offset or exposure.
    type : {"response", "link", "terms"}, default "response"
        The mean; the linear predictor; or each term's centred part of it. Two-part models
        also have pscl's "count", "zero" and "prob". For a response with levels, "response"
        gives a column of probabilities for each level, and "class" the likeliest level.
    se : bool, default False
        Whether to give standard errors and confidence limits too.
    interval : {"confidence", "prediction"}, optional
        Limits for the mean, or for one new response.
    level : float, default 0.95
    offset, exposure : array or str, optional
        These replace the fit's own, and are needed if it was given arrays.
    weights : array or str, optional
        For a prediction interval, the new rows' weights or binomial trials. The default is
        the fit's own expression, or 1 if it had no weights.
    counts : list of int, optional
        For ``type="prob"``, the counts wanted. The default is 0 to the largest in the data.
    random : {"conditional", "zero", "marginal"}, default "conditional"
        For a mixed model: with each row's own groups' effects, averaging over those of an unseen
        group; with the effects at zero; or averaged over them all. The last two need no groups.
    unseen : {"error", "nan", "reference"}, default "error"
        What a level that the fit has not seen gives: an error, NaN, or the reference level's
        prediction.
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.

    Returns
    -------
    Series or DataFrame
        One row for each row of `newdata`: NaN where an input is missing or the fit cannot
        estimate it. With `se` or `interval`, a frame of ``fit``, ``se``, ``lower`` and
        ``upper``, where ``se`` is that of the mean. A polars or Arrow table gets that
        library's types, with nulls for NaN.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke", datasets.load("birthwt"), family="binomial")
    >>> fit.predict({"smoke": [0, 1]}, se=True).round(3)
         fit     se  lower  upper
    0  0.252  0.040  0.181  0.339
    1  0.405  0.057  0.300  0.520
    """
    interval = (
        None if interval is None else one_of("interval", interval, get_args(PredictionInterval))
    )
    model = fit._model.for_prediction(random, draws=interval == "prediction")
    kind = one_of("type", type, (*model.prediction_types, "class"))
    classes = _classes(model, se or interval is not None) if kind == "class" else None
    if interval == "prediction" and kind != "response":
        raise GlmkitError(
            'A prediction interval is for a new response, so it needs type="response".'
        )
    covariance = chosen_covariance(fit, vcov, cluster, lags) if se or interval else None
    quantities = (
        {}
        if kind == "terms"
        else model.quantities("response" if classes else kind, _counts(counts))
    )

    def maker(layout: Layout) -> PredictedColumns:
        predictions = Predictions(model, layout, covariance, level)
        if interval == "prediction":
            return predictions.new_response()
        if classes:
            return partial(_likeliest, predictions.each(quantities))
        return predictions.terms() if kind == "terms" else predictions.each(quantities)

    given = {"offset": offset, "exposure": exposure, "weights": weights}
    given = {name: value for name, value in given.items() if value is not None}
    if newdata is None and given:
        raise GlmkitError(f"{next(iter(given))}= describes new rows, so give newdata too.")
    single = covariance is None and (None in quantities or bool(classes))
    if newdata is None:
        fitted = _evaluated(fit._model.problem.source, maker, single)
        return cast("RowResults", as_levels(fitted, classes))
    _check_new_rows(fit, given, interval == "prediction")
    options = given | {"unseen": one_of("unseen", unseen, _UNSEEN)}
    threads = thread_count(fit._call.keywords.get("threads"))

    def predicted(rows: object) -> Any:
        return as_levels(_predict(model.design, threads, rows, maker, single, options), classes)

    if is_partitioned(newdata):
        return cast("RowResults", _predict_lazily(model.design, newdata, given, predicted))
    return cast("RowResults", in_library_of(newdata, predicted(newdata)))


def _classes(model: Model, with_errors: bool) -> list[Any]:
    """Give the levels among which a prediction chooses."""
    if with_errors:
        raise GlmkitError('A class has no standard error. Use type="response" for probabilities.')
    if None not in (response := model.response()):
        return list(response)
    if not (model.family.takes_proportions and model.is_binary):
        raise GlmkitError(
            'type="class" is for a response that is yes or no, or one of some levels.'
        )
    return list(model.design.response_levels or (0, 1))


def _likeliest(probabilities: PredictedColumns, block: Block) -> dict[str, Floats]:
    chances = np.array(list(probabilities(block).values()))
    place = chances[0] > 0.5 if len(chances) == 1 else chances.argmax(axis=0)
    return {"fit": np.where(np.isnan(chances).any(axis=0), np.nan, place)}


def as_levels(places: Any, levels: list[Any] | None) -> Any:
    """Turn a Series of positions into the levels there, if the response has levels."""
    if levels is None:
        return places
    if is_partitioned(places):
        return places.map_partitions(as_levels, levels)
    return pd.Series(levels).reindex(places.to_numpy()).set_axis(places.index).rename(places.name)


def _counts(counts: Any) -> list[int] | None:
    if counts is None:
        return None
    values = np.atleast_1d(counts)
    if values.dtype.kind not in "iu" or values.ndim != 1 or not values.size or values.min() < 0:
        raise GlmkitError(f"counts= takes whole numbers, 0 or more; got {counts!r}.")
    return [int(count) for count in values]


def _check_new_rows(fit: Fit, given: dict[str, Any], needs_weights: bool) -> None:
    """Complete the weights, and refuse an offset that would count twice."""
    model, own = fit._model, fit._model.design.keywords
    in_formula = [node.label for node in model.design.parsed.parts[0].offsets]
    for name in given.keys() & set(OFFSET_KEYWORDS) - own.keys():
        others = [*in_formula, *(f"{k}=" for k in OFFSET_KEYWORDS if k in own)]
        if others:
            raise GlmkitError(
                f"The model already has {others[0]}, so {name}= would add a second offset. "
                "Give the new rows their own values for that one."
            )
    if "exposure" in given:
        fit.family.check_exposure()
    if not needs_weights:
        given.pop("weights", None)
    elif "weights" not in given and model.weighting is not None:
        if model.weighting in ("", array_name("weights").text):
            raise DataError(
                "A new response's spread depends on its weight or number of trials. "
                "Give those of the new rows as weights=."
            )
        given["weights"] = model.weighting


def _predict(
    design: Design,
    threads: int,
    data: object,
    maker: Callable[[Layout], PredictedColumns],
    single: bool,
    given: dict[str, Any],
) -> Any:
    frame = design.encode(data, scope=caller_scope(), **given)
    result = _evaluated(MemorySource.of(design, frame, threads), maker, single)
    if frame.rows is None:
        return result
    return result.set_axis(frame.rows).reindex(range(frame.size)).set_axis(frame.index)


def _predict_lazily(
    design: Design, data: Any, given: dict[str, Any], predict: Callable[[Any], Any]
) -> Any:
    from glmkit.sources.partitioned import map_rows

    for name, value in given.items():
        if not (np.isscalar(value) and (not isinstance(value, str) or value in data.columns)):
            raise DataError(f"On partitioned data, {name}= must name a column or be one number.")
    needed = prediction_columns(design)
    return map_rows(data, [*needed, *given.values()], predict)
