import json
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pytest

from glmkit.design import Syntax, as_table, learn, learn_partitions, update_formula
from glmkit.design.layout import plan_layout
from glmkit.design.saving import restored_design, saved_design
from glmkit.design.tiles import cut
from glmkit.errors import DataError, FormulaError

ANY = Syntax(roles=("random", "absorbed", "strata"))
SURVEY = Syntax(groups=("strata", "cluster"), within={"cluster": "strata"}, numbers=("fpc",))
DATA = pd.DataFrame(
    {
        "y": [1.0, 2, 3, 4, 5, 6],
        "x": [0.5, 1, 2, 4, 8, 16],
        "f": list("uvwuvw"),
        "a": ["b", "b", "A", "A", "c", "c"],
        "b": [2, 1, 2, 1, 10, 10],
    }
)
BIG = 2**62
IDS = {
    "text": (["10", "007", "7", "10"], ["007", "10", "7"]),
    "objects": (pd.Series(["b", "a", "C", "b"], dtype=object), ["a", "b", "C"]),
    "int64": ([BIG + 1, BIG, 3, BIG + 1], ["3", str(BIG), str(BIG + 1)]),
    "huge": ([2**70 + 1, 2**70, 3, 2**70 + 1], [str(2**70), str(2**70 + 1), "3"]),
    "nullable": (pd.array([5, 1, 3, 5], "Int8"), ["1", "3", "5"]),
    "whole floats": ([1e5, 2.0, 3.0, 1e5], ["2", "3", "100000"]),
    "fractions": ([0.1 + 0.2, 1, 2.5, 0.3], ["0.3", "1", "2.5"]),
    "categories": (pd.Categorical(list("azma"), list("zqma")), ["z", "m", "a"]),
    "dates": (
        pd.to_datetime(["2021-03-01", "2020-01-01", "2022-01-01", "2021-03-01"]),
        ["2020-01-01", "2021-03-01", "2022-01-01"],
    ),
}


class Pieces:
    def __init__(self, data):
        self.pieces = [data.iloc[:1], data.iloc[:0], data.iloc[1:3], data.iloc[3:]]
        self.empty = as_table(data.iloc[:0])

    def reduce(self, summarise, merge):
        return reduce(merge, (summarise(as_table(piece)) for piece in self.pieces))


def block_of(design, frame):
    return cut(design, plan_layout(design, frame.kept), frame, range(frame.kept))


def listed(groups):
    return [groups.labels[code] for code in groups.order]


def row_labels(design, frame):
    pairs = zip(design.groupings, block_of(design, frame).groupings, strict=False)
    return [[g.levels.labels[c] if c >= 0 else None for c in m.codes] for g, m in pairs]


@pytest.mark.parametrize(
    ("side", "found"),
    [
        ("(1 | a)", [("random", "a", ("(Intercept)",))]),
        ("(log(x) | a)", [("random", "a", ("(Intercept)", "log(x)"))]),
        ("(0 + f | a)", [("random", "a", ("fu", "fv", "fw"))]),
        ("(f || a)", [("random", "a", ("(Intercept)", "fv", "fw"))]),
        ("(0 + x | a/b)", [("random", "b:a", ("x",)), ("random", "a", ("x",))]),
        ("(0 + x | a:b)", [("random", "a:b", ("x",))]),
        ("strata(a) + strata(b, f)", [("strata", "a:b:f", ())]),
        ("1 | a + a^b", [("absorbed", "a", ()), ("absorbed", "a:b", ())]),
    ],
)
def test_terms_become_groupings(side, found):
    design, _ = learn(f"y ~ x + {side}", DATA, syntax=ANY)
    assert [(g.role, g.label, g.names) for g in design.groupings] == found
    assert design.formula == f"y ~ x + {side}".replace("^", ":")
    assert design.names[-1] == "x"


def test_blocks_carry_codes_and_effects():
    design, frame = learn("y ~ (x + f || a:b)", DATA, syntax=ANY)
    block = block_of(design, frame)
    assert not design.groupings[0].correlated
    assert listed(design.groupings[0].levels) == ["A:1", "A:2", "b:1", "b:2", "c:10"]
    assert row_labels(design, frame) == [["b:2", "b:1", "A:2", "A:1", "c:10", "c:10"]]
    (some,) = block.take(np.array([4, 2])).bare(None).groupings
    assert some.effects.tolist() == [[1, 1], [8, 2], [1, 0], [0, 1]]
    assert some.codes.tolist() == block.groupings[0].codes[[4, 2]].tolist()


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("factor", ["g", "g:h"])
def test_ids_of_any_dtype(kind, factor):
    ids, labels = IDS[kind]
    data = pd.DataFrame({"y": [1, 2, 3, 4], "g": ids, "h": True})
    formula = f"y ~ (1 | {factor})"
    design, frame = learn(formula, data, syntax=ANY)
    assert listed(design.groupings[0].levels) == [x + ":TRUE" * (factor != "g") for x in labels]
    (rows,) = row_labels(design, frame)
    assert rows[0] == rows[3]
    saved = restored_design(json.loads(json.dumps(saved_design(design, groupings=True))))
    partitioned = learn_partitions(formula, Pieces(data), syntax=ANY)[0]
    for other in (design, saved, partitioned):
        assert listed(other.groupings[0].levels) == listed(design.groupings[0].levels)
        assert row_labels(other, other.encode(data.iloc[::-1])) == [rows[::-1]]


def test_new_rows_match_by_label_and_unseen_levels_are_marked():
    design, _ = learn("y ~ x | b + a:b", DATA, syntax=ANY)
    new = pl.DataFrame({"x": [1, 1, 1], "a": ["c", "c", "z"], "b": ["10", "1", "3"]})
    assert row_labels(design, design.encode(new, unseen="nan")) == [
        ["10", "1", None],
        ["c:10", None, None],
    ]
    assert design.without_groupings().encode({"x": [1]}).groupings == ()


def test_missing_values_drop_rows_and_their_levels():
    data = DATA.assign(a=DATA.a.where(DATA.a != "c"), x=DATA.x.where(DATA.a != "b"))
    design, frame = learn("y ~ (x | a) + (1 | b)", data, syntax=ANY)
    assert (frame.rows.tolist(), frame.missing) == ([2, 3], 4)
    assert [listed(g.levels) for g in design.groupings] == [["A"], ["1", "2"]]
    assert learn_partitions("y ~ (x | a)", Pieces(data), syntax=ANY)[1:] == (2, 4)


@pytest.mark.parametrize("cluster", ["b", "~b", "I(b + 0)", DATA.b[::-1], list(DATA.b)])
def test_keywords_group_the_rows(cluster):
    given = {"strata": "a", "cluster": cluster, "fpc": "10 * x", "subset": "y < 4"}
    design, frame = learn("y ~ x", DATA, syntax=SURVEY, **given)
    assert [g.role for g in design.groupings] == ["strata", "cluster"]
    assert row_labels(design, frame)[1] == ["b:2", "b:1", "A:2"]
    assert len(design.groupings[1].sampled) == 5
    assert block_of(design, frame).take(slice(1, 3)).extras["fpc"].tolist() == [10, 20]
    assert design.encode({"x": [1]}).groupings == ()


def test_labels_are_saved_only_on_request():
    data = DATA.assign(a=DATA.a + "Secret")
    design, _ = learn("y ~ x + (1 | factor(a))", data, syntax=ANY)
    assert "Secret" not in json.dumps(saved_design(design))
    assert restored_design(saved_design(design)).formula == design.formula
    design, _ = learn("y ~ x + strata(a)", data, syntax=ANY)
    assert "Secret" not in json.dumps(saved_design(design, groupings=True))


def test_the_dot_leaves_out_grouping_factors():
    assert learn("y ~ . | a + b", DATA, syntax=ANY)[0].names == ("x", "fv", "fw")
    assert learn("y ~ . + (1 | a/b)", DATA, syntax=ANY)[0].formula == "y ~ x + f + (1 | a/b)"


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x + (x | g)", "~ . - x", "y ~ 1 + (x | g)"),
        ("y ~ x + (x | g)", "~ . - (x | g) + (1 | g)", "y ~ x + (1 | g)"),
        ("y ~ x + z + strata(s)", "~ .^2", "y ~ x + z + x:z + strata(s)"),
        ("y ~ x | a + b", "~ . + z", "y ~ x + z | a + b"),
        ("y ~ x | a", "~ . | . - a", "y ~ x"),
        ("y ~ x", "~ . | . + a^b", "y ~ x | a:b"),
    ],
)
def test_update_keeps_groupings(old, change, new):
    assert update_formula(old, change, parts=1) == new


@pytest.mark.parametrize(
    ("side", "syntax", "words"),
    [
        ("(1 | a)", Syntax(), "lmer"),
        ("x | a", Syntax(roles=("random",)), "lm, glm and glm_nb"),
        ("strata(a)", Syntax(), "clogit"),
        ("x * (1 | a)", ANY, "interaction"),
        ("(0 | a)", ANY, "no effects"),
        ("(x | 1)", ANY, "grouping column"),
        ("(1 | a | b)", ANY, "more than one bar"),
        ("x | a[x]", ANY, "slopes cannot be absorbed"),
        ("(1 | c)", ANY, "no column 'c'"),
    ],
)
def test_misplaced_terms_are_refused(side, syntax, words):
    with pytest.raises(FormulaError, match=words):
        learn(f"y ~ {side}", DATA, syntax=syntax)


@pytest.mark.parametrize(
    ("ids", "words"),
    [(["a", ""], "blank"), ([1.0, 2.0**60], "Int64"), ([1], "1 value")],
)
def test_doubtful_ids_are_refused(ids, words):
    with pytest.raises(DataError, match=words):
        learn("y ~ 1", {"y": [1, 2]}, syntax=Syntax(groups=("id",)), id=ids)


def test_a_second_side_can_default_to_a_constant():
    design, _ = learn("y ~ x", DATA, syntax=Syntax(prefixes=("", "(phi)_"), constant_second=True))
    assert design.names == ("(Intercept)", "x", "(phi)_(Intercept)")


def test_one_side_is_repeated_for_the_levels_of_the_response():
    syntax = Syntax(equations=lambda levels: tuple(f"{x}:" for x in levels[1:]), categorical=True)
    design, frame = learn("b ~ x + offset(cbind(x, y))", DATA, syntax=syntax, offset="y")
    assert design.names == ("2:(Intercept)", "2:x", "10:(Intercept)", "10:x")
    assert design.part_columns[1].tolist() == [False, False, True, True]
    assert frame.response.tolist() == [1, 0, 1, 0, 2, 2]
    assert all(map(np.array_equal, frame.offsets, [DATA.x + DATA.y, 2 * DATA.y]))
    assert restored_design(saved_design(design)).names == design.names


@pytest.mark.parametrize("formula", ["y ~ f + x", "y ~ 0 + f + x"])
def test_an_implied_intercept_keeps_the_contrasts(formula):
    design = learn(formula, DATA, syntax=Syntax(intercept=False))[0]
    assert (design.names, design.intercept) == (("fv", "fw", "x"), False)
    assert restored_design(saved_design(design)).names == design.names
