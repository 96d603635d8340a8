// The address says what is shown, as in #/queues?name=meter&page=2.

const views = ["overview", "streams", "queues", "connections", "sessions", "retained", "queue"];

export function currentRoute() {
  const [, view, query = ""] = location.hash.match(/^#\/(\w*)(?:\?(.*))?$/) ?? [];
  return {
    view: views.includes(view) ? view : "overview",
    // The query is passed on as it is, since decoding would lose bytes that are not UTF-8.
    query,
    options: new URLSearchParams(query),
    queueID: query.match(/^vhost=[^&]*&queue=[^&]*/)?.[0],
  };
}

// listLink leads to the same list with some options changed.
export function listLink(route, changes) {
  const options = Object.entries({ ...Object.fromEntries(route.options), ...changes }).filter(([, value]) => value);
  return `#/${route.view}?${new URLSearchParams(options)}`;
}

export const queueLink = (queue, offset) => `#/queue?${queue.id}${offset === undefined ? "" : `&at=${offset}`}`;
