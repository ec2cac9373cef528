"""Row-wise maths, against numerical derivatives and SciPy's distributions."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from simulated import FAMILIES, label, simulate

import glmkit
from glmkit.families import as_family, describe_family
from glmkit.families.special import rising

every_family = pytest.mark.parametrize("family", FAMILIES, ids=label)


@every_family
def test_derivatives(family):
    y = simulate(family, 0, n=6).y.to_numpy(float)
    mu = np.linspace(0.7, 1.3, 6) * y.mean()
    eta, step = family.link.link(mu), 1e-6 * np.abs(family.link.link(mu))
    assert_allclose([family.link.inverse(eta), family.link.means(eta).mu], [mu, mu])

    def slope(function):
        return (function(eta + step) - function(eta - step)) / (2 * step)

    _, weight, score = family.observed(eta, y, None)
    half_deviance = lambda at: family.variance.deviance_terms(y, family.link.means(at))[1]  # noqa: E731
    assert_allclose(family.link.derivative(eta), slope(family.link.inverse), rtol=1e-6)
    assert_allclose(score, -slope(half_deviance), rtol=1e-5)
    assert_allclose(weight, -slope(lambda at: family.working(at, y, None).score), rtol=1e-5)


@every_family
def test_a_family_pickles_and_describes_its_own_call(family):
    assert pickle.loads(pickle.dumps(family)) == family
    assert describe_family(family).lower()[:5] == family.name.lower()[:5]


@pytest.mark.parametrize(
    ("family", "distribution", "trials"),
    [
        (glmkit.gaussian(), stats.norm(3, math.sqrt(0.5)), 1),
        (glmkit.Gamma(), stats.gamma(2, scale=1.5), 1),
        (glmkit.inverse_gaussian(), stats.invgauss(1.5, scale=2), 1),
        (glmkit.poisson(), stats.poisson(3), 1),
        (glmkit.negative_binomial(2), stats.nbinom(2, 0.4), 1),
        (glmkit.binomial(), stats.binom(10, 0.3), 10),
    ],
)
def test_distributions(family, distribution, trials):
    counts, ours = np.array([1.0, 2, 7]), family.distribution
    dispersion = 1.0 if ours.discrete else 0.5
    y, mu, weights = counts / trials, np.full(3, 3 / trials), np.full(3, float(trials))
    half = family.variance.deviance_terms(y, family.link.means(family.link.link(mu)))[1]
    density = distribution.logpmf(counts) if ours.discrete else distribution.logpdf(counts)
    assert_allclose(ours.saturated(y, weights, dispersion) - weights * half / dispersion, density)
    assert_allclose(ours.cdf(y, mu, weights, dispersion), distribution.cdf(counts))
    many = mu[0].repeat(50_000), weights[0].repeat(50_000)
    draws = trials * ours.draw(np.random.default_rng(0), *many, dispersion)
    assert_allclose([draws.mean(), draws.var()], distribution.stats(), rtol=0.1)


@pytest.mark.parametrize("x", [1e-8, 0.3, 9.9, 10.1, 1e4, 1e10])
def test_rising_factorial(x):
    steps = [np.arange(k) for k in (0, 1, 2, 40)]
    found = rising(x, np.array([0.0, 1, 2, 40]))
    assert_allclose(found.log, [np.log1p(j / x).sum() for j in steps], atol=1e-12)
    assert_allclose(found.first, [-(j / (x + j)).sum() for j in steps], atol=1e-12)
    assert_allclose(found.second, [(j * x / (x + j) ** 2).sum() for j in steps], atol=1e-12)


def test_a_family_may_be_given_as_in_r():
    forms = [glmkit.binomial, glmkit.binomial(), "binomial", glmkit.binomial(link=special.logit)]
    assert all(as_family(form) == glmkit.binomial("logit") for form in forms)
    assert as_family("inverse.gaussian") == glmkit.inverse_gaussian()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_family("binomal"), "no family 'binomal'"),
        (lambda: as_family(glmkit.negative_binomial), "glm_nb"),
        (lambda: glmkit.binomial("logistic"), "no link 'logistic'"),
        (lambda: glmkit.quasi(variance="mu^4"), "no variance"),
        (lambda: glmkit.negative_binomial(0), "positive"),
        (lambda: glmkit.tweedie(0.5), "power 0.5"),
    ],
)
def test_bad_families_are_refused(make, message):
    with pytest.raises(glmkit.GlmkitError, match=message):
        make()
