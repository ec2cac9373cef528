"""`bootstrap` and `validate`: fitting the model again to samples of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.tails import critical
from glmkit.errors import ConvergenceError, GlmkitError, LimitError, one_of, without_warnings
from glmkit.formula.limits import MAX_CELLS
from glmkit.inference.performance import Predicted
from glmkit.methods.replicates import Resampler
from glmkit.report import Report, Table
from glmkit.report.journal import significant

if TYPE_CHECKING:
    from glmkit.fit import Fit

Seed = np.random.Generator | int | None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Bootstrap(Table):
    """Bootstrap intervals, as `Fit.bootstrap` gives them.

    Attributes
    ----------
    replicates : DataFrame
        A row for each replicate that did not fail.
    separated, failed : int
        The replicates whose data were separated, and those that gave an error.
    """

    replicates: pd.DataFrame = field(repr=False)
    separated: int
    failed: int


def bootstrap(
    fit: Fit,
    n: int = 1000,
    statistic: Callable[[Any], Any] | None = None,
    *,
    cluster: object = None,
    rng: Seed = 0,
    level: float = 0.95,
    progress: bool | None = None,
) -> Bootstrap:
    """Give percentile intervals for anything, by fitting again to resampled rows.

    Parameters
    ----------
    n : int, default 1000
        The number of replicates.
    statistic : callable, optional
        It takes a fit, and gives a number, an array, a dict, a Series or a report with an
        ``estimate`` column. The default is the coefficients.
    cluster : str or array, optional
        The groups to resample whole. The default is the model's own, if it has any.
    rng : Generator or int, default 0
    level : float, default 0.95
    progress : bool, optional
        Whether slow work shows a bar. The default is the fit's own setting.

    Returns
    -------
    Bootstrap
        With ``estimate``, ``bias``, ``se``, ``lower`` and ``upper``. The infinite estimates of a
        separated replicate count in the limits, and not in the bias or the error.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + lwt", datasets.load("birthwt"), family="binomial")
    >>> found = fit.bootstrap(200, lambda fit: fit.coef["smoke"] / fit.coef["lwt"])
    >>> found.replicates.shape, found.separated
    ((200, 1), 0)
    """
    critical(level)
    if not (statistic is None or callable(statistic)):
        raise GlmkitError("statistic= takes a function of a fit, such as lambda fit: fit.aic.")
    resampler, generator = Resampler.of(fit, cluster), _generator(rng)
    original = fit.coef if statistic is None else _as_series(statistic(fit))
    values = np.full((_count("n", n, len(original)), len(original)), np.nan)
    done, separated, errors = np.zeros(n, bool), 0, list[str]()
    for i in _steps(fit, "bootstrap", n, progress):
        try:
            with without_warnings():
                replicate = resampler.refit(resampler.drawn(generator))
                if statistic is None and replicate._model.names == fit._model.names:
                    values[i] = replicate._model.solution.estimates
                else:
                    found = (
                        replicate.coef if statistic is None else _as_series(statistic(replicate))
                    )
                    values[i] = (
                        found
                        if found.index.equals(original.index)
                        else found.reindex(original.index)
                    )
        except GlmkitError as error:
            errors.append(str(error))
            continue
        done[i], separated = True, separated + (replicate._model.solution.limit is not None)
    notes = _notes(n, separated, errors)
    replicates = pd.DataFrame(values[done], columns=original.index)
    finite = replicates.where(np.isfinite(replicates))
    if lacking := int(replicates.isna().any(axis=1).sum()):
        notes.append(f"Note: {lacking:,} replicates could not estimate everything.")
    shares = [(1 - level) / 2, (1 + level) / 2]
    ends = np.array(
        [_percentiles(each.dropna().to_numpy(), shares) for _, each in replicates.items()]
    )
    return Bootstrap(
        title=f"{100 * level:g}% percentile intervals from {n:,} bootstrap samples of {resampler.units}",
        rows=[
            " ".join(map(str, key)) if isinstance(key, tuple) else str(key)
            for key in original.index
        ],
        columns={
            "estimate": original.to_numpy(),
            "bias": finite.mean().to_numpy() - original.to_numpy(),
            "se": finite.std().to_numpy(),
            "lower": ends[:, 0],
            "upper": ends[:, 1],
        },
        digits=4,
        writes=significant,
        notes=notes,
        replicates=replicates,
        separated=separated,
        failed=len(errors),
    )


def _percentiles(values: Floats, shares: list[float]) -> Floats:
    """Give order statistics, which unlike interpolated ones can be infinite."""
    if not len(values):
        return np.full(2, np.nan)
    ranks = np.rint((len(values) + 1) * np.array(shares)).astype(int).clip(1, len(values))
    return np.sort(values)[ranks - 1]


def _as_series(value: Any) -> pd.Series[float]:
    if isinstance(value, Report):
        value = value.to_frame()
    if isinstance(value, pd.DataFrame):
        named = [name for name in ("estimate", "ratio", "Estimate") if name in value]
        value = value[named[0]] if named else value.stack()
    try:
        if isinstance(value, pd.Series | Mapping):
            return pd.Series(value, dtype=float)
        numbers = np.asarray(value, float).ravel()
    except (TypeError, ValueError):
        raise GlmkitError(f"statistic= must give numbers, not {type(value).__name__}.") from None
    return pd.Series(numbers, ["statistic"] if len(numbers) == 1 else None)


def _generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise GlmkitError(f"rng must be a NumPy Generator or a seed; got {rng!r}.") from None


def _count(name: str, value: object, each: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < 2:
        raise GlmkitError(f"{name} must be a whole number, 2 or more; got {value!r}.")
    if value * each > MAX_CELLS:
        raise LimitError(
            f"{value:,} replicates of {each:,} numbers are past the limit of {MAX_CELLS:,}."
        )
    return int(value)


def _steps(fit: Fit, label: str, count: int, progress: bool | None) -> Iterator[int]:
    with fit._progress(label, progress, count, " fits") as bar:
        for i in range(count):
            yield i
            bar.advance()


def _notes(count: int, separated: int, errors: list[str]) -> list[str]:
    if len(errors) == count:
        raise ConvergenceError(f"Every replicate failed. The first said: {errors[0]}")
    notes = [f"Note: {separated:,} replicates were separated."] if separated else []
    if errors:
        notes.append(f"Note: {len(errors):,} replicates failed. The first said: {errors[0]}")
    return notes


def validate(
    fit: Fit,
    method: Literal["bootstrap", "cv"] = "bootstrap",
    *,
    n: int = 200,
    folds: int = 10,
    select: Callable[[Any], Any] | None = None,
    cluster: object = None,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Table:
    """Give the measures of `performance` corrected for optimism (Harrell et al. 1996).

    A fit that came from `step` repeats that search in every sample, as one that chose its own
    penalty repeats that choice.

    Parameters
    ----------
    method : {"bootstrap", "cv"}, default "bootstrap"
        The bootstrap subtracts the average of how much better a replicate does on its own sample
        than on the data. Cross-validation pools the predictions for the rows left out.
    n : int, default 200
        The number of bootstrap samples.
    folds : int, default 10
    select : callable, optional
        A selection of your own, to apply to this fit and to each replicate. It takes a fit, and
        gives the chosen one.
    cluster, rng, progress
        As in `bootstrap`.

    Returns
    -------
    Report
        With ``apparent``, ``optimism`` and ``corrected``.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + lwt + ht + age", datasets.load("birthwt"), family="binomial")
    >>> auc = fit.validate(n=50).to_frame().loc["AUC"]
    >>> bool(0.5 < auc["corrected"] < auc["apparent"])
    True
    """
    by_folds = one_of("method", method, ("bootstrap", "cv")) == "cv"
    count, generator = _count("folds", folds) if by_folds else _count("n", n), _generator(rng)
    resampler = Resampler.of(fit, cluster, with_selection=True)

    def predictions(each: Fit) -> Predicted:
        return resampler.predictions((each if select is None else select(each))._model)

    whole = predictions(fit)
    apparent = _estimates(whole, whole.weights)
    one_copy = whole.weights / resampler.frequency
    samples = resampler.folds(count, generator) if by_folds else None
    found, errors, separated = [], list[str](), 0
    for i in _steps(fit, "validate", count, progress):
        try:
            with without_warnings():
                draws = resampler.drawn(generator) if samples is None else samples(i)
                replicate = resampler.refit(draws, keep_labels=by_folds)
                own, counts = predictions(replicate), resampler.by_row(draws)
        except GlmkitError as error:
            errors.append(str(error))
            continue
        separated += replicate._model.solution.limit is not None
        if by_folds:
            found.append(own.weighted(one_copy * (resampler.frequency - counts)))
        else:
            found.append(_estimates(own, one_copy * counts) - _estimates(own, whole.weights))
    notes = _notes(count, separated, errors)
    if by_folds:
        names = ("y", "mu", "weights", "exposure")
        pooled = replace(
            whole, **{k: np.concatenate([getattr(f, k) for f in found]) for k in names}
        )
        optimism = apparent - _estimates(pooled, pooled.weights)
    else:
        optimism = pd.DataFrame(found).mean()
    if resampler.selects or select is not None:
        notes.insert(0, "The selection of terms was repeated in every sample.")
    how = f"{count}-fold cross-validation" if by_folds else f"{count:,} bootstrap samples"
    columns = {"apparent": apparent, "optimism": optimism, "corrected": apparent - optimism}
    return Table(
        title=f"Validation by {how} of {resampler.units}",
        rows=list(apparent.index),
        columns={name: each.to_numpy().round(12) for name, each in columns.items()},
        digits=3,
        writes=significant,
        notes=notes,
    )


def _estimates(predicted: Predicted, weights: Floats) -> pd.Series[float]:
    """Give the measures, less the total deviance, which depends on the size of a sample."""
    found = predicted.weighted(weights).measures()
    return pd.Series({name: each.estimate for name, each in found.items() if name != "deviance"})
