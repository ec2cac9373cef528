"""Why a formula cannot make a call: the true cause, and what to write instead."""

import difflib
from collections.abc import Iterable

import pandas as pd

from glmkit.errors import FormulaError
from glmkit.formula.nodes import Call, Number, String, quote_name, variable_names

_ACROSS_ROWS = {
    "lag": ".shift()",
    "lead": ".shift(-1)",
    "shift": ".shift()",
    "diff": ".diff()",
    "rank": ".rank()",
    "order": ".argsort()",
    "rev": "[::-1].to_numpy()",
    "cumsum": ".cumsum()",
    "cumprod": ".cumprod()",
    "cummax": ".cummax()",
    "cummin": ".cummin()",
    "ave": ".groupby(...).transform('mean')",
}
_OF_A_FIT = {
    "residuals": "residuals()",
    "resid": "residuals()",
    "fitted": "fitted",
    "fitted.values": "fitted",
    "predict": "predict(data)",
}


def unknown_function(call: Call, known: Iterable[str], columns: Iterable[str]) -> FormulaError:
    name = call.function
    first = call.arguments[0].label if call.arguments else "x"
    if name in ("$", "[[", "Q"):
        return FormulaError(f'{call.label} must name one column, as in d$x, d[["x"]] or Q("x").')
    if (column := _column_spelt_as(call, columns)) is not None:
        return FormulaError(
            f"{call.label} reads as a call of a function. For the column {column!r}, put "
            f"backticks around its name: {quote_name(column)}."
        )
    owner, _, method = name.removeprefix("np.").rpartition(".")  # x.shift(1), as in pandas
    if method in _ACROSS_ROWS:
        source = owner or next(variable_names(call), "x")
        return FormulaError(
            f"{call.label} depends on other rows, so a model could not apply it to new ones. "
            f"Make it a column first, as with data['new'] = data[{source!r}]{_ACROSS_ROWS[method]}."
        )
    if name in _OF_A_FIT:
        return FormulaError(
            f"{call.label}: a formula cannot use another fit. Make it a column first, as with "
            f"data['new'] = {first}.{_OF_A_FIT[name]}."
        )
    if name == "cluster":
        return FormulaError(
            f"{call.label}: clusters are chosen after fitting. Leave this term out, and write "
            "fit.summary(cluster=...)."
        )
    if name == "Surv":
        return FormulaError(
            f"{call.label}: glmkit does not fit survival models. Use lifelines or scikit-survival; "
            "or, for event rates, glm(..., family=poisson, exposure=) with the time at risk."
        )
    near = difflib.get_close_matches(method or name, list(known), n=1, cutoff=0.75)
    hint = f" Did you mean {near[0]}()?" if near else ""
    return FormulaError(
        f"{call.label}: a formula cannot call {call.function}().{hint} "
        f"Pass a function of your own as functions={{{call.function!r}: ...}}."
    )


def _column_spelt_as(call: Call, columns: Iterable[str]) -> str | None:
    wanted = _squeezed(call.text)
    return next((column for column in columns if _squeezed(column) == wanted), None)


def _squeezed(text: str) -> str:
    return "".join(text.split()).casefold()


def picks_rows(call: Call) -> FormulaError:
    """The error for `y[ok]` or `y[-1]`, where y has a value for each row."""
    column, rows = (argument.text for argument in call.arguments[:2])
    single = f" For one value of {column}, put it in a variable." if rows.isdigit() else ""
    return FormulaError(
        f"{call.label} picks rows of one variable. Write {column} alone, and choose the rows of "
        f"the whole model with subset={rows!r}.{single}"
    )


def check_frame_index(call: Call, frame: pd.DataFrame) -> None:
    """Refuse `d[, 1]` and its like, unless the frame is a matrix of numbers."""
    match call.arguments[-1]:
        case String(column):
            pass
        case _ if call.function == "[" and all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
            return
        case Number(position) if 1 <= position <= frame.shape[1]:
            column = str(frame.columns[int(position) - 1])
        case _:
            column = "x"
    raise FormulaError(
        f"{call.label} picks a column of a frame as if from a matrix. Write the column's name, "
        f"{quote_name(column)}, or {call.arguments[0].text}${quote_name(column)}."
    )
