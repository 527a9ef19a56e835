"""What Prometheus is told. No label holds a name or a stream id."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from speakerd_client.events import Event

LAGS_S = (0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5)
LLRS = (-10, -6, -3, -1, 0, 1, 3, 5, 7, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "speakerd", registry=registry)

        def histogram(name: str, meaning: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(name, meaning, (), "speakerd", registry=registry, buckets=buckets)

        self._live = Gauge("speakerd_streams", "Live streams", ["source"], registry=registry)
        self._started = counter("streams_started", "Streams taken", "source")
        self._ended = counter("streams_ended", "Streams that ended, or were refused or dropped", "reason", "decision")
        self._decisions = counter("decisions", "Changes of decision", "decision")
        self._alerts = counter("alerts", "Alerts", "kind")
        self._packets = counter("rtp_packets", "RTP packets of the streams that have ended", "kind")
        self._audio = counter("audio_seconds", "Audio scored in the streams that have ended")
        self._stages = counter("stage_cpu_seconds", "CPU time of each stage of scoring", "stage")
        self.worker_deaths = counter("worker_deaths", "Workers that died")
        self._lag = histogram("lag_seconds", "From a block's arrival to its score", LAGS_S)
        self._llr = histogram("llr", "The fused score at each stream's end", LLRS)
        self.stages_s: dict[str, float] = defaultdict(float)

    def ticked(self, stages_s: Mapping[str, float], lags_s: Sequence[float]) -> None:
        for stage, seconds in stages_s.items():
            self.stages_s[stage] += seconds
            self._stages.labels(stage).inc(seconds)
        for lag_s in lags_s:
            self._lag.observe(lag_s)

    def published(self, event: Event) -> None:
        if event.type == "start":
            self._started.labels(event.source).inc()
            self._live.labels(event.source).inc()
        elif event.type == "decision":
            self._decisions.labels(event.decision).inc()
        elif event.alert:
            self._alerts.labels(event.alert["kind"]).inc()
        elif event.type == "end":
            self._ended.labels(event.reason, event.decision).inc()
            self._live.labels(event.source).dec(event.reason != "refused")
            self._audio.inc(event.audio_s)
            for kind, count in (event.packets or {}).items():
                self._packets.labels(kind).inc(max(count, 0))
            if event.llr is not None:
                self._llr.observe(event.llr)
