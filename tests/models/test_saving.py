import json
import os

import numpy as np
import pytest
from kinds import KINDS, fit_of
from made import DATA, FIXTURES
from numpy.testing import assert_allclose
from simulated import FAMILIES, label, simulate

from glmkit import GlmkitError, Link, from_coefficients, glm, lm, load, poisson


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("family", FAMILIES, ids=label)
def test_every_family_is_restored(family, path):
    glm("y ~ x + g", simulate(family, 1), family=family, weights="w").save(path)
    assert load(path).family == family


THEN = {
    f"{folder.name}/{kind}": answers
    for folder in sorted(FIXTURES.glob("saved-*"))
    for kind, answers in json.loads((folder / "answers.json").read_text("utf-8")).items()
}


@pytest.mark.parametrize("kind", THEN)
def test_files_of_every_version_open(kind):
    """These files were written once, by fixtures/make_saved.py, and are never written again."""
    loaded, then = load(FIXTURES / f"{kind}.json"), THEN[kind]
    name = kind.partition("/")[2]
    rows = KINDS[name].data if name in KINDS else DATA
    predicted = loaded.predict(rows.iloc[:9], then.get("type", "response"))
    assert_allclose(predicted, np.array(then["predictions"], float), rtol=1e-12)
    if then["se"] is not None:
        assert_allclose(loaded.se, np.array(then["se"], float), rtol=1e-12)
    table, _, notes = str(loaded if name == "published" else loaded.summary()).partition("Note:")
    table_then, _, notes_then = then["text"].partition("Note:")
    assert (
        table == table_then and notes.split() == notes_then.split()
    )  # version 1's are not wrapped


def test_a_file_holds_no_rows(path):
    data = DATA.assign(name=[f"patient{i}" for i in range(80)]).set_index("name", drop=False)
    for rows in (data, data.iloc[:5]):
        fit = lm("y ~ x", rows, weights=rows.t, subset=rows.z > 0)
        fit.summary(cluster="name")
        fit.save(path)
        text = path.read_text()
        assert "patient" not in text
        assert not [value for value in (*rows.y, *rows.x, *rows.t) if f" {value}," in text]
    assert len(text) < 2500


def test_code_is_given_again(path):
    own = Link("root", np.sqrt, np.square, lambda eta: 2 * eta, (0, np.inf))
    fit = glm("count ~ f(z)", DATA, family=poisson(own), functions={"f": np.log})
    fit.save(path)
    for given, message in (
        ({}, "own function f"),
        ({"functions": {"f": np.log}}, "own link 'root'"),
    ):
        with pytest.raises(GlmkitError, match=message):
            load(path, **given)
    assert load(path, functions={"f": np.log}, link=own).predict(DATA).equals(fit.predict(DATA))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "not a model"),
        (lambda text: text.replace("0.25", "0.35"), "damaged"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "Upgrade glmkit"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(spoil, message, path):
    from_coefficients("~ 0 + x", {"x": 0.25}).save(path)
    path.write_text(spoil(path.read_text()))
    with pytest.raises(GlmkitError, match=message):
        load(path)


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("earlier")
    path.chmod(0o600)
    mode = path.stat().st_mode  # Windows keeps only the read-only bit
    with monkeypatch.context() as patch, pytest.raises(GlmkitError, match="No space"):
        patch.setattr(os, "fsync", full)
        fit_of("lm").save(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]
    fit_of("lm").save(path)
    assert path.stat().st_mode == mode
