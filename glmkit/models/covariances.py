"""A fit's covariance, which is chosen after fitting."""

from glmkit.errors import GlmkitError
from glmkit.inference.covariance import Covariance, ModelBased
from glmkit.models.values import FitValues


class CovarianceMethods(FitValues):
    """`vcov`, and the choice of covariance that other methods share."""

    def _covariance(
        self, vcov: str | None = None, cluster: object = None, lags: int | None = None
    ) -> Covariance:
        if vcov is not None or cluster is not None or lags is not None:
            raise GlmkitError(f"There is no covariance {vcov!r}.")
        return ModelBased.of(self._model)
