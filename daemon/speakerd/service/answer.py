"""From a request's bytes to its reply, whatever carried it."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import structlog

from speakerd.errors import InputError
from speakerd.service.access import Caller
from speakerd.service.requests import Request

log = structlog.get_logger()
Reply = dict[str, Any]


async def answer[R: Request](decode: Callable[[], R], caller: Caller, handle: Callable[[R], Awaitable[Reply]]) -> Reply:
    try:
        request = decode()
        if not caller.roles & {"admin", *request.roles}:
            raise InputError(f"this needs a key with the role {' or '.join((*request.roles, 'admin'))}")
        return {"ok": True} | await handle(request)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return {"ok": False, "error": f"bad request: {str(error)[:200]}"}
    except InputError as error:
        return {"ok": False, "error": str(error)}
    except Exception:
        log.exception("a request failed")
        return {"ok": False, "error": "internal error; the daemon's log has the details"}
