"""A client for speakerd that needs only pyzmq and msgpack."""

from speakerd_client.blocking import AudioStream, Client, Subscription
from speakerd_client.client import AsyncAudioStream, AsyncClient
from speakerd_client.errors import DaemonError, NoDaemonError
from speakerd_client.events import Alert, Event
from speakerd_client.subscription import AsyncSubscription

__all__ = [
    "Alert",
    "AsyncAudioStream",
    "AsyncClient",
    "AsyncSubscription",
    "AudioStream",
    "Client",
    "DaemonError",
    "Event",
    "NoDaemonError",
    "Subscription",
]
