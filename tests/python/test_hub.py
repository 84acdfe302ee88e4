"""Downloads, from a stand-in for the hub on this machine."""

import hashlib
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from test_clip import save_open_clip

COMMIT = "c0ffee" * 6 + "c0de"


class Handler(BaseHTTPRequestHandler):
    """Serves owner/model as the hub does: weights redirect to storage, which is another server."""

    def do_HEAD(self):
        server = self.server
        server.requests.append((f"{self.command} {self.path}", self.headers.get("Authorization")))
        if server.faults and self.command == server.faults[0][0]:
            fault = server.faults.pop(0)[1]
            return (
                server.stalls.wait()
                if fault == "stall"
                else self.answer(fault, {"Content-Length": 0, "Retry-After": 0})
            )
        if self.path.startswith("/owner/renamed/"):
            return self.answer(307, {"Location": self.path.replace("renamed", "model"), "Content-Length": 0})
        path = server.folder / self.path.rsplit("/", 1)[1]
        if not self.path.startswith("/owner/model/") or not path.exists():
            absent = {"X-Error-Code": "EntryNotFound"} if server.explains else {}
            return self.answer(404 if self.path.startswith("/owner/model/") else 401, {"Content-Length": 0, **absent})
        body = path.read_bytes()
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if path.suffix == ".safetensors" and server.storage:
            location = server.storage.url + self.path
            return self.answer(302, {"X-Linked-Etag": etag, "X-Linked-Size": len(body), "Location": location})
        self.answer(200, {"ETag": etag, "Content-Length": len(body)})
        if self.command == "GET":
            self.wfile.write(body[: server.cut_at])

    do_GET = do_HEAD  # noqa: N815

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in {"X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny, misrank, tmp_path):
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    for server, storage in zip(servers, (servers[1], None), strict=True):
        server.folder, server.storage, server.requests, server.cut_at = tiny("dinov2"), storage, [], None
        server.explains = False  # whether a 404 says that the file is not in the repository
        server.faults, server.stalls = [], threading.Event()  # each fault is a method, and a status or "stall"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    inherited = {name: value for name, value in misrank.environment.items() if not name.startswith("HF_")}
    misrank.environment = inherited | {
        "HF_HOME": str(tmp_path / "home"),
        "NO_PROXY": "127.0.0.1",
        "HF_ENDPOINT": servers[0].url,
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_TOKEN": "secret",
    }
    yield servers[0]
    for server in servers:
        server.stalls.set()
        server.shutdown()
        server.server_close()


def test_a_download_is_cached_where_python_finds_it(misrank, hub, tiny, classes, tmp_path):
    misrank("attack", "--attack", "random", "--model", "owner/model", "--data", classes, "--out", "run")
    assert {token for _, token in hub.requests} == {"Bearer secret"}
    assert {token for _, token in hub.storage.requests} == {None}
    record = (tmp_path / "run/run.json").read_text()
    assert COMMIT in record
    assert "secret" not in record + misrank.notices

    found = huggingface_hub.hf_hub_download(
        "owner/model", "model.safetensors", cache_dir=tmp_path / "hub", local_files_only=True
    )
    with open(found, "rb") as file:
        assert file.read() == (tiny("dinov2") / "model.safetensors").read_bytes()
    hub.requests.clear()
    misrank("eval", "--model", "owner/model", "--data", classes)
    assert hub.requests == []


def test_a_cut_off_download_leaves_nothing_and_is_tried_again(misrank, hub, classes, tmp_path):
    hub.storage.cut_at = 1000
    misrank("eval", "--model", "owner/model", "--data", classes, status=3)
    assert len(list((tmp_path / "hub/models--owner--model/blobs").iterdir())) == 1  # config.json
    hub.storage.cut_at = None
    etag = hashlib.sha256((hub.folder / "model.safetensors").read_bytes()).hexdigest()
    killed = tmp_path / f"hub/models--owner--model/blobs/.{etag}.0.misrank-partial"
    killed.touch()
    misrank("eval", "--model", "owner/model", "--data", classes)
    assert not killed.exists()


@pytest.mark.parametrize("fault", [429, 500, 503, "stall"])
def test_a_passing_fault_is_tried_again(misrank, hub, classes, fault):
    hub.faults, hub.storage.faults = [("HEAD", 429), ("HEAD", 502)], [("GET", fault)]
    misrank("eval", "--model", "owner/renamed", "--data", classes, HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert hub.faults == hub.storage.faults == []
    assert {token for _, token in hub.storage.requests} == {None}


@pytest.mark.parametrize(("fault", "status"), [(401, 2), (403, 2), (429, 3), (500, 3)])
def test_a_lasting_fault_is_named_and_leaves_nothing(misrank, hub, classes, tmp_path, fault, status):
    hub.faults = [("HEAD", fault)] * 9
    misrank("eval", "--model", "owner/model", "--data", classes, status=status)
    assert f"status {fault}" in misrank.notices and "secret" not in misrank.notices
    assert not (tmp_path / "hub").exists()


def test_two_processes_download_each_shard_once(misrank, hub, tiny, classes):
    hub.folder = hub.storage.folder = tiny("vit")
    processes = [misrank.start("eval", "--model", "owner/model", "--data", classes) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]
    assert outputs[0] == outputs[1] != ""
    fetched = sorted(request.rsplit("/", 1)[1] for request, _ in hub.storage.requests)
    assert len(fetched) > 1 and fetched == sorted(path.name for path in tiny("vit").glob("*.safetensors"))


def test_we_read_what_python_downloaded(misrank, hub, classes, tmp_path):
    # huggingface_hub reads its variables when it is imported, so it runs in a process that has only the mock's.
    script = (
        "import huggingface_hub, sys\nfor name in sys.argv[1:]: huggingface_hub.hf_hub_download('owner/model', name)"
    )
    names = [path.name for path in hub.folder.iterdir()]
    subprocess.run([sys.executable, "-c", script, *names], env=misrank.environment, check=True)
    misrank("eval", "--model", "owner/model", "--data", classes, HF_HUB_OFFLINE="1")
    (tmp_path / "hub/models--owner--model/refs/main").write_text("../../../elsewhere")
    assert "does not name a commit" in misrank.refusal("eval", "--model", "owner/model", "--data", classes)


def test_a_passing_404_is_not_remembered(misrank, hub, tiny, classes, tmp_path):
    hub.folder = shutil.copytree(tiny("dinov2"), tmp_path / "partial", ignore=shutil.ignore_patterns("*.safetensors"))
    assert "has no model.safetensors" in misrank.refusal("eval", "--model", "owner/model", "--data", classes)
    hub.folder = tiny("dinov2")
    misrank("eval", "--model", "owner/model", "--data", classes)


def test_unknown_models(misrank, hub, classes, tmp_path):
    assert "the hub has no such model" in misrank.refusal("eval", "--model", "owner/other", "--data", classes)
    assert "not cached" in misrank.refusal("eval", "--model", "owner/model", "--data", classes, HF_HUB_OFFLINE="1")
    assert len(hub.requests) == 1
    assert not (tmp_path / "hub").exists()


def test_a_repository_needs_no_config_json(misrank, hub, captioned, tmp_path):
    (tmp_path / "served").mkdir()
    save_open_clip(tmp_path / "served", "vit", "hub")
    hub.folder = hub.storage.folder = tmp_path / "served"
    hub.explains = True
    command = ["eval", "--model", "owner/model", "--data", captioned]
    first = misrank.json(*command)
    hub.requests.clear()
    assert misrank.json(*command) == first
    assert hub.requests == []
