"""Choosing terms by fitting other formulas to the same data: `add1` and `step`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar, get_args

import numpy as np

from glmkit.core.call import FitCall
from glmkit.core.model import Comparison
from glmkit.design import formula_terms
from glmkit.errors import GlmkitError, one_of
from glmkit.inference.nested import Step, Submodels, droppable
from glmkit.methods.anova_tables import AnovaBuilder, error_variance
from glmkit.methods.significance import (
    Scope,
    dropped_table,
    find_terms,
    penalty,
    variables_of,
    widened,
)
from glmkit.methods.term_tables import single_term_table
from glmkit.methods.updating import on_rows_of
from glmkit.options import Direction, TermTest
from glmkit.report import AnovaTable

if TYPE_CHECKING:
    from glmkit.fit import Fit

F = TypeVar("F", bound="Fit")

Candidate = tuple[int, str]  # a part of the formula, and a term's label there


def _changed(fit: F, sign: str, part: int, label: str) -> F:
    sides = [f". {sign} {label}" if i == part else "." for i in range(_sides(fit))]
    return fit.update(". ~ " + " | ".join(sides))


def _sides(fit: Fit) -> int:
    """Count the sides of the formula that have terms of their own."""
    return 1 + max((term.part for term in fit._model.terms), default=0)


def _label(fit: Fit, part: int, label: str) -> str:
    return fit._model.design.prefixes[part] + label if _sides(fit) > 1 else label


def _addable(fit: Fit, upper: str) -> list[Candidate]:
    """Give the terms of a larger formula whose margins are all in the model."""
    found = []
    for part in range(_sides(fit)):
        present = set(formula_terms(fit.formula, part).values())
        absent = {k: v for k, v in formula_terms(upper, part).items() if v not in present}
        found += [(part, k) for k, v in absent.items() if not any(o < v for o in absent.values())]
    return found


def add1(
    fit: Fit,
    scope: str | Sequence[str],
    *,
    test: TermTest | None = None,
    k: float = 2,
    progress: bool | None = None,
) -> AnovaTable:
    """Fit the model with each of some more terms in turn.

    Parameters
    ----------
    scope : str or list of str
        The terms to try, by name or as a formula such as ``"~ .^2 + age"``. One is tried
        only if its margins are in the model.
    test, k, progress
        As in `drop1`.

    Returns
    -------
    Report
        All its models use the rows that are complete for all of them.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke", datasets.load("birthwt"), family="binomial")
    >>> fit.add1("~ . + ht + age").to_frame()["AIC"].round(1).to_dict()
    {'<none>': 233.8, 'ht': 231.8, 'age': 233.3}
    """
    candidates = _addable(fit, widened(fit, scope))
    if not candidates:
        raise GlmkitError(f"The scope {scope!r} has no term that can be added to {fit.formula}.")
    return _added(fit, candidates, test, k, progress)[0]


def _added(
    fit: F, candidates: list[Candidate], test: str | None, k: float, progress: bool | None
) -> tuple[AnovaTable, F]:
    model, steps, models = fit._model.for_comparison(()), [], []
    tables, refits = AnovaBuilder.of(model, test, "none"), model.comparison is not Comparison.WALD
    with fit._progress("add1", progress, len(candidates), " terms") as bar:
        for part, label in candidates:
            larger = _changed(fit, "+", part, label)
            if (base := on_rows_of(fit, larger)) is not fit:
                table, base = _added(base, candidates, test, k, progress)
                note = f"Note: all these models use the {base.nobs:,} complete observations."
                return replace(table, notes=[*tables.notes, note]), base
            wider = larger._model.for_comparison(())
            step = Step(model.solution, wider.solution, math.nan)
            if tables.test in ("Rao", "Wald") or model.comparison is Comparison.PENALISED:
                new = [term for term in find_terms(larger, label) if term.part == part]
                step = Submodels(wider, tables.test, fits=refits).marginal(new)[0]
            steps.append(step)
            if tables.test == "F":
                error_variance(wider)  # while it has its rows
            models.append(wider.without_rows())
            bar.advance()
    labels = [_label(fit, *candidate) for candidate in candidates]
    return single_term_table(tables, labels, steps, penalty(k), models), fit


def step(
    fit: F,
    scope: Scope | Mapping[str, Scope] = None,
    *,
    direction: Direction | None = None,
    criterion: Literal["AIC", "BIC"] = "AIC",
    k: float | None = None,
    trace: bool = False,
    progress: bool | None = None,
) -> F:
    """Choose a model by adding or dropping one term at a time, as R's ``step`` does.

    Parameters
    ----------
    scope : str or dict, optional
        The largest model, as a formula; or ``{"lower": ..., "upper": ...}``.
    direction : {"backward", "forward", "both"}, optional
        The default is "backward" without a scope, and "both" with one.
    criterion : {"AIC", "BIC"}, default "AIC"
    k : float, optional
        Another penalty for each coefficient.
    trace : bool, default False
        Whether to print the table of each step.
    progress : bool, optional
        Whether slow work shows a bar. The default is the fit's own setting.

    Returns
    -------
    Fit
        It uses the rows that are complete for the largest model.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + ht + lwt + ftv", datasets.load("birthwt"), family="binomial")
    >>> fit.step().formula
    'low ~ smoke + ht + lwt'
    """
    search = fit.formula, partial(step, scope=scope, direction=direction, criterion=criterion, k=k)
    default = "backward" if scope is None else "both"
    direction = one_of("direction", direction or default, get_args(Direction))
    bounds = scope if isinstance(scope, Mapping) else {"upper": scope}
    for name in bounds:
        one_of("scope", name, ("lower", "upper"))
    if fit._model.for_comparison(()).comparison is Comparison.WALD and math.isfinite(fit.aic):
        raise GlmkitError(
            "step() cannot refit this kind of model term by term. Fit the candidates, and set "
            "them side by side with compare()."
        )
    if fit._model.comparison is Comparison.PENALISED or not math.isfinite(fit.aic):
        raise GlmkitError(
            "step() needs a finite AIC that compares between models, which quasi, Firth and "
            "exact fits lack. Use drop1() with a test."
        )
    empty = "~ " + " | ".join("1" * _sides(fit))
    lower = widened(fit, bounds.get("lower") or empty)
    upper = widened(fit, bounds.get("upper") or "~ .")
    own = {"subset": fit._call.keywords.get("subset")}
    fit = start = _complete_for(fit, upper) if direction != "backward" else fit
    bic = one_of("criterion", criterion, ("AIC", "BIC")) == "BIC"
    k = penalty(k) if k is not None else math.log(fit._model.sample_size) if bic else 2.0
    with fit._progress("step", progress, None, " steps") as bar:
        while (move := _best_move(fit, lower, upper, direction, k, trace)) is not None:
            moved = on_rows_of(_changed(fit, *move), start)
            after, before = (each._model.for_comparison(()).criterion(k) for each in (moved, fit))
            if after >= before + 1e-7:
                break
            fit = moved
            bar.advance()
    assert isinstance(fit._call, FitCall)
    # The rows that were held fixed belong to this data alone.
    return type(fit)(fit._model, replace(fit._call, for_new_data=own, selection=search))


def _complete_for(fit: F, upper: str) -> F:
    """Fit again to the rows in which no variable of a larger formula is missing."""
    parts = range(_sides(fit))
    wanted = {
        name for part in parts for term in formula_terms(upper, part).values() for name in term
    }
    more = sorted(wanted - {variable.name for variable in fit._model.design.variables})
    # A variable that a formula mentions and removes drops rows, and costs no columns.
    mentioned = f"{fit.formula} - ({' + '.join(more)})"
    return on_rows_of(fit, fit._call.again(mentioned)) if more else fit


def _best_move(
    fit: Fit, lower: str, upper: str, direction: str, k: float, trace: bool
) -> tuple[str, int, str] | None:
    moves, tables = [], []
    if direction != "forward":
        kept = [set(formula_terms(lower, part).values()) for part in range(_sides(fit))]
        terms = [t for t in droppable(fit._model) if variables_of(fit, t) not in kept[t.part]]
        moves += [("-", t.part, t.label.removeprefix(_label(fit, t.part, ""))) for t in terms]
        tables.append(dropped_table(fit, terms, None, k, None))
        # As in R, a term that is wholly aliased goes first.
        if idle := np.flatnonzero(np.asarray(tables[0].columns["Df"]) == 0).tolist():
            return moves[idle[-1] - 1]
    if direction != "backward" and (candidates := _addable(fit, upper)):
        moves += [("+", *candidate) for candidate in candidates]
        tables.append(_added(fit, candidates, None, k, None)[0])
    if not moves:
        return None
    columns = {
        name: np.concatenate([np.asarray(t.columns[name])[i > 0 :] for i, t in enumerate(tables)])
        for name in tables[0].columns
    }
    order = [i for i in np.argsort(columns["AIC"], kind="stable") if columns["Df"][i] != 0]
    if trace:
        rows = [
            "<none>",
            *(f"{sign} {_label(fit, part, label)}" for sign, part, label in moves),
        ]
        heading = [f"\nAIC={columns['AIC'][0]:.2f}\n{fit.formula}\n"]
        shown = {name: values[order] for name, values in columns.items()}
        print(AnovaTable(heading=heading, rows=[rows[i] for i in order], columns=shown))
    return moves[order[0] - 1] if order[0] else None
