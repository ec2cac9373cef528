"""The data and models that the fitting benchmark times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Workload:
    title: str
    family: str  # binomial, poisson, gamma (log link), negbin or gaussian
    rows: int
    numbers: int
    levels: tuple[int, ...] = ()
    offset: bool = False

    @property
    def numeric(self):
        return [f"x{j}" for j in range(self.numbers)]

    @property
    def factors(self):
        return [f"f{j}" for j in range(len(self.levels))]

    @property
    def columns(self):
        return 1 + self.numbers + sum(self.levels) - len(self.levels)

    @property
    def formula(self):
        return "y ~ " + " + ".join(self.numeric + self.factors)

    def data(self, seed):
        rng = np.random.default_rng(seed)
        columns = {name: rng.normal(size=self.rows) for name in self.numeric}
        eta = sum(rng.normal(0, 0.6 / self.numbers**0.5) * x for x in columns.values())
        for name, count in zip(self.factors, self.levels, strict=True):
            codes = rng.permutation(np.arange(self.rows) % count)
            columns[name] = pd.Categorical.from_codes(codes, [f"l{k:06}" for k in range(count)])
            eta = eta + rng.normal(0, 0.2, count)[codes]
        if self.offset:
            columns["off"] = np.log(rng.uniform(0.2, 2, self.rows))
            eta = eta + columns["off"]
        y = {
            "binomial": lambda: rng.binomial(1, expit(eta - 0.5)),
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "gamma": lambda: rng.gamma(2, np.exp(eta + 3) / 2),
            "negbin": lambda: rng.poisson(rng.gamma(2, np.exp(eta + 1) / 2)),
            "gaussian": lambda: rng.normal(eta),
        }[self.family]()
        return pd.DataFrame({"y": y.astype(float), **columns})


SMALL = {
    "tiny": Workload("Logistic, 60 rows", "binomial", 60, 2, (2,)),
    "small": Workload("Logistic, 5,000 rows, 3 small factors", "binomial", 5000, 3, (3, 4, 5)),
}
LARGE = {
    "dense": Workload("Logistic, 1M × 20 numeric", "binomial", 1_000_000, 20),
    "factors": Workload(
        "Poisson, 1M, 5 factors, offset", "poisson", 1_000_000, 3, (6, 10, 25, 50, 100), True
    ),
    "levels": Workload("Poisson, 1M, a factor of 3,000 levels", "poisson", 1_000_000, 5, (3000,)),
    "gamma": Workload("Gamma-log, 500k, 2 factors", "gamma", 500_000, 5, (10, 30)),
    "negbin": Workload("Negative binomial, 300k", "negbin", 300_000, 6, (10,)),
    "lm": Workload("lm, 1M × 20 and a factor", "gaussian", 1_000_000, 20, (50,)),
    "wide": Workload("Logistic, 50k × 300", "binomial", 50_000, 300),
}
MORE = {
    "dense25": Workload("Logistic, 1.2M × 25 numeric", "binomial", 1_200_000, 25),
    "rating": Workload(
        "Poisson, 800k, 5 factors, offset", "poisson", 800_000, 4, (5, 12, 30, 50, 90), True
    ),
}
WORKLOADS = SMALL | LARGE | MORE
