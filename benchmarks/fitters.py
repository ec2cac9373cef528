"""Each fitter's best route from a data frame to coefficients and standard errors.

A Python fitter takes a workload and a pandas frame, prepares its native input (not timed), and
gives the function to time, or None if it has no such model. That function gives the estimate and
standard error of `x0`, which every coding of the factors shares.
"""

import numpy as np

DENSE_LIMIT = 60_000_000  # cells; fitters that build the model matrix take minutes past this


def by_glmkit(work, data):
    import glmkit

    keywords = {"offset": "off"} if work.offset else {}
    fitter = {"gaussian": glmkit.lm, "negbin": glmkit.glm_nb}.get(work.family, glmkit.glm)
    if fitter is glmkit.glm:
        keywords["family"] = glmkit.Gamma("log") if work.family == "gamma" else work.family
    formula = work.formula

    def run():
        fit = fitter(formula, data, progress=False, **keywords)
        return fit.coef["x0"], fit.se["x0"]

    return run


def by_statsmodels(work, data):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    def run():
        if work.family == "gaussian":
            fit = smf.ols(work.formula, data).fit()
        elif work.family == "negbin":
            fit = smf.negativebinomial(work.formula, data).fit(method="newton", disp=False)
        else:
            family = {
                "binomial": sm.families.Binomial(),
                "poisson": sm.families.Poisson(),
                "gamma": sm.families.Gamma(sm.families.links.Log()),
            }[work.family]
            fit = smf.glm(work.formula, data, family=family, offset=data.get("off")).fit()
        return fit.params["x0"], fit.bse["x0"]

    return run if work.rows * work.columns < DENSE_LIMIT else None


def by_glum(work, data):
    from glum import GeneralizedLinearRegressor

    def run():
        X, y, offset = data[work.numeric + work.factors], data["y"], data.get("off")
        model = GeneralizedLinearRegressor(
            family=work.family, alpha=0, drop_first=True, gradient_tol=1e-7
        ).fit(X, y, offset=offset)
        fixed = 1 if work.family in ("binomial", "poisson") else None
        errors = model.std_errors(
            X, y, offset=offset, robust=False, dispersion=fixed, expected_information=True
        )
        return model.coef_[0], errors[1]

    return None if work.family == "negbin" else run


def by_pyfixest(work, data):
    import pyfixest

    formula = " | ".join(
        filter(None, ["y ~ " + " + ".join(work.numeric), " + ".join(work.factors)])
    )
    fitter, keywords = {
        "gaussian": (pyfixest.feols, {}),
        "poisson": (pyfixest.fepois, {"offset": "off"} if work.offset else {}),
        "binomial": (pyfixest.feglm, {"family": "logit"}),
    }.get(work.family, (None, None))

    def run():
        fit = fitter(formula, data, vcov="iid", copy_data=False, store_data=False, **keywords)
        return fit.coef()["x0"], fit.se()["x0"]

    return fitter and run


def by_rustystats(work, data):
    import polars
    import rustystats

    frame = polars.from_pandas(data)
    terms = {name: {"type": "linear"} for name in work.numeric}
    terms |= {name: {"type": "categorical"} for name in work.factors}
    keywords = {"family": work.family, "offset": "off" if work.offset else None}
    if work.family == "negbin":
        keywords |= {"family": "negbinomial", "theta": "estimate"}

    def run():
        fit = rustystats.glm_dict("y", terms, frame, **keywords).fit()
        place = list(fit.feature_names).index("x0")
        return np.asarray(fit.params)[place], np.asarray(fit.bse())[place]

    return run if work.columns < 1000 else None


PYTHON = {
    "glmkit": by_glmkit,
    "statsmodels": by_statsmodels,
    "glum": by_glum,
    "pyfixest": by_pyfixest,
    "rustystats": by_rustystats,
}


def r_fitters(work):
    """Give R code for each R fitter: an expression over `d` for x0's row of the summary."""
    family = {"gamma": 'Gamma("log")'}.get(work.family, f"{work.family}()")
    offset = " + offset(off)" if work.offset else ""
    formula = work.formula + offset
    absorbed = " | ".join(
        filter(None, ["y ~ " + " + ".join(work.numeric) + offset, " + ".join(work.factors)])
    )
    matrix = f"model.matrix({work.formula}, d), d$y, family = {family}, offset = d[['off']]"
    fixest, dense = {
        "gaussian": (
            f"feols({absorbed}, d, vcov = 'iid')",
            {"lm": f"lm({formula}, d)", "speedglm": f"speedglm::speedlm({formula}, d)"},
        ),
        "negbin": (
            f"fenegbin({absorbed}, d, vcov = 'iid')",
            {"glm.nb": f"MASS::glm.nb({formula}, d)"},
        ),
    }.get(
        work.family,
        (
            f"feglm({absorbed}, d, {family}, vcov = 'iid')",
            {
                "glm": f"glm({formula}, {family}, d)",
                "speedglm": f"speedglm::speedglm({formula}, d, {family})",
                "fastglm": f"fastglm::fastglm({matrix}, method = 2)",
            },
        ),
    )
    calls = {"fixest": f"fixest::coeftable(fixest::{fixest})"}
    if work.rows * work.columns < DENSE_LIMIT * 1.25:
        calls |= {name: f"summary({call})$coefficients" for name, call in dense.items()}
    return {name: f"as.numeric(as.matrix({call})['x0', 1:2])" for name, call in calls.items()}
