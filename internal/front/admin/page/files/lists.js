// The views that list streams, queues, connections or sessions, a page at a time.

import { connectionTable } from "./connections.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { sessionTable } from "./mqtt.js";
import { queueTable } from "./queues.js";
import { currentRoute, listLink } from "./route.js";
import { streamCard } from "./stream.js";

const lists = {
  streams: {
    draw: (streams, now) => streams.map((stream) => streamCard(stream, now)),
    none: ["There are no streams. A client can declare one with x-queue-type: stream, or run ", "runnel streams create NAME"],
  },
  queues: { draw: queueTable, none: ["There are no queues. A client can declare one, or run ", "runnel queues create NAME"] },
  connections: { draw: connectionTable, none: ["No client is connected. One on another machine needs a user: ", "runnel users add NAME"] },
  sessions: { draw: sessionTable, none: ["There are no MQTT sessions. Clients connect to the port that is set in ", "mqtt.addr"] },
};

export function listView(snapshot, route) {
  const [list, { draw, none }] = [snapshot[route.view], lists[route.view]];
  if (list.total_count === 0) return el("p.card.quiet", none[0], el("code", none[1]));
  if (list.filtered_count === 0) return el("p.card.quiet", `None of the ${count(list.total_count)} ${route.view} has that in its name.`);
  const before = (list.page - 1) * list.page_size;
  const step = (words, page) => {
    const exists = page >= 1 && page <= list.page_count;
    return el("a.button", { href: listLink(route, { page: exists ? page : list.page }), "aria-disabled": !exists && "true" }, words);
  };
  return [
    draw(list.items, snapshot.status.time),
    el("div.pager", { "data-key": "pager" },
      el("span.quiet", `${count(before + 1)} to ${count(before + list.item_count)} of ${count(list.filtered_count)}`),
      list.page_count > 1 && [step("← Previous", list.page - 1), step("Next →", list.page + 1)]),
  ];
}

const form = document.getElementById("search");
const field = (name) => form.elements.namedItem(name);

// watchSearch calls changed once typing has changed the address.
export function watchSearch(changed) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    history.replaceState(null, "", listLink(currentRoute(), { name: field("name").value, sort: field("sort").value, page: null }));
    changed();
  });
}

export function showSearch(route, leading) {
  const byTopic = route.view === "retained";
  form.hidden = !leading || !(byTopic || route.view in lists);
  field("sort").hidden = byTopic || route.view === "connections";
  field("name").placeholder = field("name").ariaLabel = byTopic ? "A topic, or a filter such as +/temperature" : "Find by name";
  for (const option of ["name", "sort"]) {
    const value = route.options.get(option) ?? "";
    if (field(option).value !== value) field(option).value = value;
  }
}
