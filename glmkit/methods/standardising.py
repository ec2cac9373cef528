"""Predictions averaged over the sample: `margins` and `marginal_effects`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.tails import critical
from glmkit.errors import GlmkitError
from glmkit.families import as_link
from glmkit.inference.delta_method import delta_method
from glmkit.inference.grid import (
    check_columns,
    chosen_values,
    predictor_columns,
)
from glmkit.inference.level_means import at_values
from glmkit.inference.marginal_effects import Effects, average_effects
from glmkit.inference.marginal_means import EstimatedMeans
from glmkit.inference.standards import Setting, Standards
from glmkit.inference.typical_values import labels, summarise_columns
from glmkit.inference.written_scale import Scale
from glmkit.methods.averaging import covariance_if_any, given_arrays
from glmkit.methods.cells import Cells
from glmkit.methods.covariances import table_notes
from glmkit.methods.intervals import Names, as_names
from glmkit.methods.mean_reports import Margins
from glmkit.methods.units import exposure_name
from glmkit.options import VcovKind
from glmkit.report import PlainTable
from glmkit.report.journal import fixed_if_mixed
from glmkit.report.results import p_values

if TYPE_CHECKING:
    from glmkit.fit import Fit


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
        Columns within whose levels the rows are averaged. They need not be in the model. With
        `term` among them, the effect is on those who had each of its levels.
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
    {0: 0.256, 1: 0.399}
    """
    model, covariance = fit._model.for_margins(), covariance_if_any(fit, vcov, cluster, lags)
    if not isinstance(per, int | float | np.number) or not 0 < per < math.inf:
        raise GlmkitError(f"per= takes a positive number, such as 1000; got {per!r}.")
    if not isinstance(term, str | None):
        raise GlmkitError("margins() sets one column. Give any others' values with at=.")
    critical(level)
    unit = _person_time(model)
    standards = Standards.read(
        model, given_arrays(fit), as_names(by), at, as_names(term), unit is not None
    )
    with fit._progress("margins", None, None, " passes"), np.errstate(all="ignore"):
        table, keys = _averages(standards, term, at or {})
        are_risks = unit is None and model.gives_risks
        means = _on_own_scale(model, table * float(per), covariance, are_risks, float(per))
    columns = {name: pd.concat([key[name] for key in keys]) for name in keys[0]}
    columns = columns or {"rows": pd.Series(["all"])}
    first, *within = columns
    cells = Cells(
        means,
        keys={name: list(column) for name, column in columns.items()},
        written={name: labels(column) for name, column in columns.items()},
        names=[first],
        within=within,
        level=level,
        notes=list(_margin_notes(model, unit, float(per), bool(standards.by))),
        caveats=table_notes(model, covariance),
        are_risks=are_risks,
    )
    heading = "risk" if are_risks else "mean" if unit is None else "rate"
    return Margins(**cells.fields(heading if None in model.response() else "prob"), per=float(per))


def _person_time(model: Model) -> str | None:
    """Name the exposure, if the means are rates per unit of it."""
    if model.family.link.name == "log" and (unit := exposure_name(model)):
        return unit
    return model.weighting if model.is_rate and not model.has_sampling_weights else None


def _averages(
    standards: Standards, term: str | None, at: Mapping[str, Any]
) -> tuple[sparse.csr_array, list[Setting]]:
    """Give a row for each average, with its gradient, and say what each is the average for."""
    values = None if term is None else _term_values(standards.model, term, at)
    tables, keys = [], []
    for setting, population in standards.populations(str(standards.model.design.response_name)):
        if term is None or values is None:
            tables.append(sparse.csr_array(population.as_they_are()[None]))
            keys.append(setting)
        else:
            own = {f"observed {k}" if k == term else k: v for k, v in setting.items()}
            tables.append(at_values(population, term, values))
            keys += [{term: values.iloc[[i]]} | own for i in range(len(values))]
    return sparse.csr_array(sparse.vstack(tables, "csr")), keys


def _on_own_scale(
    model: Model, table: sparse.csr_array, covariance: Covariance, are_risks: bool, per: float
) -> EstimatedMeans:
    """Put averages on the scale on which their intervals stay among the possible values."""
    scale = Scale((), "identity", str(model.design.response_name))
    means = EstimatedMeans(covariance, table[:, 1:], table[:, [0]].toarray().ravel(), None, scale)
    if are_risks and not model.models_risk:
        return means.through(as_link("logit"), per)
    if model.family.takes_counts or model.family.link.name == "log":
        return means.through(as_link("log"), per)
    return means


def _margin_notes(model: Model, unit: str | None, per: float, by: bool) -> Iterator[str]:
    people = "observations" if unit is None else f"total {unit}"
    whose = "subgroup" if by else "sample"
    weighted = ", weighted to stand for the population" if model.has_sampling_weights else ""
    yield f"Standardised to the {whose}'s {people}{weighted}"
    if unit is not None:
        yield f"Results are per {'unit' if per == 1 else f'{per:,.10g} units'} of {unit}"
    elif per != 1:
        yield f"Results are per {per:,.10g}"
    if Scale.written(model.design).steps:
        yield f"Results are means of {model.design.response_name}"


def _term_values(model: Model, term: str, at: Mapping[str, Any]) -> pd.Series[Any]:
    check_columns([term], predictor_columns(model.design))
    found = summarise_columns(model, [term])[term]
    if found.levels is None and term not in at:
        raise GlmkitError(
            f"{term} is a number, so say which values to give it, as in "
            f"at={{{term!r}: [{found.low:g}, {found.high:g}]}}. For its slope use "
            "marginal_effects()."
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
    model, covariance = fit._model.for_averages(), covariance_if_any(fit, vcov, cluster, lags)
    names = as_names(variables) or predictor_columns(model.design)
    check_columns(names, predictor_columns(model.design))
    critical(level)
    summaries = summarise_columns(model, names)
    populations = list(
        Standards.read(model, given_arrays(fit), as_names(by), at).populations("outcome")
    )
    found: list[tuple[Setting, Effects]] = []
    with fit._progress("marginal_effects", progress, len(names), " columns") as bar:
        for name in names:
            for setting, population in populations:
                with np.errstate(all="ignore"):
                    effects = list(average_effects(population, name, summaries[name]))
                found += [(setting, each) for each in effects]
            bar.advance()
    lines = [(setting, each, contrast) for setting, each in found for contrast in each.contrasts]
    numbers = _wald_columns([each.table for _, each in found], covariance, level)
    columns: dict[str, Any] = {
        f"by {k}" if k in ("contrast", *numbers) else k: [labels(s[k])[0] for s, _, _ in lines]
        for k in populations[0][0]
    }
    notes = [f"Confidence level used: {level:g}"]
    if unit := exposure_name(model):
        notes.append(f"Effects are on the mean at each row's own {unit}")
    return PlainTable(
        title="Average marginal effects",
        rows=[each.term for _, each, _ in lines],
        columns=columns | {"contrast": [contrast for _, _, contrast in lines]} | numbers,
        digits=3,
        writes=fixed_if_mixed,
        formats={"p": p_values},
        notes=[*notes, *table_notes(model, covariance)],
    )


def _wald_columns(
    tables: list[sparse.csr_array], covariance: Covariance, level: float
) -> dict[str, Floats]:
    """Give the errors, tests and limits of rows that each hold an estimate and its gradient."""
    nothing = sparse.csr_array((0, 1 + len(covariance.inverse.root)))
    table = sparse.csr_array(sparse.vstack([nothing, *tables], "csr"))
    return delta_method(table[:, [0]].toarray().ravel(), table[:, 1:], covariance, level)
