"""A local mock of the W&B service, with as much of it as the real client needs."""

import gzip
import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

ENTITY, KEY = "team", "0" * 40
HISTORY = "wandb-history.jsonl"


@dataclass
class StoredRun:
    about: dict = field(default_factory=dict)
    streams: dict = field(default_factory=lambda: defaultdict(dict))  # lines by their offset
    state: str = "running"

    @property
    def config(self):
        return {k: v["value"] for k, v in json.loads(self.about["config"]).items()}

    @property
    def history(self):
        return [json.loads(line) for _, line in sorted(self.streams[HISTORY].items())]

    @property
    def summary(self):
        return json.loads(self.streams["wandb-summary.json"].get(0, "{}"))


class Service(ThreadingHTTPServer):
    """The mock server. `fault` is None, an HTTP status for every response, or "silence"."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.runs, self.files, self.artifacts = {}, {}, []
        self.fault, self.closing = None, threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Ignore errors, since a client may hang up at any time."""

    def answer(self, operation, given):
        project = {
            "name": given.get("project") or given.get("projectName"),
            "entity": {"name": ENTITY},
        }
        if operation == "Viewer" or operation == "GetViewer":
            teams = {"edges": []}
            return {
                "viewer": {
                    "id": "1",
                    "entity": ENTITY,
                    "username": ENTITY,
                    "flags": "{}",
                    "teams": teams,
                }
            }
        if operation == "UpsertBucket":
            run = self.runs.setdefault(given.get("name") or given["id"], StoredRun())
            run.about |= {k: v for k, v in given.items() if v is not None}
            project["name"] = run.about["project"]
            bucket = {"id": run.about["name"], "name": run.about["name"], "project": project}
            return {
                "upsertBucket": {"bucket": bucket | {"displayName": run.about.get("displayName")}}
            }
        if operation == "RunResumeStatus":
            return {"model": project | {"bucket": self._resumed(given["name"])}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": self._place(name)} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if operation == "CreateArtifact":
            self.artifacts.append(given["input"] | {"state": "PENDING"})
            artifact = {
                "id": str(len(self.artifacts) - 1),
                "state": "PENDING",
                "artifactSequence": {"latestArtifact": None},
            }
            return {"createArtifact": {"artifact": artifact}}
        if operation == "CreateArtifactManifest":
            file = {"id": "m", "uploadUrl": self._place("manifest"), "uploadHeaders": []}
            return {"createArtifactManifest": {"artifactManifest": {"id": "m", "file": file}}}
        if operation == "CreateArtifactFiles":
            nodes = [
                {
                    "uploadUrl": self._place(f"artifact/{f['name']}"),
                    "uploadHeaders": [],
                    "artifact": {"id": "a"},
                }
                for f in given["input"]["artifactFiles"]
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": n} for n in nodes]}}}
        if operation == "CommitArtifact":
            self.artifacts[int(given["artifactID"])]["state"] = "COMMITTED"
            return {"commitArtifact": {"artifact": {"id": "a", "digest": "d"}}}
        return {"project": None, "serverInfo": {"features": []}}

    def stream(self, name, sent):
        run = self.runs[name]
        for file, part in sent.get("files", {}).items():
            run.streams[file] |= dict(enumerate(part["content"], part["offset"]))
        if sent.get("preempting"):
            run.state = "preempting"
        if sent.get("complete"):
            failure = "preempted" if run.state == "preempting" else "failed"
            run.state = failure if sent["exitcode"] else "finished"

    def _place(self, name):
        return f"{self.url}/store/{quote(name)}"

    def _resumed(self, name):
        if not (run := self.runs.get(name)):
            return None
        lines = [line for _, line in sorted(run.streams[HISTORY].items())]
        return {
            "id": name,
            "name": name,
            "config": run.about.get("config", "{}"),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(run.summary),
            "historyTail": json.dumps(lines[-1:]),
            "historyLineCount": len(lines),
            "eventsTail": "[]",
            "eventsLineCount": 0,
            "logLineCount": 0,
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, service, answer = self._body(), self.server, {}
        if service.fault == "silence":
            service.closing.wait()
            return
        if service.fault:
            self.send_error(service.fault)
            return
        if self.command == "PUT":
            service.files[unquote(self.path.removeprefix("/store/"))] = body
        elif self.path.endswith("/file_stream"):
            service.stream(self.path.split("/")[-2], json.loads(body))
        elif self.path.endswith("/graphql"):
            asked = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s*(\w*)", asked["query"])[1]
            answer = {"data": service.answer(operation, asked.get("variables") or {})}
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *_):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
