"""`table` and `subgroups`: a fit's effects as a paper shows them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.design import Term, Variable, formula_terms
from glmkit.errors import GlmkitError, LimitError
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Call, Name, quote_name
from glmkit.formula.parser import parse
from glmkit.inference.clusters import Clustering
from glmkit.inference.nested import effects
from glmkit.inference.tallies import tallies
from glmkit.methods.averaging import given_arrays
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.methods.effect_table import EffectTable, Row, TabledEffect
from glmkit.methods.intervals import (
    Names,
    as_names,
    chosen_columns,
    interval_method,
    limits,
    matching_tests,
)
from glmkit.methods.selection import on_rows_of
from glmkit.methods.units import exposure_name
from glmkit.options import IntervalMethod, VcovKind
from glmkit.report.journal import check_digits

if TYPE_CHECKING:
    from glmkit.fit import Fit

MAX_SUBGROUPS = 50
Labels = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Choices:
    """How the effects of a fit, and of the fits made from it, are estimated."""

    exponentiate: bool
    level: float
    method: str | None
    errors: dict[str, Any]  # vcov, cluster and lags

    @classmethod
    def read(
        cls,
        model: Model,
        exponentiate: bool | None,
        level: float,
        method: str | None,
        **errors: Any,
    ) -> Choices:
        if exponentiate:
            model.ratios_title()  # refuses a link that gives no ratio
        return cls(
            model.has_ratios if exponentiate is None else exponentiate, level, method, errors
        )

    def inference(self, fit: Fit) -> tuple[str, Covariance]:
        covariance = chosen_covariance(fit, **self.errors)
        method = self.method or ("wald" if fit._model.rows is None else None)
        return interval_method(fit, method, covariance), covariance

    def effects(self, fit: Fit, columns: list[int]) -> dict[int, TabledEffect]:
        if not fit._model.has_errors:
            estimates = fit._model.solution.estimates[columns]
            shown = np.exp(estimates) if self.exponentiate else estimates
            return dict(zip(columns, map(TabledEffect, shown.tolist()), strict=True))
        method, covariance = self.inference(fit)
        found = limits(fit, columns, self.level, method, covariance)
        numbers = np.column_stack([fit._model.solution.estimates[columns], found])
        with np.errstate(over="ignore"):
            numbers = np.exp(numbers) if self.exponentiate else numbers
        p = matching_tests(fit, columns, method, covariance)[1]
        return {
            j: TabledEffect(*each)
            for j, each in zip(columns, np.c_[numbers, p].tolist(), strict=True)
        }

    def name(self, model: Model) -> str:
        if not self.exponentiate:
            return "Estimate"
        title = model.ratios_title()
        return (
            title.removesuffix("s")
            if title.count("ratios") == 1 and title.endswith("s")
            else "Ratio"
        )

    def fields(self, fit: Fit, digits: int) -> dict[str, Any]:
        """Give the fields of an `EffectTable`, apart from its rows and headings."""
        model = fit._model
        axis, notes = self.name(model), list(model.notes())
        if model.has_errors:
            method, covariance = self.inference(fit)
            axis += f" ({100 * self.level:g}% CI)"
            notes = [f"Intervals and p-values are {_METHOD_NAMES[method]}."]
            notes += table_notes(model, covariance)
        if self.exponentiate and self.name(model) == "Ratio":
            notes.insert(0, model.ratios_title() + ".")
        return {
            "null": float(self.exponentiate),
            "axis": axis,
            "notes": notes,
            "digits": check_digits(digits),
        }


_METHOD_NAMES = {"profile": "from the profile likelihood", "wald": "Wald's"}


def table(
    fit: Fit,
    parm: Names = None,
    *,
    crude: bool = False,
    labels: Labels = None,
    exponentiate: bool | None = None,
    intercept: bool = False,
    digits: int = 2,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> EffectTable:
    """Give the effects as a journal prints them: by variable, with reference rows and counts.

    With an exposure, it is the table of relativities, with each level's exposure.

    Parameters
    ----------
    parm : str or list of str, optional
        The terms or coefficients wanted. The default is all but the intercept.
    crude : bool, default False
        Whether to show each term's effect on its own too, fitted to the same rows.
    labels : dict, optional
        Your own names, for terms and for levels: ``{"sex": "Sex", "F": "Women"}``. A pair such
        as ``("race", 2)`` names one variable's level.
    exponentiate : bool, optional
        The default is ratios wherever the link gives them.
    intercept : bool, default False
        Whether to show the intercept: for ratios, the baseline.
    digits : int, default 2
        The decimals. An interval gets more if its limits would otherwise look the same.
    level, method, vcov, cluster, lags
        As in `confint`.

    Returns
    -------
    EffectTable
        ``.plot()`` draws it as a forest plot.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + factor(race)", datasets.load("birthwt"), family="binomial")
    >>> fit.table().to_frame().loc["race", ["N", "Events", "estimate"]].round(2)
              N  Events  estimate
    level
    1      96.0    23.0      1.00
    2      26.0    11.0      2.96
    3      67.0    25.0      3.03
    """
    model, named = fit._model, _Labels.read(labels)
    choices = Choices.read(
        model, exponentiate, level, method, vcov=vcov, cluster=cluster, lags=lags
    )
    wanted = set(chosen_columns(fit, parm))
    if parm is None and choices.exponentiate:
        wanted &= set(range(model.parametric_count))  # the rest have no such ratio
    terms = [member for term in model.terms for member in model.members(term)]
    terms = [t for t in terms if wanted & set(t.columns) and (t.variables or intercept or parm)]
    terms = sorted(terms or model.design.terms, key=lambda term: term.columns.start)
    found = {"": choices.effects(fit, [j for term in terms for j in term.columns if j in wanted])}
    if crude:
        found = {"crude": _crude_effects(fit, choices, terms)} | found
    factors = [v for term in terms for v in term.variables if _factor(model, term)]
    overall, *by_level = _tallies(fit, factors)
    counts, rows = dict(zip(factors, by_level, strict=True)), []
    for term in terms:
        heading, factor = named.term(model, term), _factor(model, term)
        own = {
            j: {k: v[j] for k, v in found.items() if j in v} for j in term.columns if j in wanted
        }
        if factor is not None:
            columns = dict(
                zip(factor.column_suffixes(term.contrasted[0]), term.columns, strict=True)
            )
            for code, name in enumerate(factor.levels or ()):
                if columns.get(name, term.columns.start) in wanted or name not in columns:
                    tally = {k: float(v[code]) for k, v in counts[term.variables[0]].items()}
                    shown = named.level(_plain_name(factor), name)
                    rows.append(
                        Row(
                            heading,
                            shown,
                            own.get(columns.get(name, -1), {}),
                            tally,
                            name not in columns,
                        )
                    )
        elif len(term.columns) == 1 and model.names[term.columns.start] == term.label:
            tally = {k: float(v[0]) for k, v in overall.items() if term.variables}
            rows.append(Row(heading, "", own[term.columns.start], tally))
        else:
            rows += [Row(heading, named.get(model.names[j]), each) for j, each in own.items()]
    named.check_used()
    fields = choices.fields(fit, digits)
    headings = {"": fields["axis"]}
    if crude:
        lower = fields["axis"][0].lower() + fields["axis"][1:]
        headings = {"crude": f"Crude {lower}", "": f"Adjusted {lower}"}
    if unit := exposure_name(model):
        fields["notes"].insert(0, f"The exposure is {unit}.")
    return EffectTable(rows=rows, headings=headings, **fields)


def _factor(model: Model, term: Term) -> Variable | None:
    """Give the factor of a main effect whose coefficients are those of its levels."""
    if len(term.variables) != 1:
        return None
    variable = model.design.variables[term.variables[0]]
    named = variable.levels and set(variable.column_suffixes(term.contrasted[0])) <= set(
        variable.levels
    )
    by_level = variable.contrast.kind in ("treatment", "SAS") or not term.contrasted[0]
    return variable if named and by_level else None


def _plain_name(variable: Variable) -> str:
    """Name a variable without the call that only makes it a factor, or its backticks."""
    match parse(variable.name):
        case Call("factor" | "as.factor" | "relevel" | "C" | "ordered", _) if (
            len(variable.reads) == 1
        ):
            inner = parse(variable.name)
            while isinstance(inner, Call) and inner.function in (
                "factor",
                "as.factor",
                "relevel",
                "C",
            ):
                inner = inner.arguments[0]
            return inner.name if isinstance(inner, Name) else inner.label
        case Name(name):
            return name
    return variable.name


@dataclass(frozen=True, eq=False)
class _Labels:
    given: dict[Any, str]
    used: set[Any]

    @classmethod
    def read(cls, labels: Labels) -> _Labels:
        if not isinstance(labels, Mapping | None):
            raise GlmkitError('labels= takes a dict, such as {"lwt": "Weight (lb)"}.')
        pairs = (labels or {}).items()
        return cls(
            {tuple(map(str, k)) if isinstance(k, tuple) else str(k): str(v) for k, v in pairs},
            set(),
        )

    def get(self, *keys: Any) -> str:
        """Give the label of the first key that has one, or else the last key."""
        key = next((key for key in keys if key in self.given), keys[-1])
        self.used.add(key)
        return self.given.get(key, str(key))

    def level(self, variable: str, level: str) -> str:
        return self.get((variable, level), variable + level, level)

    def term(self, model: Model, term: Term) -> str:
        if term.label in self.given or not term.variables:
            return self.get(term.label)
        variables = [model.design.variables[v] for v in term.variables]
        names = " × ".join(self.get(v.name, _plain_name(v)) for v in variables)
        prefix = model.design.prefixes[term.part].rstrip("_:")
        return f"{self.get(prefix)}: {names}" if prefix else names

    def check_used(self) -> None:
        if self.given and not self.given.keys() & self.used:
            raise GlmkitError(
                f"labels= names {listing(map(str, self.given))}, and the table has none of those. "
                f"It has {listing(sorted(map(str, self.used)), 20)}."
            )


def _tallies(fit: Fit, factors: list[int]) -> list[dict[str, Any]]:
    """Count the rows, if the fit has them. Those of several imputed copies are averaged."""
    samples = [model for model in fit._model.samples if model.rows is not None]
    if not samples:
        return [{}] * (1 + len(factors))
    exposed = exposure_name(samples[0]) is not None
    each = zip(*(tallies(m, given_arrays(fit), factors, exposed) for m in samples), strict=True)
    return [{k: np.mean([one[k] for one in copies], axis=0) for k in copies[0]} for copies in each]


def _crude_effects(fit: Fit, choices: Choices, terms: list[Term]) -> dict[int, TabledEffect]:
    """Fit each main effect on its own, keeping any offset and any random or absorbed terms."""
    model, found = fit._model, {}
    sides = 1 + max(term.part for term in model.terms)

    written = [formula_terms(fit.formula, part) for part in range(sides)]

    def bare(term: Term) -> str:
        return term.label.removeprefix(model.design.prefixes[term.part])

    for label in dict.fromkeys(
        bare(term)
        for term in terms
        if len(term.variables) == 1 and bare(term) in written[min(term.part, sides - 1)]
    ):
        others = [[each for each in side if each != label] for side in written]
        formula = " | ".join(" - ".join([".", *side]) for side in others)
        alone = on_rows_of(fit.update(f". ~ {formula}"), fit) if any(others) else fit
        names = alone._model.names
        own = [
            j
            for term in terms
            if bare(term) == label
            for j in term.columns
            if model.names[j] in names
        ]
        theirs = choices.effects(alone, [names.index(model.names[j]) for j in own])
        found |= dict(zip(own, theirs.values(), strict=True))
    return found


def subgroups(
    fit: Fit,
    term: str,
    by: Names,
    *,
    labels: Labels = None,
    exponentiate: bool | None = None,
    digits: int = 2,
    level: float = 0.95,
    method: IntervalMethod | None = None,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> EffectTable:
    """Give a treatment's effect within each subgroup, with tests of interaction.

    For each column in `by`, the model gains that factor and its interaction with the treatment.

    Parameters
    ----------
    term : str
        The treatment: a term that is in no interaction.
    by : str or list of str
        Columns, or expressions such as ``"age >= 65"``. They need not be in the model.
    labels, exponentiate, digits, level, method, vcov, cluster, lags
        As in `table`. The tests of interaction are from the same method as the intervals.

    Returns
    -------
    EffectTable
        ``.plot()`` draws it as a forest plot.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + lwt", datasets.load("birthwt"), family="binomial")
    >>> fit.subgroups("smoke", by="age >= 25").to_frame()["estimate"].round(2).tolist()
    [1.97, 1.67, 2.71]
    """
    model, named = fit._model, _Labels.read(labels)
    choices = Choices.read(
        model, exponentiate, level, method, vcov=vcov, cluster=cluster, lags=lags
    )
    treatment = _treatment(model, term)
    members = model.members(treatment)
    columns = [j for member in members for j in member.columns]
    effect_names = [model.names[j] for j in columns]
    several = [""] if len(columns) == 1 else [named.get(name) for name in effect_names]
    totals = {k: float(v[0]) for k, v in _tallies(fit, [])[0].items()}
    overall = zip(several, choices.effects(fit, columns).values(), strict=True)
    rows, tests = [Row("Overall", name, {"": effect}, totals) for name, effect in overall], {}
    for column in as_names(by):
        wider, factor, places = _by_subgroup(fit, treatment, column)
        variable, heading = wider._model.design.variables[factor], named.get(column)
        found, tally = choices.effects(wider, places.ravel().tolist()), _tallies(wider, [factor])[1]
        for code, name in enumerate(variable.levels or ()):
            shown, counts = named.level(column, name), {k: float(v[code]) for k, v in tally.items()}
            for effect, j in zip(several, places[code], strict=True):
                rows.append(
                    Row(heading, f"{shown}, {effect}" if effect else shown, {"": found[j]}, counts)
                )
        tests[heading] = _equality(wider, places, choices)
    named.check_used()
    fields = choices.fields(fit, digits)
    factor_of = _factor(model, members[0])
    title = f"Effect of {named.term(model, members[0]) if len(members) == 1 else term}"
    if factor_of is not None and len(columns) == 1:
        (treated,) = factor_of.column_suffixes(True)
        (control,) = set(factor_of.levels or ()) - {treated}
        name = _plain_name(factor_of)
        title += f": {named.level(name, treated)} against {named.level(name, control)}"
    return EffectTable(rows=rows, headings={"": fields["axis"]}, tests=tests, title=title, **fields)


def _treatment(model: Model, name: str) -> Term:
    """Find a main effect in the first part of the formula, by its label or its column."""
    terms, variables = [term for term in effects(model) if not term.part], model.design.variables
    for term in (term for term in terms if len(term.variables) == 1):
        variable = variables[term.variables[0]]
        if name in (term.label, variable.name, _plain_name(variable)):
            if any(term is not other and term.variables[0] in other.variables for other in terms):
                raise GlmkitError(
                    f"{name} is in an interaction, so it has no one effect in a subgroup. Fit the "
                    "model without it, or use margins() with by=."
                )
            return term
    raise GlmkitError(
        f"The model has no main effect {name!r}. It has {listing(t.label for t in terms)}."
    )


def _by_subgroup(fit: Fit, treatment: Term, column: str) -> tuple[Fit, int, Any]:
    """Fit the treatment within each subgroup. Gives the factor, and subgroups x coefficients."""
    model = fit._model
    source = model.samples[0].problem.source
    node = Name(column) if source.has_column(column) else parse(column)
    text = quote_name(node.name) if isinstance(node, Name) else node.text
    is_factor = any(v.name == node.label and v.levels for v in model.design.variables)
    factor = text if is_factor else f"factor({text})"
    clustering = Clustering.read(column if isinstance(node, Name) else factor, source)
    if (count := clustering.count(source)) > MAX_SUBGROUPS:
        raise LimitError(
            f"{column} has {count:,} values, and the limit for subgroups is {MAX_SUBGROUPS}. Put it "
            f'into bands, as in by="{text} >= median({text})".'
        )
    treated = model.design.variables[treatment.variables[0]].name
    replaced = f" - {text}" if isinstance(node, Name) and not is_factor else ""
    wider = fit.update(f". ~ . - {treated}{replaced} + {factor} + {factor}:{treated}")
    design, names = wider._model.design, {parse(factor).label, treated}
    within = next(
        (t for t in wider._model.terms if {design.variables[v].name for v in t.variables} == names),
        None,
    )
    if within is None or len(names) < 2:
        raise GlmkitError(f"by= needs a column other than the treatment, {treated}.")
    first = design.variables[within.variables[0]].name != treated  # the first varies fastest
    position = within.variables[0 if first else 1]
    levels = len(design.variables[position].levels or ())
    each = (np.array(member.columns) for member in wider._model.members(within))
    return (
        wider,
        position,
        np.hstack([c.reshape(-1, levels).T if first else c.reshape(levels, -1) for c in each]),
    )


def _equality(fit: Fit, places: Any, choices: Choices) -> float:
    """Test that the effect is the same in all the subgroups in which it can be estimated."""
    places = places[fit._model.solution.kept[places].all(axis=1)]
    if len(places) < 2:
        return math.nan
    identity = np.eye(len(fit._model.names))
    matrix = (identity[places[1:]] - identity[places[0]]).reshape(-1, len(identity))
    kind = "lrt" if choices.inference(fit)[0] == "profile" else "wald"
    return fit.test(matrix, kind=kind, **choices.errors).p  # type: ignore[arg-type]
