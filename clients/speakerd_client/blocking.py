"""The client for programs without asyncio. Each method is that of the async class, run on sockets that block."""

import functools
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, Self

import zmq

from speakerd_client.client import AsyncAudioStream, AsyncClient, File
from speakerd_client.events import Event
from speakerd_client.subscription import AsyncSubscription


def _wrapped[**P, T, U](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], wrap: Callable[[T], U]
) -> Callable[Concatenate[Any, P], U]:
    @functools.wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> U:
        try:
            method(self._inner, *args, **kwargs).send(None)
        except StopIteration as done:
            return wrap(done.value)
        raise RuntimeError("a Client is for one thread at a time")

    return run


def _blocking[**P, T](
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    return _wrapped(method, lambda result: result)


class AudioStream:
    def __init__(self, inner: AsyncAudioStream) -> None:
        self._inner, self.id = inner, inner.id

    send = _blocking(AsyncAudioStream.send)
    sync = _blocking(AsyncAudioStream.sync)
    close = _blocking(AsyncAudioStream.close)


class Subscription:
    """Iterate over it for ever, or `receive` with a time limit. It outlasts a restart of the daemon."""

    def __init__(self, inner: AsyncSubscription) -> None:
        self._inner, self.close = inner, inner.close

    receive = _blocking(AsyncSubscription.receive)

    @property
    def lost(self) -> int:
        return self._inner.lost

    def waiting(self) -> Iterator[Event]:
        """The events that have already arrived."""
        while event := self.receive(0):
            yield event

    def __iter__(self) -> Iterator[Event]:
        while event := self.receive():
            yield event


class _OnBlockingSockets(AsyncClient):
    _context_type = zmq.Context


class Client:
    """Talks to the daemon at `control`, or else to the one that serves SPEAKERD_DATA_DIR. One for each thread."""

    def __init__(self, control: str | None = None, timeout_s: float = 120, *, key: File | None = None) -> None:
        self._inner = _OnBlockingSockets(control, timeout_s, key=key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._inner.close()

    request = _blocking(AsyncClient.request)
    status = _blocking(AsyncClient.status)
    snapshot = _blocking(AsyncClient.snapshot)
    speakers = _blocking(AsyncClient.speakers)
    speaker = _blocking(AsyncClient.speaker)
    recordings = _blocking(AsyncClient.recordings)
    enrol = _blocking(AsyncClient.enrol)
    enrol_from_call = _blocking(AsyncClient.enrol_from_call)
    verify_file = _blocking(AsyncClient.verify_file)
    set_listed = _blocking(AsyncClient.set_listed)
    delete = _blocking(AsyncClient.delete)
    claim = _blocking(AsyncClient.claim)
    allot = _blocking(AsyncClient.allot)
    end = _blocking(AsyncClient.end)
    wait_for_decision = _blocking(AsyncClient.wait_for_decision)
    open = _wrapped(AsyncClient.open, AudioStream)
    subscribe = _wrapped(AsyncClient.subscribe, Subscription)
