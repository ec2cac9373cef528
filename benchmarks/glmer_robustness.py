"""Fit many small generalized mixed models, many of them singular, beside lme4 and glmmTMB.

    python benchmarks/glmer_robustness.py [--count 60] [--seed 0] [--answers FILE]

Each fitter's estimates are scored by one dense Laplace approximation, written here, so that no
fitter is judged by its own report. glmkit's default, quadrature, is only checked for failures.
R takes most of the time: --answers keeps its estimates in a file for the next run.
"""

import argparse
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from common import RSCRIPT, answers_from_r
from scipy import stats

import glmkit

FAMILIES = [
    *[("binomial", "logit")] * 4,
    *[("poisson", "log")] * 3,
    ("binomial", "probit"),
    ("binomial", "cloglog"),
    ("Gamma", "log"),
    ("nbinom2", "log"),
]
TERMS = [
    "(1 | g)",
    "(1 | g)",
    "(1 + x | g)",
    "(1 + x | g)",
    "(1 | g) + (0 + x | g)",
    "(1 + x + z | g)",
    "(1 | g) + (1 | inner)",
    "(1 | g) + (1 | other)",
    "(1 + x | g) + (1 | other)",
]
R_FITS = """
problems <- jsonlite::fromJSON(commandArgs(TRUE)[1], simplifyDataFrame = FALSE)
terms <- function(v) unname(Map(function(name, s)
  list(group = sub("[.].*", "", name), names = I(colnames(s)), covariance = I(c(s))), names(v), v))
attempt <- function(code) tryCatch(suppressMessages(suppressWarnings(code)), error = function(e) NA)
fit <- function(p) {
  d <- as.data.frame(p$data); formula <- as.formula(p$formula)
  family <- get(p$family, asNamespace("glmmTMB"))(link = p$link)
  list(glmmTMB = attempt({
    m <- glmmTMB::glmmTMB(formula, d, family, se = FALSE)
    list(coef = glmmTMB::fixef(m)$cond, terms = terms(glmmTMB::VarCorr(m)$cond),
         shape = if (p$family == "Gamma") sigma(m)^-2 else sigma(m))
  }), lme4 = if (p$family %in% c("binomial", "poisson")) attempt({
    m <- lme4::glmer(formula, d, family, control = lme4::glmerControl(calc.derivs = FALSE))
    list(coef = lme4::fixef(m), terms = terms(lme4::VarCorr(m)), shape = 1)
  }))
}
cat(jsonlite::toJSON(lapply(problems, fit), digits = NA, na = "null", auto_unbox = TRUE))
"""


def draw(rng):
    """Few groups of uneven size, with variances that are often zero."""
    family, link = FAMILIES[rng.integers(len(FAMILIES))]
    groups = rng.integers(4, 21)
    g = np.repeat(np.arange(groups), rng.integers(2, rng.choice([8, 16]), groups))
    n = len(g)
    inner, other = 3 * g + rng.integers(0, 3, n), rng.integers(0, 6, n)
    x, z = rng.normal(size=n), rng.integers(0, 2, n) * 1.0
    sd = rng.choice([0, 0, 0.3, 0.7, 1.2], 4) * [1, 0.6, 0.6, 0.6]
    eta = rng.normal(0, 0.5, 3) @ [np.ones(n), x, z]
    for spread, codes, column in zip(sd, [g, g, inner, other], [1, x, 1, 1], strict=True):
        eta += rng.normal(0, spread, codes.max() + 1)[codes] * column
    trials, mean = rng.integers(1, rng.choice([2, 12]), n), np.exp(eta + rng.choice([0, 2]))
    if family == "binomial":
        y = rng.binomial(trials, glmkit.binomial(link).link.inverse(eta))
    elif family == "Gamma":
        y = rng.gamma(shape := rng.choice([1, 5]), mean / shape)
    else:
        y = rng.poisson(mean if family == "poisson" else rng.gamma(3, mean / 3))
    response = "cbind(y, trials - y)" if family == "binomial" else "y"
    return {
        "family": family,
        "link": link,
        "formula": f"{response} ~ x + z + {rng.choice(TERMS)}",
        "data": {"y": y, "trials": trials, "x": x, "z": z, "g": g, "inner": inner, "other": other},
    }


def laplace(problem, estimates):
    """Give -2 log-likelihood, with dense matrices."""
    data, name, shape = problem["data"], problem["family"], estimates["shape"]
    columns = {"(Intercept)": np.ones(len(data["y"])), "x": data["x"], "z": data["z"]}
    fixed, loadings = np.array(estimates["coef"]) @ list(columns.values()), []
    for term in estimates["terms"]:
        values, vectors = np.linalg.eigh(np.reshape(term["covariance"], (len(term["names"]), -1)))
        members = pd.get_dummies(data[term["group"]]).to_numpy(float)
        for column in (vectors * values.clip(0) ** 0.5).T @ [columns[c] for c in term["names"]]:
            loadings.append(members * column[:, None])
    a, y, weights = np.hstack(loadings), data["y"] * 1.0, None
    if name == "nbinom2":
        family = glmkit.negative_binomial(shape)
    else:
        family = getattr(glmkit, name)(problem["link"])
    if name == "binomial":
        y, weights = y / data["trials"], data["trials"] * 1.0
    elif name == "Gamma":
        weights = np.full(len(y), shape)
    u = np.zeros(a.shape[1])
    for _ in range(300):
        rows = family.observed(fixed + a @ u, y, weights)
        curvature = np.eye(len(u)) + (a.T * rows.weight) @ a
        step = np.linalg.solve(curvature, a.T @ rows.score - u)
        u += step / max(np.abs(a @ step).max(), 1)
        if np.abs(step).max() < 1e-10:
            break
    mu, y = family.link.inverse(fixed + a @ u), data["y"]
    if name == "binomial":
        loglik = stats.binom.logpmf(y, data["trials"], mu)
    elif name == "Gamma":
        loglik = stats.gamma.logpdf(y, shape, scale=mu / shape)
    elif name == "poisson" or shape > 1e7:
        loglik = stats.poisson.logpmf(y, mu)
    else:
        loglik = stats.nbinom.logpmf(y, shape, shape / (shape + mu))
    return -2 * loglik.sum() + u @ u + np.linalg.slogdet(curvature)[1]


def score(problem, estimates):
    if not estimates or None in estimates["coef"] or len(estimates["coef"]) < 3:
        return np.inf
    with np.errstate(all="ignore"):
        try:
            return np.nan_to_num(laplace(problem, estimates), nan=np.inf, posinf=np.inf)
        except np.linalg.LinAlgError:
            return np.inf


def by_glmkit(problem, **keywords):
    if problem["family"] == "nbinom2":
        return glmkit.glmer_nb(problem["formula"], problem["data"], **keywords)
    family = getattr(glmkit, problem["family"])(problem["link"])
    return glmkit.glmer(problem["formula"], problem["data"], family=family, **keywords)


def estimates_of(problem, fit):
    terms = [
        {"group": name.split(".")[0], "names": list(matrix), "covariance": matrix.to_numpy()}
        for name, matrix in fit.varcorr().covariances.items()
    ]
    shape = fit.theta if problem["family"] == "nbinom2" else fit.sigma**-2
    return {"coef": list(fit.coef), "terms": terms, "shape": shape}


def by_r(problems, answers):
    if answers is not None and answers.exists():
        return json.loads(answers.read_text())[: len(problems)]
    if RSCRIPT is None:
        return [{}] * len(problems)
    found = answers_from_r(R_FITS, problems)
    if answers is not None:
        answers.write_text(json.dumps(found))
    return found


def judge(problem, peers):
    """Give the names of the things that happened."""
    try:
        fit = by_glmkit(problem, nAGQ=1)
        by_glmkit(problem)
    except glmkit.GlmkitError as error:
        variances = [max(t["covariance"]) for each in peers.values() if each for t in each["terms"]]
        if variances and max(variances) > 100:  # the peers have run off as well, without a word
            return ["refused, with no finite maximum"]
        print(error)
        return ["glmkit failed"]
    ours, events = -2 * fit.loglik, ["singular"] if fit.is_singular else []
    if not np.isfinite(fit.coef).all():
        events.append("separated")
    elif abs(score(problem, estimates_of(problem, fit)) - ours) > 1e-4:
        events.append("glmkit misreported")
    for peer, estimates in peers.items():
        theirs = score(problem, estimates)
        if ours > theirs + 1e-4:
            print(f"glmkit {ours:.5f}, {peer} {theirs:.5f}")
            events.append("glmkit was worse")
        elif estimates != {} and theirs > ours + 1e-2:
            events.append(f"{peer} failed" if np.isinf(theirs) else f"{peer} was worse")
    return events


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--answers", type=Path)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    problems = [draw(rng) for _ in range(options.count)]
    answers = by_r(problems, options.answers)
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", glmkit.GlmkitWarning)
    faults = ("glmkit failed", "glmkit was worse", "glmkit misreported")
    tally = Counter(dict.fromkeys(faults, 0))
    for number, (problem, peers) in enumerate(zip(problems, answers, strict=True)):
        events = set(judge(problem, peers))
        tally.update(events)
        if events.intersection(faults):
            print(" ", number, problem["family"], problem["link"], problem["formula"], events)
    print(f"Of {options.count} problems:", ", ".join(f"{k} {v}" for k, v in tally.items()))
    return any(tally[fault] for fault in faults)


if __name__ == "__main__":
    sys.exit(main())
