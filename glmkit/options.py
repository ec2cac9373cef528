"""The choices that keywords offer, as types, so that an editor lists them and mypy checks them."""

from typing import Literal

FamilyName = Literal[
    "gaussian",
    "binomial",
    "poisson",
    "Gamma",
    "gamma",
    "inverse_gaussian",
    "inverse.gaussian",
    "quasibinomial",
    "quasipoisson",
    "quasi",
    "tweedie",
]
LinkName = Literal[
    "identity", "log", "logit", "probit", "cloglog", "cauchit", "inverse", "1/mu^2", "sqrt"
]
VarianceName = Literal["constant", "mu(1-mu)", "mu", "mu^2", "mu^3"]
ContrastName = Literal["treatment", "sum", "helmert", "poly"]
CountDistribution = Literal["poisson", "negbin"]
Corstr = Literal["independence", "exchangeable", "ar1", "unstructured"]
LonelyPsu = Literal["fail", "adjust", "average", "certainty", "remove"]

VcovKind = Literal["model", "HC0", "HC1", "HC2", "HC3", "NW", "Newey-West", "NeweyWest", "HAC"]
IntervalMethod = Literal["profile", "wald"]
HypothesisKind = Literal["wald", "score", "lrt", "Wald", "Rao", "LRT"]
TermTest = Literal["LRT", "Chisq", "LR", "Rao", "score", "Wald", "F", "none"]
AnovaType = Literal[1, 2, 3, "I", "II", "III"]
Direction = Literal["backward", "forward", "both"]
Alternative = Literal["greater", "less", "two-sided", "two.sided"]
ResidualType = Literal["deviance", "pearson", "working", "response", "quantile"]

# Predictions with one value for each row, and those with several. No model has them all.
ValueType = Literal[
    "response", "link", "class", "count", "zero", "precision", "variance", "latent", "risk"
]
PredictionType = Literal[ValueType, "terms", "prob"]
PredictionInterval = Literal["confidence", "prediction"]
RandomView = Literal["conditional", "zero", "marginal"]
