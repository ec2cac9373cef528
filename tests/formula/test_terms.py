import pytest

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.formulas import read_formula


def total(count, form="x{}"):
    return " + ".join(form.format(i) for i in range(count))


@pytest.mark.parametrize(
    ("side", "words"),
    [
        ("x + x^2", "I(x^2)"),
        ("log(x)^2", "I(log(x)^2)"),
        ("(x + z)^0.5", "I((x + z)^0.5)"),
        ("1/x", "I(1/x)"),
        ("x/10", "I(x/10)"),
        ("2 * x", "I(2 * x)"),
        ("x + 2", "backticks"),
        ("'my x'", "`my x`"),
        ("x + (1 | g)", "lmer"),
        ("x | z", "zeroinfl"),
        ("x - offset(z)", "offset(-x)"),
        ("(x ~ z)", "one ~"),
    ],
)
def test_what_cannot_mean_what_was_meant_is_refused(side, words):
    with pytest.raises(FormulaError) as error:
        _ = read_formula(f"y ~ {side}", 1).parts
    assert words in str(error.value)


def test_a_long_formula_is_expanded():
    terms = read_formula(f"y ~ g + {total(3000, 'x{}:g')}").parts[0]
    assert terms.labels[-1] == "g:x2999"
    assert set(terms.has_margin[1:]) == {(False, True)}


@pytest.mark.parametrize(
    "side",
    [
        f"({total(60)})^20",
        f"({total(13)})^1e9 + ({total(13)})^13",
        total(40).replace("+", "*"),
        total(60).replace("+", ":"),
        total(10_001),
    ],
    ids=["power", "work", "product", "order", "sum"],
)
def test_limits(side):
    with pytest.raises(LimitError):
        _ = read_formula(f"y ~ {side}").parts
