import runpy
from pathlib import Path

LECTURE = Path(__file__).parents[1] / "examples" / "lecture.py"


def test_the_lecture_prints_the_rest_when_dbp_is_absent(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GLMKIT_DATA", str(tmp_path))
    runpy.run_path(str(LECTURE))
    text = capsys.readouterr().out
    assert "Blood pressure: left out" in text
    assert "dbp.txt" in text
    assert text.count("Call:") == 9
    assert "quasipoisson family taken to be 10.72805" in text
