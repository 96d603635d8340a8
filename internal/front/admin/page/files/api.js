// Asks the broker. The page only ever reads.

const patienceMillis = 15000;

// Refusal is the broker's own answer. Any other error means that it was not reached.
export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export async function get(route, query, signal, reviver) {
  const request = new AbortController();
  const abort = () => request.abort();
  const timer = setTimeout(abort, patienceMillis);
  signal.throwIfAborted();
  signal.addEventListener("abort", abort);
  try {
    // This keeps a proxy's prefix, and drops a password in the address, which fetch would refuse.
    const url = new URL(`page/${route}?${query}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: request.signal });
    const text = await response.text();
    if (response.ok) return JSON.parse(text, reviver);
    throw new Refusal(response.status, JSON.parse(text).reason);
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", abort);
  }
}
