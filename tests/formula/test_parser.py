import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glmkit.errors import FormulaError, GlmkitError, LimitError
from glmkit.formula.formulas import read_formula
from glmkit.formula.nodes import Name, Number, String
from glmkit.formula.parser import parse

quick = settings(derandomize=True, max_examples=300, deadline=None, database=None)
words = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=5)
leaves = st.one_of(
    words.map(Name),
    words.map(String),
    st.floats(min_value=0, allow_infinity=False).map(abs).map(Number),
)
BINARY = "+ - * / : ^ ** %in% %% %/% & | ~".split()  # noqa: SIM905
FORMS = ["({})", "-{}", "!{}", "f({})", "p::g(k = {}, 2L)", "({})[, 1]", "({})$x", "(NA < ({}))"]
expressions = st.recursive(
    leaves.map(lambda leaf: leaf.text),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(BINARY), inner)
        | st.builds(str.format, st.sampled_from(FORMS), inner)
    ),
    max_leaves=8,
)


@quick
@given(leaves)
def test_any_name_text_or_number_is_read_back_exactly(leaf):
    assert parse(leaf.text) == leaf


@quick
@given(expressions)
def test_printing_and_parsing_round_trip(text):
    assert parse(parse(text).text) == parse(text)


@quick
@given(st.text() | st.text("xy01.eL+-*/:^%()[]$,=~|!<`'\\ \n#"))
def test_any_text_gives_a_formula_or_our_error(text):
    with contextlib.suppress(GlmkitError):
        formula = read_formula("y ~ " + text)
        assert read_formula(formula.text).parts == formula.parts


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("f(a<b,-a,!a,a%o%b,a/b,a:b,a**b,a$b)", "f(a < b, -a, !a, a %o% b, a/b, a:b, a^b, a$b)"),
        ("y~a+ # why\n  b\n  +c", "y ~ a + b + c"),
        ("`x`+`a b`+in+größe+आयु", "x + `a b` + `in` + größe + आयु"),
        ("c('a',1e5,.50,0x10,1L,'\\u00e9')", 'c("a", 1e+05, 0.5, 16, 1L, "é")'),
    ],
)
def test_printing_is_rs(text, printed):
    assert parse(text).text == printed


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("y ~ log(x", 7, "never closed"),
        ("y ~ x +", 7, "ends too soon"),
        ("y ~ body mass", 9, "backticks"),
        ("y ~ x)", 5, r"Unexpected '\)'"),
        ("y ~ I(x<-1)", 7, "leave a space"),
        ("y ~ I(1 < x < 2)", 12, "chained"),
        ("y ~ I(g == “a”)", 11, "straight quotes"),
        ("y ~ a +\n 'b", 1, "quote is never closed"),
    ],
)
def test_a_syntax_error_points_at_its_place(text, place, words):
    with pytest.raises(FormulaError, match=words) as error:
        parse(text)
    assert str(error.value).splitlines()[-1] == " " * (4 + place) + "^"


@pytest.mark.parametrize(
    "text",
    ["(" * 5000 + "x", "-" * 5000 + "x", "x" + "^x" * 5000, "x" + "$x" * 5000, "x+" * 200_000],
    ids=["brackets", "signs", "powers", "indices", "length"],
)
def test_limits(text):
    with pytest.raises(LimitError):
        parse(text)
