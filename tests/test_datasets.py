import hashlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pooch
import pytest

from glmkit import datasets
from glmkit.errors import DataError

MADE_UP_DBP = b"Subject TRT DBP1 DBP2 DBP3 DBP4 DBP5 Age Sex\n1 A 90 89 88 87 86 50 F\n"


@pytest.mark.parametrize(
    ("name", "shape", "column", "total"),
    [
        ("apistrat", (200, 8), "api00", 130564),
        ("infert", (248, 7), "case", 83),
        ("respiratory", (444, 8), "outcome", 248),
        ("sleepstudy", (180, 3), "Days", 810),
        ("betablocker", (44, 4), "Deaths", 1811),
        ("bioChemists", (915, 6), "art", 1549),
        ("birthwt", (189, 10), "low", 59),
        ("Insurance", (64, 5), "Claims", 3151),
        ("POLYPS", (20, 3), "number", 481),
    ],
)
def test_shipped_data_is_whole_and_documented(name, shape, column, total):
    frame = datasets.load(name)
    assert (frame.shape, frame[column].sum()) == (shape, total)
    assert frame.notna().all(axis=None)
    readme = (Path(__file__).parents[1] / "datasets/README.md").read_text(encoding="utf-8")
    assert all(f"| `{heading}` |" in readme for heading in [name.lower(), *frame])


def test_factors_keep_rs_levels():
    insurance = datasets.load("insurance")
    assert list(insurance["Age"].cat.categories) == ["<25", "25-29", "30-35", ">35"]
    assert insurance["Group"].cat.ordered and not insurance["District"].cat.ordered
    assert list(datasets.load("biochemists")["mar"].cat.categories) == ["Single", "Married"]


@pytest.mark.parametrize("name", ["polyp", "../datasets/polyps", None])
def test_an_unknown_name_lists_the_choices(name):
    with pytest.raises(DataError, match="betablocker, biochemists"):
        datasets.load(name)


@pytest.mark.skipif(not os.environ.get("GLMKIT_DATA"), reason="needs dbp.txt in GLMKIT_DATA")
def test_the_real_dbp_has_the_stated_checksum():
    path = Path(os.environ["GLMKIT_DATA"]) / "dbp.txt"
    assert hashlib.sha256(path.read_bytes()).hexdigest() == datasets.DBP_SHA256
    assert datasets.load("dbp").shape == (40, 9)


def test_dbp_is_read_from_the_named_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GLMKIT_DATA", str(tmp_path))
    (tmp_path / "dbp.txt").write_bytes(b"\xef\xbb\xbf" + MADE_UP_DBP.replace(b"\n", b"\r\n"))
    assert datasets.load("dbp").iloc[0].tolist() == [1, "A", 90, 89, 88, 87, 86, 50, "F"]


@pytest.mark.parametrize("content", [None, b"", b"<html>\n<p>Not found</p>", b"\xff\xfe\x00"])
def test_a_missing_or_wrong_dbp_file_says_what_to_do(content, tmp_path, monkeypatch):
    monkeypatch.setenv("GLMKIT_DATA", str(tmp_path))
    if content is not None:
        (tmp_path / "dbp.txt").write_bytes(content)
    with pytest.raises(DataError) as caught:
        datasets.load("dbp")
    assert f"{datasets.DBP_URL} and save it as {tmp_path / 'dbp.txt'}" in str(caught.value)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("GLMKIT_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path)
    monkeypatch.setattr(datasets, "DBP_SHA256", hashlib.sha256(MADE_UP_DBP).hexdigest())
    return tmp_path


@pytest.fixture
def requests_served(cache, monkeypatch):
    """Serve the made-up file on the loopback interface, and list the paths requested."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(MADE_UP_DBP)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(datasets, "DBP_URL", f"http://127.0.0.1:{server.server_port}/dbp.txt")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield paths
        server.shutdown()


def test_dbp_is_downloaded_once(requests_served):
    assert datasets.load("dbp").equals(datasets.load("dbp"))
    assert requests_served == ["/dbp.txt"]


def test_a_changed_download_is_refused_and_not_kept(requests_served, cache, monkeypatch):
    monkeypatch.setattr(datasets, "DBP_SHA256", "0" * 64)
    with pytest.raises(DataError, match="wrong checksum"):
        datasets.load("dbp")
    assert list(cache.iterdir()) == []


def test_offline_the_error_gives_a_fix_that_works(cache, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setattr(datasets, "DBP_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
        with pytest.raises(DataError, match="GLMKIT_DATA") as caught:
            datasets.load("dbp")
        assert f"{datasets.DBP_URL} and save it as {cache / 'dbp.txt'}" in str(caught.value)
        (cache / "dbp.txt").write_bytes(MADE_UP_DBP)
        assert len(datasets.load("dbp")) == 1
