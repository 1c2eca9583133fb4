"""Serves the chat page and the API's reference, which the wheel's build compiled from `web/`."""

import gzip
from functools import cache
from pathlib import Path

from fastapi import FastAPI, Request, Response

STATIC = Path(__file__).parents[1] / "static"

# No inline code and no other host: this origin's storage holds the user's key. Images are limited
# to this host and to what a message itself carries.
_POLICY = "; ".join(
    [
        "default-src 'none'",
        "script-src 'self'",
        "style-src 'self'",
        "img-src 'self' data:",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
    ]
)
# The chat page builds every element through React, so it can also do without any parsing of
# strings as HTML. Swagger UI cannot.
_CHAT_POLICY = f"{_POLICY}; require-trusted-types-for 'script'; trusted-types 'none'"
_HEADERS = {"Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
# Not `mimetypes`: on Windows it reads the registry, where `.js` is often plain text.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

_NOT_BUILT = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>turnstream</title>
<h1>turnstream is running</h1>
<p>The API works: see <a href="./openapi.json">its OpenAPI document</a>. The chat page and the
browser for that document were not built when this copy was installed.</p>
<p>To get them, install Node.js 20.19 or newer and install turnstream again, bypassing the
installer's cache. In an editable checkout, run this and reload:</p>
<pre>cd web &amp;&amp; npm ci &amp;&amp; npm run build</pre>
</html>
"""


def add_page(app: FastAPI, static: Path = STATIC) -> None:
    """Serve the chat page at `/`, Swagger UI at `/docs`, and their files. None needs a login."""
    assets = static / "assets"

    # The routes are plain functions, so reading and compressing stay off the event loop.
    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    def page() -> Response:
        return _document(static / "index.html", _CHAT_POLICY)

    @app.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    def docs() -> Response:
        return _document(static / "docs.html", _POLICY)

    @app.api_route("/assets/{name}", methods=["GET", "HEAD"], include_in_schema=False)
    def asset(name: str, request: Request) -> Response:
        # The name is only compared with what is there; it never becomes part of a path.
        path = next((path for path in assets.glob("*") if path.name == name), None)
        if path is None or path.suffix not in _MEDIA_TYPES:
            return Response(status_code=404, headers={"Cache-Control": "no-store"})
        headers = {
            **_HEADERS,
            "Content-Security-Policy": _CHAT_POLICY,
            "Cache-Control": "public, max-age=31536000, immutable",
            "Vary": "Accept-Encoding",
        }
        if "gzip" in request.headers.get("accept-encoding", ""):
            body, headers["Content-Encoding"] = _compressed(path), "gzip"
        else:
            body = _plain(path)
        return Response(body, media_type=_MEDIA_TYPES[path.suffix], headers=headers)


def _document(path: Path, policy: str) -> Response:
    try:
        html = path.read_text(encoding="utf-8")
    except FileNotFoundError:
        html = _NOT_BUILT
    headers = {**_HEADERS, "Content-Security-Policy": policy, "Cache-Control": "no-cache"}
    return Response(html, media_type="text/html", headers=headers)


@cache
def _plain(path: Path) -> bytes:
    """One copy, however many clients are slow to read it.

    A file's name holds the hash of its content, so an entry cannot go stale.
    """
    return path.read_bytes()


@cache
def _compressed(path: Path) -> bytes:
    return gzip.compress(_plain(path))
