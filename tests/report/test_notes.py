"""Notes wrap in plain text, and nowhere else."""

from hypothesis import given
from hypothesis import strategies as st
from printed import unwrapped

from glmkit import datasets, glm
from glmkit.report import PlainTable
from glmkit.report.notes import WIDTH, Note


def test_a_summarys_note_wraps_under_its_first_word():
    fit = glm("cbind(Deaths, Total - Deaths) ~ Treatment", datasets.load("betablocker"), "binomial")
    assert str(fit.summary()).splitlines()[-2:] == [
        "Note: overdispersed (Pearson chi-squared / df = 7.59), so these standard errors",
        '      are too small. Try family=quasibinomial or glm_betabin(), or vcov="HC3".',
    ]


def test_markup_and_tables_are_not_wrapped():
    note, row = "Note: " + "word " * 30 + "end.", "long " * 20 + "label"
    table = PlainTable(rows=[row], columns={"a": [1]}, notes=[note])
    assert row in str(table) and note not in str(table) and note in unwrapped(table)
    assert all(note in text for text in (table.to_markdown(), table.to_latex(), table.to_html()))


def test_quoted_text_stays_whole():
    for level in ["'New  South Wales'", '"New South Wales"', "(`New South Wales`),"]:
        for count in range(10, 20):
            assert level in Note(f"Note: the fit's {'word ' * count}{level} isn't Bob's.").wrapped()


@given(st.lists(st.text("ab-", min_size=1, max_size=30), max_size=30))
def test_lines_fit_and_no_word_is_lost_or_split(words):
    text = Note(" ".join(words)).wrapped()
    assert text.split() == words and max(map(len, text.split("\n"))) <= WIDTH
