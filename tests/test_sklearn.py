"""The scikit-learn estimators, against scikit-learn's own checks and models."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit
from glmkit import DataError, FormulaError, GlmkitError, GlmkitWarning, datasets, glm, glmnet

pytest.importorskip("sklearn")

import joblib
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from glmkit.sklearn import GlmClassifier, GlmRegressor

BIRTHS = datasets.load("birthwt")
NUMBERS = BIRTHS[["age", "lwt", "smoke"]]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(BIRTHS))


@pytest.mark.parametrize(
    "estimator",
    [
        GlmRegressor(),
        GlmClassifier(),
        GlmRegressor(penalty=0.01, alpha=0.5),
        GlmClassifier(penalty=0.01, alpha=0),
    ],
)
def test_scikit_learns_checks_pass(estimator):
    statuses = [each["status"] for each in check_estimator(estimator, on_skip=None)]
    assert statuses.count("passed") > 50 and set(statuses) <= {"passed", "skipped"}


def test_a_weighted_poisson_fit_to_an_array_is_scikit_learns():
    X, y = StandardScaler().fit_transform(NUMBERS), BIRTHS["ftv"]
    ours = GlmRegressor(family="poisson").fit(X, y, WEIGHTS)
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, y, WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
    assert ours.intercept_ == pytest.approx(theirs.intercept_)
    assert list(ours.fit_.coef.index) == ["(Intercept)", "x0", "x1", "x2"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("response", ["low", "race"])
def test_weighted_probabilities_are_scikit_learns(response):
    y = BIRTHS[response].map({0: "z", 1: "b", 2: "a", 3: "c"})
    ours = GlmClassifier().fit(NUMBERS, y, WEIGHTS)
    theirs = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10).fit(NUMBERS, y, WEIGHTS)
    assert_allclose(ours.predict_proba(NUMBERS), theirs.predict_proba(NUMBERS), atol=1e-6)
    assert list(ours.predict(NUMBERS)) == list(theirs.predict(NUMBERS))
    logits = np.log(ours.predict_proba(NUMBERS))
    linear = NUMBERS.to_numpy() @ ours.coef_.T + ours.intercept_
    assert_allclose(logits[:, 1:] - logits[:, :1], linear)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_formula_reads_a_frames_columns(library):
    cars = datasets.load("insurance").astype({"Group": str, "Age": str, "District": int})
    right = "Group + Age + offset(log(Holders))"
    X = pytest.importorskip(library).DataFrame(cars.drop(columns="Claims").to_dict("list"))
    model = GlmRegressor(right, glmkit.poisson).fit(X, cars["Claims"])
    assert_allclose(model.predict(X), glm(f"Claims ~ {right}", cars, family="poisson").fitted)


def test_the_penalty_is_glmnets():
    model = GlmClassifier(penalty=0.04).fit(NUMBERS, BIRTHS["low"])
    fit = glmnet("low ~ age + lwt + smoke", BIRTHS, family="binomial", penalty=0.04)
    assert_allclose(model.fit_.coef, fit.coef)
    with pytest.warns(GlmkitWarning, match="without penalty= it does nothing"):
        GlmRegressor(alpha=0.1).fit(NUMBERS, BIRTHS["bwt"])


def test_rows_pair_by_position_and_a_column_may_be_called_y():
    X = pd.DataFrame({"y": [1.0, 2.0, 4.0]}, index=[2, 0, 1])
    model = GlmRegressor().fit(X, pd.Series([3.0, 5.0, 9.0]), pd.Series([1, 2, 3]))
    assert_allclose([model.intercept_, *model.coef_], [1, 2])
    assert list(X) == ["y"]


def test_a_search_over_a_pipeline_survives_joblib(tmp_path):
    columns = make_column_transformer(
        (OneHotEncoder(), ["race"]), (StandardScaler(), ["age", "lwt"]), sparse_threshold=1
    )
    pipeline = make_pipeline(columns, GlmClassifier(family=glmkit.binomial(link="probit")))
    grid = {"glmclassifier__penalty": [None, 0.01, 10]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, error_score="raise")
    search.fit(BIRTHS, BIRTHS["low"])
    assert len(set(search.cv_results_["mean_test_score"])) == 3
    joblib.dump(search, tmp_path / "search.joblib")
    loaded = joblib.load(tmp_path / "search.joblib")
    assert_allclose(loaded.predict_proba(BIRTHS), search.predict_proba(BIRTHS))


def test_a_search_chooses_among_formulas():
    x = np.linspace(-2, 2, 60)
    search = GridSearchCV(GlmRegressor(), {"formula": ["x", "poly(x, 2)"]}, cv=KFold(3))
    assert search.fit(pd.DataFrame({"x": x}), x**2).best_params_ == {"formula": "poly(x, 2)"}


def test_a_clone_keeps_its_family():
    model = clone(GlmRegressor(family=glmkit.Gamma(link="log"))).fit(NUMBERS, BIRTHS["bwt"])
    fit = glm("bwt ~ age + lwt + smoke", BIRTHS, family=glmkit.Gamma(link="log"))
    assert_allclose(model.predict(NUMBERS), fit.fitted)
    assert 'family=Gamma(link="log")' in str(model.fit_.summary())


def test_a_column_of_zeros_in_training_counts_for_nothing():
    X, y = NUMBERS.assign(rare=0.0), BIRTHS["bwt"]
    new = X.assign(rare=1.0)
    with pytest.warns(GlmkitWarning, match="leave 189 of these predictions open"):
        found = GlmRegressor().fit(X, y).predict(new)
    assert_allclose(found, LinearRegression().fit(X, y).predict(new), rtol=1e-4)


def test_separated_classes_are_still_predicted():
    X, y = load_wine(return_X_y=True)
    assert cross_val_score(GlmClassifier(), X, y == 1, cv=3, error_score="raise").mean() > 0.9


def test_a_new_level_is_refused_or_taken_as_the_reference():
    X, y, new = pd.DataFrame({"g": list("aabb")}), [1, 3, 5, 7], pd.DataFrame({"g": ["c"]})
    with pytest.raises(DataError, match=r'has not seen.*give the estimator unseen="reference"\.$'):
        GlmRegressor().fit(X, y).predict(new)
    assert GlmRegressor(unseen="reference").fit(X, y).predict(new) == pytest.approx([2])


def test_missing_values_are_refused_only_where_the_formula_meets_them():
    holed, y = NUMBERS.assign(lwt=NUMBERS["lwt"].mask(NUMBERS.index < 2)), BIRTHS["bwt"]
    assert np.isfinite(GlmRegressor("age").fit(holed, y).predict(holed)).all()
    with pytest.raises(DataError, match="In 2 of the rows"):
        GlmRegressor().fit(holed, y)
    with pytest.raises(DataError, match="In 2 of the rows"):
        GlmRegressor().fit(NUMBERS, y).predict(holed)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (GlmRegressor("race ~ age"), FormulaError, "right side alone"),
        (GlmClassifier(family="poisson"), GlmkitError, "needs a binomial family"),
        (GlmClassifier(penalty=0.1), DataError, "OneVsRestClassifier"),
        (GlmRegressor(unseen="nan"), GlmkitError, "unseen= must be one of"),
    ],
)
def test_refusals_give_the_fix(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(NUMBERS, BIRTHS["race"])


def test_scikit_learn_is_optional():
    code = (
        "import sys, glmkit; assert 'sklearn' not in sys.modules;"
        "sys.modules['sklearn'] = None; import glmkit.sklearn"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith('pip install "glmkit[sklearn]".\n')
