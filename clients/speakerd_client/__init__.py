"""A client for speakerd that needs only pyzmq and msgpack."""

from speakerd_client.client import AudioStream, Client
from speakerd_client.connection import DaemonError, NoDaemonError
from speakerd_client.events import Event
from speakerd_client.subscription import Subscription

__all__ = ["AudioStream", "Client", "DaemonError", "Event", "NoDaemonError", "Subscription"]
