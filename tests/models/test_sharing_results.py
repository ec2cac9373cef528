"""What a fit gives to those who read it elsewhere: p-values, a loaded model's ratios, and plots."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import datasets, glm, lm, load

BIRTHS = datasets.load("birthwt")
FIT = glm("low ~ age + smoke", BIRTHS, "binomial")


def test_p_values_are_walds_by_name():
    assert list(FIT.p_values.index) == ["(Intercept)", "age", "smoke"]
    assert_allclose(FIT.p_values, 2 * stats.norm.sf(abs(FIT.coef / FIT.se)))


def test_a_loaded_model_gives_wald_ratios_and_says_so(tmp_path):
    FIT.save(tmp_path / "fit.json")
    ratios = load(tmp_path / "fit.json").ratios()
    assert str(ratios).splitlines()[0] == "Odds ratios with 95% Wald intervals"
    assert_allclose(ratios.to_frame()[["lower", "upper"]], np.exp(FIT.confint(method="wald")))


def test_curves_stay_distinct_past_ten_groups():
    data = BIRTHS.assign(g=[f"g{i % 20}" for i in range(len(BIRTHS))])
    ax = lm("bwt ~ age + g", data).plot_effects("age", by="g")
    looks = {(to_hex(line.get_color()), line.get_linestyle()) for line in ax.lines}
    plt.close(ax.figure)
    assert len(looks) == 20
