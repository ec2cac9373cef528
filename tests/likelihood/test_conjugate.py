import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import BetaBinomial, GammaPoisson, GlmkitError


def test_draws_through_the_prior_follow_the_predictive():
    rng, model = np.random.default_rng(3), BetaBinomial(7, 19)
    draws = rng.binomial(10, model.prior.rvs(20_000, random_state=rng))
    assert_allclose(
        np.bincount(draws, minlength=11) / 20_000, model.predictive(10).pmf(range(11)), atol=0.01
    )


def test_the_predictive_is_the_evidence_in_bayes_theorem():
    model = GammaPoisson(2.5, 0.7)
    joint = model.prior.pdf(1.3) * stats.poisson.pmf(4, 1.3 * 2)
    assert model.update(4, 2).posterior.pdf(1.3) == pytest.approx(
        joint / model.predictive(2).pmf(4)
    )
    model = BetaBinomial(2, 3)
    joint = model.prior.pdf(0.3) * stats.binom.pmf(4, 9, 0.3)
    assert model.update(4, 9).posterior.pdf(0.3) == pytest.approx(
        joint / model.predictive(9).pmf(4)
    )


def test_updates_add_up_and_leave_the_model_as_it_was():
    model = BetaBinomial(1, 2)
    assert model.update(1, 4).update(2, 3) == model.update([1, 2], [4, 3])
    assert model.update(1, 4).prior.args == model.posterior.args == (1, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda: BetaBinomial(0, 1),
        lambda: BetaBinomial(1, 1).update(3),
        lambda: BetaBinomial(1, 1).update([1, 1], [2, 2, 2]),
        lambda: GammaPoisson(1, 1).update([1.5]),
        lambda: GammaPoisson(1, 1).update([1, None]),
        lambda: GammaPoisson(1, 1).update(2, 0),
    ],
)
def test_bad_input(call):
    with pytest.raises(GlmkitError):
        call()
