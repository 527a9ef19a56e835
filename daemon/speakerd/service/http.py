"""The HTTP listener: a WebSocket path for each switch. Every path needs a token or a signature."""

import base64
import hmac
import os
import secrets
import socket
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web

from speakerd.errors import InputError
from speakerd.ingest.addresses import Address, Allowed, listening_socket
from speakerd.ingest.legs import OpenLeg
from speakerd.ingest.websocket import twilio
from speakerd.ingest.websocket.asterisk import Asterisk
from speakerd.ingest.websocket.dialect import Dialect
from speakerd.ingest.websocket.freeswitch import FreeSwitch
from speakerd.ingest.websocket.listener import converse
from speakerd.service.settings import Settings

log = structlog.get_logger()
TOKEN_FILE = "http.token"
SHORTEST_TOKEN = 16
BACKLOG = 1024
Check = Callable[[web.Request], str | None]  # why the request is refused


def _token(data_dir: Path) -> str:
    path = data_dir / TOKEN_FILE
    with suppress(FileExistsError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"{secrets.token_hex(24)}\n")
    if len(token := path.read_text("utf-8-sig").strip()) < SHORTEST_TOKEN:
        raise InputError(f"{path} must hold a token of {SHORTEST_TOKEN} characters or more; delete it for a new one")
    return token


def _check_token(token: str, request: web.Request) -> str | None:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    given = (credentials or request.query.get("token", "")).encode(errors="replace")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(given).partition(b":")[2]
    return None if hmac.compare_digest(given, token.encode()) else f"this needs the token in {TOKEN_FILE}"


def _check_signature(settings: Settings, request: web.Request) -> str | None:
    if not settings.twilio_auth_token or not settings.twilio_url:
        return "Twilio needs the daemon to be started with --twilio-url and an auth token"
    signature = request.headers.get(twilio.SIGNATURE_HEADER, "")
    if twilio.signed(signature, settings.twilio_url, settings.twilio_auth_token):
        return None
    return "the signature is not Twilio's for --twilio-url"


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InputError(f"cannot use the certificate {settings.tls_cert} and its key: {error}") from None
    return context


async def listen_http(settings: Settings, open_leg: OpenLeg, stack: AsyncExitStack) -> str:
    """Return the address."""
    assert settings.http
    if settings.twilio_url and not settings.twilio_auth_token:
        raise InputError("--twilio-url needs the account's auth token, in TWILIO_AUTH_TOKEN or --twilio-auth-token")
    allowed, by_token = Allowed(settings.allow), partial(_check_token, _token(settings.data_dir))

    async def handle(dialect: type[Dialect], check: Check, request: web.Request) -> web.StreamResponse:
        stranger = settings.allow and dialect is not twilio.Twilio and not allowed.admits(request.remote or "::")
        if cause := "the sender is not among those allowed" if stranger else check(request):
            log.warning("a call was refused", source=request.path, sender=request.remote, cause=cause)
            raise web.HTTPForbidden(text=f"{cause}\n")
        return await converse(request, dialect(open_leg, request.query))

    app = web.Application()
    app.router.add_get("/twilio{slash:/?}", partial(handle, twilio.Twilio, partial(_check_signature, settings)))
    app.router.add_get("/freeswitch", partial(handle, FreeSwitch, by_token))
    app.router.add_get("/asterisk", partial(handle, Asterisk, by_token))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)  # an access log would hold tokens
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    tls, listener = _tls(settings), listening_socket(Address.parse(settings.http), socket.SOCK_STREAM)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
    return str(Address(*listener.getsockname()[:2]))
