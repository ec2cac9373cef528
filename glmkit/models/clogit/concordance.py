"""How often a case has a higher linear predictor than a control of its own stratum."""

import numpy as np

from glmkit.arrays import Floats
from glmkit.sources.grouped import GroupedBlock, Runs


def concordance_sums(tile: GroupedBlock, eta: Floats) -> Floats:
    """Sum the people's counts of pairs, and their products: 2 x 3, for `concordance`.

    Each person has concordant less discordant pairs, and pairs in all.
    """
    runs = tile.runs
    order = np.lexsort((eta, tile.groupings[0].codes))
    eta, cases = eta[order], (tile.y * tile.prior)[order]
    people = np.array([cases, tile.prior[order] - cases])
    is_new = np.append(True, np.diff(eta) > 1e-10)
    is_new[runs.starts] = True
    ties = Runs.of(np.cumsum(is_new))
    before = np.cumsum(people, axis=1) - people
    below = ties.spread(before[:, ties.starts]) - runs.spread(before[:, runs.starts])
    everyone = runs.spread(runs.sum(people))
    above = everyone - below - ties.spread(ties.sum(people))
    net = np.concatenate([below[1] - above[1], above[0] - below[0]])
    counts = np.array([net, everyone[::-1].ravel(), np.ones(len(net))])
    return np.asarray(np.dot(counts[:2] * people.ravel(), counts.T))


def concordance(sums: Floats) -> tuple[float, float]:
    """Give the concordance, and its error by the infinitesimal jackknife."""
    net, pairs = sums[:, 2]  # each pair is counted from both sides
    slope = np.array([1, -net / pairs]) / pairs
    return float((net / pairs + 1) / 2), float(np.sqrt(max(slope @ sums[:, :2] @ slope, 0)))
