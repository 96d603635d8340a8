// The address says what is shown, as in #/queues?name=meter&page=2.

const views = ["overview", "streams", "queues", "exchanges", "policies", "connections", "sessions", "retained", "queue", "exchange"];

export function currentRoute() {
  const [, view, query = ""] = location.hash.match(/^#\/(\w*)(?:\?(.*))?$/) ?? [];
  return {
    view: views.includes(view) ? view : "overview",
    // The query is passed on as it is, since decoding would lose bytes that are not UTF-8.
    query,
    options: new URLSearchParams(query),
    // subject is the ID of the one queue or exchange in view.
    subject: query.match(/^vhost=[^&]*&(queue|exchange)=[^&]*/)?.[0],
  };
}

// changedLink leads to the same view with some options changed. An empty one is left out.
export function changedLink(route, changes) {
  const kept = route.query.split("&").filter((option) => option && !Object.hasOwn(changes, option.split("=")[0]));
  const added = String(new URLSearchParams(Object.entries(changes).filter(([, value]) => value)));
  return `#/${route.view}?${[...kept, added].filter(Boolean).join("&")}`;
}

export const queueLink = (queue, offset) => `#/queue?${queue.id}${offset === undefined ? "" : `&from=offset&offset=${offset}`}`;
