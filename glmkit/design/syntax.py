"""What a fitter accepts in its formula and its keywords."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from glmkit.formula.formulas import Formula, read_formula
from glmkit.formula.nodes import Number


@dataclass(frozen=True, eq=False)
class Syntax:
    """A fitter's dialect. The default is one linear predictor, and no groups."""

    roles: tuple[str, ...] = ()  # of "random", "absorbed", "strata" and "smooth"
    # What starts the names of each part's columns. With two, the formula may have two sides.
    prefixes: tuple[str, ...] = ("",)
    constant_second: bool = False  # a second side that is left out is 1, and not the first again
    # From the response's levels to the prefixes of equations that all have the formula's one side.
    equations: Callable[[tuple[str, ...]], tuple[str, ...]] | None = None
    categorical: bool = False  # the response is a factor, even if it holds numbers
    intercept: bool = True  # false where thresholds or strata take its place
    groups: tuple[str, ...] = ()  # keywords that group the rows, such as "id"
    within: Mapping[str, str] = field(default_factory=dict)  # such as {"cluster": "strata"}
    numbers: tuple[str, ...] = ()  # further keywords with a number for each row, such as "fpc"
    knots: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of smooths, by covariate

    @property
    def keywords(self) -> tuple[str, ...]:
        """The fitter's own keywords that have a value for each row."""
        return (*self.groups, *self.numbers)

    def read(self, text: str) -> Formula:
        formula = read_formula(text, len(self.prefixes), self.roles)
        if self.constant_second and len(formula.sides) == 1:
            return Formula(formula.response, (*formula.sides, Number(1.0)))
        return formula


PLAIN = Syntax()
