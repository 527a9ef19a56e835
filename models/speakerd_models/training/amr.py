"""AMR, the codec of most mobile calls. No wheel has an encoder, so this calls the system's OpenCORE library."""

import ctypes
import ctypes.util
from functools import cache

import numpy as np

from speakerd.engine.units import Array
from speakerd.errors import InputError

BIT_RATES = (4_750, 5_150, 5_900, 6_700, 7_400, 7_950, 10_200, 12_200)  # by mode
FRAME, LARGEST_PACKET, DELAY = 160, 32, 40


@cache
def library() -> ctypes.CDLL:
    if not (name := ctypes.util.find_library("opencore-amrnb")):
        raise InputError("training needs the AMR codec: apt install libopencore-amrnb0, or brew install opencore-amr")
    found = ctypes.CDLL(name)
    found.Encoder_Interface_init.restype = found.Decoder_Interface_init.restype = ctypes.c_void_p
    return found


def through_amr(pcm: Array, bit_rate: int) -> Array:
    """From and to 16-bit samples at 8 kHz."""
    codec, mode, packet = library(), BIT_RATES.index(bit_rate), ctypes.create_string_buffer(LARGEST_PACKET)
    encoder, decoder = ctypes.c_void_p(codec.Encoder_Interface_init(0)), ctypes.c_void_p(codec.Decoder_Interface_init())
    padded = np.pad(pcm, (0, DELAY + -(len(pcm) + DELAY) % FRAME))
    for frame in padded.reshape(-1, FRAME):
        codec.Encoder_Interface_Encode(encoder, mode, frame.ctypes, packet, 0)
        codec.Decoder_Interface_Decode(decoder, packet, frame.ctypes, 0)
    codec.Encoder_Interface_exit(encoder)
    codec.Decoder_Interface_exit(decoder)
    return padded[DELAY : DELAY + len(pcm)]
