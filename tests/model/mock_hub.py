"""A Hugging Face hub on loopback. Like the real one, it redirects large files to a second host."""

import hashlib
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Request:
    host: str
    method: str
    name: str
    authorization: str | None
    range: str | None


class MockHub:
    def __init__(self, repository, files, tls=None):
        self.repository = repository
        self.files = files
        self.commit = "a" * 40
        self.requests = []
        self.token = None  # If set, the repository is gated.
        self.statuses = []  # The next requests fail with these.
        self.headers = {}  # These replace the hub's own.
        self.honours_ranges = True
        self.send = lambda body: body  # What the storage host really sends of a body.
        self.servers = []
        self.url = self._serve("hub", "127.0.0.1", tls)
        self.storage_url = self._serve("storage", "127.0.0.2", tls)

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self):
        return [r for r in self.requests if r.method == "GET" and r.host == "storage"]

    def _serve(self, host, address, tls):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hub._answer(host, self)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer((address, 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://{address}:{server.server_port}"

    def _answer(self, host, handler):
        repository, _, rest = handler.path[1:].partition("/resolve/")
        revision, name = (unquote(part) for part in rest.split("/", 1))
        asked = handler.headers
        request = Request(host, handler.command, name, asked["Authorization"], asked["Range"])
        self.requests.append(request)
        if host == "hub":
            status, headers, body = self._resolve(repository, revision, request, handler.path)
            headers |= self.headers
        else:
            status, headers, body = self._store(request)
        handler.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            if value is not None:
                handler.send_header(key, value)
        handler.end_headers()
        if request.method == "GET":
            handler.wfile.write(self.send(body) if host == "storage" else body)

    def _resolve(self, repository, revision, request, path):
        if self.statuses:
            return self.statuses.pop(0), {}, b"busy"
        if repository == "old/name":
            return 307, {"Location": path.replace(repository, self.repository)}, b""
        if repository != self.repository:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if self.token and request.authorization != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if revision not in ("main", "refs/pr/1", self.commit):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        headers = {"X-Repo-Commit": self.commit}
        if request.name not in self.files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        data = self.files[request.name]
        if not request.name.endswith(".safetensors"):
            git_id = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            return 200, headers | {"ETag": f'W/"{git_id}"'}, data
        headers["X-Linked-Etag"] = f'"{hashlib.sha256(data).hexdigest()}"'
        headers["X-Linked-Size"] = len(data)
        return 302, headers | {"Location": self.storage_url + path}, b"moved"

    def _store(self, request):
        data = self.files[request.name]
        if not (request.range and self.honours_ranges):
            return 200, {}, data
        first = int(request.range.removeprefix("bytes=").removesuffix("-"))
        return 206, {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}, data[first:]
