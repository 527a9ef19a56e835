"""The microphone, through PortAudio."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import soxr

from speakerd.engine.units import WIDE_RATE, Floats
from speakerd.errors import InputError

RATE = WIDE_RATE
CHUNK_S = 0.05
BUFFER_S = 0.5  # that the device holds while nobody reads it
STALLED_S = 2.0  # with no audio for this long, the device is taken to be gone
RETRY_S = 0.5
QUEUED_CHUNKS = 600
FORGET_AFTER_S = 15.0  # of silence at a microphone, whoever speaks next starts afresh


def _portaudio() -> Any:
    try:
        import sounddevice
    except OSError:
        raise InputError(
            "the microphone needs the PortAudio library: install libportaudio2 (Debian, Ubuntu) or portaudio (others)"
        ) from None
    return sounddevice


class Microphone:
    """Opens a device at its own rate and gives mono audio at RATE. `name` is all or part of the device's name."""

    def __init__(self, name: str | None, report: Callable[[str], object]) -> None:
        self._name, self._report = name, report
        self._portaudio = _portaudio()
        self._open()

    def _find(self) -> dict[str, Any]:
        try:
            return dict(self._portaudio.query_devices(self._name, "input"))
        except ValueError, self._portaudio.PortAudioError:
            names = [repr(device["name"]) for device in self._portaudio.query_devices() if device["max_input_channels"]]
            wanted = f"no single microphone matches {self._name!r}" if self._name else "there is no default microphone"
            raise InputError(
                f"{wanted}; --device takes {', '.join(names)}" if names else "no microphone was found"
            ) from None

    def _open(self) -> None:
        device = self._find()
        rate = device["default_samplerate"]
        self._queue: queue.Queue[Floats] = queue.Queue(QUEUED_CHUNKS)
        self._resampler = soxr.ResampleStream(rate, RATE, 1)
        failure = None
        for channels in (1, device["max_input_channels"]):  # ALSA hardware devices take only their own count
            try:
                self._stream = self._portaudio.InputStream(
                    rate, round(rate * CHUNK_S), device["index"], channels, "float32", BUFFER_S
                )
                self._stream.start()
            except self._portaudio.PortAudioError as error:
                failure = error
            else:
                self._closing, self._reader = threading.Event(), threading.Thread(target=self._read, daemon=True)
                self._reader.start()
                return
        raise InputError(f"cannot open the microphone {device['name']!r}: {failure}")

    def _read(self) -> None:
        """Take only what has arrived. If a device goes while PortAudio waits on it, that can loop and log for ever."""
        with suppress(self._portaudio.PortAudioError):
            while not self._closing.wait(CHUNK_S / 5):
                while self._stream.read_available >= self._stream.blocksize:
                    frames, _overflowed = self._stream.read(self._stream.blocksize)
                    with suppress(queue.Full):
                        self._queue.put_nowait(frames[:, 0].copy())

    def _reopen(self) -> Iterator[Floats]:
        """Give silence in real time until the device is back."""
        self._report("the microphone was lost; waiting for it to come back")
        self.close()
        while True:
            yield np.zeros(round(RETRY_S * RATE), np.float32)
            time.sleep(RETRY_S)
            with suppress(InputError, self._portaudio.PortAudioError):
                # PortAudio lists devices only when it starts, and sounddevice has no public way to restart it.
                self._portaudio._terminate()
                self._portaudio._initialize()
                self._open()
                self._report("the microphone is back")
                return

    def chunks(self) -> Generator[Floats]:
        with closing(self):
            while True:
                try:
                    yield self._resampler.resample_chunk(self._queue.get(timeout=STALLED_S))
                except queue.Empty:
                    yield np.zeros(round(STALLED_S * RATE), np.float32)
                    yield from self._reopen()

    def close(self) -> None:
        self._closing.set()
        self._reader.join()
        self._stream.close(ignore_errors=True)
