"""Predictions averaged over the sample: `margins` and `marginal_effects`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.core.model import Model
from glmkit.core.quantity import Quantity
from glmkit.core.tails import critical, criticals, two_sided
from glmkit.errors import GlmkitError, LimitError
from glmkit.families import as_link
from glmkit.inference.counterfactuals import TargetPopulation
from glmkit.inference.grid import (
    check_columns,
    chosen_values,
    prediction_columns,
    predictor_columns,
)
from glmkit.inference.level_means import at_values
from glmkit.inference.marginal_effects import average_effects
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.inference.typical_values import labels, summarise_columns
from glmkit.inference.written_scale import Scale
from glmkit.methods.averaging import covariance_if_any, given_arrays
from glmkit.methods.covariances import table_notes
from glmkit.methods.intervals import Names, as_names
from glmkit.methods.mean_reports import Cells, Margins
from glmkit.methods.units import exposure_name
from glmkit.options import VcovKind
from glmkit.report import PlainTable
from glmkit.report.journal import fixed_if_mixed
from glmkit.report.results import p_values

if TYPE_CHECKING:
    from glmkit.fit import Fit

MAX_SUBGROUPS = 1000
Setting = dict[str, "pd.Series[Any]"]  # one value for each of some columns


def _settings(
    model: Model, by: list[str], at: Mapping[str, Any] | None, varied: list[str]
) -> tuple[list[Setting], list[str]]:
    """Cross the subgroups with the values in `at`. Gives the columns that tell them apart too."""
    if not isinstance(at, Mapping | None):
        raise GlmkitError('at= takes a dict, such as {"age": [40, 60]}.')
    at = {name: value for name, value in (at or {}).items() if name not in varied}
    check_columns(model.design, list(at), prediction_columns(model.design))
    if both := set(by) & set(at):
        raise GlmkitError(
            f"{min(both)} is in by=, which chooses rows, and at=, which changes them."
        )
    found = summarise_columns(model, [*by, *at], as_levels=by)
    values = {name: chosen_values(name, found[name], at) for name in (*at, *by)}
    if (count := math.prod(map(len, values.values()))) > MAX_SUBGROUPS:
        raise LimitError(
            f"by= and at= make {count:,} subgroups, and the limit is {MAX_SUBGROUPS:,}. Put a "
            "number into bands first."
        )
    names = list(values)[::-1]
    places = product(*(range(len(values[name])) for name in names))
    settings = [
        {k: values[k].iloc[[i]] for k, i in zip(names, each, strict=True)} for each in places
    ]
    return settings, list(values)


def _populations(
    fit: Fit, model: Model, quantity: Quantity, settings: list[Setting], by: list[str], rates: bool
) -> Iterator[tuple[Setting, TargetPopulation]]:
    """Give those of the subgroups that have any rows."""
    for setting in settings:
        within = {name: labels(setting[name])[0] for name in by}
        at = {name: value for name, value in setting.items() if name not in by}
        population = TargetPopulation(model, quantity, given_arrays(fit), within, at, rates)
        if population.size > 0:
            yield setting, population


def margins(
    fit: Fit,
    term: str | None = None,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    per: float = 1,
    *,
    level: float = 0.95,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> Margins:
    """Give risks, rates or means standardised to the sample (g-computation).

    Everyone is given each level of `term` in turn, keeping all else, and their predictions are
    averaged. With an exposure, the expected events are divided by the total person-time.

    Parameters
    ----------
    term : str, optional
        The column to set. A number with more than two values needs some in `at`. Without a
        term, the predictions are averaged as they are.
    by : str or list of str, optional
        Columns within whose levels the rows are averaged. They need not be in the model.
    at : dict, optional
        The value or values to give a column in every row.
    per : float, default 1
        The unit of the results, such as 1000 for rates per 1,000 person-years.
    level : float, default 0.95
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.

    Returns
    -------
    Margins
        With ``estimate``, ``se``, ``df``, ``lower`` and ``upper``. ``.pairs()`` gives their
        differences, ratios or odds ratios.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + lwt", datasets.load("birthwt"), family="binomial")
    >>> fit.margins("smoke").to_frame()["estimate"].round(3).to_dict()
    {0: 0.255, 1: 0.399}
    """
    model, by = fit._model.for_margins(), as_names(by)
    covariance, quantities = covariance_if_any(fit, vcov, cluster, lags), model.response()
    if not isinstance(per, Real) or not 0 < per < math.inf:
        raise GlmkitError(f"per= takes a positive number, such as 1000; got {per!r}.")
    critical(level)
    settings, within = _settings(model, by, at, as_names(term))
    values = None if term is None else _term_values(model, term, at or {})
    unit = exposure_name(model)
    rates = unit is not None and model.family.link.name == "log"
    tables, rows = [], list[Setting]()
    with fit._progress("margins", None, None, " passes"), np.errstate(all="ignore"):
        for outcome, quantity in quantities.items():
            own = {} if outcome is None else {str(model.design.response_name): pd.Series([outcome])}
            for setting, population in _populations(fit, model, quantity, settings, by, rates):
                if term is None or values is None:
                    tables.append(sparse.csr_array(population.as_they_are()[None]))
                    rows.append(setting | own)
                else:
                    tables.append(at_values(population, term, values))
                    rows += [{term: values.iloc[[i]]} | setting | own for i in range(len(values))]
        table = sparse.csr_array(sparse.vstack(tables, "csr") * float(per))
        scale = Scale((), "identity", str(model.design.response_name))
        means = EstimatedMeans(
            covariance, table[:, 1:], table[:, [0]].toarray().ravel(), None, scale
        )
        are_risks = not rates and model.gives_risks
        if are_risks or model.family.takes_counts or model.family.link.name == "log":
            means = means.through(
                as_link("logit" if are_risks and not model.models_risk else "log"), per
            )
    names = [term] if term is not None else within[:1]
    within = [name for name in rows[0] if name not in names]
    columns = {name: pd.concat([row[name] for row in rows]) for name in (*names, *within)}
    columns = columns or {"rows": pd.Series(["all"])}
    people = f"total {unit}" if rates else "observations"
    notes = [f"Standardised to the {'subgroup' if by else 'sample'}'s {people}"]
    if rates or per != 1:
        amount = "unit" if per == 1 else f"{per:,g} units"
        notes.append(
            f"Results are per {amount} of {unit}" if rates else f"Results are per {per:,g}"
        )
    if Scale.written(model.design).steps:
        notes.append(f"Results are means of {model.design.response_name}")
    cells = Cells(
        means,
        {name: list(column) for name, column in columns.items()},
        {name: labels(column) for name, column in columns.items()},
        names or list(columns)[:1],
        [name for name in within if names],
        level,
        notes,
        table_notes(model, covariance),
        are_risks=are_risks,
    )
    heading = "risk" if are_risks and None in quantities else "rate" if rates else "mean"
    return Margins(**cells.fields(heading if None in quantities else "prob", []), per=float(per))


def _term_values(model: Model, term: str, at: Mapping[str, Any]) -> pd.Series[Any]:
    check_columns(model.design, [term], predictor_columns(model.design))
    found = summarise_columns(model, [term])[term]
    if found.levels is None and term not in at:
        raise GlmkitError(
            f"{term} is a number, so say which values to give it, as in "
            f"at={{{term!r}: [{found.low:g}, {found.high:g}]}}. For its slope use marginal_effects()."
        )
    return chosen_values(term, found, at)


def marginal_effects(
    fit: Fit,
    variables: Names = None,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    *,
    level: float = 0.95,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
    progress: bool | None = None,
) -> PlainTable:
    """Give average marginal effects on the mean, with errors by the delta method.

    A number gets its slope, averaged over the observations (for proportions, the trials).
    A factor, or a number with only two values, gets the average difference from its first level:
    for a binomial model, the risk difference. Every term that uses the column moves with it.

    Parameters
    ----------
    variables : str or list of str, optional
        The data's columns. The default is all the predictors'.
    by, at : optional
        Subgroups to average within, and values to give every row, as in `margins`.
    level : float, default 0.95
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.
    progress : bool, optional
        Whether slow work shows a bar. The default is the fit's own setting.

    Returns
    -------
    Report
        With ``contrast``, ``estimate``, ``se``, ``statistic``, ``p``, ``lower`` and ``upper``.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + age", datasets.load("birthwt"), family="binomial")
    >>> fit.marginal_effects().to_frame()[["contrast", "estimate", "se"]].round(3)
          contrast  estimate     se
    smoke    1 - 0     0.148  0.069
    age      dY/dX    -0.010  0.006
    """
    model, by = fit._model.for_averages(), as_names(by)
    known = predictor_columns(model.design)
    names = as_names(variables) or known
    covariance = covariance_if_any(fit, vcov, cluster, lags)
    check_columns(model.design, names, known)
    critical(level)
    summaries, quantities = summarise_columns(model, names), model.response()
    settings, within = _settings(model, by, at, [])
    effects = []
    keys: dict[str, list[str]] = {
        k: [] for k in (*within, *(() if None in quantities else ["outcome"]))
    }
    with (
        fit._progress("marginal_effects", progress, len(names), " columns") as bar,
        np.errstate(all="ignore"),
    ):
        for name in names:
            for outcome, quantity in quantities.items():
                for setting, population in _populations(fit, model, quantity, settings, by, False):
                    for each in average_effects(population, name, summaries[name]):
                        effects.append(each)
                        for key, column in keys.items():
                            label = labels(setting[key])[0] if key in setting else str(outcome)
                            column += [label] * len(each.contrasts)
            bar.advance()
        nothing = sparse.csr_array((0, 1 + len(covariance.inverse.root)))
        table = sparse.csr_array(sparse.vstack([nothing, *(e.table for e in effects)], "csr"))
        estimate, gradients = table[:, [0]].toarray().ravel(), table[:, 1:]
        se = np.where(np.isfinite(estimate), np.sqrt(covariance.variances(gradients)), np.nan)
        statistic, df = estimate / se, covariance.df_each(gradients)
    reach = criticals(level, df) * se
    notes = [f"Confidence level used: {level:g}"]
    if unit := exposure_name(model):
        notes.append(f"Effects are on the mean at each row's own {unit}")
    numbers = {
        "contrast": [contrast for each in effects for contrast in each.contrasts],
        "estimate": estimate,
        "se": se,
        "statistic": statistic,
        "p": two_sided(statistic, df),
        "lower": estimate - reach,
        "upper": estimate + reach,
    }
    return PlainTable(
        title="Average marginal effects",
        rows=[each.term for each in effects for _ in each.contrasts],
        columns={f"by {k}" if k in numbers else k: v for k, v in keys.items()} | numbers,  # type: ignore[arg-type]
        digits=3,
        writes=fixed_if_mixed,
        formats={"p": p_values},
        notes=[*notes, *table_notes(model, covariance)],
    )
