"""`table`: a fit's effects as a paper shows them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from glmkit.core.model import Model
from glmkit.design import Term, Variable, formula_terms
from glmkit.inference.tallies import Tally, tallies
from glmkit.methods.averaging import given_arrays
from glmkit.methods.effect_choices import Choices, Errors
from glmkit.methods.effect_table import EffectTable, Row, TabledEffect
from glmkit.methods.intervals import Names, chosen_columns
from glmkit.methods.table_labels import Labeller, Labels, factor_of, plain_name
from glmkit.methods.units import baseline_notes, exposure_name
from glmkit.methods.updating import on_rows_of
from glmkit.options import IntervalMethod, VcovKind
from glmkit.report.journal import check_digits

if TYPE_CHECKING:
    from glmkit.fit import Fit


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
        The terms or coefficients wanted. The default is all but the intercept and any smooths.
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
    model, labeller, digits = fit._model, Labeller(labels), check_digits(digits)
    errors = Errors(vcov=vcov, cluster=cluster, lags=lags)
    choices = Choices.read(model, exponentiate, level, method, errors)
    terms, columns = _shown_terms(fit, parm, intercept, choices)
    effects = choices.effects(fit, columns)
    alone = _crude_effects(fit, choices, terms) if crude else {}
    factors = [term.variables[0] for term in terms if factor_of(model, term)]
    overall, by_level = tallies(model, given_arrays(fit), factors, bool(exposure_name(model)))
    rows: list[Row] = []
    for term in terms:
        heading = labeller.term(model, term)
        if factor := factor_of(model, term):
            lines = _levels(term, factor, labeller, by_level[term.variables[0]])
        elif len(term.columns) == 1 and model.names[term.columns.start] == term.label:
            lines = iter([("", term.columns.start, overall if term.variables else {})])
        else:
            names = zip(labeller.coefficients(model, term), term.columns, strict=True)
            lines = ((name, j, {}) for name, j in names)
        for name, j, tally in lines:
            if j is None:
                rows.append(Row(heading, name, None, tally))
            elif j in effects:
                rows.append(Row(heading, name, effects[j], tally, alone.get(j)))
    labeller.check_used()
    fields = choices.fields(fit)
    own_notes = [*_notes(model, terms), *(choices.left_out_notes(model) if parm is None else ())]
    fields["notes"] = [*own_notes, *fields["notes"]]
    return EffectTable(rows=rows, has_crude=crude, digits=digits, **fields)


def _shown_terms(
    fit: Fit, parm: Names, intercept: bool, choices: Choices
) -> tuple[list[Term], list[int]]:
    """Give the terms in the order of their coefficients, and those of them that are wanted."""
    model, wanted = fit._model, set(chosen_columns(fit, parm))
    terms = [member for term in model.terms for member in model.members(term)]
    if parm is None:
        terms = [term for term in terms if term not in choices.left_out(model)]
        terms = [term for term in terms if term.variables or intercept] or terms
    terms = sorted((t for t in terms if wanted & set(t.columns)), key=lambda t: t.columns.start)
    return terms, [j for term in terms for j in term.columns if j in wanted]


def _levels(
    term: Term, factor: Variable, labeller: Labeller, counts: list[Tally]
) -> Iterator[tuple[str, int | None, Tally]]:
    """Give each level's label, its coefficient unless it is the reference, and its counts."""
    columns = dict(zip(factor.column_suffixes(term.contrasted[0]), term.columns, strict=True))
    name = plain_name(factor)
    for level, tally in zip(factor.levels or (), counts, strict=True):
        yield labeller.level(name, level), columns.get(level), tally


def _notes(model: Model, terms: list[Term]) -> Iterator[str]:
    if unit := exposure_name(model):
        yield f"The exposure is {unit}."
    if not all(term.variables for term in terms):
        yield from baseline_notes(model)
    crossed = {(t.part, v) for t in model.terms if t.variables[1:] for v in t.variables}
    if any(len(t.variables) == 1 and (t.part, t.variables[0]) in crossed for t in terms):
        yield "A main effect is at the reference level, or zero, of what it interacts with."


def _curves(model: Model) -> list[str]:
    """Give the smooths as the formula has them, apart from random effects."""
    positions = {term.curve.position for term in model.design.terms if term.curve}
    return [model.design.parsed.smooths[i].call.text for i in sorted(positions)]


def _crude_effects(fit: Fit, choices: Choices, terms: list[Term]) -> Mapping[int, TabledEffect]:
    """Fit each main effect on its own, keeping any offset and any random or absorbed terms."""
    model = fit._model
    sides = [formula_terms(fit.formula, i) for i in range(1 + max(t.part for t in model.terms))]
    columns: dict[str, list[int]] = {}  # by the term's label as the formula has it
    for term in terms:
        label = term.label.removeprefix(model.design.prefixes[term.part])
        if len(term.variables) == 1 and label in sides[min(term.part, len(sides) - 1)]:
            columns.setdefault(label, []).extend(term.columns)
    found: dict[int, TabledEffect] = {}
    for label, own in columns.items():
        others = [[each for each in side if each != label] for side in sides]
        others[0] += _curves(model)
        formula = " | ".join(" - ".join([".", *side]) for side in others)
        alone = on_rows_of(fit.update(f". ~ {formula}"), fit) if any(others) else fit
        places = {name: j for j, name in enumerate(alone._model.names)}
        shared = {j: places[model.names[j]] for j in own if model.names[j] in places}
        effects = choices.effects(alone, list(shared.values()))
        found |= {j: effects[place] for j, place in shared.items()}
    return found
