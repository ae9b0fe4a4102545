"""The page's server. It listens on loopback alone, and answers only to its own address."""

import json
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files

from ._picture import View, draw

_HOST = "127.0.0.1"
_LARGEST_REQUEST = 4096
_STATIC = {
    "/": ("index.html", "text/html"),
    "/plot.css": ("plot.css", "text/css"),
    "/plane.js": ("plane.js", "text/javascript"),
    "/fields.js": ("fields.js", "text/javascript"),
    "/controls.js": ("controls.js", "text/javascript"),
    "/presets.json": ("presets.json", "application/json"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class PlotServer(socketserver.ThreadingTCPServer):
    """Serves the plotter at `url` once `serve_forever` is called. Port 0 picks a free one."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, port: int = 0) -> None:
        super().__init__((_HOST, port), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://{_HOST}:{self.port}/"
        self.solving = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    server: PlotServer
    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not self._is_ours():
            return
        if path not in _STATIC:
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
            return
        name, kind = _STATIC[path]
        self._send(HTTPStatus.OK, kind, (files(__package__) / "static" / name).read_bytes())

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_ours():
            return
        if self.path != "/solve":
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        elif self.headers.get_content_type() != "application/json":
            # Another site's page cannot send this type without asking first, and is never let.
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "the request must be application/json")
        elif not (length.isdecimal() and len(length) < 10 and int(length) <= _LARGEST_REQUEST):
            cause = f"the request needs a Content-Length of at most {_LARGEST_REQUEST}"
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)
        else:
            self._solve(self.rfile.read(int(length)))

    def _solve(self, body: bytes) -> None:
        try:
            view = View.from_json(json.loads(body))
        except (ValueError, RecursionError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
            return
        with self.server.solving:
            picture = draw(view)
        self._send(HTTPStatus.OK, "application/json", json.dumps(picture, allow_nan=False).encode())

    def _is_ours(self) -> bool:
        """Refuse a name that merely resolves to loopback. Any port will do, as in a tunnel."""
        if self.headers.get("Host", "").partition(":")[0].lower() in (_HOST, "localhost"):
            return True
        self._refuse(HTTPStatus.FORBIDDEN, f"open this page as {self.server.url}")
        return False

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        self._send(status, "application/json", json.dumps({"error": cause}).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        content = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | content).items():
            self.send_header(name, value)
        try:
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True  # The page was closed or reloaded meanwhile.

    def log_message(self, format: str, *args: object) -> None:
        """Say nothing: a drag makes dozens of requests a second."""
