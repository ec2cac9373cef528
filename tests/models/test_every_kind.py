"""Every method on every kind of fit, each result held to the same invariances."""

import inspect
import math
import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fit_of
from numpy.testing import assert_allclose

from glmkit import Fit, GlmkitError, anova, compare, load, pool
from glmkit.core import model
from glmkit.design import layout
from glmkit.report import Report


def slope(fit):
    """Name the coefficient of h."""
    return next(name for name in fit.coef.index if name.endswith("hyes"))


def term(fit):
    return "count_h" if "count_hyes" in fit.coef.index else "h"


# Each gives numbers that do not depend on how the rows are held.
METHODS = {
    "summary": lambda fit, new: fit.summary(),
    "tidy": lambda fit, new: fit.tidy(),
    "glance": lambda fit, new: fit.glance(),
    "anova": lambda fit, new: fit.anova(),
    "type 2": lambda fit, new: fit.anova(type=2),
    "type 3": lambda fit, new: fit.anova(type=3, test="Wald"),
    "nested": lambda fit, new: anova(fit.update(". ~ . - h - g:h"), fit),
    "drop1": lambda fit, new: fit.drop1(term(fit)),
    "add1": lambda fit, new: fit.add1("t"),
    "confint": lambda fit, new: fit.confint(parm=slope(fit)),
    "ratios": lambda fit, new: fit.ratios(parm=slope(fit)),
    "vcov": lambda fit, new: fit.vcov(),
    "HC1": lambda fit, new: fit.vcov("HC1"),
    "HC3": lambda fit, new: fit.vcov("HC3"),
    "cluster": lambda fit, new: fit.vcov(cluster=["site", "m"]),
    "serial": lambda fit, new: fit.vcov(lags=4),
    "wald": lambda fit, new: fit.test({slope(fit): 0.1}),
    "lrt": lambda fit, new: fit.test({slope(fit): 0.1}, kind="lrt"),
    "score": lambda fit, new: fit.test({slope(fit): 0.1}, kind="score"),
    "predict": lambda fit, new: fit.predict(new),
    "predict se": lambda fit, new: fit.predict(new, se=True),
    "terms": lambda fit, new: fit.predict(new, "terms", se=True),
    "emmeans": lambda fit, new: fit.emmeans("h"),
    "pairs": lambda fit, new: fit.emmeans("g", by="h").pairs(),
    "marginal_effects": lambda fit, new: fit.marginal_effects(),
    "goodness_of_fit": lambda fit, new: fit.goodness_of_fit(),
    "dispersion_test": lambda fit, new: fit.dispersion_test(),
    "zero_test": lambda fit, new: fit.zero_test(),
    "link_test": lambda fit, new: fit.link_test(),
    "vif": lambda fit, new: fit.vif(),
    "margins": lambda fit, new: fit.margins("h", by="g").pairs(),
    "estimate": lambda fit, new: fit.estimate(f"exp(`{slope(fit)}`)"),
    "table": lambda fit, new: fit.table(method="wald"),
    "performance": lambda fit, new: fit.performance(),
    "compare": lambda fit, new: compare(fit, other=fit),
}
# These give a value for each row, or are too slow to repeat.
ONCE = {
    "residuals": lambda fit, new: fit.residuals(),
    "influence": lambda fit, new: fit.influence(),
    "simulate": lambda fit, new: fit.simulate(2, rng=0),
    "step": lambda fit, new: fit.step(direction="forward", scope="~ . + t").coef,
    "crude": lambda fit, new: fit.table(term(fit), crude=True, method="wald"),
    "subgroups": lambda fit, new: fit.subgroups(
        "h" if "g * h" not in fit.formula else "z", by="m > 10", method="wald"
    ),
    "new rows": lambda fit, new: fit.performance(new),
    "bootstrap": lambda fit, new: fit.bootstrap(2),
    "validate": lambda fit, new: fit.validate("cv", folds=2),
    "pool": lambda fit, new: pool([fit, fit]).table(),
    "plot": lambda fit, new: drawn(fit.plot()),
    "plot_effects": lambda fit, new: drawn(fit.plot_effects("z", by="h")),
}
WITHOUT_ROWS = [
    "summary",
    "tidy",
    "glance",
    "vcov",
    "wald",
    "predict",
    "predict se",
    "compare",
    "estimate",
    "new rows",
]


def drawn(picture):
    figure = picture.figure
    marks = [len(ax.lines) + len(ax.collections) + len(ax.patches) for ax in figure.axes]
    plt.close(figure)
    assert max(marks)
    return pd.Series(marks)


def answer(kind, method, fit):
    return (METHODS | ONCE)[method](fit, KINDS[kind].data.iloc[:6])


def numbers(result):
    frame = result.to_frame() if isinstance(result, Report | pd.Series) else result
    return frame.select_dtypes("number")


@cache
def usual_fit(kind):
    return fit_of(kind)


@cache
def usual(kind, method):
    return answer(kind, method, usual_fit(kind))


def offered(kind, methods=METHODS):
    return [method for method in methods if KINDS[kind].reason(method) is None]


def assert_same(kind, method, result, expected, tolerance):
    pd.testing.assert_frame_equal(
        numbers(result), numbers(expected), rtol=tolerance, atol=tolerance, obj=f"{kind} {method}"
    )


def kinds_with(*methods):
    return [kind for kind in KINDS if offered(kind, methods) == list(methods)]


def test_every_model_and_method_is_here():
    # A published model has no rows, and so has a test of its own.
    shipped = {name for name, each in model.KINDS.items() if "glmkit" in each.__module__}
    assert {usual_fit(kind)._model.kind for kind in KINDS} >= shipped - {"published"}
    public = {
        name for name, each in vars(Fit).items() if inspect.isfunction(each) and name[0] != "_"
    }
    assert public - {"plot_event_study", "test", "update", "save"} <= METHODS.keys() | ONCE.keys()


@pytest.mark.parametrize("kind", KINDS)
def test_each_method_works_or_says_why_not(kind):
    for method in METHODS | ONCE:
        if reason := KINDS[kind].reason(method):
            with pytest.raises(GlmkitError, match=reason):
                usual(kind, method)
            continue
        result = usual(kind, method)
        assert len(result.to_frame() if isinstance(result, Report) else result), method
        if isinstance(result, Report):
            assert str(result) == repr(result)
            assert result.to_html().startswith("<div")
            assert "tabular" in result.to_latex()
            assert "|" in result.to_markdown()
    assert "<pre" in usual_fit(kind)._repr_html_()


def takes_frequency(kind):
    keywords = inspect.signature(KINDS[kind].fitter).parameters
    return "frequency" in keywords or "keywords" in keywords


@pytest.mark.parametrize("kind", [kind for kind in KINDS if takes_frequency(kind)])
def test_frequencies_equal_repeated_rows(kind):
    data = KINDS[kind].data
    counted, repeated = (
        fit_of(kind, frequency="w"),
        fit_of(kind, data.loc[data.index.repeat(data.w)]),
    )
    for method in offered(kind):
        assert_same(
            kind, method, answer(kind, method, counted), answer(kind, method, repeated), 1e-6
        )


@pytest.mark.parametrize("kind", KINDS)
def test_codes_tiles_and_absorbed_factors_change_nothing(kind, monkeypatch):
    expected = {method: usual(kind, method) for method in offered(kind)}
    monkeypatch.setattr(layout, "SMALL_MATRIX", 0)
    monkeypatch.setattr(layout, "DENSE_MATRIX", 0)
    monkeypatch.setattr(layout, "ABSORB_LEVELS", 3)
    monkeypatch.setattr(layout.Layout, "tile_rows", 50)
    fit = fit_of(kind, threads=1)
    for method, result in expected.items():
        assert_same(kind, method, answer(kind, method, fit), result, 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_pickles_with_its_rows(kind):
    fit = pickle.loads(pickle.dumps(fit_of(kind)))
    for method in offered(kind, ["summary", "predict se", "drop1", "emmeans", "HC1", "residuals"]):
        assert_same(kind, method, answer(kind, method, fit), usual(kind, method), 0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_gives_the_same_answers(kind, tmp_path):
    fit, path = usual_fit(kind), tmp_path / "model.json"
    fit.save(path)
    loaded, first = load(path), path.read_text()
    assert (type(loaded), repr(loaded)) == (type(fit), repr(fit))
    needs_rows = KINDS[kind].needs_rows
    for method in offered(kind, [each for each in WITHOUT_ROWS if each not in needs_rows]):
        result = answer(kind, method, loaded)
        assert_same(kind, method, result, usual(kind, method), 1e-12)
        assert str(result) == str(usual(kind, method))
    for method in offered(
        kind, ["residuals", "simulate", "marginal_effects", "add1", "plot", *needs_rows]
    ):
        if method == "plot" and fit._model.own_plots():
            continue  # these may need no rows
        with pytest.raises(GlmkitError, match="needs the rows"):
            answer(kind, method, loaded)
    loaded.save(path)
    assert path.read_text() == first


@pytest.mark.parametrize("kind", kinds_with("predict"))
def test_predictions_for_the_rows_used_are_the_fitted_values(kind):
    fit = usual_fit(kind)
    assert_allclose(fit.predict(KINDS[kind].data.loc[fit.fitted.index]), fit.fitted, rtol=1e-10)


@pytest.mark.parametrize("kind", kinds_with("confint"))
def test_an_interval_ends_where_its_p_value_turns(kind):
    fit = usual_fit(kind)
    row = fit.tidy(conf_int=True).set_index("term").loc[slope(fit)]
    nearest = fit.confint(1 - row["p.value"], parm=slope(fit)).iloc[0].abs().min()
    assert nearest < 1e-5 * row["std.error"]


@pytest.mark.parametrize("kind", kinds_with("marginal_effects"))
def test_marginal_effects_are_changes_in_the_mean_prediction(kind):
    fit, trials = usual_fit(kind), KINDS[kind].trials
    used = KINDS[kind].data.loc[fit.fitted.index]

    def mean(**changes):
        predicted = fit.predict(used.assign(**changes), **KINDS[kind].averaged)
        return np.average(predicted, axis=0, weights=trials and used[trials])

    along = (mean(z=used.z + 1e-5) - mean(z=used.z - 1e-5)) / 2e-5
    effects = fit.marginal_effects(["z", "h"]).to_frame()["estimate"]
    assert_allclose(effects, np.append(along, mean(h="yes") - mean(h="no")), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("kind", kinds_with("simulate"))
def test_simulated_responses_have_the_fitted_means(kind):
    fit, trials = usual_fit(kind), KINDS[kind].trials
    draws = fit.simulate(2000, rng=1)
    expected = fit.predict(**KINDS[kind].averaged)
    if expected.ndim == 2:  # the probability of the first outcome
        draws, expected = draws == expected.columns[0], expected.iloc[:, 0]
    expected = expected * (KINDS[kind].data[trials] if trials else 1)
    errors = (draws.mean(axis=1) - expected) / (draws.std(axis=1) / math.sqrt(2000) + 1e-12)
    assert errors.abs().max() < 4.5
