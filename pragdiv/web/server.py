"""What both pages share: their Flask app's headers, files and errors, and the server that runs it."""

import ipaddress
import logging
import signal
from pathlib import Path
from typing import Any

from pragdiv.errors import UserError

try:
    import flask
    import waitress
    from werkzeug.exceptions import HTTPException
except ImportError as error:
    raise UserError(f"This command needs {error.name}. Run `pip install 'pragdiv[web]'`.") from error

ASSETS = Path(__file__).with_name("assets")
REPORT_ASSETS = Path(__file__).parents[1] / "reporting" / "assets"
# Meters and boxes are placed by style attributes.
POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'"
)
CONNECTIONS = 900  # below the 1,024 open files that a process usually gets


def make_app(most_bytes: int) -> flask.Flask:
    app = flask.Flask("pragdiv.web", static_folder=None, template_folder=ASSETS)
    app.config["MAX_CONTENT_LENGTH"] = most_bytes
    files = {path.name: path for path in (*REPORT_ASSETS.iterdir(), *ASSETS.iterdir())}

    @app.get("/assets/<name>")
    def asset(name: str) -> flask.Response:
        is_served = name in files and name.endswith((".css", ".js"))
        return flask.send_file(files[name]) if is_served else flask.abort(404)

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = POLICY
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Referrer-Policy"] = "no-referrer"  # the address holds a participant's id
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(UserError)
    def mistake(error: UserError) -> tuple[dict[str, Any], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(HTTPException)
    def refusal(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": error.description}, error.code or 500

    return app


def posted() -> dict[str, Any]:
    """Return the request's JSON object. Its content type keeps other sites' forms from sending one."""
    try:
        content = flask.request.get_json()
    except RecursionError:
        content = None
    if not isinstance(content, dict):
        raise UserError("The request is not a JSON object. Reload the page.")
    return content


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_address(proxy: str, host: str) -> str:
    """Return the proxy's address as the server will see it, or refuse one that it could never see."""
    is_ipv6 = ":" in host
    localhost = "::1" if is_ipv6 else "127.0.0.1"
    try:
        address = ipaddress.ip_address(localhost if proxy.lower() == "localhost" else proxy.strip("[]"))
    except ValueError as error:
        raise UserError(f"--proxy {proxy} is not one IP address. Give one, such as {localhost}.") from error
    if address.is_unspecified:
        raise UserError(f"--proxy {proxy} is no machine's address. Give the proxy's, such as {localhost}.")
    if (address.version == 6) != is_ipv6 or (is_loopback(host) and not address.is_loopback):
        raise UserError(f"A proxy at {proxy} cannot reach {host}. Give an address that it can with --host.")
    return str(address)


def serve(app: flask.Flask, name: str, host: str, port: int, proxy: str | None = None) -> None:
    """Serve until Ctrl-C or SIGTERM. Only the `proxy` is believed about a visitor's address."""
    trust = {"trusted_proxy": proxy, "trusted_proxy_headers": "x-forwarded-for"} if proxy else {}
    try:
        server: Any = waitress.create_server(
            app,
            host="127.0.0.1" if host == "localhost" else host,
            port=port,
            threads=8,
            connection_limit=CONNECTIONS,
            asyncore_use_poll=True,
            channel_timeout=60,
            # Above the app's own limit, so that the usual excess gets the app's message.
            max_request_body_size=4 * app.config["MAX_CONTENT_LENGTH"],
            max_request_header_size=32_768,
            **trust,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot listen on {host}:{port} ({cause}). Try another --port or --host.") from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a queue is normal when many answer at once
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    place = f"[{host}]" if ":" in host else host
    print(f"{name}: http://{place}:{getattr(server, 'effective_port', port)}/", flush=True)
    print("Press Ctrl-C to stop.", flush=True)
    server.run()
