// Enrols and verifies from the browser's microphone.
import { ask, openSocket } from "./api.js";
import { calls } from "./calls.js";
import { detailIn } from "./detail.js";
import { byId, say } from "./dom.js";
import { enrolled } from "./words.js";

const WANTED_SPEECH_S = 20;
const LONGEST_S = 120;
const FORGET_AFTER_S = 15;
const UNPROCESSED = { channelCount: 1, echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const form = byId("microphone");
const { speaker, enrol, verify, stop } = form.elements;
const showDetail = detailIn(byId("own-call"), "Your score will show here.");
let stopping = false;
let own = { stream: null, call: null };

export function drawMicrophone(thresholds) {
  own.call = calls.get(own.stream) ?? own.call;
  showDetail(own.call, thresholds);
}

export const stopMicrophone = () => (stopping = true);

async function connect() {
  const socket = openSocket("audio");
  const next = (kind) =>
    new Promise((resolve, reject) => {
      socket[kind] = resolve;
      socket.onclose = () => reject(new Error("The connection to the daemon was lost."));
      if (socket.readyState > WebSocket.OPEN) socket.onclose();
    });
  await next("onopen");
  async function request(op, keys) {
    socket.send(JSON.stringify({ op, ...keys }));
    const reply = JSON.parse((await next("onmessage")).data);
    if (!reply.ok) throw new Error(reply.error);
    return reply;
  }
  return { socket, request };
}

/** Stream the microphone until `enough` says so of the stream's state, or until Stop. Then call `finish`. */
async function listen(options, enough, finish) {
  if (!navigator.mediaDevices) throw new Error("Browsers give the microphone only to https pages and to localhost.");
  const media = await navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED });
  const context = new AudioContext();
  const release = () => media.getTracks().forEach((track) => track.stop());
  let connection;
  try {
    const { socket, request } = (connection = await connect());
    const { stream } = await request("open", { rate: context.sampleRate, encoding: "f32", ...options });
    await context.audioWorklet.addModule("capture.js");
    const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0 });
    capture.port.onmessage = ({ data }) => {
      socket.send(data);
      byId("level").value = Math.max(0, 1 + Math.log10(Math.max(...data.map(Math.abs)) + 1e-6) / 3);
    };
    context.createMediaStreamSource(media).connect(capture);
    while (!stopping && !enough((await request("sync", { stream })).event)) {
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
    capture.port.onmessage = null;
    release();
    await finish(stream, request);
  } finally {
    release();
    context.close();
    connection?.socket.close();
  }
}

async function enrolFromMicrophone() {
  const name = speaker.value;
  if (!name.trim()) throw new Error("Give a name first.");
  const known = await ask("show", { name }).catch(() => null);
  if (known && !confirm(`${name} is already enrolled. Add this recording to theirs?`)) return say(form, "");
  const enough = ({ speech_s, audio_s }) =>
    (byId("progress").value = speech_s / WANTED_SPEECH_S) >= 1 || audio_s > LONGEST_S;
  await listen({ record: true }, enough, async (stream) => {
    say(form, "Enrolling…");
    say(form, enrolled(await ask("enrol", { name, streams: [stream], mode: known ? "add" : "new" })), "accept");
  });
}

async function verifyFromMicrophone() {
  own = { stream: `microphone-${Math.random().toString(36).slice(2, 8)}`, call: null };
  const options = { stream: own.stream, claim: speaker.value.trim() || null, identify: true, forget_after_s: FORGET_AFTER_S };
  await listen(options, ({ audio_s }) => audio_s > LONGEST_S, async (stream, request) => {
    await request("close", { stream });
    say(form, "");
  });
}

async function run(work) {
  const enrolling = work === enrolFromMicrophone;
  const show = (busy) => {
    enrol.hidden = verify.hidden = speaker.disabled = busy;
    stop.hidden = !busy;
    byId("prompt").hidden = byId("progress-label").hidden = !(busy && enrolling);
    byId("own-call").hidden = busy && enrolling;
    byId("level").value = byId("progress").value = 0;
  };
  stopping = false;
  show(true);
  say(form, "Listening. Speak in your usual voice.");
  await work().catch((error) => say(form, error.message, "reject"));
  show(false);
}

enrol.onclick = () => run(enrolFromMicrophone);
stop.onclick = stopMicrophone;
form.onsubmit = (submission) => {
  submission.preventDefault();
  run(verifyFromMicrophone);
};
