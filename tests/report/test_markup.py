import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from glmkit.report import Coefficients, LikelihoodSummary, PlainTable

NAMES = ["<b>", "a|b", "50%_x", "$x$", r"\(x\)", "a*b*c", "[a](b)", "&amp;", "`x`", "1e5", "007"]
NAMES += ["- a", "1. a", "# a", "===", "治療"]


def table_of(name):
    return PlainTable(title=name, rows=[name], columns={name: [1.5]})


def texts(html):
    """The text of each paragraph and cell, which must hold no markup but plain spans."""
    root = ElementTree.fromstring(f"<div>{html}</div>")
    elements = [element for element in root.iter() if element.tag in ("p", "th", "td")]
    assert all(child.tag == "span" for element in elements for child in element)
    return ["".join(element.itertext()).strip() for element in elements]


def check_names_stay_text(name):
    table = table_of(name)
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(table.to_markdown())
    assert texts(rendered) == texts(table.to_html()) == [name, "", name, name, "1.5"]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_html_and_markdown(name):
    check_names_stay_text(name)


@given(st.text(r"a1!\"#$%&'()*+,-./:;<=>?@[\]^_`{|}~", min_size=1, max_size=6))
def test_any_punctuation_stays_text(name):
    check_names_stay_text(name)


def test_dollars_open_no_formula():
    table = table_of("$x$")
    assert "$x$" not in table._repr_html_()
    assert "mathjax_ignore" in table._repr_html_()
    assert not re.search(r"(?<!\\)\$", table.to_markdown())


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("<b>", r"\textless{}b\textgreater{}"),
        ("a|b", r"a\textbar{}b"),
        ("50%_x", r"50\%\_x"),
        ("$x$", r"\$x\$"),
        (r"\input{a}", r"\textbackslash{}input\{a\}"),
        ("[1,2)", "{[}1,2)"),
        ("a--b", "a-{}-b"),
    ],
)
def test_names_stay_text_in_latex(name, escaped):
    latex = table_of(name).to_latex()
    assert latex.count(escaped) == 3
    assert r"\begin{tabular}{lr}" in latex


def test_a_line_break_in_a_name_breaks_no_row():
    table = PlainTable(rows=["a\nb"], columns={"x": [1]})
    assert len(table.to_markdown().splitlines()) == 3
    assert texts(table.to_html()) == ["", "x", r"a\nb", "1"]


def test_a_summary_keeps_rs_look_in_a_notebook_and_exports_tables():
    coefficients = Coefficients(["<b>"], [1.5], [0.5], [3], [0.0027])
    summary = LikelihoodSummary(call="f(a < b)", coefficients=coefficients, loglik=-1, df=1)
    shown = ElementTree.fromstring(summary._repr_html_())
    assert (shown.tag, shown.text) == ("pre", str(summary).strip("\n"))
    assert "<table>" in summary.to_html()
    assert "| &lt;b&gt; " in summary.to_markdown()
