// Asks the broker, with the session's token.

const readPatienceMillis = 15000;
// A change of retention may read a whole stream.
const changePatienceMillis = 5 * 60000;

// Refusal is the broker's own answer. Any other error means that it was not reached.
export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

// Unlike a cookie, storage belongs to one port, and the browser sends it nowhere.
// The path tells apart brokers behind one proxy.
const tokenKey = `runnel session ${location.pathname}`;
let storage;
try {
  storage = localStorage;
} catch {
  storage = {}; // the browser forbids it, so a login lasts until a reload
}

export const token = () => storage[tokenKey] ?? "";

export function setToken(value) {
  if (value) storage[tokenKey] = value;
  else delete storage[tokenKey];
}

// watchToken calls changed when another tab logs in or out.
export const watchToken = (changed) => addEventListener("storage", (event) => event.key === tokenKey && changed());

async function request(method, route, query, { body, signal, reviver }) {
  const asking = new AbortController();
  const abort = () => asking.abort();
  const timer = setTimeout(abort, method === "GET" ? readPatienceMillis : changePatienceMillis);
  signal?.throwIfAborted();
  signal?.addEventListener("abort", abort);
  try {
    // This keeps a proxy's prefix, and drops a password in the address, which fetch would refuse.
    const url = new URL(`page/${route}?${query}`, location.origin + location.pathname);
    const response = await fetch(url, { method, headers: { "X-Runnel-Session": token() }, body: JSON.stringify(body), signal: asking.signal });
    const text = await response.text();
    signal?.throwIfAborted();
    if (response.ok) return text ? JSON.parse(text, reviver) : { created: response.status === 201 };
    throw new Refusal(response.status, JSON.parse(text).reason);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

export const get = (route, query, signal, reviver) => request("GET", route, query, { signal, reviver });

// send gives the answer's JSON or, if it has none, {created}.
export const send = (method, route, query, body) => request(method, route, query, { body });

export const idOf = (names) => String(new URLSearchParams(names));
