"""What people type out of habit from R and statsmodels, and what glmkit calls it.

These names are not aliases: each gets an error that gives ours.
"""

import difflib
import inspect
import re
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from glmkit.errors import GlmkitError

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

# Their names, where a keyword ends in "=", and then ours. The first of ours that applies is given:
# `name=` if the function has that keyword, `.name` if the fit has it, and anything else always.
_TABLE: dict[str, tuple[str, ...]] = {
    "fit": ("the fit as it is: glm(formula, data) and the other fitters have already fitted it",),
    "fit_regularized": ("glmnet(formula, data, penalty=...)",),
    "params coefficients coefs coef_ fe_params fixef": (".coef",),
    "intercept_": ('.coef["(Intercept)"]',),
    "bse bse_fe stderr std_err std_errors": (".se",),
    "pvalues pvalue p_value pvals": (".p_values",),
    "tvalues zvalues": ('.tidy()["statistic"]',),
    "conf_int": ('.confint(), or confint(method="wald") for statsmodels\' intervals',),
    "cov_params": (".vcov()",),
    "get_robustcov_results coeftest": ('.summary(vcov="HC3")',),
    "HC0_se HC1_se HC2_se HC3_se": ('.tidy(vcov="HC3"), or another vcov=',),
    "llf logLik": (".loglik",),
    "AIC": (".aic",),
    "BIC bic_llf": (".bic",),
    "scale": (".dispersion",),
    "df_resid": (".df_residual",),
    "df_model": (".df_null - fit.df_residual",),
    "ssr": (".deviance",),
    "pearson_chi2": (".goodness_of_fit()",),
    "rsquared": (".r_squared", ".performance()"),
    "rsquared_adj": (".adj_r_squared",),
    "prsquared pseudo_rsquared": (".performance()",),
    "fvalue f_pvalue": (".glance()",),
    "fittedvalues fitted_values mu": (".fitted",),
    "linear_predictors": (".linear_predictor",),
    "resid": (".residuals()",),
    "resid_response": ('.residuals("response")',),
    "resid_pearson": ('.residuals("pearson")',),
    "resid_deviance": ('.residuals("deviance")',),
    "resid_working": ('.residuals("working")',),
    "summary2": (".summary()",),
    "get_prediction": (".predict(newdata, se=True)",),
    "predict_proba": (".predict(newdata)",),
    "get_margeff": (".marginal_effects()",),
    "get_influence hatvalues cooks_distance rstandard rstudent": (".influence()",),
    "dfbetas": (".influence(dfbetas=True)",),
    "wald_test t_test f_test linearHypothesis": ('.test("a = b")',),
    "wald_test_terms Anova": (".anova(type=2)",),
    "compare_lr_test compare_f_test lrtest": (".anova(other)",),
    "random_effects": (".ranef()",),
    "cov_re VarCorr": (".varcorr()",),
    "isSingular": (".is_singular",),
    "zeta": (".thresholds",),
    "cov_type= robust= vcov=": ('vcov="HC3"', 'fit.summary(vcov="HC3"), after the fit'),
    "cov_kwds= cluster=": ('cluster="id"', 'fit.summary(cluster="id"), after the fit'),
    "groups=": ('id="id"', 'cluster="id"', "(1 | id) in the formula of lmer() or glmer()"),
    "re_formula= random=": ("(1 + x | id) in the formula of lmer() or glmer()",),
    "cov_struct=": ('corstr="exchangeable"',),
    "time=": ("waves=",),
    "design= ids=": ("cluster=, strata=, weights= and fpc=",),
    "link= link_power=": ("link=", 'family=binomial(link="probit"), or another family and link'),
    "family=": ('dist="negbin"', "glm(formula, data, family), or glmer() with random terms"),
    "method= distr=": ('link="probit"',),
    "var_power=": ("power=",),
    "reml=": ("REML=",),
    "var_weights= sample_weight=": ("weights=",),
    "freq_weights=": ("frequency=",),
    "start_params=": ("start=",),
    "missing= na_action=": ("nothing in its place: rows with missing values are dropped",),
    "maxiter= maxit= tol= control=": ("nothing in its place: a fit converges or says why not",),
    "scale=": ("dispersion=", "family=quasipoisson or quasibinomial, to estimate a dispersion"),
    "lambda_= lam= s=": ("penalty=",),
    "l1_ratio= L1_wt=": ("alpha=",),
    "nfolds= foldid= cv=": ("folds=",),
    "seed= random_state=": ("rng=",),
    "nsim= R= B=": ("n=",),
    "n_jobs= nthreads=": ("threads=",),
    "se_fit=": ("se=True",),
    "newdata= new_data= exog= data=": ("newdata=", "data=", 'at={"x": [1, 2]}'),
    "which= linear=": ('type="link"',),
    "re_form=": ('random="zero"',),
    "allow_new_levels=": ('unseen="reference"; a mixed model takes new groups as they are',),
    "alpha= conf_level= level=": ("level=0.95", "conf_level=0.95", "theta=1/alpha"),
    "typ=": ("type=",),
}
OURS = {theirs: ours for names, ours in _TABLE.items() for theirs in names.split()}

_FITTERS = {
    "ols OLS wls WLS": "lm(formula, data)",
    "GLM": "glm(formula, data, family)",
    "Logit lrm": 'glm(formula, data, family="binomial")',
    "probit Probit": 'glm(formula, data, family=binomial(link="probit"))',
    "Poisson": 'glm(formula, data, family="poisson")',
    "logistf": 'glm(formula, data, family="binomial", method="firth")',
    "negativebinomial NegativeBinomial": "glm_nb(formula, data)",
    "ZeroInflatedPoisson": "zeroinfl(formula, data)",
    "mnlogit MNLogit": "multinom(formula, data)",
    "clm OrderedModel": "polr(formula, data)",
    "mixedlm MixedLM lme": 'lmer("y ~ x + (1 | id)", data)',
    "glmmTMB glmm": 'glmer("y ~ x + (1 | id)", data, family)',
    "gee GEE": 'geeglm(formula, data, family, id="id")',
    "feols": 'lm("y ~ x | firm + year", data)',
    "feglm fepois": 'glm("y ~ x | firm + year", data, family)',
    "bam GLMGam": 'gam("y ~ s(x)", data)',
    "cv_glmnet": "glmnet(formula, data), which cross-validates its penalty",
}
OUR_FITTERS = {theirs: ours for names, ours in _FITTERS.items() for theirs in names.split()}


class ArgumentError(GlmkitError, TypeError):
    """A call has an argument that its function does not take."""


class OtherNameError(GlmkitError, AttributeError):
    """A fit, or the package, has this attribute under another name."""


def missing_attribute(fit: object, name: str) -> Any:
    """Serve as a fit's `__getattr__`, which Python calls only for a name that it cannot find."""
    for ours in OURS.get(name, ()):
        if not (found := re.match(r"\.(\w+)", ours)) or hasattr(type(fit), found[1]):
            raise OtherNameError(f"A fit has no .{name}. Use {'fit' if found else ''}{ours}.")
    return object.__getattribute__(fit, name)  # Python's own error, or that of a property


def missing_function(fit_class: type, name: str) -> NoReturn:
    """Serve as the package's `__getattr__`."""
    if name in OUR_FITTERS:
        raise OtherNameError(f"glmkit has no {name}(). Use {OUR_FITTERS[name]}.")
    if not name.startswith("_") and (found := getattr(fit_class, name, None)):
        ours = f"fit.{name}()" if callable(found) else f"fit.{name}"
        raise OtherNameError(f"glmkit has no function {name}(). Use {ours}.")
    raise AttributeError(f"module 'glmkit' has no attribute {name!r}")


def _unknown_keyword(function: str, keyword: str, known: Collection[str]) -> ArgumentError:
    problem = f"{function}() has no keyword {keyword}=."
    for ours in OURS.get(f"{keyword.replace('.', '_')}=", ()):
        if not (found := re.match(r"(\w+)=", ours)) or found[1] in known:
            return ArgumentError(f"{problem} Use {ours}.")
    if near := difflib.get_close_matches(keyword, known, n=1, cutoff=0.7):
        return ArgumentError(f"{problem} Did you mean {near[0]}=?")
    return ArgumentError(f"{problem} It takes {', '.join(known) or 'none'}.")


class _BriefParameter(inspect.Parameter):
    """It prints without its type, which for an array runs to hundreds of characters in `help`."""

    def __str__(self) -> str:
        if inspect.isfunction(self.default):
            return f"{self.name}={self.default.__name__}"
        return str(inspect.Parameter(self.name, self.kind, default=self.default))


def guided(function: F) -> F:
    """Make a public function say what to type for an unknown keyword, and keep its `help` short."""
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    named = (each.name for each in parameters if each.kind is not each.VAR_POSITIONAL)
    known = dict.fromkeys(name for name in named if name not in ("self", "fit")).keys()

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if not (takes_any or keywords.keys() <= known):
            unknown = next(name for name in keywords if name not in known)
            raise _unknown_keyword(function.__name__, unknown, known)
        return function(*arguments, **keywords)

    brief = [
        _BriefParameter(each.name, each.kind, default=each.default, annotation=each.annotation)
        for each in parameters
    ]
    vars(checked)["__signature__"] = signature.replace(parameters=brief)
    return cast(F, checked)


def guide_methods(cls: C) -> C:
    """Apply `guided` to the public methods that a class itself defines."""
    for name, value in list(vars(cls).items()):
        if inspect.isfunction(value) and not name.startswith("_"):
            setattr(cls, name, guided(value))
    return cls
