import io

import pandas as pd
import pytest

from glmkit.design import model_matrix
from glmkit.errors import DataError, FormulaError

UNTIDY = [
    (["1,5", "2,25", "3"], "'1,5'", "decimal=','"),
    (["1,200", "950", "13,000.5"], "'1,200'", "thousands="),
    (["1\u202f200", "950", "12"], "200'", "thousands="),
    (["<0.1", "0.4", "2"], "'<0.1'", "limit"),
    (["1", "0", "n/a"], "'n/a'", "na_values=['n/a']"),
    (["1.5", ".", "2.5"], "'.'", "na_values"),
    (["1", "mass", "2"], "'mass'", "header row"),
    (["1", "2", "3"], "'1'", "to_numeric"),
    ([1.5, 2, "oops", 4], "'oops'", "to_numeric"),
    (["$1.50", "$20", "$3"], "'$1.50'", "to_numeric"),
    (["5%", "10%", "12%"], "'5%'", "to_numeric"),
    ([f"{kg} kg" for kg in range(50, 70)], "'50 kg'", "to_numeric"),
    (["2020-01-31", "2020-02-01"], "'2020-01-31'", "to_datetime"),
    (["31.01.2020 10:30", "01.02.2020 11:00"], "'31.01.2020 10:30'", "to_datetime"),
    (["1/2/20", "12/30/20"], "'1/2/20'", "to_datetime"),
    (["Jan 5, 2020", "Feb 6, 2020"], "'Jan 5, 2020'", "to_datetime"),
    (["05JAN2020", "06FEB2020"], "'05JAN2020'", "to_datetime"),
    (["drug", "drug.", "placebo"], "'drug.'", ".replace("),
    (["low dose", "low  dose", "none"], "'low  dose'", ".replace("),
    (["drug", "Drug", "placebo"], "'Drug'", "str.lower"),
]


@pytest.mark.parametrize(("values", "sample", "fix"), UNTIDY)
def test_untidy_text_is_refused_unless_it_is_declared(values, sample, fix):
    for formula in ("~ mass", "mass ~ 1", "~ I(mass)", "~ interaction(mass)", "~ relevel(mass, 1)"):
        with pytest.raises(DataError) as error:
            model_matrix(formula, {"mass": values})
        assert all(part in str(error.value) for part in ("'mass'", sample, fix, "factor(mass)"))
    assert model_matrix("~ factor(mass)", {"mass": values}).shape[1] == len(values)
    assert model_matrix("~ mass", {"mass": pd.Categorical(values)}).shape[1] == len(values)


@pytest.mark.parametrize(
    "values",
    [
        ["<65", ">=65"],
        ["0", "1", "2", "3+"],
        ["0-39", "40-79", "80+"],
        ["5 mg", "10 mg", "placebo"],
        ["1", "2", "3a", "3b"],
        ["yes", "no", "n/a"],
        ["March", "May"],
        [f"P{i:03}" for i in range(40)],
    ],
)
def test_real_categories_pass(values):
    assert model_matrix("~ g", {"g": values}).shape[1] == len(values)


def test_the_culprit_is_named_even_if_its_row_is_dropped():
    with pytest.raises(DataError, match="'Total'"):
        model_matrix("~ id + x", {"id": ["1", "2", "Total"], "x": [1, 2, None]})


@pytest.mark.parametrize("term", ["log(m)", "I(m > 1)", "I(m == 2)", "ns(m, 2)", "cut(m, 2)"])
def test_text_used_as_numbers_gets_the_same_advice(term):
    with pytest.raises(DataError, match=r"'m' holds numbers as text, such as '1,5'.*decimal"):
        model_matrix(f"~ {term}", {"m": ["1,5", "2", "3,5"]})


@pytest.mark.parametrize("term", ["I(g == 'a')", "I(g %in% c('a'))", "factor(g, c('a', 'b'))"])
def test_a_comparison_does_not_miss_another_spelling(term):
    with pytest.raises(DataError, match="'a' and 'A' differ only by case"):
        model_matrix(f"~ {term}", {"g": ["a", "A ", "b"]})


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("y;dose\n1;2\n", "sep=';'"),
        ("y\tdose\n1\t2\n", r"sep='\t'"),
        ("y  dose\n1  2\n", r"sep='\\s+'"),
        ("y,Dose,DOSE\n1,2,3\n", "any of 'Dose', 'DOSE'"),
        ("Trial one,,\ny,dose,z\n1,2,3\n", "skiprows"),
        ("y,doses\n1,2\n", "Did you mean doses?"),
    ],
)
def test_a_wrongly_read_header_is_named(file, words):
    with pytest.raises(FormulaError) as error:
        model_matrix("y ~ dose", pd.read_csv(io.StringIO(file)))
    assert words in str(error.value)
