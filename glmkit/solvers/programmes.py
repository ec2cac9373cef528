"""Linear programmes over a cone, `rows @ d >= 0`."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask
from glmkit.design.layout import Coding
from glmkit.errors import ConvergenceError
from glmkit.linalg.rank import generic_weights

_ZERO = 1e-7
_WORTH = 5  # functions that a joint programme must settle, or separate ones are quicker


def maximum_in_cone(objective: Floats, rows: Coding, plane: Floats | None = None) -> Floats:
    """Maximise over the cone, cut by a box or else by `plane @ d = 1`.

    There is always a solution, so a failure is the solver's, and another method is tried.
    """
    from scipy.optimize import linprog

    limit = 1.0 if plane is None else 1e7
    presolve = rows.shape[1] > 50
    attempts: Any = (
        ("highs", presolve, 1e-10),
        ("highs", not presolve, 1e-9),
        ("highs-ipm", True, 1e-9),
    )
    for method, presolve, tolerance in attempts:
        result = linprog(
            -objective / (np.abs(objective).max() or 1),
            A_ub=-rows,
            b_ub=np.zeros(rows.shape[0]),
            A_eq=None if plane is None else plane[None],
            b_eq=None if plane is None else [1.0],
            bounds=(-limit, limit),
            method=method,
            options={"primal_feasibility_tolerance": tolerance, "presolve": presolve},
        )
        if result.status == 0:
            return np.asarray(result.x)
    raise ConvergenceError(
        "Some coefficients seem to be infinite, but the linear programme that tests for separation "
        f"failed: {result.message} Pool rare levels, centre columns that lie far from zero, or "
        'use method="firth".'
    )


class _Round(NamedTuple):
    ways: Floats  # of the variables that were set aside
    gains: Floats  # of the constraints that they were left to satisfy


class SparseCone:
    """A cone in which most variables can satisfy all their constraints alone.

    The coefficient of a level without events is one: it need only fall far enough. Setting such
    variables aside leaves a small programme.
    """

    def __init__(self, rows: sparse.csr_array) -> None:
        self.rows = rows
        self.positive, self.negative = ((sign * rows.T > 0).astype(float) for sign in (1, -1))

    def interior(self) -> Floats:
        """Give a direction that is strictly inside every constraint that any direction is."""
        direction = np.zeros(self.rows.shape[1])
        core, rounds = self._reduced(np.zeros(len(direction), bool))
        while (tight := core @ direction < _ZERO).any():
            more = _over_used_columns(tight @ core, core)
            if (core @ more)[tight].max() < _ZERO:
                break
            direction += more
        return self._completed(direction, rounds, 1.0)

    def witnesses(self, functions: sparse.csr_array) -> sparse.csc_array:
        """Give directions that show each sign that each of these linear functions can take."""
        lengths = abs(functions).sum(axis=1)
        functions = sparse.csr_array(functions[lengths > 0] / lengths[lengths > 0, None])
        signed = sparse.csr_array(sparse.vstack([functions, -functions]))
        # Equal functions need one witness between them, and a constraint has only one sign.
        keys, first = np.unique(_keys(signed), return_index=True)
        signed = signed[np.sort(first[~np.isin(keys, -_keys(self.rows))])]

        ways = self._ways(np.ones(self.rows.shape[0], bool))
        found = [sparse.diags_array(ways, format="csc")[:, ways != 0]]
        wanted = (signed @ found[0] > _ZERO).sum(axis=1) == 0

        def search(chosen: Mask) -> int:
            """Raise the sum of some functions, and count those that are newly seen to rise."""
            direction = self._rising(chosen @ signed)
            shown = wanted & (signed @ direction > _ZERO)
            wanted[shown] = False
            if shown.any():
                found.append(sparse.csc_array(direction[:, None]))
            return int(shown.sum())

        rng = np.random.default_rng(0)
        while wanted.any() and search(wanted & (rng.random(len(wanted)) < 0.5)) > _WORTH:
            pass
        for j in range(len(wanted)):
            if wanted[j]:
                search(np.arange(len(wanted)) == j)
        return sparse.csc_array(sparse.hstack(found, format="csc"))

    def _rising(self, objective: Floats) -> Floats:
        """Give a direction in which the objective rises, if there is one."""
        core, rounds = self._reduced(objective != 0)
        return self._completed(_over_used_columns(objective, core), rounds, 0.0)

    def _ways(self, constraints: Mask) -> Floats:
        """Give +1 or -1 for each variable that helps all these constraints by going that way."""
        helps, harms = self.positive @ constraints, self.negative @ constraints
        return np.asarray(np.sign(helps) - np.sign(harms))

    def _reduced(self, kept: Mask) -> tuple[sparse.csr_array, list[_Round]]:
        """Set variables aside, round by round, and give the constraints that are left."""
        left, rounds = np.ones(self.rows.shape[0], bool), []
        while (ways := self._ways(left) * ~kept).any():
            rounds.append(_Round(ways, (self.rows @ ways) * left))
            left &= rounds[-1].gains == 0
        return self.rows[left], rounds

    def _completed(self, direction: Floats, rounds: list[_Round], least: float) -> Floats:
        """Move the variables that were set aside until their constraints are at least `least`."""
        for ways, gains in reversed(rounds):
            shortfall = least - self.rows @ direction
            direction += ways * (shortfall[gains > 0] / gains[gains > 0]).max(initial=0)
        return direction


def _over_used_columns(objective: Floats, rows: sparse.csr_array) -> Floats:
    direction = np.zeros(len(objective))
    if objective.any():
        used = np.union1d(rows.indices, np.flatnonzero(objective))
        direction[used] = maximum_in_cone(objective[used], rows[:, used])
    return direction


def _keys(rows: sparse.csr_array) -> Floats:
    """Give numbers that are equal just for rows that are positive multiples of each other."""
    weights = generic_weights(2 * rows.shape[1]).reshape(2, -1)
    return np.asarray((rows @ weights[0]) / (abs(rows) @ weights[1])).round(12)
