"""What a formula takes from its caller: variables, functions, and the meaning of the dot."""

import functools
import runpy

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from made import DATA

from glmkit import FormulaError, lm, model_matrix

k = 1  # the global that must not be taken in place of a local
ONE = pd.DataFrame({"x": [2.0]})
FORMULA = "~ 0 + I(x^k)"


def wrapper(formula):
    return model_matrix(formula, ONE)


def decorated(function):
    @functools.wraps(function)
    def call(*arguments, **keywords):
        return function(*arguments, **keywords)

    return call


class Specification:
    def __init__(self, formula):
        self.formula = formula

    def fit(self):
        return model_matrix(self.formula, ONE)


def in_generator(k):
    return next(model_matrix("~ 0 + I(x^k)", ONE) for _ in [0])


def in_comprehensions(k):
    return [{model_matrix("~ 0 + I(x^k)", ONE).iloc[0, 0] for _ in [0]}.pop() for _ in [0]]


def in_lambda(k):
    return ONE.groupby([0]).apply(lambda rows: model_matrix("~ 0 + I(x^k)", rows))


def in_inner_function(k):
    def inner():
        return model_matrix(FORMULA, ONE)

    return inner()


def through_wrapper(k):
    return wrapper("~ 0 + I(x^k)")


def through_decorators(k):
    return decorated(decorated(model_matrix))(f"~ {0} + I(x^k)", data=ONE)


def through_pipe(k):
    return ONE.pipe((model_matrix, "data"), "~ 0 + I(x^k)")


def through_object(k):
    return Specification("~ 0 + I(x^k)").fit()


@pytest.mark.parametrize(
    "caller",
    [
        in_generator,
        in_comprehensions,
        in_lambda,
        in_inner_function,
        through_wrapper,
        through_decorators,
        through_pipe,
        through_object,
    ],
)
def test_a_local_hides_a_global(caller):
    assert np.ravel(caller(3)).tolist() == [8]


SCRIPT = """
k = 1
fit = lambda formula: model_matrix(formula, ONE)

def documented(formula):
    "Fit with any k"
    return fit(formula)

def analysis(k):
    return documented("~ 0 + I(x^k)")

print(analysis(3).iloc[0, 0], documented("~ 0 + I(x^k)").iloc[0, 0])
"""


def test_wrappers_in_a_script(tmp_path, capsys):
    (tmp_path / "script.py").write_text(SCRIPT)
    runpy.run_path(str(tmp_path / "script.py"), {"model_matrix": model_matrix, "ONE": ONE})
    assert capsys.readouterr().out == "8.0 2.0\n"


def written_elsewhere():
    return model_matrix("~ 0 + I(x^k)", ONE)


def test_a_callers_local_is_nothing_to_a_formula_written_elsewhere():
    k = 3  # noqa: F841
    assert written_elsewhere().iloc[0, 0] == 2


def later(k):
    return lambda: model_matrix("~ 0 + I(x^k)", ONE)


def test_a_local_that_is_out_of_reach_is_not_replaced_by_a_global():
    with pytest.raises(FormulaError, match=r"k is a variable of later\(\)"):
        later(3)()


def test_a_name_that_could_be_either_is_refused():
    def analysis(k):
        return wrapper(FORMULA)

    with pytest.raises(FormulaError, match=r"global variable or the one in analysis\(\)"):
        analysis(3)


@pytest.mark.parametrize(
    "response", ["d$y", "d[['y']]", "d['y']", "log(d$y)", "cbind(d$y)", "d[, 1]", "copy", "copy^2"]
)
def test_the_dot_leaves_out_the_response_under_any_name(response):
    d = DATA[["y", "x", "z"]]
    copy = d.y.to_numpy()  # noqa: F841
    assert list(lm(f"{response} ~ .", d).coef.index) == ["(Intercept)", "x", "z"]


def test_a_column_is_taken_from_the_dot_under_any_name():
    d = DATA[["y", "x", "z"]]
    assert list(lm("d$y ~ . - d$x", d).coef.index) == ["(Intercept)", "z"]
    assert list(lm("d$y ~ .^2", d).coef.index) == ["(Intercept)", "x", "z", "x:z"]


ACROSS_ROWS = {
    "centred": lambda x: x - np.nanmean(x),
    "scaled": lambda x: x / np.nanmax(x),
    "mean": np.nanmean,
    "rank": lambda x: scipy.stats.rankdata(x, nan_policy="omit"),
    "lag": lambda x: pd.Series(x).shift(),
    "sum": np.nancumsum,
    "filled": lambda x: np.where(np.isnan(x), np.nanmedian(x), x),
    "trimmed": lambda x: x.clip(max=np.nanquantile(x, 0.99)),
    "halves": lambda x: np.where(x > np.nanmedian(x), "high", "low"),
    "bands": lambda x: pd.cut(x, 3),
    "jitter": lambda x: x + np.random.default_rng().normal(size=len(x)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ACROSS_ROWS)
def test_a_function_that_looks_across_rows_is_refused(name):
    for formula, keywords in (("y ~ I(mine(gappy))", {}), ("y ~ x", {"offset": "mine(gappy)"})):
        with pytest.raises(FormulaError, match=r"mine\(gappy\).*depends on the other rows"):
            lm(formula, DATA, functions={"mine": ACROSS_ROWS[name]}, **keywords)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: np.exp(x - at),
        lambda x, at: np.float32(x).clip(at) ** 1.5 if at > 0 else np.float32(x),
        lambda x, at: np.column_stack([x, np.sin(x - at)]),
        lambda x, at: np.where(x > at, "high", "low"),
        lambda x, at: pd.cut(x, [-9, at, 9]),
    ],
)
def test_a_function_of_each_row_is_taken(function):
    fit = lm("y ~ f(gappy, mean(x))", DATA, functions={"f": function})
    assert fit.predict(DATA[:2]).tolist() == pytest.approx(fit.fitted[:2].tolist())


def test_only_what_is_predicted_must_work_row_by_row():
    fit = lm("f(y) ~ x", DATA, subset="f(z) > 0", functions={"f": lambda x: x - x.mean()})
    assert fit.nobs == (DATA.z > DATA.z.mean()).sum()
