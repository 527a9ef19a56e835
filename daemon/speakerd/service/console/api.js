// The daemon's requests and sockets. The token is kept for this tab alone.

export class SignedOut extends Error {}

export const token = {
  get: () => sessionStorage.getItem("token") ?? "",
  set: (value) => sessionStorage.setItem("token", value.trim()),
};

export async function ask(op, keys = {}) {
  const response = await fetch("api/control", {
    method: "POST",
    headers: { Authorization: `Bearer ${token.get().replace(/[^ -~]/g, "?")}` },
    body: JSON.stringify({ op, ...keys }),
  });
  if (response.status === 403) throw new SignedOut(await response.text());
  if (response.status === 413) throw new Error("That is more than the daemon takes at once: 32 MB.");
  const reply = await response.json();
  if (!reply.ok) throw new Error(reply.error);
  return reply;
}

export function openSocket(path) {
  const url = new URL(`api/${path}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  url.searchParams.set("token", token.get());
  return new WebSocket(url);
}
