"""`polr`: regression for a response with ordered levels."""

from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit.core.tails import chi2_tail
from glmkit.design import Design, Syntax
from glmkit.errors import DataError, GlmkitError, one_of
from glmkit.families import LinkLike
from glmkit.families.links import probability_link
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Call
from glmkit.formula.values import Factor
from glmkit.habits import guided
from glmkit.inference.nested import effects
from glmkit.inference.typical_values import row_columns
from glmkit.models.categorical.family import OrdinalFamily
from glmkit.models.categorical.model import (
    CategoricalFit,
    level_reader,
    levels_as_given,
)
from glmkit.models.categorical.ordinal import Ordinal
from glmkit.models.categorical.ordinal_problem import OrdinalProblem
from glmkit.models.categorical.parallel import NonParallel
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import AnovaTable
from glmkit.sources.source import MemorySource, Source

MAX_ORDERED_LEVELS = 500
_MAKE_FACTORS = ("ordered", "as.ordered", "factor")


class OrdinalFit(CategoricalFit, model=Ordinal):
    """A cumulative link model, as `polr` returns. `coef` holds the slopes.

    Examples
    --------
    >>> polr("y ~ 1", {"y": [1, 2, 2, 3]}).thresholds.round(3).to_dict()
    {'1|2': -1.099, '2|3': 1.099}
    """

    _model: Ordinal

    @property
    def thresholds(self) -> "pd.Series[float]":
        """The cut between each level and the next, on the scale of the linear predictor."""
        (block,) = self._model.solution.parameters
        return pd.Series(block.estimate, list(block.labels), copy=True)

    def proportional_odds_test(self, test: Literal["LRT", "Rao"] = "LRT") -> AnovaTable:
        """Test whether the slopes are the same at every threshold: all at once, and term by term.

        Parameters
        ----------
        test : {"LRT", "Rao"}, default "LRT"
            The likelihood-ratio test, as ordinal's ``nominal_test``, or the score test. The
            score test also stands in where separate slopes would give negative probabilities.

        Returns
        -------
        AnovaTable
            A small p-value says that the effect differs between the thresholds.

        Examples
        --------
        >>> from glmkit import datasets
        >>> fit = polr("pmin(ftv, 2) ~ age + smoke", datasets.load("birthwt"))
        >>> list(fit.proportional_odds_test().to_frame().index)
        ['<all>', 'age', 'smoke']
        """
        model, by_score = self._model, one_of("test", test, ("LRT", "Rao")) == "Rao"
        problem, terms = model.problem, effects(model)
        assert isinstance(problem, OrdinalProblem)
        if len(problem.labels) < 2 or not terms:
            raise GlmkitError("The test needs a term, and a response with three or more levels.")
        sets = {"<all>": terms} | {term.label: [term] for term in terms}
        wider = NonParallel(problem, model.solution.whole)
        found = {
            label: wider.test(model.columns_of(*each), by_score) for label, each in sets.items()
        }
        df, statistic, _ = np.array(list(found.values())).T
        notes = list(model.notes())
        if not by_score and (scored := [label for label, each in found.items() if each.is_score]):
            notes.append(
                f"Note: the test is Rao's for {', '.join(scored)}, where separate slopes would "
                "give negative probabilities."
            )
        what = "proportional odds" if self.family.link.name == "logit" else "parallel slopes"
        return AnovaTable(
            heading=[f"Tests of {what}\n", "Model:", self.formula],
            rows=list(found),
            columns={"Df": df, test: statistic, "Pr(>Chi)": chi2_tail(statistic, df)},
            notes=notes,
        )


@guided
def polr(
    formula: str,
    data: object = None,
    *,
    link: LinkLike | None = None,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> OrdinalFit:
    """Fit a cumulative link model to an ordered response, as MASS's ``polr`` does.

    The link of P(y <= level j) is threshold j less the linear predictor, so a positive
    coefficient moves the response up.

    Parameters
    ----------
    formula : str
        Its response is an ordered Categorical, ``ordered(y, levels = c(...))``, or numbers.
    link : {"logit", "probit", "cloglog", "cauchit"} or Link, default "logit"
    start : array or dict, optional
        For the slopes.
    data, weights, frequency, offset, subset, contrasts, functions, progress, threads
        As in `glm`.

    Returns
    -------
    OrdinalFit

    Examples
    --------
    >>> from glmkit import datasets
    >>> polr("pmin(ftv, 2) ~ age", datasets.load("birthwt")).coef.round(3).to_dict()
    {'age': 0.085}
    """
    family = OrdinalFamily.of("ordinal", probability_link(link or "logit"))
    setup = set_up(
        polr,
        formula,
        data,
        family,
        syntax=Syntax(categorical=True, intercept=False),
        reader=partial(level_reader, "polr", MAX_ORDERED_LEVELS),
        absorb=False,
        link=link,
        weights=weights,
        frequency=frequency,
        offset=offset,
        subset=subset,
        contrasts=contrasts,
        start=start,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    design, levels = setup.design, setup.design.response_levels or ()
    _require_order(design, setup.source)
    problem = OrdinalProblem(setup.source, family, tuple(map("|".join, pairwise(levels))))
    problem.require_rows()
    if empty := [level for level, total in zip(levels, problem.totals, strict=True) if not total]:
        raise DataError(
            f"Every row in which `{design.response_name}` is {listing(empty)} has zero weight, so "
            "that level has no thresholds. Leave those rows out with subset=."
        )
    return OrdinalFit(setup.solve(Ordinal, problem), setup.call)


def _require_order(design: Design, source: Source) -> None:
    """Refuse levels that only the alphabet, or nobody, has put in order."""
    response, memory, levels = design.parsed.response, design.memory, design.response_levels or ()
    assert response is not None

    # Without levels, ordered() sorts text by the alphabet.
    only_sorts = (
        isinstance(response, Call)
        and response.function in _MAKE_FACTORS
        and set(response.keywords[1:]) <= {"ordered"}
    )

    def has_order(rows: MemorySource) -> bool:
        evaluator = Evaluator(rows.table, memory)
        value = evaluator.value(response)
        inner = evaluator.value(response.children[0]) if only_sorts else value
        alphabetical = isinstance(inner, Factor) and inner.sorting == "text"
        return not alphabetical and (not isinstance(value, Factor) or value.ordered)

    if source.portions(has_order, min):
        return
    given = levels_as_given(design, source)
    if not isinstance(given[0], str) and given == sorted(given):
        return
    name = next(iter(row_columns(design, [response])), "y")
    shown = ", ".join(f'"{level}"' for level in levels[:8]) + (", ..." if levels[8:] else "")
    raise DataError(
        f"The levels of the response `{response.label}` have no order. List them from lowest to "
        f"highest, as in ordered({name}, levels = c({shown})), or make the column an ordered "
        "Categorical. If they have no order, use multinom()."
    )
