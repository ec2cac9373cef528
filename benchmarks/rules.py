"""Time LinearModel.predict against the same model as one pandas.eval expression.

Run with ``python benchmarks/rules.py``. The model has six predictors and ten conditions.
"""

import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

from glmkit import LinearModel, LinearModelType, Predictor

SIZES = (1, 1_000, 1_000_000)
ROUNDS = 7

MODEL = LinearModel(
    LinearModelType.LOGISTIC,
    0.05,
    Predictor("age").when("<5", 3.0).when("<15", 1.5).when(".between(15, 49)", 1.1).otherwise(2.0),
    Predictor("sex").when("M", 1.2),
    Predictor("urban").when(True, 0.8),
    Predictor("wealth").when(1, 1.6).when(2, 1.3),
    Predictor("bmi").when(">=30", 1.9).when(">=25", 1.4),
    Predictor().when('(sex == "F") & ~urban & (age > 60)', 1.4),
)

# Each rule excludes the earlier ones of its predictor, and the last term covers no match.
ODDS = " * ".join(
    [
        "0.05",
        "(3.0 * (age < 5) + 1.5 * (~(age < 5) & (age < 15))"
        " + 1.1 * (~((age < 5) | (age < 15)) & (age >= 15) & (age <= 49))"
        " + 2.0 * ~((age < 5) | (age < 15) | ((age >= 15) & (age <= 49))))",
        '(1.2 * (sex == "M") + 1.0 * ~(sex == "M"))',
        "(0.8 * urban + 1.0 * ~urban)",
        "(1.6 * (wealth == 1) + 1.3 * (~(wealth == 1) & (wealth == 2))"
        " + 1.0 * ~((wealth == 1) | (wealth == 2)))",
        "(1.9 * (bmi >= 30) + 1.4 * (~(bmi >= 30) & (bmi >= 25))"
        " + 1.0 * ~((bmi >= 30) | (bmi >= 25)))",
        '(1.4 * ((sex == "F") & ~urban & (age > 60))'
        ' + 1.0 * ~((sex == "F") & ~urban & (age > 60)))',
    ]
)


def population(rows: int, text_dtype: str) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    sex = pd.Series(pd.Categorical.from_codes(rng.integers(0, 2, rows), ["F", "M"]))
    return pd.DataFrame(
        {
            "age": rng.integers(0, 90, rows),
            "sex": sex.astype(text_dtype),
            "urban": rng.random(rows) < 0.4,
            "wealth": pd.Categorical(rng.integers(1, 6, rows), categories=range(1, 6)),
            "bmi": rng.normal(26, 4, rows),
        }
    )


def with_eval(people: pd.DataFrame) -> pd.Series:
    odds = people.eval(ODDS, engine="python")
    return odds / (1 + odds)


def best_seconds(*functions) -> list[float]:
    """The least CPU time for one call of each function, timed in turn so that drift is shared."""
    timers = [timeit.Timer(function, timer=time.process_time) for function in functions]
    calls = [max(1, int(0.03 / max(timer.timeit(1), 1e-5))) for timer in timers]
    rounds = [
        [timer.timeit(count) / count for timer, count in zip(timers, calls, strict=True)]
        for _ in range(ROUNDS)
    ]
    return list(np.min(rounds, axis=0))


def main() -> None:
    print(f"pandas {pd.__version__}, NumPy {np.__version__}")
    print(f"{'sex as':9}{'rows':>10}{'eval ms':>10}{'glmkit ms':>11}{'ratio':>8}")
    for text_dtype in ("category", "str"):
        for rows in SIZES:
            people = population(rows, text_dtype)
            np.testing.assert_allclose(MODEL.predict(people), with_eval(people), rtol=1e-14)
            theirs, ours = best_seconds(partial(with_eval, people), partial(MODEL.predict, people))
            print(
                f"{text_dtype:9}{rows:>10,}{theirs * 1e3:>10.2f}{ours * 1e3:>11.3f}"
                f"{theirs / ours:>8.1f}"
            )


if __name__ == "__main__":
    main()
