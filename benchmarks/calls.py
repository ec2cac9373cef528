"""Time everything else that users call, on 50 rows and on a million, against the best peer.

    python benchmarks/calls.py [--rows 50 1000000] [--only WORD] [--seed 0]

The model is logistic, with five numbers and two factors. Each method is timed on a copy of the
fit that has forgotten all that it had computed.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars
import pyfixest
import rustystats
import statsmodels.api as sm
import statsmodels.formula.api as smf
from common import (
    measure,
    milliseconds,
    peers_in_r,
)
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from tabulate import tabulate

import glmkit

NUMBERS = ["x0", "x1", "x2", "x3", "x4"]
PLAIN = "y ~ x0 + x1 + x2 + x3 + x4 + a + b"
BENT = "y ~ ns(x0, 4) + x1 * a + x2 * x3 + b"
APART = PLAIN.replace("y ~", "apart ~")

R_SETUP = f"""
suppressMessages({{library(splines); library(fixest); library(emmeans); library(sandwich)}})
text <- transform(d, a = as.character(a), b = as.character(b)); one <- d[1, ]
m <- glm({PLAIN}, binomial, d); f <- feglm({PLAIN}, d, binomial, vcov = "iid")
"""


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 5)), columns=NUMBERS)
    for name, count in (("a", 3), ("b", 2 if rows < 1000 else 10), ("site", max(rows // 200, 8))):
        codes = rng.permutation(np.arange(rows) % count)
        data[name] = pd.Categorical.from_codes(codes, [f"l{k:05}" for k in range(count)])
    eta = 0.5 * data.x0 - 0.3 * data.x1 + 0.2 * data.x2 + 0.2 * data.a.cat.codes - 0.2
    data["y"] = rng.binomial(1, expit(eta)).astype(float)
    return data.assign(apart=data.y * (data.a != "l00002"))


def r_fits(formula, family="binomial()", data="d"):
    matrix = f"model.matrix({formula}, {data}), {data}${formula.split()[0]}"
    return {
        "glm": f"summary(glm({formula}, {family}, {data}))",
        "fixest": f"coeftable(feglm({formula}, {data}, {family}, vcov = 'iid', notes = FALSE))",
        "fastglm": f"fastglm::fastglm({matrix}, family = {family}, method = 2)$se",
        "speedglm": f"speedglm::speedglm({formula}, {data}, {family})",
    }


def cases(data):
    """Give for each call: glmkit's way, the Python peers' ways, and R's."""
    text = data.astype({"a": str, "b": str})
    table = polars.from_pandas(data)
    one = data.iloc[:1]
    columns = [*NUMBERS, "a", "b"]
    terms = {name: {"type": "linear" if name in NUMBERS else "categorical"} for name in columns}

    def ours(formula=PLAIN, rows=data, link="logit", **more):
        return glmkit.glm(formula, rows, family=glmkit.binomial(link), progress=False, **more)

    def by_statsmodels(formula=PLAIN, rows=data, link="Logit"):
        return smf.glm(
            formula, rows, family=sm.families.Binomial(getattr(sm.families.links, link)())
        ).fit()

    def by_glum(rows=data, link="logit"):
        x = rows[columns].astype({"a": "category", "b": "category"})
        model = GeneralizedLinearRegressor(
            family="binomial", link=link, alpha=0, drop_first=True, gradient_tol=1e-7
        )
        model.fit(x, rows.y).std_errors(
            x, rows.y, robust=False, dispersion=1, expected_information=True
        )
        return model

    def by_rustystats():
        fit = rustystats.glm_dict("y", terms, table, family="binomial").fit()
        fit.bse()
        return fit

    fit = ours()
    sm_fit = by_statsmodels()
    glum_fit = by_glum()
    rusty_fit = by_rustystats()
    fixed = pyfixest.feglm(PLAIN, data, family="logit", vcov="iid")

    def fresh(call):
        return lambda: call(type(fit)(replace(fit._model), fit._call))

    return {
        "Text columns": (
            lambda: ours(rows=text).se,
            {"glum": lambda: by_glum(text), "statsmodels": lambda: by_statsmodels(rows=text).bse},
            r_fits(PLAIN, data="text"),
        ),
        "polars input": (
            lambda: ours(rows=table).se,
            {"rustystats": by_rustystats, "glum": by_glum},
            r_fits(PLAIN),
        ),
        "Interactions and splines": (lambda: ours(BENT).se, {}, r_fits(BENT)),
        "Probit": (
            lambda: ours(link="probit").se,
            {"statsmodels": lambda: by_statsmodels(link="Probit").bse},
            r_fits(PLAIN, "binomial('probit')"),
        ),
        "Cloglog": (
            lambda: ours(link="cloglog").se,
            {"glum": lambda: by_glum(link="cloglog")},
            r_fits(PLAIN, "binomial('cloglog')"),
        ),
        "Firth": (
            lambda: ours(method="firth").se,
            {},
            {"logistf": f"logistf::logistf({PLAIN}, d, pl = FALSE)"},
        ),
        "A separated fit": (lambda: ours(APART).se, {}, r_fits(APART)),
        "Fit and printed `summary`": (
            lambda: str(ours().summary()),
            {
                "statsmodels": lambda: str(by_statsmodels().summary()),
                "rustystats": lambda: by_rustystats().summary(),
            },
            {
                name: f"capture.output(print({call}))"
                for name, call in {
                    "glm": r_fits(PLAIN)["glm"],
                    "fixest": f"summary(feglm({PLAIN}, d, binomial, vcov = 'iid'))",
                }.items()
            },
        ),
        "`predict`, one row": (
            lambda: fit.predict(one),
            {
                "statsmodels": lambda: sm_fit.predict(one),
                "glum": lambda: glum_fit.predict(one[columns]),
                "rustystats": lambda: rusty_fit.predict(table[:1]),
            },
            {"glm": "predict(m, one, type = 'response')", "fixest": "predict(f, one)"},
        ),
        "`predict`, all rows": (
            lambda: fit.predict(data),
            {
                "statsmodels": lambda: sm_fit.predict(data),
                "glum": lambda: glum_fit.predict(data[columns]),
                "rustystats": lambda: rusty_fit.predict(table),
            },
            {"glm": "predict(m, d, type = 'response')", "fixest": "predict(f, d)"},
        ),
        "`drop1`": (fresh(lambda m: m.drop1(test="LRT")), {}, {"glm": "drop1(m, test = 'LRT')"}),
        "`anova`": (fresh(lambda m: m.anova()), {}, {"glm": "anova(m)"}),
        "`step`": (fresh(lambda m: m.step()), {}, {"glm": "step(m, trace = 0)"}),
        "Profile `confint`, two terms": (
            fresh(lambda m: m.confint(parm=["x0", "x1"])),
            {},
            {"glm": "suppressMessages(confint(m, c('x0', 'x1')))"},
        ),
        "HC3 errors": (fresh(lambda m: m.vcov("HC3")), {}, {"sandwich": "vcovHC(m)"}),
        "Clustered errors": (
            fresh(lambda m: m.vcov(cluster="site")),
            {"pyfixest": lambda: fixed.vcov({"CRV1": "site"})},
            {"sandwich": "vcovCL(m, ~ site)", "fixest": "vcov(f, cluster = ~ site)"},
        ),
        "`influence`": (
            fresh(lambda m: m.influence()),
            {"statsmodels": lambda: sm_fit.get_influence().cooks_distance},
            {
                "glm": "i <- influence(m, do.coef = FALSE); "
                "list(cooks.distance(m, i), rstandard(m, i), rstudent(m, i))"
            },
        ),
        "`emmeans`": (
            fresh(lambda m: m.emmeans("a")),
            {},
            {"emmeans": "summary(emmeans(m, 'a', type = 'response'))"},
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[50, 1_000_000])
    parser.add_argument("--only", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table = {}
    for rows in options.rows:
        data = simulate(rows, options.seed)
        chosen = {
            k: case for k, case in cases(data).items() if any(word in k for word in options.only)
        }
        ours = {title: measure(case[0]) for title, case in chosen.items()}
        peers = {
            title: {name: measure(run) for name, run in case[1].items()}
            for title, case in chosen.items()
        }
        calls = {
            f"{title}|{name}": f"{call}; 0"
            for title, case in chosen.items()
            for name, call in case[2].items()
        }
        for key, timing in peers_in_r(data, calls, R_SETUP).items():
            title, name = key.split("|")
            peers[title][name] = timing
        for title, own in ours.items():
            name, best = min(
                peers[title].items(), key=lambda item: item[1].seconds, default=("none", own)
            )
            table.setdefault(title, []).extend(
                [milliseconds(own), f"{best.seconds / own.seconds:.1f}× {name}"]
            )
    headers = ["Call", *(h for rows in options.rows for h in (f"{rows:,} rows", "Against"))]
    print(tabulate([[title, *cells] for title, cells in table.items()], headers, "github"))


if __name__ == "__main__":
    main()
