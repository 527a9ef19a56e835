// Signs in, keeps the connection up, and draws the view that is open.
import { SignedOut, ask, openSocket, token } from "./api.js";
import { drawCalls, expireCalls, forgetCalls, takeEvents } from "./calls.js";
import { byId, say } from "./dom.js";
import { drawMicrophone, stopMicrophone } from "./microphone.js";
import { drawSpeakers } from "./speakers.js";

const VIEWS = ["calls", "speakers", "microphone"];
const STATUS_EVERY_MS = 2_000;
const signIn = byId("sign-in");
let status = null;
let socket = null;
let drawing = false;

const view = () => VIEWS.find((name) => location.hash === `#${name}`) ?? "calls";

function showView() {
  for (const name of VIEWS) {
    byId(`${name}-view`).hidden = !status || name !== view();
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = status && name === view() ? "page" : null;
  }
  if (view() !== "microphone") stopMicrophone();
  if (status && view() === "speakers") drawSpeakers();
}

function draw() {
  drawing = false;
  if (status && view() === "calls") drawCalls(status.thresholds);
  if (status && view() === "microphone") drawMicrophone(status.thresholds);
}

function showConnection(textContent, className) {
  Object.assign(byId("connection"), { textContent, className });
}

function subscribe() {
  socket = openSocket("events");
  socket.onopen = forgetCalls;
  socket.onclose = () => (socket = null);
  socket.onmessage = ({ data }) => {
    takeEvents(JSON.parse(data));
    expireCalls();
    drawing ||= Boolean(requestAnimationFrame(draw));
  };
}

async function check() {
  const before = status;
  try {
    if (!token.get()) throw new SignedOut("");
    status = await ask("status");
    showConnection(status.refusing ? "Refusing new calls" : "Connected", status.refusing ? "alerted" : "accept");
    if (!socket) subscribe();
    signIn.hidden = true;
  } catch (error) {
    const signedOut = error instanceof SignedOut;
    showConnection(signedOut ? "" : "Reconnecting…", "reject");
    forgetCalls();
    if (signedOut) {
      if (error.message) say(signIn, `Refused: ${error.message}`, "reject");
      token.set("");
      [status, signIn.hidden] = [null, false];
    }
    socket?.close();
    draw();
  }
  if (Boolean(before) !== Boolean(status)) showView();
}

function follow() {
  if (location.hash.startsWith("#token=")) {
    token.set(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#calls");
  }
  showView();
  check();
}

signIn.onsubmit = (submission) => {
  submission.preventDefault();
  token.set(signIn.elements.token.value);
  signIn.reset();
  check();
};
addEventListener("hashchange", follow);
setInterval(check, STATUS_EVERY_MS);
follow();
