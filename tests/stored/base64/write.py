"""Writes 0.2.0.zip, a repository whose inputs hold pictures as base64.

Its system and its judge were on loopback. Both were sent the pictures as text. The server is gone, so tests only plan.

With release 0.2.0 installed: python -m tests.stored.base64.write
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.stored.archive import archived

SUITE = """decision: Good enough?
cases: {file: cases.jsonl}
graders:
  judged: {kind: judge, base_url: 'URL', model: judge, prompt: '{{ input }} {{ output }}'}
"""
SYSTEMS = "s: {kind: openai, base_url: 'URL', model: m, prompt: 'Describe {{ input }}'}"
INPUTS = ["no picture", "data:image/png;base64,AAAA", {"picture": "data:image/png;base64,BBBB"}]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = '{"reason": "fine", "score": 1}' if request["model"] == "judge" else "A square."
        choice = {"message": {"content": text}, "finish_reason": "stop"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"model": "served", "choices": [choice]}).encode())


def write(root, folder, url):
    (folder / "suite.yaml").write_text(SUITE.replace("URL", url))
    (folder / "systems.yaml").write_text(SYSTEMS.replace("URL", url))
    rows = (json.dumps({"id": f"c{n}", "input": given}) + "\n" for n, given in enumerate(INPUTS))
    (folder / "cases.jsonl").write_text("".join(rows))
    for arguments in (["freeze", "qa", "--reason", "first", "--by", "author"], ["run", "qa", "--system", "s"]):
        subprocess.run([sys.executable, "-m", "eval_pipeline", *arguments], cwd=root, check=True)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with archived(__file__) as (root, folder):
        write(root, folder, f"http://127.0.0.1:{server.server_port}/v1")
