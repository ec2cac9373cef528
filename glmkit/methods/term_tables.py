"""Tables that test each term on its own: car's types II and III, and R's drop1() and add1()."""

import math
from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.model import Comparison, Model
from glmkit.core.tails import chi2_tail, f_tail
from glmkit.inference.nested import Step
from glmkit.methods.anova_tables import (
    AnovaBuilder,
    AnovaColumns,
    blank_first,
    blank_last,
    error_variance,
    step_numbers,
)
from glmkit.report import AnovaTable
from glmkit.report.parts import wrapped


def marginal_table(
    tables: AnovaBuilder, kind: int, labels: list[str], steps: list[Step]
) -> AnovaTable:
    """Give the table of type II or III tests, or of Wald's tests of any type."""
    model, notes = tables.model, tables.notes
    df, change, statistic = step_numbers(steps)
    of_variance = tables.least_squares and tables.test == "F"
    title = "Anova Table" if of_variance else "Analysis of Deviance Table"
    heading = [f"{title} (Type {'I' * kind} tests)\n", tables.response]
    with np.errstate(all="ignore"):
        if tables.test == "Wald":
            columns = tables.wald_columns(steps)
            if "Den Df" in columns and tables.wald_covariance.contrast_df is None:  # as car has it
                residuals = {"Df": np.append(df, columns.pop("Den Df")[0])}
                columns = {name: blank_last(each) for name, each in columns.items()} | residuals
        elif tables.test == "F":
            df_error = error_variance(model)[1]
            error = model.solution.deviance if of_variance else model.pearson
            ratio = change / df / error * df_error
            name = "F values" if kind == 3 and not of_variance else "F value"  # as car spells it
            columns = {
                "Sum Sq": np.append(np.where(df > 0, change, np.nan), error),
                "Df": np.append(df, df_error),
                name: blank_last(ratio),
                "Pr(>F)": blank_last(f_tail(ratio, df, df_error)),
            }
            if not of_variance:
                heading.append("Error estimate based on Pearson residuals \n")
        else:
            name, size = ("Rao Chisq", statistic) if tables.test == "Rao" else ("LR Chisq", change)
            size = np.where(df > 0, size / model.dispersion, np.nan)
            columns = {name: size, "Df": df, "Pr(>Chisq)": chi2_tail(size, df)}
    if kind == 3 and np.isnan(change + np.nan_to_num(statistic)).any() and tables.test != "Wald":
        notes.append("Note: a blank test would average over cells with no data. Use type=2.")
    rows = [*labels, "Residuals"][: len(columns["Df"])]
    return AnovaTable(heading=heading, rows=rows, columns=columns, notes=notes)


def single_term_table(
    tables: AnovaBuilder,
    labels: Sequence[str],
    steps: list[Step],
    penalty: float,
    larger: Sequence[Model] | None = None,
) -> AnovaTable:
    """Give the table of drop1() or, with the `larger` fits, of add1().

    As in R, every AIC is at the fit's own dispersion.
    """
    model = tables.model
    title = f"Single term {'deletions' if larger is None else 'additions'}\n"
    heading = [title, "Model:", wrapped(model.design.formula)]
    if model.comparison is Comparison.WALD:
        columns = {name: blank_first(v) for name, v in tables.wald_columns(steps).items()}
    else:
        with np.errstate(all="ignore"):
            columns = _refitted_columns(tables, steps, penalty, larger)
    rows = ["<none>", *labels]
    return AnovaTable(heading=heading, rows=rows, columns=columns, notes=tables.notes)


def _refitted_columns(
    tables: AnovaBuilder, steps: list[Step], penalty: float, larger: Sequence[Model] | None
) -> AnovaColumns:
    model = tables.model
    df, change, _ = step_numbers(steps)
    fits = [model.solution, *(step.smaller if larger is None else step.larger for step in steps)]
    deviance = np.array([fit.deviance for fit in fits])
    scaled = np.array([model.scaled_objective(fit) for fit in fits])
    criterion = scaled + penalty * np.array(
        [fit.df if tables.by_likelihood else fit.rank for fit in fits]
    )
    columns = {"Df": blank_first(df)}
    if tables.least_squares:
        columns |= {"Sum of Sq": blank_first(change), "RSS": deviance, "AIC": criterion}
    else:
        if not tables.by_likelihood:
            columns["Deviance"] = deviance
        # Sub-models that share one penalty have no AIC of their own.
        own = math.nan if model.comparison is Comparison.PENALISED else model.criterion(penalty)
        if not math.isnan(own):
            columns["AIC"] = criterion - criterion[0] + own
    if tables.test == "F":
        errors = [error_variance(each) for each in larger or [model] * len(steps)]
        size = np.where(df > 0, change / df / [variance for variance, _ in errors], np.nan)
        p = [f_tail(f, n, left) for f, n, (_, left) in zip(size, df, errors, strict=True)]
        tested = {"F value": size, "Pr(>F)": np.array(p, float)}
    else:
        plain = math.isinf(model.df_test)
        tested = _single_tests(tables, steps, change if plain else np.abs(scaled[1:] - scaled[0]))
    return columns | {name: blank_first(values) for name, values in tested.items()}


def _single_tests(tables: AnovaBuilder, steps: list[Step], ratios: Floats) -> AnovaColumns:
    model = tables.model
    df, _, statistic = step_numbers(steps)
    if tables.test is None:
        return {}
    scaled = math.isfinite(model.df_test)
    name, size = {
        "LRT": ("scaled dev." if scaled else "LRT", np.where(df > 0, ratios, 0.0)),
        "Rao": ("scaled Rao sc." if scaled else "Rao score", statistic / model.dispersion),
        "Wald": ("Wald", statistic),
    }[tables.test]
    shown = {} if tables.least_squares and tables.test == "LRT" else {name: size}
    return {**shown, "Pr(>Chi)": chi2_tail(size, df)}
