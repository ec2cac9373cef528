"""Notes below a table, which plain text wraps and Markdown, LaTeX and HTML leave to flow."""

import re

from glmkit.report.grid import display_width

WIDTH = 80
INDENT = " " * len("Note: ")

# Quoted text counts as one word, so that a level or a name can still be searched for and copied.
_WORD = re.compile(r"""( *)((?:"[^"]*"|`[^`]*`|(?<!\w)'[^']*'(?!\w)|[^ ])+)""")


class Note(str):
    """A line of prose, unlike those that copy R's layout."""

    def wrapped(self) -> str:
        """Break it between words, with the later lines indented."""
        lines = []
        for paragraph in self.split("\n"):
            line = ""
            for space, word in _WORD.findall(paragraph):
                if line and display_width(line + space + word) > WIDTH:
                    lines.append(line)
                    line = INDENT + word
                else:
                    line += space + word
            lines.append(line)
        return "\n".join(lines)
