"""A pretrained speaker model in ONNX, with the metadata that sherpa-onnx gives it: WeSpeaker, 3D-Speaker or NeMo."""

import kaldi_native_fbank as kaldi
import numpy as np
import soxr

from speakerd.engine.network import open_session
from speakerd.engine.units import Floats
from speakerd.errors import InputError

FRAMEWORKS = ("wespeaker", "3d-speaker", "nemo")


class SpeakerModel:
    def __init__(self, model: bytes) -> None:
        try:
            self._session = open_session(model)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"it is not an ONNX model that can be run: {str(error)[:200]}") from None
        self._facts = facts = self._session.get_modelmeta().custom_metadata_map
        if facts.get("framework") not in FRAMEWORKS:
            raise InputError(f"its metadata names none of {', '.join(FRAMEWORKS)}; use an export for sherpa-onnx")
        self._nemo, self._normalising = facts["framework"] == "nemo", facts.get("feature_normalize_type", "")
        if self._normalising not in ("", "global-mean", "per_feature"):
            raise InputError(f"its feature_normalize_type, {self._normalising!r}, is not supported")
        try:
            self.rate, self.width = int(facts["sample_rate"]), int(facts["output_dim"])
            self._scale = 1 if self._nemo or int(facts["normalize_samples"]) else 32768
            self._options = self._filterbank()
        except (KeyError, ValueError) as error:
            raise InputError(f"its metadata is incomplete: {error}") from None

    def _filterbank(self) -> kaldi.FbankOptions:
        options, facts = kaldi.FbankOptions(), self._facts
        frames, mel = options.frame_opts, options.mel_opts
        frames.samp_freq, frames.dither, frames.snip_edges = self.rate, 0, self._nemo
        mel.num_bins, mel.high_freq = int(facts["feat_dim"]) if self._nemo else 80, -400
        if self._nemo:
            frames.frame_length_ms, frames.frame_shift_ms = int(facts["window_size_ms"]), int(facts["window_stride_ms"])
            frames.window_type, frames.remove_dc_offset = facts.get("window_type", "povey"), False
            mel.low_freq, mel.is_librosa = 0, True
        return options

    def _features(self, samples: Floats, rate: int) -> Floats:
        bank = kaldi.OnlineFbank(self._options)
        bank.accept_waveform(self.rate, (soxr.resample(samples, rate, self.rate) * self._scale).tolist())
        bank.input_finished()
        features = np.array([bank.get_frame(i) for i in range(bank.num_frames_ready)])
        if self._normalising:
            features -= features.mean(axis=0)
        if self._normalising == "per_feature":
            features /= np.sqrt(np.maximum(features.var(axis=0), 1e-5)) + 1e-5
        return features

    def embed(self, samples: Floats, rate: int) -> Floats:
        features = self._features(samples, rate)
        inputs = [features.T[None].copy(), np.array([len(features)])] if self._nemo else [features[None]]
        names = [each.name for each in self._session.get_inputs()]
        output = self._session.get_outputs()[int(self._nemo)].name  # NeMo's first is its classifier
        return self._session.run([output], dict(zip(names, inputs, strict=True)))[0].ravel()
