// Enrolled speakers and their watchlists.
import { ask } from "./api.js";
import { byId, make, say } from "./dom.js";
import { enrolled } from "./words.js";

const MOST_SHOWN = 200;
const form = byId("enrol");
const day = (seconds) => new Date(1000 * seconds).toLocaleDateString(undefined, { dateStyle: "medium" });

async function change(op, keys) {
  await ask(op, keys).catch((error) => alert(error.message));
  await drawSpeakers();
}

function speakerRow({ name, speech_s, handset, updated, expires, watchlists }) {
  const button = (text, className, onclick, title = "") => make("button", { className, onclick, title }, text);
  const facts = [`${speech_s.toFixed(0)} s of speech`, handset, day(updated), expires && `expires ${day(expires)}`];
  const actions = [
    ...watchlists.map((list) =>
      button(`${list} ×`, "pill alerted", () => change("watchlist", { list, name, listed: false }), "Take off this watchlist"),
    ),
    button("Add to watchlist", "quiet", () => {
      const list = prompt(`Which watchlist should ${name} be on?`, "fraud");
      if (list) change("watchlist", { list, name });
    }),
    button("Delete", "quiet reject", () => {
      if (confirm(`Delete the recordings and models of ${name}? This cannot be undone.`)) change("delete", { name });
    }),
  ];
  const about = make("div", {}, make("b", {}, name), make("small", {}, facts.filter(Boolean).join(" · ")));
  return make("div", { className: "speaker" }, about, make("div", { className: "buttons" }, ...actions));
}

export async function drawSpeakers() {
  const containing = byId("search").value;
  const { speakers } = await ask("list", { containing, most: MOST_SHOWN });
  if (containing !== byId("search").value) return;
  byId("speakers").replaceChildren(...speakers.map(speakerRow));
  const none = containing ? "No name matches." : "Nobody is enrolled yet.";
  const more = speakers.length === MOST_SHOWN ? `These are the first ${MOST_SHOWN}. Search for the others.` : "";
  byId("speakers-note").textContent = speakers.length ? more : none;
}

const base64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split("base64,")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

byId("search").oninput = drawSpeakers;
form.onsubmit = async (submission) => {
  submission.preventDefault();
  const { speaker, files, mode, channel, force } = form.elements;
  const upload = async (file) => ({ name: file.name, content: await base64(file), channel: Number(channel.value) || null });
  say(form, "Enrolling…");
  try {
    const uploads = await Promise.all([...files.files].map(upload));
    const reply = await ask("enrol", { name: speaker.value, files: uploads, mode: mode.value, force: force.checked });
    form.reset();
    await drawSpeakers();
    say(form, enrolled(reply), reply.alerts.length ? "alerted" : "accept");
  } catch (error) {
    say(form, error.message, "reject");
  }
};
