"""A local mock of the Hugging Face hub's documented HTTP API."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "0000"


class Hub:
    def __init__(self):
        self.reset()
        server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        server.handle_error = lambda *_: None  # clients hang up on purpose
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def reset(self):
        self.repos = {}  # {repository: {file name: bytes}}
        self.gated = {}  # {repository: the access token that it requires}
        self.revisions = {}  # {repository: {earlier commit: {file name: bytes}}}
        self.downloads = []  # (file, first byte)
        self.header_reads = []  # names of files whose GGUF header alone was requested
        self.limited = {}  # if set, every request gets status 429 with these headers
        self.cut_at = None  # no file is served past this byte
        self.corrupt = False
        self.pause = 0.0  # seconds to sleep after each 4 kB


class _Handler(BaseHTTPRequestHandler):
    hub: Hub

    def log_message(self, *_):
        pass

    def _head(self, status, length, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def _json(self, value, status=200, **headers):
        body = json.dumps(value).encode()
        self._head(status, len(body), Content_Type="application/json", **headers)
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.hub, urlsplit(self.path)
        parts = unquote(url.path).strip("/").split("/")
        if hub.limited:
            return self._json({"error": "rate limit"}, 429, **hub.limited)
        if parts == ["api", "models"]:
            words = parse_qs(url.query)["search"][0].lower()
            return self._json([{"id": r, "downloads": 7} for r in hub.repos if words in r.lower()])
        repo = "/".join(parts[2:4] if parts[0] == "api" else parts[:2])
        if repo not in hub.repos:
            return self._json({"error": "not found"}, 401, X_Error_Code="RepoNotFound")
        revision = (parts[5:] or ["main"])[0] if parts[0] == "api" else parts[3]
        known = {COMMIT: hub.repos[repo], **hub.revisions.get(repo, {})}
        commit = next((c for c in known if c.startswith(revision.replace("main", COMMIT))), None)
        if commit is None:
            return self._json({"error": "no revision"}, 404, X_Error_Code="RevisionNotFound")
        if parts[0] == "api":
            files = [{"rfilename": n, "size": len(data)} for n, data in known[commit].items()]
            return self._json({"id": repo, "sha": commit, "siblings": files})
        if repo in hub.gated and self.headers["Authorization"] != f"Bearer {hub.gated[repo]}":
            return self._json({"error": "gated"}, 401, X_Error_Code="GatedRepo")
        name = "/".join(parts[4:])
        if name not in known[commit]:
            return self._json({"error": "no file"}, 404, X_Error_Code="EntryNotFound")
        return self._file(name, known[commit][name], commit)

    do_HEAD = do_GET

    def _file(self, name, data, commit):
        first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
        if last:
            self.hub.header_reads.append(name)
            self._head(206, len(part := data[int(first) : int(last) + 1]))
            self.wfile.write(part)
            return
        start, etag = int(first), f'"{hashlib.sha256(data).hexdigest()}"'
        self._head(206 if start else 200, len(data) - start, ETag=etag, X_Repo_Commit=commit)
        if self.command == "GET":
            self.hub.downloads.append((name, start))
            body = (data[::-1] if self.hub.corrupt else data)[start : self.hub.cut_at]
            for at in range(0, len(body), 4096):
                self.wfile.write(body[at : at + 4096])
                time.sleep(self.hub.pause)
