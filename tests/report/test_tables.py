from functools import partial
from math import nan

from glmkit.report import AnovaTable, PlainTable
from glmkit.report.numbers import format_fixed


def test_anova_table_is_rs(r_anova):
    table = AnovaTable(heading=r_anova["heading"], rows=r_anova["rows"], columns=r_anova["columns"])
    assert str(table).split("\n") == r_anova["text"]


def test_anova_frame_is_not_rounded():
    table = AnovaTable(rows=["a", "b"], columns={"Sum Sq": [1e6, 1e-9]})
    assert table.to_frame()["Sum Sq"].to_dict() == {"a": 1e6, "b": 1e-9}


def test_reports_are_equal_when_text_and_numbers_are():
    first, same, near = (PlainTable(columns={"x": [x, nan]}) for x in (1.0, 1.0, 1 + 1e-12))
    assert first == same and hash(first) == hash(same)
    assert first != near


def test_matrix_is_rs():
    """car::vif(lm(mpg ~ wt + factor(cyl), mtcars[-2, ]))"""
    columns = {"GVIF": [2.580096] * 2, "Df": [1, 2], "GVIF^(1/(2*Df))": [1.606268, 1.267386]}
    assert str(PlainTable(rows=["wt", "factor(cyl)"], columns=columns)).splitlines() == [
        "                GVIF Df GVIF^(1/(2*Df))",
        "wt          2.580096  1        1.606268",
        "factor(cyl) 2.580096  2        1.267386",
    ]


def test_sections_formats_headings_and_missing_values():
    table = PlainTable(
        columns={"tension": ["L", "M", "L"], "estimate": [40.12, nan, 2.71]},
        formats={"estimate": partial(format_fixed, decimals=1)},
        headings={"estimate": "rate"},
        groups=["wool = A:", "wool = A:", "wool = B:"],
        missing="nonEst",
        notes=["Confidence level used: 0.95"],
    )
    assert str(table).splitlines() == [
        "wool = A:",
        " tension   rate",
        " L         40.1",
        " M       nonEst",
        "",
        "wool = B:",
        " tension rate",
        " L        2.7",
        "",
        "Confidence level used: 0.95",
    ]
    assert list(table.to_frame()) == ["tension", "estimate"]


def test_tables_without_rows():
    for kind in (PlainTable, AnovaTable):
        table = kind(rows=[], columns={"Df": [], "Pr(>F)": []})
        assert str(table) == " Df Pr(>F)"
        for text in (table.to_markdown(), table.to_latex(), table.to_html()):
            assert "Df" in text
