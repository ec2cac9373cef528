import json
import math
import os
from pathlib import Path

FOLDER = Path(os.environ.get("GLMKIT_REPORT_FIXTURES", Path(__file__).parents[1] / "fixtures"))
SPECIAL = {"NA": math.nan, "NaN": math.nan, "Inf": math.inf, "-Inf": -math.inf}
TEXT_FIELDS = {"text", "format", "nsmall", "formatC", "pval"}


def decode(value):
    if isinstance(value, dict):
        return {key: item if key in TEXT_FIELDS else decode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [decode(item) for item in value]
    return SPECIAL.get(value, value)


def pytest_generate_tests(metafunc):
    """An argument named `r_NAME` runs over R's cases in fixtures/report_NAME.json."""
    for argument in metafunc.fixturenames:
        if argument.startswith("r_"):
            text = (FOLDER / f"report_{argument[2:]}.json").read_text(encoding="utf-8")
            metafunc.parametrize(argument, decode(json.loads(text)))
