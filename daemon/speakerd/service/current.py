"""The settings in force, with what is read from them. A reload replaces them all at once, or none."""

import os
import secrets
import ssl
from contextlib import suppress
from pathlib import Path

from speakerd.errors import InputError
from speakerd.ingest.addresses import Address, Allowed
from speakerd.ingest.rtp.packet import payload_types
from speakerd.service.requests import clean_name
from speakerd.service.settings import NEED_RESTART, Settings
from speakerd_client.discovery import CONSOLE_TOKEN_FILE

SWITCH_TOKEN_FILE = "http.token"
SHORTEST_TOKEN = 16


def _token(path: Path) -> str:
    with suppress(FileExistsError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"{secrets.token_hex(24)}\n")
    if len(token := path.read_text("utf-8-sig").strip()) < SHORTEST_TOKEN:
        raise InputError(f"{path} must hold a token of {SHORTEST_TOKEN} characters or more; delete it for a new one")
    return token


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InputError(f"cannot use the certificate {settings.tls_cert} and its key: {error}") from None
    return context


class Current:
    def __init__(self, settings: Settings) -> None:
        if settings.twilio_url and not settings.twilio_auth_token:
            raise InputError("--twilio-url needs the account's auth token, in TWILIO_AUTH_TOKEN or --twilio-auth-token")
        for name in ("rtp", "audiosocket"):
            if (address := getattr(settings, name)) and not Address.parse(address).loopback and not settings.allow:
                raise InputError(f"--{name} has no authentication, so on {address} it needs --allow with its senders")
        self.settings = settings
        self.claim = None if settings.claim is None else clean_name(settings.claim)
        self.allowed, self.payloads = Allowed(settings.allow), payload_types(settings.rtp_payloads)
        self.tls = _tls(settings)
        self.switch_token, self.console_token = (
            _token(settings.data_dir / name) if settings.http else ""
            for name in (SWITCH_TOKEN_FILE, CONSOLE_TOKEN_FILE)
        )

    def successor(self, settings: Settings) -> Current:
        changed = [key for key in NEED_RESTART if getattr(settings, key) != getattr(self.settings, key)]
        if changed := changed or ["tls_cert"] * (bool(settings.tls_cert) != bool(self.tls)):
            raise InputError(f"a change of {changed[0]} needs a restart, so nothing was reloaded")
        return Current(settings)

    def become(self, successor: Current) -> None:
        vars(self).update(vars(successor))
