"""Downloads from a mock hub, with huggingface_hub as the judge of the cache's layout."""

import hashlib
import json
import os
import pty
import random
import shutil
import socket
import ssl
import subprocess
import threading
from pathlib import Path

import huggingface_hub
import pytest
from mock_hub import MockHub

NAME = "owner/tiny"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
DATA = random.Random(0).randbytes(2**20)
FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "chat_template.jinja": b"{{ messages }}",
    WEIGHTS: DATA,
}


@pytest.fixture
def hub():
    hub = MockHub(NAME, FILES | {"pytorch_model.bin": b"unwanted"})
    yield hub
    hub.close()


@pytest.fixture
def env(hub, tmp_path):
    return {"HOME": str(tmp_path), "HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": hub.url}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hf/hub"


def contents(found):
    folder = Path(found["folder"])
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def leave_partial(cache, data):
    blobs = cache / "models--owner--tiny/blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{hashlib.sha256(DATA).hexdigest()}.incomplete").write_bytes(data)


@pytest.mark.parametrize("revision", ["main", "refs/pr/1", "a" * 40])
def test_huggingface_hub_reads_our_cache(probe, env, cache, revision):
    found = probe("locate", NAME, revision, env=env)
    assert found["revision"] == "a" * 40
    assert contents(found) == FILES
    where = {"cache_dir": cache, "revision": revision}
    assert (
        huggingface_hub.snapshot_download(NAME, local_files_only=True, **where) == found["folder"]
    )
    absent = huggingface_hub.try_to_load_from_cache(NAME, "chat_template.json", **where)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    report = huggingface_hub.scan_cache_dir(cache)
    assert not report.warnings
    assert report.size_on_disk == sum(map(len, FILES.values()))


def test_a_config_comes_without_the_weights(probe, env, cache):
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "HF_HUB_OFFLINE" in probe.refusal("config", NAME, env=offline)
    assert probe("config", NAME, env=env) == probe("config", NAME, env=offline)
    assert huggingface_hub.scan_cache_dir(cache).size_on_disk == len(FILES["config.json"])
    assert contents(probe("locate", NAME, env=env)) == FILES


def test_we_read_its_cache(probe, hub, env, cache):
    for name in FILES:
        huggingface_hub.hf_hub_download(NAME, name, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert contents(probe("locate", NAME, env=env | {"HF_HUB_OFFLINE": "True"})) == FILES
    assert not hub.requests
    assert contents(probe("locate", NAME, env=env)) == FILES
    assert {r.method for r in hub.requests} == {"HEAD"}


def test_shards(probe, hub, env):
    shards = {"a b#1.safetensors": b"one", "sub/b.safetensors": b"two"}
    index = json.dumps({"weight_map": dict(zip("xy", shards, strict=True))}).encode()
    hub.files = {k: v for k, v in FILES.items() if k != WEIGHTS} | shards | {INDEX: index}
    found = probe("locate", NAME, env=env)
    assert contents(found) == hub.files
    (Path(found["folder"]) / "sub/b.safetensors").resolve().unlink()
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "lacks sub/b.safetensors" in probe.refusal("locate", NAME, env=offline)
    assert contents(probe("locate", NAME, env=env)) == hub.files


def test_renamed_repository(probe, env):
    assert contents(probe("locate", "old/name", env=env)) == FILES


def test_cached_commit_makes_no_request(probe, hub, env):
    found = probe("locate", NAME, env=env)
    hub.requests.clear()
    assert probe("locate", NAME, found["revision"], env=env) == found
    assert not hub.requests


def test_new_commit_reuses_blobs(probe, hub, env):
    probe("locate", NAME, env=env)
    hub.commit = "b" * 40
    assert probe("locate", NAME, env=env)["revision"] == hub.commit
    assert probe("locate", NAME, env=env | {"HF_HUB_OFFLINE": "1"})["revision"] == hub.commit
    assert len(hub.downloads()) == 1


def test_unfinished_commit_leaves_the_old_one(probe, hub, env):
    found = probe("locate", NAME, env=env)
    hub.commit, hub.files[WEIGHTS], hub.send = "b" * 40, b"new", lambda _: b"bad"
    assert "SHA-256" in probe.refusal("locate", NAME, env=env)
    assert probe("locate", NAME, env=env | {"HF_HUB_OFFLINE": "1"}) == found


def test_unwritable_cache_keeps_the_old_commit(probe, hub, env, cache):
    found = probe("locate", NAME, env=env)
    shutil.rmtree(cache / ".locks")
    (cache / ".locks").touch()  # Unlike a lack of permission, this stops root too.
    hub.commit = "b" * 40
    assert probe("locate", NAME, env=env) == found


def test_bare_404_is_not_remembered(probe, hub, env, cache):
    hub.headers = {"X-Error-Code": None}
    assert contents(probe("locate", NAME, env=env)) == FILES
    assert not list(cache.rglob(".no_exist"))


@pytest.mark.parametrize("silent", [False, True])
def test_unreachable_hub_falls_back(probe, env, silent):
    found = probe("locate", NAME, env=env)
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if silent:
            dead.listen()
        env["HF_ENDPOINT"] = f"http://127.0.0.1:{dead.getsockname()[1]}"
        assert probe("locate", NAME, env=env) == found


def test_busy_hub_is_retried_but_not_for_ever(probe, hub, env):
    hub.statuses = [503] * 5 + [429]
    assert "HTTP status 503" in probe.refusal("locate", NAME, env=env)
    assert contents(probe("locate", NAME, env=env)) == FILES


def test_dropped_connections_resume(probe, hub, env):
    hub.send = lambda body: body[:150_000]
    assert contents(probe("locate", NAME, env=env)) == FILES
    resumed = [f"bytes={first}-" for first in range(150_000, len(DATA), 150_000)]
    assert [r.range for r in hub.downloads()] == [None, *resumed]


@pytest.mark.parametrize(
    ("partial", "honours_ranges", "ranges"),
    [
        (DATA[:999], True, ["bytes=999-"]),
        (DATA[:999], False, ["bytes=999-"]),
        (DATA, True, []),
        (b"x" * 999, True, ["bytes=999-", None]),
        (DATA + b"x", True, [None]),
    ],
    ids=["good", "range ignored", "whole", "damaged", "too long"],
)
def test_partial_file(probe, hub, env, cache, partial, honours_ranges, ranges):
    leave_partial(cache, partial)
    hub.honours_ranges = honours_ranges
    assert contents(probe("locate", NAME, env=env)) == FILES
    assert [r.range for r in hub.downloads()] == ranges
    assert not list(cache.rglob("*.incomplete"))


def test_damaged_download_is_not_kept(probe, hub, env, cache):
    hub.send = lambda body: body[::-1]
    assert "arrived damaged" in probe.refusal("locate", NAME, env=env)
    assert not list(cache.rglob(f"blobs/{hashlib.sha256(DATA).hexdigest()}*"))


def test_two_processes_download_once(probe, hub, env):
    sending, release = threading.Event(), threading.Event()

    def hold(body):
        sending.set()
        release.wait(60)
        return body

    hub.send = hold
    first = probe.start("locate", NAME, env=env)
    assert sending.wait(60)
    second = probe.start("locate", NAME, env=env)
    assert "waiting for another process" in second.stdout.readline()
    release.set()
    for process in (first, second):
        assert contents(json.loads(process.communicate()[0])) == FILES
    assert len(hub.downloads()) == 1


@pytest.mark.parametrize("source", ["variable", "file"])
def test_token_goes_only_to_the_hub(probe, hub, env, tmp_path, source):
    hub.token = "hf_right"
    assert "is gated" in probe.refusal("locate", NAME, env=env)
    for bad in ("hf_wrong", "hf_wrong\r\nX: y"):
        assert "hf_wrong" not in probe.refusal("locate", NAME, env=env | {"HF_TOKEN": bad})
    if source == "file":
        (tmp_path / "hf").mkdir()
        (tmp_path / "hf/token").write_text("hf_right\n")
    else:
        env["HF_TOKEN"] = "hf_right"
    done = probe.run("locate", NAME, env=env)
    assert done.returncode == 0
    assert "hf_right" not in done.stdout + done.stderr
    assert [r.authorization for r in hub.downloads()] == [None]


@pytest.mark.parametrize(
    ("variable", "below"),
    [
        ("HOME", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HF_HUB_CACHE", "."),
    ],
)
def test_cache_location(probe, hub, tmp_path, variable, below):
    env = {"HF_ENDPOINT": hub.url + "/", "HOME": str(tmp_path), variable: str(tmp_path / "here")}
    assert Path(probe("locate", NAME, env=env)["folder"]).parents[2] == tmp_path / "here" / below


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["owner/other"], "missing or private"),
        ([NAME, "v9"], 'no branch, tag or commit "v9"'),
        ([NAME, "../../x"], "is not a revision"),
        *(([path], "no such folder") for path in ["./a", "../a", "/a/b", "a/b/c", "a", "hf/a", ""]),
    ],
)
def test_bad_name(probe, hub, env, tmp_path, words, message):
    (tmp_path / "hf").mkdir()
    assert message in probe.refusal("locate", *words, env=env, cwd=tmp_path)
    assert message != "no such folder" or not hub.requests


def test_folder_is_used_as_it_is(probe, env, tmp_path):
    (tmp_path / NAME).mkdir(parents=True)
    assert probe("locate", NAME, "v1", env=env, cwd=tmp_path) == {"folder": NAME, "revision": ""}


@pytest.mark.parametrize(
    ("files", "headers", "message"),
    [
        ({"config.json": b'{"model_type": "gpt2"}'}, {}, "unsupported architecture"),
        ({"config.json": None}, {}, "no config.json"),
        ({"tokenizer.json": None}, {}, "no tokenizer.json"),
        ({WEIGHTS: None}, {}, ".bin and GGUF files are not supported"),
        ({WEIGHTS: None, INDEX: b'{"weight_map": {"a": "../a.safetensors"}}'}, {}, "inside"),
        ({}, {"ETag": '"../../../../escaped"'}, "does not answer like"),
        ({}, {"X-Repo-Commit": "../../../../escaped"}, "does not answer like"),
        ({}, {"X-Repo-Commit": None}, "does not answer like"),
        ({}, {"X-Linked-Size": 5}, "not asked for"),
        ({}, {"X-Linked-Size": 2**62}, "make room"),
    ],
)
def test_refused_before_weights_move(probe, hub, env, tmp_path, files, headers, message):
    hub.files = {name: data for name, data in (hub.files | files).items() if data}
    hub.headers = headers
    assert message in probe.refusal("locate", NAME, env=env)
    assert not hub.downloads()
    assert not list(tmp_path.rglob("escaped*"))


def test_unusable_cache(probe, env, tmp_path):
    (tmp_path / "hf").touch()
    assert "set HF_HOME to a writable folder" in probe.refusal("locate", NAME, env=env)


def test_certificates(probe, env, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext"
    names = "subjectAltName=IP:127.0.0.1,IP:127.0.0.2"
    subprocess.run([*request.split(), names, "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hub = MockHub(NAME, FILES, tls)
    env["HF_ENDPOINT"] = hub.url
    assert "set SSL_CERT_FILE" in probe.refusal("locate", NAME, env=env)
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        trusting = env | {variable: str(certificate), "HF_HOME": str(tmp_path / variable)}
        assert contents(probe("locate", NAME, env=trusting)) == FILES
    hub.close()


def test_progress_is_a_bar_only_on_a_terminal(probe, env, tmp_path):
    plain = probe.run("locate", NAME, env=env).stderr
    assert plain.splitlines()[-1].startswith(f"{WEIGHTS}: 100% of 1.0 MiB")
    assert "[" not in plain
    reader, terminal = pty.openpty()
    probe("locate", NAME, env=env | {"HF_HOME": str(tmp_path / "other")}, stderr=terminal)
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(reader, 4096)
    assert f"\r{WEIGHTS} [{'=' * 20}] 100%" in shown.decode()
    os.close(reader)
    os.close(terminal)
