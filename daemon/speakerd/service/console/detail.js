// One call in full.
import { drawChart } from "./chart.js";
import { byId, make, partsOf, setText } from "./dom.js";
import { DECISIONS, alertText, clock, signed, who } from "./words.js";

const [LOWEST, HIGHEST] = [-4, 12]; // of a scorer's bar
const place = (score) => (100 * (Math.min(HIGHEST, Math.max(LOWEST, score)) - LOWEST)) / (HIGHEST - LOWEST);

function scorerRow([name, score]) {
  const bar = make("i", { className: score < 0 ? "reject" : "" });
  bar.style.left = `${place(Math.min(0, score))}%`;
  bar.style.width = `${Math.abs(place(score) - place(0))}%`;
  const track = make("span", { className: "track" }, bar);
  return make("div", { className: "scorer" }, make("span", {}, name), track, make("span", {}, signed(score)));
}

/** Fill `card`, and return the function that shows a call in it. */
export function detailIn(card, whenEmpty) {
  card.append(byId("call-detail").content.cloneNode(true));
  const parts = partsOf(card);
  parts.empty.textContent = whenEmpty;

  return (call, thresholds) => {
    [parts.empty.hidden, parts.body.hidden] = [Boolean(call), !call];
    if (!call) return;
    const { event } = call;
    setText(parts.stream, event.stream);
    setText(parts.about, [event.source, who(event), event.reason && `ended: ${event.reason}`].filter(Boolean).join(" · "));
    setText(parts.decision, DECISIONS[event.decision]);
    parts.decision.className = `pill ${event.decision}`;
    setText(parts.llr, signed(event.llr));
    setText(parts.speech, `${clock(event.speech_s)} of ${clock(event.audio_s)}`);
    setText(parts.handset, event.handset ?? "–");
    const earlier = event.alerts.filter((kind) => !call.alerts.some((each) => each.alert.kind === kind));
    const texts = [
      ...earlier.map((kind) => alertText({ kind }, event.problem)),
      ...call.alerts.map((each) => `${clock(each.audio_s)} · ${alertText(each.alert, each.problem)}`),
      ...(event.problem && !event.alerts.includes("problem") ? [event.problem] : []),
    ];
    parts.alerts.replaceChildren(...texts.map((text) => make("li", {}, text)));
    parts.scorers.replaceChildren(...Object.entries(event.scores).map(scorerRow));
    drawChart(card.querySelector("canvas"), call.scores, thresholds, call.alerts.map((each) => each.audio_s));
  };
}
