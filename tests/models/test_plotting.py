import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from kinds import fit_of
from made import DATA
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

from glmkit import GlmkitError, glm, lm
from glmkit.methods.plotting import PLOTS
from glmkit.plots.reductions import lowess


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def render(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=30)


@pytest.mark.parametrize("kind", ["lm", "separated", "hurdle"])
def test_plots_go_on_the_axes_given(kind):
    fit = fit_of(kind)
    figure = fit.plot()
    assert [bool(ax.get_title()) and ax.has_data() for ax in figure.axes] == [True] * 4
    _, axes = plt.subplots(2, 2)
    assert fit.plot(["binned", "deviance"], ax=axes[0]) is axes[0, 0].figure
    assert fit.plot_effects("z", by="h", ax=axes[1, 0]) is axes[1, 0]
    assert len(fit.plot_effects("g", by="z", ax=axes[1, 1]).get_legend().get_texts()) == 4


def test_the_plots_show_the_fits_numbers():
    fit = glm("count ~ x", DATA, family="poisson")
    ax = fit.plot("residuals")
    pearson = fit.residuals("pearson")
    assert_allclose(
        ax.collections[0].get_offsets(), np.column_stack([fit.linear_predictor, pearson])
    )
    assert {text.get_text() for text in ax.texts} == set(map(str, pearson.abs().nlargest(3).index))
    counts, roots = fit.plot("rootogram").lines[0].get_data()
    assert_allclose(roots**2, stats.poisson.pmf(counts[:, None], fit.fitted).sum(axis=1))
    x, y = fit.plot_effects("x").lines[0].get_data()
    assert_allclose(y, fit.predict({"x": x}))


def test_many_rows_are_summarised_and_quantile_residuals_are_normal():
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    fit = glm("y ~ x", {"x": x, "y": rng.poisson(np.exp(x / 2))}, family="poisson")
    figure = fit.plot(PLOTS)
    render(figure)
    assert max(len(each.get_offsets()) for ax in figure.axes for each in ax.collections) < 3000
    expected, found = figure.axes[PLOTS.index("quantile")].collections[0].get_offsets().T
    assert np.abs(found - expected)[np.abs(expected) < 2].max() < 0.06
    assert len(fit.plot_effects("x").collections[-1].get_offsets()) == 30


def test_names_stay_text():
    levels = dict(zip("abcd", ["<b>", "_a|b", "50%_x", r"$\nope{x$"], strict=True))
    data = DATA.assign(**{"$a^$": DATA.g.map(levels)}).set_axis([rf"$\row{i}$" for i in range(80)])
    fit = glm("count ~ `$a^$` + x", data, family="poisson")
    for ax in (
        fit.plot_effects("x", by="$a^$"),
        fit.plot_effects("$a^$"),
        fit.ratios().plot(),
        fit.plot("cooks"),
    ):
        render(ax.figure)
        named = [text for text in ax.findobj(Text) if "$" in text.get_text()]
        assert named
        assert not any(text.get_parse_math() for text in named)


def test_a_date_is_written_as_one():
    data = DATA.assign(day=np.datetime64("2020-01-01") + np.arange(80) * np.timedelta64(30, "D"))
    labels = lm("y ~ day", data).plot_effects("day").get_xticklabels()
    assert "2022" in [label.get_text() for label in labels]


def test_a_forest_plot_shows_infinite_limits():
    ax = fit_of("separated").ratios().plot()
    render(ax.figure)
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "x",
        "z",
        "gb",
        "gc",
        "gd",
        "hyes",
    ]
    assert np.isfinite(ax.lines[2].get_xdata()).tolist() == [False] * 4 + [True, False]


def test_the_smoother_follows_a_line_past_an_outlier():
    x = np.arange(40.0)
    grid, curve = lowess(x, 2 * x + 500 * (x == 20) + np.sin(7 * x) / 10, robust=True)
    assert_allclose(curve, 2 * grid, atol=0.1)


def test_bad_requests_leave_no_figure_open():
    fit = lm("y ~ x", DATA)
    for call in (
        lambda: fit.plot("nope"),
        lambda: fit.plot("rootogram"),
        lambda: fit.plot_effects("z"),
        lambda: fit.plot(ax=3),
    ):
        with pytest.raises(GlmkitError):
            call()
    assert not plt.get_fignums()


def test_slow_libraries_are_imported_on_first_use():
    slow = {"matplotlib", "dask", "tqdm", "scipy.stats"}
    code = f"import sys, glmkit; print(*{slow} & set(sys.modules))"
    assert not subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True
    ).stdout.strip()
