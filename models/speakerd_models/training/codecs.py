"""Round trips through real telephone codecs."""

import io

import av
import numpy as np
import soundfile
import soxr

from speakerd.engine.units import Array
from speakerd_models.training.amr import through_amr

IN_WAV = {"mu-law": "ULAW", "a-law": "ALAW", "gsm": "GSM610", "adpcm": "MS_ADPCM"}
IN_FFMPEG = {"opus": ("libopus", "ogg"), "g722": ("g722", "wav"), "g726": ("g726", "wav")}


def round_trip(x: Array, rate: int, codec: str, bit_rate: int = 0) -> Array:
    pcm = (np.clip(x, -1, 1) * 32767).astype(np.int16)
    if codec == "amr":
        return through_amr(pcm, bit_rate) / np.float32(32768)
    coded = io.BytesIO()
    if codec in IN_WAV:
        soundfile.write(coded, pcm, rate, IN_WAV[codec], format="WAV")
        coded.seek(0)
        return soundfile.read(coded, frames=len(x), dtype="float32")[0]
    encoder, container = IN_FFMPEG[codec]
    options = {"application": "voip", "compression_level": "0"} if codec == "opus" else {}
    with av.open(coded, "w", container) as out:
        stream = out.add_stream(encoder, rate, options, layout="mono", bit_rate=bit_rate)
        frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
        frame.sample_rate = rate
        out.mux([*stream.encode(frame), *stream.encode(None)])  # type: ignore[union-attr,arg-type]
    coded.seek(0)
    with av.open(coded, "r") as source:
        frames = list(source.decode(audio=0))
    decoded = np.hstack([frame.to_ndarray()[0] for frame in frames])
    decoded = decoded / np.float32(32768) if decoded.dtype == np.int16 else decoded
    return np.resize(soxr.resample(decoded, frames[0].sample_rate, rate), len(x))
