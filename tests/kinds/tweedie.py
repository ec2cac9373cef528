from glmkit import glm, tweedie
from kinds import Kind

NOT_COUNTS = {"is for": ["dispersion_test", "zero_test"]}

KINDS = {"tweedie": Kind(glm, "claim ~ x + z + g + h", {"family": tweedie()}, NOT_COUNTS)}
