"""Every fitter and its methods on awkward data, at some rows and at ten times as many.

    python benchmarks/shapes.py [--rows 5000] [--alone] [NAME ...]

A name is a shape's, a model's or a method's, and `--alone` leaves out the peers. Each line gives a
call's time on the larger data, its growth from the smaller, and its speed over the peer's. All the
ids and factors are text, for the peers too. A method that a model refuses is left out, and so is
one that is already slow on the smaller data.
"""

import argparse
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import RSCRIPT, agrees, export_for_r, measure, measure_in_r, milliseconds
from scipy.special import expit
from tabulate import tabulate

import glmkit
from glmkit import (
    betareg,
    clogit,
    gam,
    geeglm,
    glm,
    glm_betabin,
    glm_nb,
    glmer,
    glmer_nb,
    glmnet,
    hurdle,
    lm,
    lmer,
    multinom,
    polr,
    svyglm,
    zeroinfl,
)

SHAPES = {
    "unbalanced": "three groups hold a third of the rows, and half the groups have one row",
    "rare": "rare events, with weights, and text of dtype object",
    "levels": "a factor of 40 levels",
}
TERMS = "x + z + arm + site"
ONCE, PATIENCE, SLOW = 1e-9, 0.03, 0.25  # seconds


def simulate(shape, rows):
    """Give a response for every model, in shuffled groups `id` that are crossed with `rater`."""
    rng = np.random.default_rng(0)
    group, rater = rng.integers(rows // 8, size=rows), rng.integers(100, size=rows)
    if shape == "unbalanced":
        sizes = np.r_[[rows // 9] * 3, rng.zipf(1.8, rows).clip(max=50)]
        group = rng.permutation(np.arange(len(sizes)).repeat(sizes)[:rows])
    site, arm = rng.integers(40 if shape == "levels" else 6, size=rows), rng.integers(3, size=rows)
    x, z, trials = rng.normal(size=rows), rng.uniform(-1, 1, rows), rng.integers(5, 30, rows)
    eta = 0.4 * x - 0.3 * z + 0.2 * arm + rng.normal(0, 0.2, 40)[site]
    eta += rng.normal(0, 0.6, rows)[group] + rng.normal(0, 0.2, rows)[group] * z
    eta += rng.normal(0, 0.3, 100)[rater] - (4.5 if shape == "rare" else 0.5)
    numbers = {
        "x": x,
        "z": z,
        "w": rng.integers(1, 6, rows),
        "y": eta + rng.normal(size=rows),
        "event": rng.binomial(1, expit(eta)),
        "count": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, rows)),
        "visits": rng.poisson(np.exp(1 + x / 4)) * rng.binomial(1, expit(eta + 1)),
        "events": rng.binomial(trials, expit(eta)),
        "trials": trials,
        "claim": rng.gamma(2.0 * rng.poisson(np.exp(eta / 2) / 2), np.exp(x / 4)),
        "grade": np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1]),
        "share": expit(eta / 2 + rng.normal(0, 0.5, rows)),
        "stratum": group % 20,
    }
    codes = {"id": group, "rater": rater, "site": site, "arm": arm, "set": np.arange(rows) // 5}
    dtype = object if shape == "rare" else "string"
    text = {k: pd.Series([f"{k}-{code}" for code in v], dtype=dtype) for k, v in codes.items()}
    return pd.DataFrame(numbers | text)


class Model(NamedTuple):
    """`peer` is glmm's name for the family, or R's call. Some peers take too long to be here."""

    fitter: object
    formula: str
    peer: str = ""
    is_weighted: bool = True


logistic, counts = partial(glm, family="binomial"), partial(glm, family="poisson")
laplace = partial(glmer, family="binomial", nAGQ=1)
survey = partial(svyglm, family="quasibinomial", weights="w", cluster="id", strata="stratum")
MODELS = {
    "lm": Model(lm, "y ~ {}", "fixest::feols({}, vcov = 'iid')"),
    "logistic": Model(logistic, "event ~ {}", "fixest::feglm({}, binomial, vcov = 'iid')"),
    "poisson": Model(counts, "count ~ {}", "fixest::fepois({}, vcov = 'iid')"),
    "glm_nb": Model(glm_nb, "count ~ {}", "MASS::glm.nb({})"),
    "firth": Model(
        partial(logistic, method="firth"), "event ~ {}", "logistf::logistf({}, pl = FALSE)"
    ),
    "zeroinfl": Model(zeroinfl, "visits ~ {} | x + z", "pscl::zeroinfl({})"),
    "hurdle": Model(hurdle, "visits ~ {} | x + z", "pscl::hurdle({})"),
    "glm_betabin": Model(glm_betabin, "cbind(events, trials - events) ~ {}"),
    "tweedie": Model(partial(glm, family=glmkit.tweedie()), "claim ~ {}"),
    "polr": Model(polr, "ordered(grade) ~ {}", "ordinal::clm({})"),
    "multinom": Model(multinom, "grade ~ {}"),
    "betareg": Model(betareg, "share ~ {}"),
    "lmer": Model(lmer, "y ~ {} + (1 + z | id)", "gaussian"),
    "lmer-crossed": Model(lmer, "y ~ {} + (1 | id) + (1 | rater)", "gaussian"),
    "glmer": Model(laplace, "event ~ {} + (1 | id)", "binomial", False),
    "glmer-crossed": Model(laplace, "event ~ {} + (1 | id) + (1 | rater)", "binomial", False),
    "glmer_nb": Model(
        partial(glmer_nb, nAGQ=1), "count ~ {} + (1 | id)", "negativebinomial", False
    ),
    "geeglm": Model(
        partial(geeglm, family="binomial", id="id", corstr="exchangeable"), "event ~ {}"
    ),
    "clogit": Model(clogit, "event ~ {} + strata(set)", "survival::clogit({})", False),
    "svyglm": Model(survey, "event ~ {}"),
    "absorbed": Model(lm, "y ~ {} | id + rater", "fixest::feols({}, vcov = 'iid')"),
    "absorbed-four": Model(
        lm, "y ~ x + z | arm + site + id + rater", "fixest::feols({}, vcov = 'iid')"
    ),
    "absorbed-poisson": Model(
        counts, "count ~ {} | id + rater", "fixest::fepois({}, ssc = ssc(K.adj = FALSE))"
    ),
    "gam": Model(
        partial(gam, family="binomial"),
        "event ~ {} + s(y)",
        "mgcv::bam({}, family = binomial, discrete = TRUE)",
    ),
    "glmnet": Model(partial(glmnet, family="binomial", penalty=0.001), "event ~ {}"),
}


def drawn(fit, data):
    fit.plot()
    plt.close("all")


def saved(fit, data):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.json"))
        glmkit.load(path)


METHODS = {
    "summary": lambda fit, data: str(fit.summary()),
    "confint": lambda fit, data: fit.confint(parm=[slope_name(fit)]),
    "ratios": lambda fit, data: fit.ratios(parm=[slope_name(fit)]),
    "tidy": lambda fit, data: fit.tidy(),
    "table": lambda fit, data: str(fit.table(method="wald")),
    "predict": lambda fit, data: fit.predict(data),
    "residuals": lambda fit, data: fit.residuals(),
    "drop1": lambda fit, data: fit.drop1("z"),
    "anova": lambda fit, data: fit.anova(),
    "emmeans": lambda fit, data: fit.emmeans("arm"),
    "margins": lambda fit, data: fit.margins("arm"),
    "marginal_effects": lambda fit, data: fit.marginal_effects("x"),
    "HC3": lambda fit, data: fit.vcov("HC3"),
    "clustered": lambda fit, data: fit.vcov(cluster="id"),
    "influence": lambda fit, data: fit.influence(),
    "performance": lambda fit, data: fit.performance(),
    "ranef": lambda fit, data: fit.ranef(),
    "fixef": lambda fit, data: fit.fixef(),
    "plot": drawn,
    "save": saved,
}
COUNTERPARTS = {  # in R, by package, for the fit `m`
    "fixest": {"predict": "predict(m, d)", "clustered": "vcov(m, ~ id)", "fixef": "fixef(m)"},
    "MASS": {"predict": "predict(m, d)", "emmeans": "summary(emmeans::emmeans(m, 'arm'))"},
    "pscl": {"predict": "predict(m, d)", "clustered": "sandwich::vcovCL(m, d$id)"},
    "ordinal": {"predict": "predict(m, d)"},
}


def slope_name(fit):
    return next(name for name in fit.coef.index if name in ("x", "count_x", "1:x"))


def own_timings(model, data, weighted, methods):
    """Each method is called once, since a second call may find its answer remembered."""
    keywords = {"weights": "w"} if weighted else {}
    run = partial(model.fitter, model.formula.format(TERMS), data, progress=False, **keywords)
    timings = {"fit": measure(run, PATIENCE)}
    fit = timings["fit"].answer
    for name in methods:
        if name in ("ranef", "fixef") and not hasattr(fit, name):
            continue
        with suppress(glmkit.GlmkitError):
            timings[name] = measure(partial(METHODS[name], fit, data), ONCE)
    return timings


def by_glmm(model, data, weighted):
    import glmm

    weights = data["w"].to_numpy(float) if weighted else None
    formula, quick = model.formula.format(TERMS), {"satterthwaite": False, "anova_test": "Wald"}
    fit = glmm.fit(data, formula, model.peer, weights=weights, **quick)
    return fit.beta[1], fit.se[1]


def peer_timings(model, data, weighted, methods):
    """Give the peer's name and its times. The fit's answer is the slope of x and its error."""
    package, is_in_r, _ = model.peer.partition("::")
    if model.peer and not is_in_r and find_spec("glmm"):
        return "glmm", {"fit": measure(partial(by_glmm, model, data, weighted), PATIENCE)}
    if not (is_in_r and RSCRIPT):
        return "", {}
    weights = ", weights = ~ w" if package == "fixest" else ", weights = w"
    formula, rest = model.formula.format(TERMS), f", data = d{weights if weighted else ''}"
    slope = "x <- grep('^(count_)?x$', names(coef(m))); c(coef(m)[[x]], sqrt(diag(vcov(m)))[[x]])"
    routes = {"fit": formula}
    if package == "fixest" and "|" not in formula:  # it may be quicker to absorb the factors
        routes = {"absorbing": formula.replace("+ arm", "| arm")} | routes
    calls = {k: f"m <<- {model.peer.format(v + rest)}; {slope}" for k, v in routes.items()}
    calls |= {k: f"{v}; 0" for k, v in COUNTERPARTS.get(package, {}).items() if k in methods}
    text = data.select_dtypes(exclude="number").columns
    with tempfile.TemporaryDirectory() as folder:
        setup = export_for_r(data.astype(dict.fromkeys(text, "category")), folder)
        setup += "d <- rapply(d, as.character, 'factor', how = 'replace')\n"
        setup += f"try(suppressMessages(library({package}))); options(fixest_notes = FALSE)"
        timings = measure_in_r(setup, calls, PATIENCE)
    if "absorbing" in timings:
        timings["fit"] = min(timings["fit"], timings["absorbing"])
    return package, timings


def compare(model, small, large, weighted, methods, alone):
    """Give a row for each call."""
    before = own_timings(model, small, weighted, methods)
    while slow := {name for name in methods if name in before and before[name].seconds > SLOW}:
        methods = [name for name in methods if name not in slow]
        before = own_timings(model, small, weighted, methods)  # their work may now fall to others
    after = own_timings(model, large, weighted, methods)
    peer, theirs = ("", {}) if alone else peer_timings(model, large, weighted, after)
    if "fit" in theirs:
        fit = after["fit"].answer
        ours = after["fit"]._replace(answer=(fit.coef[slope_name(fit)], fit.se[slope_name(fit)]))
        peer += "" if agrees(ours, theirs["fit"]) else " (another answer)"
    for call, timing in after.items():
        row = {"Call": call, "Time": milliseconds(timing)}
        row["Growth"] = timing.seconds / before[call].seconds
        if call in theirs:
            row |= {"Ratio": theirs[call].seconds / timing.seconds, "Peer": peer}
        yield row


def show(title, rows):
    print(f"\n{title}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.1f')}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - {*SHAPES, *MODELS, *METHODS, "fit"}:
        parser.error(f"{min(unknown)} is no shape, model or method")
    shapes, models, calls = (
        [name for name in known if name in options.names] or list(known)
        for known in (SHAPES, MODELS, ["fit", *METHODS])
    )
    methods, found = [call for call in calls if call != "fit"], []
    for shape in shapes:
        frames = simulate(shape, options.rows), simulate(shape, 10 * options.rows)
        for name in models:
            weighted = shape == "rare" and MODELS[name].is_weighted
            rows = list(compare(MODELS[name], *frames, weighted, methods, options.alone))
            show(f"{name}, {len(frames[1]):,} rows: {SHAPES[shape]}", rows)
            found += [{"Model": name, "Shape": shape} | row for row in rows]
    show("The fits", [row for row in found if row["Call"] == "fit"])
    show("Under twice the peer's speed", [row for row in found if row.get("Ratio", 2) < 2])
    show("Growth over 12", [row for row in found if row["Growth"] > 12])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    main()
