// What is known of each call, and the list of them. A row is touched only when its call has changed.
import { ask } from "./api.js";
import { detailIn } from "./detail.js";
import { byId, partsOf, setText } from "./dom.js";
import { ALERTS, DECISIONS, clock, signed } from "./words.js";

const KEPT_MS = 10_000; // after a call's end
const ALERTED_KEPT_MS = 60_000;
const MOST_ENDED = 100;
const MOST_SCORES = 2_400;
const REACH = 12; // of the meter, either side of zero

export const calls = new Map();
const list = byId("calls");
const showDetail = detailIn(byId("call"), "Choose a call to see its score over time.");
let chosen = null;
let pinned = false; // chosen by the user, and not for being first

const place = (llr) => `${50 + (50 * Math.max(-REACH, Math.min(REACH, llr))) / REACH}%`;

function drop(call) {
  call.row.remove();
  calls.delete(call.event.stream);
}

function add(event) {
  const row = byId("call-row").content.firstElementChild.cloneNode(true);
  const call = { row, parts: partsOf(row), scores: [], alerts: [], whole: event.type === "start" };
  row.onclick = () => {
    pinned = true;
    choose(call);
    byId("call").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  calls.set(event.stream, call);
  return call;
}

export function forgetCalls() {
  calls.forEach(drop);
  [chosen, pinned] = [null, false];
}

export function takeEvents(events) {
  for (const event of events) {
    if (event.type === "start" && calls.has(event.stream)) drop(calls.get(event.stream));
    const call = calls.get(event.stream) ?? add(event);
    const over = event.type === "end" || event.source === "enrolment";
    Object.assign(call, { event, changed: true, endedAt: over ? performance.now() : null });
    if (event.type === "score" && call.scores.push([event.audio_s, event.llr]) > MOST_SCORES) call.scores.shift();
    if (event.alert) call.alerts.push(event);
  }
}

async function choose(call) {
  chosen?.row.setAttribute("aria-current", "false");
  chosen = call;
  call?.row.setAttribute("aria-current", "true");
  if (call && !call.whole) {
    call.whole = true;
    const { scores } = await ask("history", { stream: call.event.stream }).catch(() => ({ scores: [] }));
    call.scores.unshift(...scores.filter(([seconds]) => seconds < (call.scores[0]?.[0] ?? Infinity)));
  }
}

function drawRow({ row, parts, event, endedAt }) {
  setText(parts.stream, event.stream);
  setText(parts.about, `${event.source} · ${clock(event.audio_s)}${endedAt ? ` · ${event.reason ?? "ended"}` : ""}`);
  setText(parts.speaker, event.claimed || event.decision === "accept" || endedAt ? (event.speaker ?? "–") : "–");
  setText(parts.llr, signed(event.llr));
  setText(parts.decision, DECISIONS[event.decision]);
  setText(parts.alerts, event.alerts.map((kind) => `⚠ ${ALERTS[kind] ?? kind}`).join("  "));
  parts.decision.className = `pill ${event.decision}`;
  row.className = `row${event.alerts.length ? " flagged" : ""}${endedAt ? " ended" : ""}`;
  const dot = row.querySelector("i");
  dot.hidden = event.llr == null;
  dot.style.left = place(event.llr ?? 0);
}

/** Also when the list is out of sight, so that ended calls do not pile up. */
export function expireCalls() {
  const ended = [...calls.values()].filter((call) => call.endedAt && !(pinned && call === chosen));
  ended.sort((a, b) => rank(a) - rank(b) || b.endedAt - a.endedAt);
  ended.forEach((call, n) => {
    if (n >= MOST_ENDED || performance.now() - call.endedAt > (call.event.alerts.length ? ALERTED_KEPT_MS : KEPT_MS)) drop(call);
  });
}

const rank = ({ event, endedAt }) => (event.alerts.length ? 0 : 2) + (endedAt ? 1 : 0);

export function drawCalls(thresholds) {
  const ordered = [...calls.values()].sort((a, b) => rank(a) - rank(b));
  let next = list.firstElementChild;
  for (const call of ordered) {
    if (call.changed) drawRow(call);
    call.changed = false;
    if (call.row === next) next = next.nextElementSibling;
    else list.insertBefore(call.row, next);
  }
  const live = ordered.filter((call) => !call.endedAt).map((call) => call.event);
  setText(byId("count-live"), String(live.length));
  setText(byId("count-alerted"), String(live.filter((event) => event.alerts.length).length));
  for (const decision of ["accept", "reject"]) {
    setText(byId(`count-${decision}`), String(live.filter((event) => event.decision === decision).length));
    list.style.setProperty(`--${decision}-at`, place(thresholds[decision]));
  }
  byId("no-calls").hidden = ordered.length > 0;
  if (!chosen?.row.isConnected) choose(ordered[0] ?? null);
  showDetail(chosen, thresholds);
}
