"""The data of the R fixtures."""

import json
from pathlib import Path

import pandas as pd

FIXTURES = Path(__file__).parent / "fixtures"
INFERENCE = json.loads((FIXTURES / "inference.json").read_text())
DATA = pd.DataFrame(json.loads((FIXTURES / "fits.json").read_text())["made"] | INFERENCE["added"])
