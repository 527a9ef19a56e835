// Print every decision and every call's end: npm install, then node subscribe.js CONTROL_URL
import { randomUUID } from "node:crypto";
import { decode, encode } from "@msgpack/msgpack";
import { Request, Subscriber } from "zeromq";

const control = new Request({ receiveTimeout: 10_000 });
control.connect(process.argv[2]);

async function ask(request) {
  await control.send(encode(request));
  const reply = decode((await control.receive())[0]);
  if (!reply.ok) throw new Error(reply.error);
  return reply;
}

const events = new Subscriber();
const token = randomUUID();
events.connect((await ask({ op: "status" })).events);
events.subscribe("decision/", "end/", `subscribed/${token}`);
await ask({ op: "subscribed", token });
console.log("listening");

for await (const [, body] of events) {
  const { type, stream, speaker, decision, llr } = decode(body);
  console.log(JSON.stringify({ type, stream, speaker, decision, llr }));
}
