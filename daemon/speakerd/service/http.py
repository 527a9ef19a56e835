"""The HTTP listener: its paths, and who is let in on each."""

import base64
import hmac
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from speakerd.ingest.addresses import Address, listening_socket
from speakerd.ingest.websocket import twilio
from speakerd.ingest.websocket.asterisk import Asterisk
from speakerd.ingest.websocket.dialect import Dialect
from speakerd.ingest.websocket.freeswitch import FreeSwitch
from speakerd.ingest.websocket.listener import converse
from speakerd.service.console import Console
from speakerd.service.control import Control
from speakerd.service.current import SWITCH_TOKEN_FILE, Current
from speakerd.service.settings import LARGEST_MESSAGE
from speakerd_client.discovery import CONSOLE_TOKEN_FILE

log = structlog.get_logger()
BACKLOG = 1024
LARGEST_BODY = LARGEST_MESSAGE * 3 // 2  # bytes come in base64
STALLED_S = 15.0
Check = Callable[[Current, web.Request], str | None]  # why the request is refused
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def _brings(request: web.Request, token: str) -> bool:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    given = (credentials or request.query.get("token", "")).encode(errors="replace")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(given).partition(b":")[2]
    return hmac.compare_digest(given, token.encode())


def _foreign(request: web.Request, part: str) -> str | None:
    """Browsers name the page that asks. So do some switches, with the daemon's host but not always its port."""
    with suppress(ValueError):
        own, origin = urlsplit(f"//{request.host}"), request.headers.get("Origin")
        if origin is None or getattr(urlsplit(origin if "//" in origin else f"//{origin}"), part) == getattr(own, part):
            return None
    return "pages from other origins are refused"


def _as_switch(current: Current, request: web.Request) -> str | None:
    if current.settings.allow and not current.allowed.admits(request.remote or "::"):
        return "the sender is not among those allowed"
    wrong = None if _brings(request, current.switch_token) else f"this needs the token in {SWITCH_TOKEN_FILE}"
    return _foreign(request, "hostname") or wrong


def _as_twilio(current: Current, request: web.Request) -> str | None:
    url, auth_token = current.settings.twilio_url, current.settings.twilio_auth_token
    if not auth_token or not url:
        return "Twilio needs the daemon to be started with --twilio-url and an auth token"
    signed = twilio.signed(request.headers.get(twilio.SIGNATURE_HEADER, ""), url, auth_token)
    return None if signed else "the signature is not Twilio's for --twilio-url"


def _as_console(current: Current, request: web.Request) -> str | None:
    wrong = None if _brings(request, current.console_token) else f"this needs the token in {CONSOLE_TOKEN_FILE}"
    return _foreign(request, "netloc") or wrong


def _as_monitor(current: Current, request: web.Request) -> str | None:
    return _foreign(request, "netloc") if _brings(request, current.switch_token) else _as_console(current, request)


def _routes(control: Control, console: Console) -> list[web.RouteDef]:
    def guarded(check: Check, handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            if cause := check(control.current, request):
                log.warning("a request was refused", path=request.path, sender=request.remote, cause=cause)
                raise web.HTTPForbidden(text=f"{cause}\n")
            return await handler(request)

        return handle

    async def call(dialect: type[Dialect], request: web.Request) -> web.StreamResponse:
        return await converse(request, dialect(control.calls.open, request.query))

    async def health(strict: bool, _request: web.Request) -> web.Response:
        fault = "scoring has stalled" if control.hub.stalled_s() > STALLED_S else None
        fault = fault or ("new calls are being refused" if strict and control.hub.refusal() else None)
        return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")

    async def metrics(_request: web.Request) -> web.Response:
        body = generate_latest(control.reporter.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    return [
        web.get("/twilio{slash:/?}", guarded(_as_twilio, partial(call, twilio.Twilio))),
        web.get("/freeswitch", guarded(_as_switch, partial(call, FreeSwitch))),
        web.get("/asterisk", guarded(_as_switch, partial(call, Asterisk))),
        web.get("/healthz", partial(health, False)),
        web.get("/readyz", partial(health, True)),
        web.get("/metrics", guarded(_as_monitor, metrics)),
        web.post("/api/control", guarded(_as_console, console.control)),
        web.get("/api/events", guarded(_as_console, console.events)),
        web.get("/api/audio", guarded(_as_console, console.audio)),
        web.get("/{file:[a-z.]*}", console.page),
    ]


async def listen_http(control: Control, stack: AsyncExitStack) -> str:
    """Return the address."""
    current, app = control.current, web.Application(client_max_size=LARGEST_BODY)
    assert current.settings.http
    app.add_routes(_routes(control, stack.enter_context(Console(control))))
    # An access log would hold tokens, and so would the traceback of a malformed request.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)

    def latest_certificate(connection: ssl.SSLObject, *_: object) -> None:
        connection.context = current.tls or connection.context

    if tls := current.tls:
        tls.sni_callback = latest_certificate
    listener = listening_socket(Address.parse(current.settings.http), socket.SOCK_STREAM)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
    return str(Address(*listener.getsockname()[:2]))
