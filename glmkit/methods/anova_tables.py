"""The headings and columns of R's anova() tables, for each kind of fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison, Model
from glmkit.core.solution import Solution
from glmkit.core.tails import chi2_tail, f_tail
from glmkit.errors import GlmkitError, one_of
from glmkit.inference.nested import Step
from glmkit.methods.covariances import table_notes
from glmkit.report import AnovaTable
from glmkit.report.parts import wrapped

AnovaColumns = dict[str, Floats]

_TESTS = {
    "LRT": "LRT",
    "Chisq": "LRT",
    "LR": "LRT",
    "Rao": "Rao",
    "score": "Rao",
    "Wald": "Wald",
    "F": "F",
    "none": None,
}


def blank_first(values: Floats) -> Floats:
    return np.append(np.nan, values)


def blank_last(values: Floats) -> Floats:
    return np.append(values, np.nan)


@dataclass(frozen=True, eq=False)
class AnovaBuilder:
    """`model` gives the dispersion, and `test` is "LRT", "Rao", "Wald", "F" or None."""

    model: Model
    test: str | None
    covariance: Covariance | None = None  # for Wald's test; None for the model's default

    @classmethod
    def of(cls, model: Model, test: object, default: str = "") -> "AnovaBuilder":
        """Read the name of a test. As in R, an estimated dispersion makes F the default."""
        wald_only = model.comparison is Comparison.WALD
        if test is None:
            usual = "LRT" if math.isinf(model.df_test) else "F"
            test = "Wald" if wald_only else default or usual
        tables = cls(model, _TESTS[one_of("test", "none" if test is False else test, _TESTS)])
        if wald_only and tables.test != "Wald":
            raise GlmkitError('This model has no likelihood to compare. Use test="Wald".')
        if tables.test == "F" and tables.by_likelihood:
            raise GlmkitError('This model has no dispersion for an F test. Use test="LRT".')
        return tables

    @property
    def least_squares(self) -> bool:
        return self.model.comparison is Comparison.SQUARES

    @property
    def wald_covariance(self) -> Covariance:
        return self.covariance or self.model.covariance()

    @property
    def notes(self) -> list[str]:
        """The fit's own. An F test allows for overdispersion by itself."""
        if self.test == "Wald":
            return table_notes(self.model, self.wald_covariance)
        return table_notes(self.model) if self.test != "F" else list(self.model.notes())

    def wald_columns(self, steps: list[Step]) -> AnovaColumns:
        """Give Wald's tests: F if the covariance has its own df, or as in car chi-squared."""
        df, _, statistic = step_numbers(steps)
        size, covariance = np.where(df != 0, np.abs(statistic), np.nan), self.wald_covariance
        own_df = covariance.label is not None or covariance.contrast_df is not None
        if not (own_df and any(math.isfinite(step.df_error) for step in steps)):
            return {"Df": df, "Chisq": size, "Pr(>Chisq)": chi2_tail(size, np.abs(df))}
        errors, ratios = np.array([step.df_error for step in steps]), size / np.abs(df)
        p = np.array([f_tail(*each) for each in zip(ratios, np.abs(df), errors, strict=True)])
        return {"Df": df, "Den Df": errors, "F": ratios, "Pr(>F)": p}

    @property
    def by_likelihood(self) -> bool:
        """Whether the sub-models' deviances do not compare, so that their likelihoods are shown."""
        return self.model.comparison not in (Comparison.SQUARES, Comparison.DEVIANCE)

    @property
    def response(self) -> str:
        return f"Response: {self.model.design.response_name}"

    def _tested(self, df: Floats, change: Floats, statistic: Floats) -> AnovaColumns:
        """Give the last columns of R's anova(). A step may run from the larger model down."""
        scale, df_scale = self.model.dispersion, self.model.df_test
        with np.errstate(all="ignore"):
            size = change if self.test in ("LRT", "F") else statistic
            size = np.where((df != 0) & (size * df >= 0), np.abs(size), np.nan)
            if self.test == "F":
                ratio = size / np.abs(df) / scale
                return {"F": ratio, "Pr(>F)": f_tail(ratio, np.abs(df), df_scale)}
            p = chi2_tail(size / (1 if self.test == "Wald" else scale), np.abs(df))
        own = {self.test: statistic} if self.test in ("Rao", "Wald") else {}
        return {} if self.test is None else {**own, "Pr(>Chi)": p}

    def sequential(self, labels: Sequence[str], null: Solution, steps: list[Step]) -> AnovaTable:
        """Give the table of terms added in order."""
        model = self.model
        df, change, statistic = step_numbers(steps)
        if self.least_squares:
            used = df > 0
            tested = self._tested(df[used], change[used], statistic[used])
            dfs = np.append(df[used], model.df_residual)
            squares = np.append(change[used], model.solution.deviance)
            columns = {
                "Df": dfs,
                "Sum Sq": squares,
                "Mean Sq": squares / np.where(dfs > 0, dfs, np.nan),
            }
            columns |= {"F value" if k == "F" else k: blank_last(v) for k, v in tested.items()}
            rows = [*np.array(labels, object)[used], "Residuals"]
            return AnovaTable(
                heading=["Analysis of Variance Table", "", self.response],
                rows=rows,
                columns=columns,
                notes=self.notes,
            )
        fits = [null, *(step.larger for step in steps)]
        columns = {
            "Df": blank_first(df),
            "Deviance": blank_first(change),
            "Resid. Df": np.array(
                [model.df_residual + model.solution.df - fit.df for fit in fits], float
            ),
            "-2 logLik" if self.by_likelihood else "Resid. Dev": self._deviances(fits),
        }
        columns |= {k: blank_first(v) for k, v in self._tested(df, change, statistic).items()}
        heading = [
            "Analysis of Deviance Table\n",
            f"Model: {model.family.name}, link: {model.family.link.name}\n",
            self.response + "\n",
            "Terms added sequentially (first to last)\n\n",
        ]
        return AnovaTable(
            heading=heading, rows=["NULL", *labels], columns=columns, notes=self.notes
        )

    def _deviances(self, fits: Sequence[Solution]) -> Floats:
        return np.array([fit.objective if self.by_likelihood else fit.deviance for fit in fits])

    def several(self, models: Sequence[Model], statistic: Floats) -> AnovaTable:
        """Give the table of several linear or generalized linear models."""
        residual_df = np.array([model.df_residual for model in models], float)
        deviances = self._deviances([model.solution for model in models])
        df, change = blank_first(-np.diff(residual_df)), blank_first(-np.diff(deviances))
        names = (
            ("Res.Df", "RSS", "Df", "Sum of Sq")
            if self.least_squares
            else ("Resid. Df", "Resid. Dev", "Df", "Deviance")
        )
        columns = dict(zip(names, (residual_df, deviances, df, change), strict=True))
        title = f"Analysis of {'Variance' if self.least_squares else 'Deviance'} Table\n"
        return AnovaTable(
            heading=[title, *model_lines(models)],
            rows=numbered(models),
            columns=columns | self._tested(df, change, blank_first(statistic)),
            notes=self.notes,
        )


def step_numbers(steps: list[Step]) -> Floats:
    """Give three rows: each step's df, its change in deviance, and Rao's or Wald's statistic."""
    rows = [(step.df, step.change, step.statistic) for step in steps]
    return np.array(rows, float).reshape(-1, 3).T


def model_lines(models: Sequence[Model], named: bool = False) -> list[str]:
    width = len(str(len(models)))
    return [
        f"Model {i:{width}}: {wrapped(model.design.formula)}"
        + (f" ({model.title})" if named else "")
        for i, model in enumerate(models, 1)
    ]


def numbered(models: Sequence[object]) -> list[str]:
    return [str(i + 1) for i in range(len(models))]


def error_variance(model: Model) -> tuple[float, float]:
    """Give the denominator of an F test, and its df: the dispersion, estimated if it was fixed."""
    if math.isfinite(model.df_test):
        return model.dispersion, model.df_test
    return model.pearson / (model.df_residual or math.nan), model.df_residual
