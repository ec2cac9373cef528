"""What people type out of habit works, or gets an error that says what to type."""

import copy
import inspect
import pickle
import pydoc
import re

import pandas as pd
import pytest

import glmkit
from glmkit import Fit, GlmkitError, binomial, datasets, glm, lm
from glmkit.habits import OUR_FITTERS, OURS
from glmkit.report import Report

BIRTHS = datasets.load("birthwt")
FIT = glm("low ~ smoke", BIRTHS, family=binomial)

PUBLIC = [getattr(glmkit, name) for name in glmkit.__all__]
FUNCTIONS = [each for each in PUBLIC if inspect.isfunction(each)]
FITTERS = [each for each in FUNCTIONS if "formula" in inspect.signature(each).parameters]
WITH_A_FAMILY = {
    glm: ("low ~ smoke", {}),
    glmkit.gam: ("low ~ s(age, k=4)", {}),
    glmkit.geeglm: ("low ~ smoke", {"id": "age"}),
    glmkit.glmer: ("low ~ smoke + (1 | race)", {}),
    glmkit.glmnet: ("low ~ smoke + age", {"penalty": 0.01}),
    glmkit.svyglm: ("low ~ smoke", {"weights": "lwt"}),
}


def family_of(cls):
    return [cls, *(each for child in cls.__subclasses__() for each in family_of(child))]


METHODS = {
    method
    for cls in [*family_of(Fit), *family_of(Report), glmkit.likelihood.MleFit]
    for name, method in vars(cls).items()
    if inspect.isfunction(method) and not name.startswith("_")
}


@pytest.mark.parametrize("fitter", WITH_A_FAMILY)
def test_the_family_may_come_before_or_after_the_data(fitter):
    formula, keywords = WITH_A_FAMILY[fitter]
    expected = fitter(formula, BIRTHS, family=binomial, **keywords)
    for fit in (
        fitter(formula, binomial, BIRTHS, **keywords),
        fitter(formula, BIRTHS, binomial, **keywords),
    ):
        assert fit.coef.equals(expected.coef) and str(fit) == str(expected)


def test_every_fitter_with_a_family_takes_either_order():
    found = {f for f in FITTERS if {"data", "family"} <= set(inspect.signature(f).parameters)}
    assert found == set(WITH_A_FAMILY)


@pytest.mark.parametrize("family", [binomial, binomial(), "binomial", "Binomial"])
def test_a_family_is_known_in_rs_place_however_it_is_written(family):
    low, smoke = BIRTHS["low"], BIRTHS["smoke"]  # noqa: F841
    assert glm("low ~ smoke", family, BIRTHS).coef.equals(FIT.coef)
    assert glm("low ~ smoke", family, data=BIRTHS).coef.equals(FIT.coef)
    assert glm("low ~ smoke", family).update().coef.equals(FIT.coef)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: glm("low ~ smoke", "binomal", BIRTHS), "There is no family 'binomal'"),
        (lambda: glm("low ~ smoke", "births.csv", binomial), "To read a file"),
        (lambda: glm("low ~ smoke", "births.csv"), "To read a file"),
    ],
)
def test_a_slip_in_either_place_is_named(call, message):
    with pytest.raises(GlmkitError, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("params", "fit.coef"),
        ("bse", "fit.se"),
        ("pvalues", "fit.p_values"),
        ("conf_int", "fit.confint()"),
        ("fit", "already fitted"),
        ("rsquared", "fit.performance()"),
    ],
)
def test_their_attributes_give_ours_and_are_no_aliases(name, ours):
    with pytest.raises(GlmkitError, match=re.escape(ours)):
        getattr(FIT, name)
    assert not hasattr(FIT, name) and name not in dir(FIT)


def test_the_advice_suits_the_kind_of_fit():
    with pytest.raises(AttributeError, match=r"Use fit\.r_squared\."):
        _ = lm("bwt ~ age", BIRTHS).rsquared
    with pytest.raises(AttributeError, match=r"Use fit\.coef\."):
        _ = glmkit.mle(lambda a: -(a**2), 1).params
    for name in ["random_effects", "nonsense"]:
        with pytest.raises(AttributeError, match=f"^'Fit' object has no attribute '{name}'$"):
            getattr(FIT, name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: glm("low ~ smoke", BIRTHS, cov_type="HC3"),
            'glm() has no keyword cov_type=. Use fit.summary(vcov="HC3"), after the fit.',
        ),
        (
            lambda: glmkit.summary(FIT, cov_type="HC3"),
            'summary() has no keyword cov_type=. Use vcov="HC3".',
        ),
        (
            lambda: FIT.update(link="probit"),
            'glm() has no keyword link=. Use family=binomial(link="probit"), or another family '
            "and link.",
        ),
        (lambda: FIT.predict(se_fit=True), "predict() has no keyword se_fit=. Use se=True."),
        (lambda: FIT.predict(**{"se.fit": 1}), "predict() has no keyword se.fit=. Use se=True."),
        (lambda: FIT.predict(data=BIRTHS), "predict() has no keyword data=. Use newdata=."),
        (
            lambda: FIT.margins(newdata=BIRTHS),
            'margins() has no keyword newdata=. Use at={"x": [1, 2]}.',
        ),
        (lambda: FIT.confint(alpha=0.1), "confint() has no keyword alpha=. Use level=0.95."),
        (lambda: FIT.tidy(level=0.9), "tidy() has no keyword level=. Use conf_level=0.95."),
        (lambda: lm("y ~ x", weigths="w"), "lm() has no keyword weigths=. Did you mean weights=?"),
        (lambda: FIT.influence(x=1), "influence() has no keyword x=. It takes dfbetas."),
    ],
)
def test_their_keywords_give_ours(call, message):
    with pytest.raises(GlmkitError) as caught:
        call()
    assert str(caught.value) == message and isinstance(caught.value, TypeError)


def test_every_fitter_and_method_answers_from_the_table():
    for function in [*FITTERS, *METHODS]:
        if "**" not in str(inspect.signature(function)):
            with pytest.raises(GlmkitError, match=r"has no keyword maxit=.*a fit converges"):
                function(maxit=5)


def test_the_table_gives_only_names_that_exist():
    keywords = {name for f in [*FUNCTIONS, *METHODS] for name in inspect.signature(f).parameters}
    attributes = {name for cls in family_of(Fit) for name in dir(cls)}
    for ours in {each for advice in OURS.values() for each in advice}:
        assert set(re.findall(r"(\w+)=", ours)) <= keywords
        assert set(re.findall(r"(?:^|fit)\.(\w+)", ours)) <= attributes


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ols", "glmkit has no ols(). Use lm(formula, data)."),
        ("emmeans", "glmkit has no function emmeans(). Use fit.emmeans()."),
        ("coef", "glmkit has no function coef(). Use fit.coef."),
        ("nothing", "module 'glmkit' has no attribute 'nothing'"),
    ],
)
def test_another_packages_function_is_told_ours(name, message):
    with pytest.raises(AttributeError) as caught:
        getattr(glmkit, name)
    assert str(caught.value) == message


def test_the_fitters_that_it_gives_exist():
    assert not OUR_FITTERS.keys() & set(dir(glmkit))
    for ours in OUR_FITTERS.values():
        keywords = inspect.signature(getattr(glmkit, ours.partition("(")[0])).parameters
        assert set(re.findall(r", (\w+)=", ours)) <= set(keywords)


@pytest.mark.parametrize("method", ["plot", "simulate", "bootstrap", "validate"])
def test_a_bad_seed_is_named(method):
    with pytest.raises(GlmkitError, match=r"^rng must be a NumPy Generator or a seed; got 'a'\.$"):
        getattr(FIT, method)(rng="a")


def test_fits_and_fitters_still_pickle_and_copy():
    assert pickle.loads(pickle.dumps(glm)) is glm
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(FIT.predict))(), FIT.fitted)
    assert copy.deepcopy(FIT).update().coef.equals(FIT.coef)


def test_ipython_shows_a_fit():
    formatters = pytest.importorskip("IPython.core.formatters")
    shown, _ = formatters.DisplayFormatter().format(FIT)
    assert shown == {"text/plain": repr(FIT), "text/html": FIT._repr_html_()}


def test_help_opens_with_a_short_signature():
    text = " ".join(pydoc.render_doc(glm, renderer=pydoc.plaintext).split("\n", 2)[2].split())
    assert text.partition("Fit a generalized")[0].replace("( ", "(").replace(" )", ")") == (
        "glm(formula, data=None, family=gaussian, *, weights=None, frequency=None, offset=None, "
        "exposure=None, subset=None, contrasts=None, start=None, method=None, functions=None, "
        "progress=True, threads=None) -> glmkit.fit.Fit "
    )
    assert max(len(str(inspect.signature(f))) for f in [*FITTERS, *METHODS]) < 400
    assert inspect.signature(glm).parameters["formula"].annotation is str


def test_the_data_before_the_formula_is_told_the_order():
    with pytest.raises(GlmkitError, match=r"If that is the formula, it comes before the data\.$"):
        glm(BIRTHS, "low ~ smoke")
