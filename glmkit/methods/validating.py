"""`validate`: the measures of performance, corrected for optimism."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.design.rows import array_name
from glmkit.errors import GlmkitError, one_of, random_generator, without_warnings
from glmkit.inference.performance import Predicted
from glmkit.methods.assessing import predicted_on, with_responses
from glmkit.methods.replicates import Mishaps, Resampler, Seed, read_count
from glmkit.report import PlainTable
from glmkit.report.journal import significant

if TYPE_CHECKING:
    from glmkit.fit import Fit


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
) -> PlainTable:
    """Give the measures of `performance` corrected for optimism (Harrell et al. 1996).

    A fit that came from `step` repeats that search in every sample, as one that chose its own
    penalty repeats that choice. Groups are resampled whole, so a mixed model is judged on its
    predictions for new groups.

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
    if not (select is None or callable(select)):
        raise GlmkitError("select= takes a function of a fit, such as lambda fit: fit.step().")
    count = read_count("folds", folds) if by_folds else read_count("n", n)
    resampler, mishaps = Resampler.of(fit, cluster, with_selection=True), Mishaps(count)
    judge, choose = _Judge(resampler), select or (lambda each: each)
    draw = resampler.training_samples if by_folds else resampler.bootstrap_samples
    apparent = judge.measures(judge.predict(choose(fit)._model), resampler.frequency)
    gains, left_out = [], []
    with fit._progress("validate", progress, count, " fits") as bar, without_warnings():
        for draws in draw(count, random_generator(rng)):
            bar.advance()
            try:
                replicate = choose(resampler.refit(draws))
                mu, counts = judge.predict(replicate._model), resampler.by_row(draws)
                _check_left_out(mu[counts < resampler.frequency])
                if by_folds:
                    left_out.append(judge.sample(mu, resampler.frequency - counts))
                else:
                    gains.append(
                        judge.measures(mu, counts) - judge.measures(mu, resampler.frequency)
                    )
                mishaps.note_fit(replicate)
            except GlmkitError as error:
                mishaps.note_failure(error)
    if by_folds:
        optimism = apparent - _estimates(_joined(left_out))
    else:  # a separated replicate may have an infinite loss
        optimism = pd.DataFrame(gains).replace([-np.inf, np.inf], np.nan).mean()
    notes = []
    if resampler.selects or select is not None:
        notes.append("The selection of terms was repeated in every sample.")
    if _has_random_effects(fit._model):
        notes.append("Predictions are for new groups: they are averaged over the random effects.")
    how = f"{count}-fold cross-validation" if by_folds else f"{count:,} bootstrap samples"
    columns = {"apparent": apparent, "optimism": optimism, "corrected": apparent - optimism}
    table = pd.DataFrame(columns, apparent.index).round(10) + 0  # which leaves no -0
    return PlainTable(
        title=f"Validation by {how} of {resampler.units}",
        rows=list(apparent.index),
        columns={name: table[name].to_numpy() for name in columns},
        digits=3,
        writes=significant,
        notes=[*notes, *mishaps.notes()],
    )


@dataclass(frozen=True, eq=False)
class _Judge:
    """Scores any replicate's predictions on the original rows."""

    resampler: Resampler

    @cached_property
    def _original(self) -> Predicted:
        return predicted_on(self.resampler.fit._model, self.resampler.source)

    def predict(self, model: Model) -> Floats:
        """Give a replicate's predictions for the rows used: NaN in a level that it lacks."""
        design, source = self.resampler.fit._model.design, self.resampler.source
        model = model.for_prediction("marginal") if _has_random_effects(model) else model
        if model.design is design:
            return predicted_on(model, source).mu
        arrays = {
            name: self.resampler.call.keywords[name]
            for name, node in design.keywords.items()
            if node == array_name(name) and name != "subset"
        }
        rows = slice(None) if source.rows is None else source.rows
        used = np.zeros(source.table.size, bool)
        used[rows] = True
        model = replace(model, design=replace(model.design, keywords=design.keywords))
        new = with_responses(
            model, source.table, source.threads, subset=used, unseen="nan", **arrays
        )
        mu = np.full((len(used), *self._original.mu.shape[1:]), np.nan)
        found = predicted_on(model, new).mu
        if found.shape[1:] != mu.shape[1:]:
            raise GlmkitError("The sample lacks one of the outcome's levels.")
        mu[slice(None) if new.rows is None else new.rows] = found
        return mu[rows]

    def sample(self, mu: Floats, frequency: Floats) -> Predicted:
        """Give some predictions for a sample that has each row so often."""
        weights = self._original.weights / self._original.frequency * frequency
        return replace(self._original, mu=mu, weights=weights, frequency=frequency).usable()

    def measures(self, mu: Floats, frequency: Floats) -> pd.Series[float]:
        return _estimates(self.sample(mu, frequency))


def _has_random_effects(model: Model) -> bool:
    return any(grouping.role == "random" for grouping in model.design.groupings)


def _check_left_out(mu: Floats) -> None:
    """Refuse a replicate that could be judged only on the rows that it was fitted to."""
    if mu.size and np.isnan(mu).all():
        raise GlmkitError(
            "The model predicts none of the rows left out, as their levels are all new to it. "
            "Resample something that no factor is nested in."
        )


def _joined(folds: list[Predicted]) -> Predicted:
    names = ("y", "mu", "weights", "frequency", "exposure")
    arrays: dict[str, Any] = {k: np.concatenate([getattr(f, k) for f in folds]) for k in names}
    return replace(folds[0], **arrays)


def _estimates(predicted: Predicted) -> pd.Series[float]:
    """Give the measures, less the total deviance, which depends on the size of a sample."""
    found = predicted.measures()
    return pd.Series({name: each.estimate for name, each in found.items() if name != "deviance"})
