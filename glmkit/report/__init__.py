"""Text, never statistics: R's number formatting, tables and summaries, from plain numbers."""

from glmkit.report.base import Printout, Report
from glmkit.report.fits import FitText, GlmText, LikelihoodText
from glmkit.report.parts import Coefficients, ProfileCoefficients, Residuals
from glmkit.report.summaries import (
    FTest,
    GlmSummary,
    LikelihoodSummary,
    LmSummary,
    NegativeBinomialSummary,
    Parameter,
    Summary,
    TwoPartSummary,
)
from glmkit.report.tables import AnovaTable, PlainTable

__all__ = [
    "AnovaTable",
    "Coefficients",
    "FTest",
    "FitText",
    "GlmSummary",
    "GlmText",
    "LikelihoodSummary",
    "LikelihoodText",
    "LmSummary",
    "NegativeBinomialSummary",
    "Parameter",
    "PlainTable",
    "Printout",
    "ProfileCoefficients",
    "Report",
    "Residuals",
    "Summary",
    "TwoPartSummary",
]
