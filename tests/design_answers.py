"""R's answers for GEE, matched sets, surveys and few clusters: see fixtures/make_designs.R."""

import json
from pathlib import Path

import pandas as pd

from glmkit import datasets

ANSWERS = json.loads((Path(__file__).parent / "fixtures/designs.json").read_text())
MADE = pd.DataFrame(ANSWERS["data"]["made"])


def rows_of(case):
    """Give a case's data in an order of no pattern."""
    data = MADE if case["data"] == "made" else datasets.load(case["data"])
    return data.sample(frac=1, random_state=0)


def keywords_of(case):
    return {name: value for name, value in (case["keywords"] or {}).items() if value is not None}


def name_of(case):
    return " ".join([case["formula"], *map(str, keywords_of(case).values())])


def between(text, first, last=None):
    """Give printed text from one marker up to another, or up to glmkit's own notes."""
    text = str(text)
    text = text[text.index(first) :]
    for end in [last] if last else ["\n\nStandard errors:", "\nNote:"]:
        text = text.partition(end)[0]
    return text.rstrip("\n")
