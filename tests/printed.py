"""Comparing what glmkit prints with what R does."""

import re

# The lines that glmkit adds after R's text.
_OWN = re.compile(r"Note: |The event is |Results are (per|at each) ")


def as_r_prints(report):
    """Give all the lines less glmkit's own notes, and less blanks at their ends."""
    lines, in_note = [], False
    for line in str(report).split("\n"):
        in_note = bool(_OWN.match(line)) or (in_note and line.startswith("      "))
        if not in_note:
            lines.append(line)
    return trimmed(lines)


def unwrapped(report):
    """Give the text with each note on one line, so that a phrase can be found in it."""
    return re.sub(r"(?<=\S)\n {6}(?=\S)", " ", str(report))


def trimmed(lines):
    return "\n".join(line.rstrip() for line in lines).rstrip("\n").split("\n")
