"""Fitting other formulas to the same data: `update`, `add1` and `step`."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from glmkit.arrays import Mask
from glmkit.core.call import FitCall
from glmkit.design import formula_terms, update_formula
from glmkit.design.design import PART_PREFIXES
from glmkit.errors import GlmkitError, one_of
from glmkit.inference.nested import Step, Submodels, droppable
from glmkit.methods.anova_tables import Tables
from glmkit.methods.significance import Scope, TestMethods, penalty
from glmkit.methods.term_tables import single_term_table
from glmkit.models.firth.problem import FirthProblem
from glmkit.report import AnovaTable
from glmkit.sources.source import MemorySource

Candidate = tuple[int, str]  # a part of the formula, and a term's label there


class SelectionMethods(TestMethods):
    """Models that are compared are always fitted to the same rows."""

    def update(self, formula: str | None = None, data: object = None, **changes: Any) -> Self:
        """Fit again with another formula, other data or other keywords.

        Parameters
        ----------
        formula : str, optional
            In it, ``.`` stands for what was there, as in ``". ~ . - age"``.
        data : optional
            The default is the data as it was when this model was fitted.
        **changes
            The fitter's keywords. None removes one.

        Returns
        -------
        Fit
            As in R, it uses every row that is complete for its own formula.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("number ~ treat", datasets.load("polyps"), family="poisson")
        >>> fit.update(". ~ . + age", family="quasipoisson").formula
        'number ~ treat + age'
        """
        call = self._call
        text = self.formula if formula is None else update_formula(self.formula, formula)
        if isinstance(call, FitCall) and changes:
            known = inspect.signature(call.fitter).parameters
            if unknown := [name for name in changes if name not in known]:
                raise GlmkitError(f"{call.fitter.__name__}() has no keyword {unknown[0]}=.")
        if text != self.formula or data is not None:
            changes = {"start": None, **changes} if "start" in call.keywords else changes
            contrasts = call.keywords.get("contrasts")
            if isinstance(contrasts, Mapping):  # those of a factor that has gone
                changes = {
                    "contrasts": {k: v for k, v in contrasts.items() if _uses(text, k)},
                    **changes,
                }
        fit: Self = call.again(text, data, **changes)
        return fit

    def _changed(self, sign: str, part: int, label: str) -> Self:
        sides = [f". {sign} {label}" if i == part else "." for i in range(self._model.design.parts)]
        return self.update(". ~ " + " | ".join(sides))

    def _label(self, part: int, label: str) -> str:
        return PART_PREFIXES[part] + label if self._model.design.parts > 1 else label

    def _addable(self, upper: str) -> list[Candidate]:
        """Give the terms of a larger formula whose margins are all in the model."""
        found = []
        for part in range(self._model.design.parts):
            present = set(formula_terms(self.formula, part).values())
            absent = {k: v for k, v in formula_terms(upper, part).items() if v not in present}
            found += [
                (part, k) for k, v in absent.items() if not any(o < v for o in absent.values())
            ]
        return found

    def _on_rows_of(self, other: "SelectionMethods") -> Self:
        """Fit again to just the rows that another fit uses too."""
        if other.nobs == self.nobs:
            return self
        return self.update(subset=self._rows_used() & other._rows_used())

    def _rows_used(self) -> Mask:
        source = self._model.problem.source
        if not isinstance(source, MemorySource):
            raise GlmkitError(
                "Missing values give these models different rows. On partitioned data, drop the "
                "incomplete rows first, as with dropna(subset=[...])."
            )
        used = np.zeros(source.table.size, bool)
        used[slice(None) if source.rows is None else source.rows] = True
        return used

    def add1(
        self,
        scope: str | Sequence[str],
        *,
        test: str | None = None,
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
        candidates = self._addable(self._widened(scope))
        if not candidates:
            raise GlmkitError(
                f"The scope {scope!r} has no term that can be added to {self.formula}."
            )
        return self._added(candidates, test, k, progress)[0]

    def _added(
        self, candidates: list[Candidate], test: str | None, k: float, progress: bool | None
    ) -> tuple[AnovaTable, Self]:
        kind, steps = Tables.of(self._model, self._LEAST_SQUARES, test, "none").test, []
        with self._progress("add1", progress, len(candidates), " terms") as bar:
            for candidate in candidates:
                larger = self._changed("+", *candidate)
                if (base := self._on_rows_of(larger)) is not self:
                    table, base = base._added(candidates, test, k, progress)
                    note = f"Note: all these models use the {base.nobs:,} complete observations."
                    return replace(table, notes=[note]), base
                step = Step(self._model.solution, larger._model.solution, math.nan)
                if kind in ("Rao", "Wald") or isinstance(self._model.rows, FirthProblem):
                    new = [t for t in larger._terms(candidate[1]) if t.part == candidate[0]]
                    step = Submodels(larger._model, kind).marginal(new)[0]
                steps.append(step)
                bar.advance()
        labels = [self._label(*candidate) for candidate in candidates]
        tables = Tables(self._model, self._LEAST_SQUARES, kind)
        return single_term_table(tables, labels, steps, True, penalty(k)), self

    def step(
        self,
        scope: Scope | Mapping[str, Scope] = None,
        *,
        direction: str | None = None,
        criterion: str = "AIC",
        k: float | None = None,
        trace: bool = False,
        progress: bool | None = None,
    ) -> Self:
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
        default = "backward" if scope is None else "both"
        direction = one_of("direction", direction or default, ("backward", "forward", "both"))
        bounds = scope if isinstance(scope, Mapping) else {"upper": scope}
        for name in bounds:
            one_of("scope", name, ("lower", "upper"))
        if isinstance(self._model.problem, FirthProblem) or not math.isfinite(self.aic):
            raise GlmkitError(
                "step() needs a finite AIC that compares between models, which quasi, Firth and "
                "exact fits lack. Use drop1() with a test."
            )
        empty = "~ " + " | ".join("1" * self._model.design.parts)
        lower = self._widened(bounds.get("lower") or empty)
        upper = self._widened(bounds.get("upper") or "~ .")
        fit = start = self._complete_for(upper) if direction != "backward" else self
        bic = one_of("criterion", criterion, ("AIC", "BIC")) == "BIC"
        k = penalty(k) if k is not None else math.log(fit.nobs) if bic else 2.0
        with self._progress("step", progress, None, " steps") as bar:
            while (move := fit._best_move(lower, upper, direction, k, trace)) is not None:
                moved = fit._changed(*move)._on_rows_of(start)
                if moved._model.criterion(k) >= fit._model.criterion(k) + 1e-7:
                    break
                fit = moved
                bar.advance()
        assert isinstance(fit._call, FitCall)
        # The rows that were held fixed belong to this data alone.
        own = {"subset": self._call.keywords.get("subset")}
        return replace(fit, _call=replace(fit._call, for_new_data=own))

    def _complete_for(self, upper: str) -> Self:
        """Fit again to the rows in which no variable of a larger formula is missing."""
        parts = range(self._model.design.parts)
        wanted = {
            name for part in parts for term in formula_terms(upper, part).values() for name in term
        }
        more = sorted(wanted - {variable.name for variable in self._model.design.variables})
        # A variable that a formula mentions and removes drops rows, and costs no columns.
        mentioned = f"{self.formula} - ({' + '.join(more)})"
        return self._on_rows_of(self._call.again(mentioned)) if more else self

    def _best_move(
        self, lower: str, upper: str, direction: str, k: float, trace: bool
    ) -> tuple[str, int, str] | None:
        design, moves, tables = self._model.design, [], []
        if direction != "forward":
            kept = [set(formula_terms(lower, part).values()) for part in range(design.parts)]
            terms = [t for t in droppable(self._model) if self._members(t) not in kept[t.part]]
            moves += [("-", t.part, t.label.removeprefix(self._label(t.part, ""))) for t in terms]
            tables.append(self._dropped(terms, None, k, None))
            # As in R, a term that is wholly aliased goes first.
            if idle := np.flatnonzero(np.asarray(tables[0].columns["Df"]) == 0).tolist():
                return moves[idle[-1] - 1]
        if direction != "backward" and (candidates := self._addable(upper)):
            moves += [("+", *candidate) for candidate in candidates]
            tables.append(self._added(candidates, None, k, None)[0])
        if not moves:
            return None
        columns = {
            name: np.concatenate(
                [np.asarray(t.columns[name])[i > 0 :] for i, t in enumerate(tables)]
            )
            for name in tables[0].columns
        }
        order = [i for i in np.argsort(columns["AIC"], kind="stable") if columns["Df"][i] != 0]
        if trace:
            rows = [
                "<none>",
                *(f"{sign} {self._label(part, label)}" for sign, part, label in moves),
            ]
            heading = [f"\nAIC={columns['AIC'][0]:.2f}\n{self.formula}\n"]
            shown = {name: values[order] for name, values in columns.items()}
            print(AnovaTable(heading=heading, rows=[rows[i] for i in order], columns=shown))
        return moves[order[0] - 1] if order[0] else None


def _uses(formula: str, name: object) -> bool:
    labels = (
        label for part in (0, 1) for term in formula_terms(formula, part).values() for label in term
    )
    return any(str(name) in label for label in labels)
