import json
import pickle

import numpy as np
import pandas as pd
import pytest
from formula_answers import ANSWERS, assert_digest, formula_of, rows

from glmkit.design import dense_matrix, learn, model_matrix
from glmkit.design.saving import restored_design, saved_design
from glmkit.errors import LimitError

DATA = rows()


@pytest.mark.parametrize("case", ANSWERS["chosen"] + ANSWERS["random"], ids=formula_of)
def test_the_matrix_is_rs(case):
    matrix = model_matrix(case["formula"], DATA)
    assert list(matrix.columns) == case["names"]
    assert len(matrix) == case["rows"]
    assert_digest(matrix, case["digest"])


@pytest.mark.parametrize("case", [c for c in ANSWERS["chosen"] if "new" in c], ids=formula_of)
def test_new_rows_are_encoded_as_in_r(case):
    design, _ = learn(case["formula"], DATA)
    assert_digest(dense_matrix(design, design.encode(rows("new"))), case["new"])


@pytest.mark.parametrize("case", ANSWERS["chosen"], ids=formula_of)
def test_a_row_alone_is_encoded_as_in_the_fit_even_after_saving(case):
    design, frame = learn(case["formula"], DATA)
    saved = restored_design(json.loads(json.dumps(saved_design(design), allow_nan=False)))
    last = frame.size - 1 if frame.rows is None else frame.rows[-1]
    # As a user would type it: no Categoricals, and nothing to learn from.
    row = {name: [value] for name, value in DATA.iloc[last].items()}
    for each in (design, saved, pickle.loads(pickle.dumps(design))):
        assert each.names == design.names
        np.testing.assert_allclose(
            dense_matrix(each, each.encode(row)), dense_matrix(design, frame)[-1:], atol=1e-13
        )


def test_rows_keep_their_labels():
    data = pd.DataFrame({"x": [1, None, 3, 4]}, index=["a", "b", "a", "c"])
    assert list(model_matrix("~ x", data, subset="x < 4").index) == ["a", "a"]


def test_a_matrix_too_large_for_memory_is_refused():
    with pytest.raises(LimitError, match="20,000 rows and 20,000 columns"):
        model_matrix("~ factor(id)", {"id": np.arange(20_000)})
