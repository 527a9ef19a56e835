"""Tells of what happens to streams: in events, metrics, the log and the audit trail."""

from typing import cast

import structlog

from speakerd.service.audit import Audit
from speakerd.service.metrics import Metrics
from speakerd.service.publisher import Publisher
from speakerd.service.session import Session
from speakerd_client.events import Alert, Event, EventType

log = structlog.get_logger()


class Reporter:
    def __init__(self, publisher: Publisher, audit: Audit) -> None:
        self._publisher, self._audit, self.metrics = publisher, audit, Metrics()

    def publish(self, event: Event) -> None:
        self._publisher.publish(event)
        self.metrics.published(event)
        if event.type != "score":
            self._audit.published(event)

    def _send(self, session: Session, kind: EventType, alert: Alert | None = None) -> None:
        event = session.event(kind, alert)
        if not session.enrolling:
            self.publish(event)

    def started(self, session: Session) -> None:
        if not session.enrolling:
            self.publish(session.state)

    def scored(self, session: Session) -> None:
        before, report, verdict = session.state, session.report, session.report.verdict
        if report.judged or verdict.speaker != before.speaker or verdict.llr != before.llr:
            self._send(session, "score")
        if verdict.decision != before.decision or (verdict.decision == "accept" and verdict.speaker != before.speaker):
            self._send(session, "decision")
        for alert in report.alerts:
            self._send(session, "alert", cast(Alert, vars(alert)))
        if session.problem_is_new and not session.starting:
            session.problem_is_new = False
            self._send(session, "alert", {"kind": "problem"})

    def ended(self, session: Session) -> None:
        self._send(session, "end")
        log.info("stream ended", stream=session.id, reason=session.ending, decision=session.state.decision)
