"""The analyses of a biostatistics lecture on generalized linear models: `make lecture`."""

from glmkit import (
    DataError,
    binomial,
    datasets,
    glm,
    glm_nb,
    lm,
    poisson,
    quasibinomial,
    quasipoisson,
)


def show(title, report):
    print(f"\n{title}\n{'=' * len(title)}\n{report}")


def adjusted(fit):
    """Summarise with the dispersion estimated as Pearson's chi-squared over its df."""
    return fit.summary(dispersion=(fit.residuals("pearson") ** 2).sum() / fit.df_residual)


try:
    dbp = datasets.load("dbp")
except DataError as error:
    show("Blood pressure: left out", error)
else:
    show("Blood pressure: linear model", lm("DBP5 ~ TRT + Age + DBP1", dbp).summary())

betablocker = datasets.load("betablocker")
deaths = "cbind(Deaths, Total - Deaths) ~ Treatment + Center"
logistic = glm(deaths, betablocker, family=binomial(link="logit"))
show("Beta blockers: binomial", logistic.summary())
show("Beta blockers: adjusted dispersion", adjusted(logistic))
show("Beta blockers: quasibinomial", glm(deaths, betablocker, family=quasibinomial).summary())

polyps = datasets.load("polyps")
additive = "number ~ treat + age"
for title, formula in [("with", "number ~ treat * age"), ("without", additive)]:
    counts = glm(formula, polyps, family=poisson(link="log"))
    show(f"Polyps: Poisson {title} interaction", counts.summary())
    show(f"Polyps: Poisson {title} interaction, adjusted dispersion", adjusted(counts))
show("Polyps: quasi-Poisson", glm(additive, polyps, family=quasipoisson).summary())
show("Polyps: negative binomial", glm_nb(additive, polyps).summary())
