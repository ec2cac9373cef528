"""`table`, `subgroups`, `compare`, and the figures that go with them."""

import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import fit_of
from made import DATA
from numpy.testing import assert_allclose

from glmkit import GlmkitError, compare, datasets, glm, lm, lmer, pool
from glmkit.report import journal

BIRTHS, CLAIMS = datasets.load("birthwt"), datasets.load("insurance")
LOW = glm("low ~ smoke + factor(race) + lwt", BIRTHS, family="binomial")


def lines(report):
    return [line.rstrip().replace("\N{NO-BREAK SPACE}", " ") for line in str(report).split("\n")]


def test_a_table_has_headings_references_counts_and_the_users_labels():
    labels = {"race": "Race", ("race", 1): "White", "smoke": "Smokes"}
    assert lines(LOW.table(labels=labels, method="wald")) == [
        "           N  Events  Odds ratio (95% CI)      p",
        "Smokes   189      59  2.89 (1.38 to 6.06)  0.005",
        "Race",
        "  White   96      23        1 (reference)",
        "  2       26      11  3.63 (1.33 to 9.89)  0.012",
        "  3       67      25  2.64 (1.18 to 5.92)  0.019",
        "lwt      189      59  0.99 (0.97 to 1.00)  0.036",
        "",
        "Intervals and p-values are Wald's.",
    ]


def test_an_interactions_rows_are_named_by_their_levels():
    fit = lm("y ~ g * h + x:h", DATA)
    frame = fit.table(labels={"yes": "Yes"}).to_frame()
    assert list(frame.loc["g × h"].index) == ["b × Yes", "c × Yes", "d × Yes"]
    assert frame["estimate"]["h × x", "Yes"] == fit.coef["hyes:x"]


def test_smooths_and_empty_columns_are_left_out():
    smooth = fit_of("gam")
    assert set(smooth.table().to_frame().index.get_level_values(0)) == {"g", "h"}
    assert "The model also has s(x), s(z): see summary()." in smooth.table().notes
    assert not compare(smooth).to_frame().index.str.startswith("s(").any()
    assert lines(fit_of("glmnet").table())[0].split()[-2:] == ["Rate", "ratio"]


def test_weighted_rates_are_tabled_as_counts_with_exposure():
    counts = glm("Claims ~ Age", CLAIMS, family="poisson", exposure="Holders")
    rates = glm("I(Claims / Holders) ~ Age", CLAIMS, family="poisson", weights="Holders")
    assert_allclose(*(fit.table(method="wald").to_frame() for fit in (counts, rates)), 1e-4, 1e-8)


@pytest.mark.parametrize(
    ("formula", "weights", "expected"),
    [
        ("I(k / m) ~ x", "m", {"N": DATA.m.sum(), "Events": DATA.k.sum()}),
        ("event ~ x", "t", {"N": 80, "Events": DATA.event.sum(), "Weight": DATA.t.sum()}),
        ("I(k / m) ~ x", None, {"N": 80}),
    ],
)
def test_only_whole_people_and_events_are_counted(formula, weights, expected):
    row = glm(formula, DATA, family="quasibinomial", weights=weights).table().to_frame().iloc[0]
    assert row[:-4].to_dict() == pytest.approx(expected)


def test_crude_effects_are_on_the_adjusted_fits_rows():
    frame = lm("y ~ x + gappy", DATA).table(crude=True).to_frame()
    alone = lm("y ~ x", DATA.dropna(subset="gappy"))
    assert frame["crude estimate"].iloc[0] == pytest.approx(alone.coef["x"])


@pytest.mark.parametrize("by", ["ui", "age >= 25", "race"])
def test_a_subgroups_effect_is_that_of_its_own_fit(by):
    frame = glm("low ~ smoke", BIRTHS, family="binomial").subgroups("smoke", by).to_frame()[1:]
    own = [
        glm("low ~ smoke", rows, family="binomial") for _, rows in BIRTHS.groupby(BIRTHS.eval(by))
    ]
    assert_allclose(frame["estimate"], [np.exp(fit.coef["smoke"]) for fit in own], 1e-5)
    assert list(frame["N"]) == [fit.nobs for fit in own]


def test_copies_that_agree_pool_to_the_fit():
    pooled, single = (fit.table(method="wald").to_frame() for fit in (pool([LOW, LOW]), LOW))
    assert_allclose(*(each[["N", "Events", "estimate"]] for each in (pooled, single)))
    assert_allclose(pool([LOW, LOW]).se, LOW.se)


def test_akaike_weights_are_given_only_where_likelihoods_compare():
    def weights(*fits):
        return compare(*fits).to_frame().reindex(["Akaike weight"]).iloc[0].dropna().tolist()

    small, large = lm("count ~ x", DATA), lm("count ~ x + z", DATA)
    gap = (large.glance()["AICc"] - small.glance()["AICc"]).item()
    assert weights(small, large)[1] == pytest.approx(1 / (1 + np.exp(gap / 2)))
    assert weights(small, glm("count ~ x", DATA, family="poisson")) == []
    formulas = "y ~ x + (1 | site)", "y ~ z + (1 | site)"
    assert weights(*(lmer(each, DATA) for each in formulas)) == []
    assert sum(weights(*(lmer(each, DATA, REML=False) for each in formulas))) == pytest.approx(1)


def reports():
    labels = {"race": "50% of $x_1 & #2 ≥ 3 ~ {a}", "smoke": "[*]^\\"}
    margins = LOW.margins("smoke")
    return [
        LOW.table(labels=labels, crude=True),
        LOW.subgroups("smoke", "age >= 25"),
        compare(a_b=LOW, exponentiate=True, stars=True),
        margins,
        margins.pairs(),
        LOW.ratios(),
        LOW.estimate("smoke^2"),
        LOW.performance(),
    ]


def test_digits_reach_every_table():
    for report in reports():
        for write in (report.to_markdown, report.to_latex, report.to_html):
            assert len(write(digits=6)) > len(write(digits=3))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    body = "\n\n".join(report.to_latex() for report in reports())
    text = f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}"
    (tmp_path / "tables.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "tables.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout


@settings(max_examples=50, derandomize=True)
@given(st.floats(1e-300, 1e300), st.floats(1.0001, 1e6))
def test_no_ratio_is_written_in_scientific_notation(ratio, reach):
    assert "e" not in journal.with_interval(ratio, ratio / reach, ratio * reach, 2)


def test_a_forest_has_the_tables_rows_and_numbers():
    table = LOW.table(method="wald")
    ax = table.plot()
    labels = [each.get_text().strip() for each in ax.get_yticklabels()]
    assert labels == ["smoke", "race", "1", "2", "3", "lwt"]
    assert {"1 (reference)", "3.63 (1.33 to 9.89)"} <= {each.get_text() for each in ax.texts}
    plt.close(ax.figure)


def test_a_dose_response_curve_is_the_ratio_to_its_reference():
    ax = LOW.plot_effects("lwt", reference=120)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, np.exp(LOW.coef["lwt"] * (x - 120)))
    assert (ax.get_yscale(), ax.get_ylabel()) == ("log", "Odds ratio against lwt = 120")
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: LOW.table(labels={"Smoke": "x"}), "none of those"),
        (lambda: LOW.table(digits=-1), "whole number"),
        (lambda: LOW.subgroups("smoke", []), "needs the columns"),
        (lambda: LOW.subgroups("race", "race"), "other than the treatment"),
        (lambda: LOW.subgroups("smoke", "bwt"), "into bands"),
        (lambda: LOW.margins("lwt"), "which values"),
        (lambda: LOW.margins(["smoke", "race"]), "one column"),
        (lambda: LOW.margins("smoke", per=0), "positive"),
        (lambda: LOW.estimate("2 * 3"), "no coefficient"),
        (lambda: compare(LOW, parm="age"), "None of the fits"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(GlmkitError, match=words):
        call()
