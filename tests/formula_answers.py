"""R's answers from fixtures/make_formulas.R, and the data that they are for."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

_DEFAULT = Path(__file__).parent / "fixtures" / "formulas.json"
ANSWERS = json.loads(Path(os.environ.get("GLMKIT_FORMULAS", _DEFAULT)).read_text(encoding="utf-8"))


def rows(name="data"):
    frame = pd.DataFrame({k: v for k, v in ANSWERS[name].items() if k != "_row"})
    return frame.assign(
        f=pd.Categorical(frame.f, ["r", "unused", "p", "q"]),
        o=pd.Categorical(frame.o, ["lo", "mid", "hi"], ordered=True),
        day=pd.to_datetime(frame.day),
    )


def assert_digest(matrix, expected):
    digest = np.sin(np.arange(1, len(matrix) + 1)) @ np.asarray(matrix)
    np.testing.assert_allclose(digest, expected, rtol=1e-9, atol=1e-9)


def formula_of(case):
    return case["formula"]
