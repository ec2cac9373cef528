"""Saying what a rate is per."""

from collections.abc import Iterator

from glmkit.core.model import Model
from glmkit.design.rows import array_name
from glmkit.formula.nodes import Call, Node
from glmkit.inference.grid import ReferenceGrid
from glmkit.inference.typical_values import row_columns


def exposure_name(model: Model) -> str | None:
    """Name the time or population at risk, however the model was given it."""
    keywords = model.design.keywords
    if "exposure" in keywords:
        return _name(keywords["exposure"], "exposure")
    if not (model.has_offset and model.family.link.name in ("log", "cloglog")):
        return None
    offsets = [node.children[0] for node in model.design.parsed.parts[0].offsets]
    match [*offsets, *([keywords["offset"]] if "offset" in keywords else [])]:
        case [Call("log" | "np.log", (amount,))]:
            return amount.label
    return "exp(offset)"


def _name(node: Node, keyword: str) -> str:
    return keyword if node == array_name(keyword) else node.label


def baseline_notes(model: Model) -> Iterator[str]:
    """Give the unit of the intercept's exponential."""
    if unit := exposure_name(model):
        yield f"The intercept's row is the baseline per unit of {unit}."


def grid_unit(grid: ReferenceGrid) -> str | None:
    """Say at what exposure a grid's means are, as in "per unit of years"."""
    model, unit = grid.model, exposure_name(grid.model)
    if unit is None:
        return None
    if grid.exposure is not None:
        amount = grid.exposure
        return f"per unit of {unit}" if amount == 1 else f"per {amount:.6g} units of {unit}"
    columns = row_columns(model.design, model.design.parsed.parts[0].offsets)
    return f"at each {' and '.join(columns)}"
