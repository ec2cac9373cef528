"""A pytest plugin that runs the ```pycon blocks of each Markdown page as one doctest."""

import contextlib
import doctest
import os
import re
import tempfile
import textwrap

import pytest

BLOCK = re.compile(r"^ *```pycon\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
BLANK_IN_OUTPUT = re.compile(r"^\n(?=\n* *(?!>>>)\S)", re.MULTILINE)

os.environ.setdefault("MPLBACKEND", "Agg")


def examples_of(page):
    """The page's examples, on their own line numbers. Their output may hold blank lines."""
    text = ""
    for block in BLOCK.finditer(page):
        text += "\n" * (page.count("\n", 0, block.start(1)) - text.count("\n"))
        text += BLANK_IN_OUTPUT.sub("<BLANKLINE>\n", textwrap.dedent(block[1]))
    return text


def pytest_collect_file(file_path, parent):
    return Page.from_parent(parent, path=file_path) if file_path.suffix == ".md" else None


class Page(pytest.File):
    def collect(self):
        if BLOCK.search(self.path.read_text(encoding="utf-8")):
            yield Examples.from_parent(self, name="examples")


class Examples(pytest.Item):
    def runtest(self):
        text = examples_of(self.path.read_text(encoding="utf-8"))
        names = {"__name__": "__main__"}
        test = doctest.DocTestParser().get_doctest(text, names, self.path.name, str(self.path), 0)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
        failures = []
        # Examples may write files.
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            runner.run(test, out=failures.append)
        if failures:
            pytest.fail("".join(failures), pytrace=False)

    def reportinfo(self):
        return self.path, 0, f"examples in {self.path.name}"
