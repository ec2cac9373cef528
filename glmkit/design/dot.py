"""Which columns the `.` of a formula stands for."""

from collections.abc import Iterator

from glmkit.data.names import trimmed
from glmkit.design.learner import Learner
from glmkit.errors import FormulaError
from glmkit.formula.formulas import Formula, with_dot
from glmkit.formula.nodes import Call, Chain, Name, Node, String, variable_name, variable_names
from glmkit.formula.values import identical


def without_dot(formula: Formula, learner: Learner) -> Formula:
    """Write out `.` as the columns that the response does not use, under any name."""
    table = learner.table
    if table.blank:
        raise FormulaError("The . stands for the data's columns, but no data was given.")
    sums = (side for side in formula.sides if isinstance(side, Chain))
    removed = (node for side in sums for sign, node in side.steps if sign == "-")
    left_out: list[Node] = [n for n in removed if isinstance(n, Call) and variable_name(n)]  # d$x
    left_out += [] if formula.response is None else [formula.response]
    taken = {column for node in left_out for column in _columns_behind(node, learner)}
    # A column keeps the formula's own spelling, so that `. - dose` removes `Dose`.
    names = [*map(trimmed, table.names), *(n for s in formula.sides for n in variable_names(s))]
    spelling = {table.find(name): name for name in names if name and learner.in_data(name)}
    columns = (spelling.get(name, name) for name in table.names if name not in taken)
    return with_dot(formula, tuple(columns))


def _columns_behind(response: Node, learner: Learner) -> Iterator[str | None]:
    """The columns that are the response's variables: `y`, `d$y`, or a copy that the caller made."""
    table, name = learner.table, variable_name(response)
    match response:
        case Call("$" | "[[" | "[", (Name(), String(column))):
            yield table.find(column)
        case _ if name is None and not (isinstance(response, Call) and response.function == "["):
            for child in response.children:
                yield from _columns_behind(child, learner)
        case _ if name is not None and learner.in_data(name):
            yield table.find(name)
        case _ if table.size > 1 and len(value := learner.value(response)) == table.size:
            yield from (other for other in table.names if identical(value, table.column(other)))
