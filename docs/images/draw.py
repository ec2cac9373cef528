"""Draws the pictures of the README and the manual: python docs/images/draw.py"""

from pathlib import Path

from glmkit import datasets, glm, glm_nb

if __name__ == "__main__":
    polyps, folder = datasets.load("polyps"), Path(__file__).parent
    fit = glm("number ~ treat + age", polyps, family="poisson")
    fit.plot().savefig(folder / "diagnostics.png", dpi=80)
    ax = glm_nb(fit.formula, polyps).plot_effects("age", by="treat")
    ax.figure.savefig(folder / "effects.png", dpi=90)
