// How events and replies are put to people.

export const signed = (value) => (value == null ? "–" : `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`);
export const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
export const DECISIONS = { accept: "Accepted", reject: "Rejected", undecided: "Undecided" };
export const ALERTS = { watchlist: "Watchlist", speaker_change: "Speaker change", replay: "Replay", problem: "Problem" };

export function alertText({ kind, speaker, watchlists }, problem) {
  if (kind === "watchlist" && speaker) return `The voice matches “${speaker}”, on the watchlist “${watchlists.join("”, “")}”`;
  const texts = {
    watchlist: "The voice is on a watchlist",
    speaker_change: "Another voice has taken over",
    replay: "This is a replay of enrolment audio",
  };
  return texts[kind] ?? problem ?? "The audio could not be scored";
}

export function who({ claimed, speaker, decision }) {
  if (claimed) return `claims to be ${speaker}`;
  return decision === "accept" ? `identified as ${speaker}` : "no claim";
}

export function enrolled({ speaker, quality, advice, alerts }) {
  const summary = `Enrolled ${speaker.name}: ${speaker.speech_s.toFixed(0)} s of speech, quality ${quality}.`;
  return [summary, ...advice, ...alerts.map((alert) => alertText(alert))].join("\n");
}
