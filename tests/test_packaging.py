"""What the wheel and the source distribution hold, and that the wheel works on its own."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest

import glmkit

build = pytest.importorskip("hatchling.build")

ROOT = Path(__file__).parents[1]
NAME = f"glmkit-{glmkit.__version__}"

PROGRAM = """
import doctest, sys
import glmkit
from glmkit.sklearn import GlmRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

print(glmkit.__file__)
with open(sys.argv[1], encoding="utf-8") as readme:
    example = readme.read().split("```pycon")[1].split("```")[0].replace("\\n\\n", "\\n")
test = doctest.DocTestParser().get_doctest(example, {}, "README", None, 0)
flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
print(doctest.DocTestRunner(optionflags=flags).run(test).failed)
sleep = glmkit.datasets.load("sleepstudy")
print(glmkit.lmer("Reaction ~ Days + (Days | Subject)", sleep).coef["Days"].round(3))
pipeline = make_pipeline(StandardScaler(), GlmRegressor()).fit(sleep[["Days"]], sleep["Reaction"])
print(pipeline.predict(sleep[["Days"]])[0].round(3))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The unpacked source distribution, and the unpacked wheel that was built from it."""
    folder = tmp_path_factory.mktemp("dist")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        with tarfile.open(folder / build.build_sdist(str(folder))) as archive:
            archive.extractall(folder, filter="data")
        patch.chdir(folder / NAME)
        with ZipFile(folder / build.build_wheel(str(folder))) as archive:
            archive.extractall(folder / "wheel")
    return folder / NAME, folder / "wheel"


def test_the_wheel_states_its_version_licence_and_types(built):
    about = built[1] / f"{NAME}.dist-info"
    metadata = (about / "METADATA").read_text(encoding="utf-8").splitlines()
    assert f"Version: {glmkit.__version__}" in metadata
    assert "License-Expression: BSD-3-Clause AND GPL-2.0-only AND GPL-3.0-only" in metadata
    assert "Provides-Extra: sklearn" in metadata
    assert "the glmkit developers" in (about / "licenses/LICENSE").read_text(encoding="utf-8")
    assert (built[1] / "glmkit/py.typed").exists()
    assert f"\n## {glmkit.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_the_wheel_has_each_data_sets_notice(built):
    folder = built[1] / "glmkit/_datasets"
    notices = (folder / "README.md").read_text(encoding="utf-8")
    shipped = {path.stem for path in folder.glob("*.csv")}
    assert shipped == set(glmkit.datasets.NAMES) - {"dbp"}
    for name in shipped:
        (row,) = [line for line in notices.splitlines() if line.startswith(f"| `{name}` |")]
        assert "GPL" in row and f"\n## {name}\n" in notices
    assert (folder / "GPL-2.txt").exists() and (folder / "GPL-3.txt").exists()


def test_the_source_distribution_has_all_that_the_tests_read(built):
    def files(root, folder):
        found = (path.relative_to(root) for path in (root / folder).rglob("*") if path.is_file())
        return {p for p in found if not any(part.startswith((".", "__py")) for part in p.parts)}

    for folder in ["tests", "docs", "datasets", "examples", "notebooks"]:
        assert files(built[0], folder) == files(ROOT, folder)


def test_the_wheel_works_outside_the_checkout(built, tmp_path):
    pytest.importorskip("sklearn")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, ROOT / "README.md"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(built[1])},
        capture_output=True,
        text=True,
    )
    expected = [str(built[1] / "glmkit/__init__.py"), "0", "10.467", "251.405"]
    assert done.stdout.splitlines() == expected, done.stderr
