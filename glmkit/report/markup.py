"""A report's blocks as Markdown, LaTeX and HTML, with all text escaped."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from glmkit.report.grid import Element, TextTable, visible

# MathJax skips these classes, and no formula starts at a sign that has a tag to itself.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_MATH_SIGNS = str.maketrans({sign: f"<span>{sign}</span>" for sign in "$\\"})

_MARKDOWN = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\N{NO-BREAK SPACE}": "&nbsp;"}
    | {sign: f"\\{sign}" for sign in "\\`*_[]{}|$~^#@"}
)
# What would open a list or underline a heading, at the start of a line.
_MARKDOWN_OPENER = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+=]))")

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After the end of a row, LaTeX would read a bare [ or * as an option.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "\N{NO-BREAK SPACE}": "~",
        "×": r"$\times$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "\N{MINUS SIGN}": "$-$",
    }
)


def to_markdown(blocks: Iterable[Element]) -> str:
    """Paragraphs and pipe tables."""

    def escape(text: str) -> str:
        return text.translate(_MARKDOWN)

    def line(text: str) -> str:
        return _MARKDOWN_OPENER.sub(r"\g<0>\\", escape(text))

    return "\n\n".join(
        _table(part, "pipe", escape)
        if isinstance(part, TextTable)
        else "  \n".join(map(line, part))
        for part in _paragraphs(blocks)
    )


def to_latex(blocks: Iterable[Element]) -> str:
    """Paragraphs and ``tabular`` environments, which need no package."""

    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", text.translate(_LATEX))

    return "\n\n".join(
        _table(part, "latex_raw", escape)
        if isinstance(part, TextTable)
        else "\\noindent " + " \\\\\n".join(map(escape, part))
        for part in _paragraphs(blocks)
    )


def to_html(blocks: Iterable[Element]) -> str:
    """Paragraphs and tables. They set no colours, and so follow a light or a dark theme."""
    body = "\n".join(
        _table(part, "unsafehtml", _escape_html)
        if isinstance(part, TextTable)
        else f"<p>{'<br>'.join(map(_escape_html, part))}</p>"
        for part in _paragraphs(blocks)
    )
    return f'<div class="glmkit {_NO_MATH}">\n{body}\n</div>'


def preformatted(text: str) -> str:
    """HTML that keeps the look of plain text, and scrolls rather than wraps."""
    style = (
        "font: 13px/1.35 var(--jp-code-font-family, monospace); white-space: pre; "
        "overflow-x: auto; color: inherit; background: none"
    )
    body = html.escape(text.strip("\n"))
    return f'<pre class="glmkit {_NO_MATH}" style="{style}">{body}</pre>'


def _escape_html(text: str) -> str:
    return html.escape(text).translate(_MATH_SIGNS).replace("\N{NO-BREAK SPACE}", "&nbsp;")


def _paragraphs(blocks: Iterable[Element]) -> Iterator[TextTable | list[str]]:
    """Each table, and each run of lines between blank lines, less R's rule above the legend."""
    for is_table, run in groupby(blocks, lambda block: isinstance(block, TextTable)):
        if is_table:
            yield from (grid for grid in run if isinstance(grid, TextTable) and grid.columns)
            continue
        lines = "\n".join(map(str, run)).replace("\t", " ").split("\n")
        kept = [visible(line).strip() for line in lines if line != "---"]
        yield from (list(paragraph) for filled, paragraph in groupby(kept, bool) if filled)


def _table(grid: TextTable, style: str, escape: Callable[[str], str]) -> str:
    from tabulate import tabulate

    columns = [
        [escape(visible(cell).strip(" ")) for cell in (column.heading, *column.cells)]
        for column in grid.columns
    ]
    headings, *rows = zip(*columns, strict=True)
    alignment = ["left" if column.left else "right" for column in grid.columns] if rows else None
    table = tabulate(rows, headings, style, disable_numparse=bool(rows), colalign=alignment)
    if style == "unsafehtml":  # Jupyter aligns on the right whatever does not say otherwise
        return re.sub("<(t[dh])>", r'<\1 style="text-align: left;">', table)
    return table
