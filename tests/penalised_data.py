"""mgcv's and glmnet's answers, and the data that they are for."""

import json

import pandas as pd
from made import FIXTURES

import glmkit

R = json.loads((FIXTURES / "penalties.json").read_text())
DATA = pd.DataFrame(R["data"])


def keywords(case):
    return eval(f"dict({case['keywords']})", vars(glmkit).copy())


def name(case):
    return f"{case['formula']} {case['keywords']}"
