"""Tables that test each term on its own: car's types II and III, and R's drop1() and add1()."""

import math
from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.tails import chi2_tail, f_tail
from glmkit.inference.nested import Step
from glmkit.methods.anova_tables import Columns, Tables, blank_first, blank_last, step_numbers
from glmkit.models.firth.problem import FirthProblem
from glmkit.report import AnovaTable
from glmkit.report.parts import wrapped


def marginal_table(
    tables: Tables, kind: int, labels: list[str], steps: list[Step], covariance: Covariance
) -> AnovaTable:
    """Give the table of type II or III tests."""
    model = tables.model
    df, change, statistic = step_numbers(steps)
    of_variance = tables.least_squares and tables.test == "F"
    title = "Anova Table" if of_variance else "Analysis of Deviance Table"
    heading = [f"{title} (Type {'I' * kind} tests)\n", tables.response]
    with_residuals = np.append(df, model.df_residual)

    def f_columns(name: str, ratio: Floats) -> Columns:
        return {name: blank_last(ratio), "Pr(>F)": blank_last(f_tail(ratio, df, model.df_residual))}

    with np.errstate(all="ignore"):
        if tables.least_squares and covariance.label is not None:
            columns = {"Df": with_residuals} | f_columns("F", statistic / df)
        elif tables.test == "F":
            error = model.solution.deviance if of_variance else model.pearson
            columns = {"Sum Sq": np.append(np.where(df > 0, change, np.nan), error)}
            columns["Df"] = with_residuals
            name = "F values" if kind == 3 and not of_variance else "F value"  # as car spells it
            columns |= f_columns(name, change / df / error * model.df_residual)
            if not of_variance:
                heading.append("Error estimate based on Pearson residuals \n")
        elif tables.test == "Wald":
            size = np.where(df > 0, statistic, np.nan)
            columns = {"Df": df, "Chisq": size, "Pr(>Chisq)": chi2_tail(size, df)}
        else:
            name, size = ("Rao Chisq", statistic) if tables.test == "Rao" else ("LR Chisq", change)
            size = np.where(df > 0, size / model.dispersion, np.nan)
            columns = {name: size, "Df": df, "Pr(>Chisq)": chi2_tail(size, df)}
    rows = [*labels, "Residuals"][: len(columns["Df"])]
    notes = [] if covariance.label is None else [f"Covariance: {covariance.label}."]
    return AnovaTable(heading=heading, rows=rows, columns=columns, notes=notes)


def single_term_table(
    tables: Tables, labels: Sequence[str], steps: list[Step], adding: bool, penalty: float
) -> AnovaTable:
    """Give the table of drop1() or add1(). As in R, every AIC is at the fit's own dispersion."""
    model = tables.model
    df, change, _ = step_numbers(steps)
    fits = [model.solution, *(step.larger if adding else step.smaller for step in steps)]
    deviance = np.array([fit.deviance for fit in fits])
    with np.errstate(all="ignore"):
        if model.family.name == "gaussian":
            misfit = model.nobs * np.log(deviance / model.nobs)
            ratios = np.abs(misfit[1:] - misfit[0])
        else:
            misfit = np.array([fit.objective for fit in fits]) / model.dispersion
            ratios = change / model.dispersion
        criterion = misfit + penalty * np.array([fit.rank for fit in fits])
        columns = {"Df": blank_first(df)}
        if tables.least_squares:
            columns |= {"Sum of Sq": blank_first(change), "RSS": deviance, "AIC": criterion}
        else:
            if not tables.by_likelihood:
                columns["Deviance"] = deviance
            # Firth's sub-models share one penalty, and so have no AIC of their own.
            own = math.nan if isinstance(model.rows, FirthProblem) else model.criterion(penalty)
            if not math.isnan(own):
                columns["AIC"] = criterion - criterion[0] + own
        tested = _single_tests(tables, steps, ratios)
    columns |= {name: blank_first(values) for name, values in tested.items()}
    title = f"Single term {'additions' if adding else 'deletions'}\n"
    heading = [title, "Model:", wrapped(model.design.formula)]
    return AnovaTable(heading=heading, rows=["<none>", *labels], columns=columns)


def _single_tests(tables: Tables, steps: list[Step], ratios: Floats) -> Columns:
    model = tables.model
    df, change, statistic = step_numbers(steps)
    if tables.test is None:
        return {}
    if tables.test == "F":  # R judges by the larger model's deviance here
        left = np.array([model.nobs - step.larger.rank for step in steps], float)
        error = np.array([step.larger.deviance for step in steps]) / left
        size = np.where(df > 0, change / df / error, np.nan)
        p = [f_tail(*each) for each in zip(size, df, left, strict=True)]
        return {"F value": size, "Pr(>F)": np.array(p, float)}
    scaled = not model.family.fixed_dispersion
    name, size = {
        "LRT": ("scaled dev." if scaled else "LRT", np.where(df > 0, ratios, 0.0)),
        "Rao": ("scaled Rao sc." if scaled else "Rao score", statistic / model.dispersion),
        "Wald": ("Wald", statistic),
    }[tables.test]
    shown = {} if tables.least_squares and tables.test == "LRT" else {name: size}
    return {**shown, "Pr(>Chi)": chi2_tail(size, df)}
