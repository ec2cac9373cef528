"""`bootstrap`: percentile intervals for anything."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Mask
from glmkit.core.model import Model
from glmkit.core.solution import NONZERO
from glmkit.core.tails import critical
from glmkit.errors import DataError, GlmkitError, random_generator, without_warnings
from glmkit.methods.replicates import Mishaps, Resampler, Seed, read_count
from glmkit.report import PlainTable, Report
from glmkit.report.journal import significant

if TYPE_CHECKING:
    from glmkit.fit import Fit

_BATCH = 30_000  # rows times samples, so that a batch stays in the cache


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Bootstrap(PlainTable):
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
    resampler = Resampler.of(fit, cluster)
    original = fit.coef if statistic is None else _as_series(statistic(fit))
    mishaps, found = Mishaps(read_count("n", n, len(original))), []
    samples = _with_estimates(resampler, resampler.bootstrap_samples(n, random_generator(rng)))
    with (
        fit._progress("bootstrap", progress, n, " fits") as bar,
        without_warnings(),
        resampler.source.working(),
    ):
        for draws, coef in samples:
            bar.advance()
            if statistic is None and coef is not None:
                found.append(np.where(fit._model.solution.kept, coef, np.nan))
                continue
            try:
                replicate = resampler.refit(draws, coef)
                _check_meanings(fit._model, replicate._model)
                value = replicate.coef if statistic is None else statistic(replicate)
                found.append(_aligned(value, original.index))
                mishaps.note_fit(replicate)
            except GlmkitError as error:
                mishaps.note_failure(error)
    title = f"{100 * level:g}% percentile intervals from {n:,} bootstrap samples"
    replicates = pd.DataFrame(np.array(found), columns=original.index)
    return _report(f"{title} of {resampler.units}", original, replicates, level, mishaps)


def _with_estimates(
    resampler: Resampler, samples: Iterator[Integers]
) -> Iterator[tuple[Integers, Floats | None]]:
    """Give each sample with its coefficients, where many can be found at once."""
    model = resampler.fit._model
    solve = model.problem.joint_resamples(model.solution) if resampler.reweights else None
    if solve is None:
        yield from ((draws, None) for draws in samples)
        return
    while batch := list(islice(samples, 1 + _BATCH // resampler.source.size)):
        with np.errstate(all="ignore"):
            solved = solve(np.array([resampler.by_row(draws) for draws in batch]))
        for draws, coef in zip(batch, solved, strict=True):
            yield draws, None if np.isnan(coef[0]) else coef


def _check_meanings(original: Model, replicate: Model) -> None:
    """Refuse a sample that lacks a reference level, since its coefficients mean other things."""
    solution = replicate.solution
    if replicate.design is original.design:
        lost = solution.probe is not None and solution.rank < original.solution.rank
        changed = lost and bool((_aliased(replicate) & solution.kept & ~_aliased(original)).any())
    else:
        references = (
            {v.name: set(v.levels or ()) - set(v.column_suffixes(True)) for v in design.variables}
            for design in (original.design, replicate.design)
        )
        changed = next(references) != next(references)
    if changed:
        raise DataError("The sample lacks a level that the coefficients are measured against.")


def _aliased(model: Model) -> Mask:
    """Mark the coefficients that the data do not fix singly."""
    probe = model.solution.probe
    return np.zeros(len(model.names), bool) if probe is None else np.abs(probe) > 10 * NONZERO


def _aligned(value: object, names: pd.Index[Any]) -> Floats:
    if isinstance(value, float) and len(names) == 1:
        return np.array([value])
    found = _as_series(value)
    return np.asarray(found if found.index.equals(names) else found.reindex(names), float)


def _report(
    title: str, original: pd.Series[float], replicates: pd.DataFrame, level: float, mishaps: Mishaps
) -> Bootstrap:
    finite, notes = replicates.where(np.isfinite(replicates)), list(mishaps.notes())
    if lacking := int(replicates.loc[:, original.notna().to_numpy()].isna().any(axis=1).sum()):
        notes.append(f"Note: {lacking:,} of the replicates could not estimate everything.")
    shares = [(1 - level) / 2, (1 + level) / 2]
    ends = [_percentiles(each.dropna().to_numpy(), shares) for _, each in replicates.items()]
    keys = (key if isinstance(key, tuple) else (key,) for key in original.index)
    return Bootstrap(
        title=title,
        rows=[" ".join(map(str, key)).strip() for key in keys],
        columns={
            "estimate": original.to_numpy(),
            "bias": finite.mean().to_numpy() - original.to_numpy(),
            "se": finite.std().to_numpy(),
            "lower": [lower for lower, _ in ends],
            "upper": [upper for _, upper in ends],
        },
        digits=4,
        writes=significant,
        notes=notes,
        replicates=replicates,
        separated=mishaps.separated,
        failed=mishaps.failed,
    )


def _percentiles(values: Floats, shares: list[float]) -> Floats:
    """Give order statistics, which unlike interpolated ones can be infinite."""
    if not len(values):
        return np.full(2, np.nan)
    ranks = np.rint((len(values) + 1) * np.array(shares)).astype(int).clip(1, len(values))
    return np.asarray(np.sort(values)[ranks - 1])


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
