"""The exact conditional likelihood of matched sets, in time linear in their rows.

A set's likelihood is the chance of its own cases, given how many there are, if its rows were
independent with log odds eta + a. The shift a cancels. With one case that is a softmax.

With k cases it needs P(S = k) for the number S of cases, which is the inverse Fourier transform
of S's characteristic function (Fernández and Williams 2010). Choosing a so that k is the mean of S
makes that chance large, so nothing overflows or cancels, and all but a few dozen frequencies are
lost in rounding error, however large the set. Small sets are quicker by the recursion of Gail,
Lubin and Rubinstein (1981).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers, Mask
from glmkit.sources.grouped import GroupedBlock, Runs

_NEGLIGIBLE = 39.0  # exp(-39) is below the rounding error of 1


class SetLikelihood(NamedTuple):
    """The log-likelihood of some sets, and what its derivatives need."""

    loglik: float
    chances: Floats  # that each row is a case, given its set's number of cases
    information: Floats


@dataclass(frozen=True, eq=False)
class Sets:
    """Sets that all have both cases and controls. A row may stand for several people."""

    rows: Integers | slice  # in their tile
    runs: Runs
    x: Floats  # columns x rows
    offset: Floats | None
    events: Floats
    people: Floats | None  # None if each row is one

    def predictor(self, coef: Floats) -> Floats:
        eta: Floats = np.dot(coef, self.x)
        return eta if self.offset is None else eta + self.offset

    def counted(self, values: Floats) -> Floats:
        """Multiply by the people in each row."""
        return values if self.people is None else values * self.people

    def at(self, coef: Floats) -> SetLikelihood:
        """Give the likelihood, if each set has one case."""
        runs, eta = self.runs, self.predictor(coef)
        if max(eta.max(), -eta.min()) > 300:
            eta -= runs.spread(np.maximum.reduceat(eta, runs.starts))
        chances = np.exp(eta)
        totals = runs.sum(self.counted(chances))
        chances /= runs.spread(totals)
        weighted = self.x * self.counted(chances)
        means = runs.sum(weighted)
        information = np.dot(weighted, self.x.T) - np.dot(means, means.T)
        return SetLikelihood(np.dot(self.events, eta) - np.log(totals).sum(), chances, information)


class SetsOfSeveralCases(Sets):
    """Sets whose likelihood takes the Fourier transform."""

    @cached_property
    def cases(self) -> Floats:
        return np.rint(self.runs.sum(self.events))

    @cached_property
    def sizes(self) -> Floats:
        return self.runs.sizes.astype(float) if self.people is None else self.runs.sum(self.people)

    def at(self, coef: Floats) -> SetLikelihood:
        runs, x, eta = self.runs, self.x, self._shifted(self.predictor(coef))
        p, q = special.expit(eta), special.expit(-eta)
        counted, points, angles = self.counted(x), *self._frequencies(p * q)

        # Each frequency is a complex reweighting under which the rows are still independent.
        total, chances, variances = np.ones(len(runs)), p.copy(), p * q
        first, second = np.zeros((len(x), len(runs))), []
        for j, angle in enumerate(angles, 1):
            turned = p * runs.spread(np.exp(1j * angle))
            factors = q + turned
            tilted = turned / factors
            powers = factors if self.people is None else factors**self.people
            weight = np.multiply.reduceat(powers, runs.starts) * np.exp(-1j * angle * self.cases)
            weight *= 2 * (2 * j < points)  # with its conjugate, if the set has this frequency
            share = runs.spread(weight) * tilted
            total += weight.real
            chances += share.real
            variances += (share * (1 - tilted)).real
            mean = runs.sum(counted * (tilted.real - p)) + 1j * runs.sum(counted * tilted.imag)
            first += (weight * mean).real
            second.append((weight, mean))

        each, first = runs.spread(1 / total), first / total
        information = np.dot(counted * (variances * each), x.T) - np.dot(first, first.T)
        for weight, mean in second:
            information += np.dot(mean * (weight / total), mean.T).real
        independent = np.dot(self.events, eta) - self.counted(np.logaddexp(0, eta)).sum()
        return SetLikelihood(
            independent - np.log(total / points).sum(), chances * each, information
        )

    def _frequencies(self, variances: Floats) -> tuple[Floats, list[Floats]]:
        """Give each set's number of points on the circle, and the angles that matter.

        N points confuse k with k + N, which must be impossible or, by Bernstein's inequality,
        negligible. N is odd, since a row's factor can vanish at the angle pi.
        """
        variance = self.runs.sum(self.counted(variances))
        reach = _NEGLIGIBLE / 3 + np.sqrt(_NEGLIGIBLE**2 / 9 + 2 * _NEGLIGIBLE * variance)
        half = np.ceil(np.minimum(np.maximum(self.cases, self.sizes - self.cases), reach + 1) / 2)
        step = 2 * np.pi / (2 * half + 1)
        # The characteristic function is below exp(-variance (1 - cos(angle))).
        widest = np.arccos(1 - _NEGLIGIBLE / np.maximum(variance, _NEGLIGIBLE / 2))
        count = int(np.minimum(half, np.ceil(widest / step)).max())
        return 2 * half + 1, [np.minimum(j, half) * step for j in range(1, count + 1)]

    def _shifted(self, eta: Floats) -> Floats:
        """Shift each set's log odds until it expects about as many cases as it has."""
        runs, even = self.runs, special.logit(self.cases / self.sizes)
        low = even - np.maximum.reduceat(eta, runs.starts)
        high = even - np.minimum.reduceat(eta, runs.starts)
        shift = even - runs.sum(eta) / runs.sizes
        for _ in range(200):  # Newton's method, inside a bracket
            shifted = eta + runs.spread(shift)
            p = special.expit(shifted)
            excess = runs.sum(self.counted(p)) - self.cases
            if not (far := np.abs(excess) > 0.25).any():
                break
            low, high = np.where(excess < 0, shift, low), np.where(excess > 0, shift, high)
            newton = shift - excess / runs.sum(self.counted(p * (1 - p)))
            inside = (low < newton) & (newton < high)
            shift = np.where(far, np.where(inside, newton, (low + high) / 2), shift)
        return shifted


class SmallSets(SetsOfSeveralCases):
    """Sets of single people, side by side, whose choices of cases are summed row by row."""

    @cached_property
    def _filled(self) -> Mask:
        """Sets x places: where a set has a row."""
        return np.asarray(np.arange(self.runs.sizes.max()) < self.runs.sizes[:, None])

    def _side_by_side(self, values: Floats) -> Floats:
        """Turn a last axis of rows into a first of places and a last of sets, padded with 0."""
        if self.runs.common_size:
            padded = values.reshape(*values.shape[:-1], *self._filled.shape)
        else:
            padded = np.zeros((*values.shape[:-1], *self._filled.shape))
            padded[..., self._filled] = values
        return np.ascontiguousarray(np.moveaxis(padded, -1, 0))

    @cached_property
    def _columns(self) -> Floats:
        return self._side_by_side(self.x)

    def at(self, coef: Floats) -> SetLikelihood:
        runs, eta, most = self.runs, self.predictor(coef), int(self.cases.max())
        eta -= runs.spread(runs.sum(self.events * eta) / self.cases)  # so its cases' odds are 1
        if most * np.abs(eta).max() > 300:  # products of the odds could overflow
            return super().at(coef)
        odds = self._side_by_side(np.exp(eta))

        # ahead[j, c] sums the odds of the ways to go on from place j, with c cases before it.
        ahead = np.zeros((len(odds) + 1, most + 1, len(runs)))
        ahead[-1] = np.arange(most + 1)[:, None] == self.cases
        for j in reversed(range(len(odds))):
            ahead[j] = ahead[j + 1]
            ahead[j, :-1] += odds[j] * ahead[j + 1, 1:]
        total = ahead[0, 0]

        # behind[c] sums the odds of the ways to have c cases so far, and sums[c] their columns too.
        behind, sums = np.zeros((most, len(runs))), np.zeros((most, len(coef), len(runs)))
        behind[0] = 1
        chances, means, half = np.empty_like(odds), np.zeros_like(sums[0]), 0.0
        for j, x in enumerate(self._columns):
            as_case = ahead[j + 1, 1:] * (odds[j] / total)
            chances[j] = np.einsum("cs,cs->s", behind, as_case)
            means += (own := x * chances[j])
            half += np.dot(np.einsum("cps,cs->ps", sums[1:], as_case[1:]) + own / 2, x.T)
            sums[1:] += odds[j] * (sums[:-1] + behind[:-1, None] * x)
            behind[1:] += odds[j] * behind[:-1]
        information = half + np.transpose(half) - np.dot(means, means.T)
        return SetLikelihood(-np.log(total).sum(), chances.T[self._filled], information)


@dataclass(frozen=True, eq=False, kw_only=True)
class Strata(GroupedBlock):
    """A tile of whole strata. `numbers` is a dense model matrix."""

    @cached_property
    def kinds(self) -> list[Sets]:
        """The informative sets, batched by how much work each of their rows needs."""
        cases, sizes = tally(self)
        informative = (cases > 0) & (cases < sizes)
        several = informative & (cases > 1)
        small = several & (sizes <= 40) & (cases <= 11)
        are_single = self.weights is None or np.isin(self.weights, (0, 1)).all()
        if_small = SmallSets if are_single else SetsOfSeveralCases
        batches = (
            (Sets, informative & ~several),
            (if_small, small & (sizes <= 12)),
            (if_small, small & (sizes > 12)),
            (SetsOfSeveralCases, several & ~small),
        )
        return [self._sets(kind, chosen) for kind, chosen in batches if chosen.any()]

    def _sets(self, kind: type[Sets], chosen: Mask) -> Sets:
        rows: Integers | slice = slice(None)
        runs = self.runs
        if not chosen.all() or self.idle is not None:
            rows = np.flatnonzero(runs.spread(chosen) & (self.prior > 0))
            runs = Runs.of(runs.spread(runs.levels)[rows])
        offset, people = (None if v is None else v[rows] for v in (self.offset, self.weights))
        events = self.y[rows] if people is None else np.rint(self.y[rows] * people)
        return kind(rows, runs, np.ascontiguousarray(self.numbers[:, rows]), offset, events, people)

    def sums(self, coef: Floats) -> tuple[float, Floats, Floats]:
        """Give the log-likelihood, its gradient and the information."""
        loglik, score, information = 0.0, np.zeros(len(coef)), np.zeros((len(coef), len(coef)))
        for sets in self.kinds:
            found = sets.at(coef)
            loglik += found.loglik
            score += np.dot(sets.x, sets.events - sets.counted(found.chances))
            information += found.information
        return loglik, score, information

    def chances(self, coef: Floats) -> Floats:
        """Give each row's chance of being a case, given its stratum's number of cases."""
        chances = self.y.copy()
        for sets in self.kinds:
            chances[sets.rows] = sets.at(coef).chances
        return chances


def tally(tile: GroupedBlock) -> tuple[Floats, Floats]:
    """Give each stratum's numbers of cases and of people."""
    if tile.weights is None:
        return tile.runs.sum(tile.y), tile.runs.sizes.astype(float)
    return np.rint(tile.runs.sum(tile.y * tile.weights)), np.rint(tile.runs.sum(tile.weights))
