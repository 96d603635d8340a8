// The views that list things a page at a time, and their search form.

import { connectionTable } from "./connections.js";
import { button } from "./dialog.js";
import { el, section, show } from "./dom.js";
import { createExchange, exchangeTable } from "./exchanges.js";
import { count } from "./format.js";
import { sessionTable } from "./mqtt.js";
import { pager } from "./pager.js";
import { createPolicy, policyTable } from "./policies.js";
import { createQueue, createStream } from "./queue-actions.js";
import { queueTable } from "./queues.js";
import { changedLink, currentRoute } from "./route.js";
import { streamCard } from "./stream.js";

const lists = {
  streams: {
    draw: (streams, { status }) => streams.map((stream) => streamCard(stream, status.time)),
    none: ["There are no streams. A client can declare one with x-queue-type: stream, or run ", "runnel streams create NAME"],
    create: ["New stream", createStream],
    sorts: true,
    alike: ["queues", "Queues"],
  },
  queues: {
    draw: queueTable,
    none: ["There are no queues. A client can declare one, or run ", "runnel queues create NAME"],
    create: ["New queue", createQueue],
    sorts: true,
    alike: ["streams", "Streams"],
  },
  exchanges: { draw: exchangeTable, none: ["You have no permission in any virtual host."], create: ["New exchange", createExchange] },
  policies: {
    draw: policyTable,
    none: ["There are no policies. One sets limits or dead-lettering for all queues, streams or exchanges whose names match a pattern."],
    create: ["New policy", createPolicy],
  },
  connections: { draw: connectionTable, none: ["No client is connected. One on another machine needs a user: ", "runnel users add NAME"] },
  sessions: { draw: sessionTable, none: ["There are no MQTT sessions. Clients connect to the port that is set in ", "mqtt.addr"], sorts: true },
};

export function listView(snapshot, route) {
  const [list, { draw, none, alike }] = [snapshot[route.view], lists[route.view]];
  const others = alike && snapshot[alike[0]]?.filtered_count > 0 && otherMatches(snapshot, route, ...alike);
  if (list.filtered_count > 0) return [draw(list.items, snapshot), pager(list, route), others];
  if (others) return others;
  if (list.total_count === 0) return el("p.card.quiet", none[0], el("code", none[1]));
  return el("p.card.quiet", `None of the ${count(list.total_count)} ${route.view} has that in its name.`);
}

function otherMatches(snapshot, route, view, title) {
  const list = snapshot[view];
  const all = list.page_count > 1 && el("a", { href: changedLink({ ...route, view }, { page: null }) }, `All ${count(list.filtered_count)} →`);
  return section(`${title} that match`, all, lists[view].draw(list.items, snapshot));
}

const form = document.getElementById("search");
const field = (name) => form.elements.namedItem(name);

// watchSearch calls changed once typing has changed the address.
export function watchSearch(changed) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    history.replaceState(null, "", changedLink(currentRoute(), { name: field("name").value, sort: field("sort").value, page: null }));
    changed();
  });
}

export function showSearch(route, snapshot) {
  const [list, byTopic] = [lists[route.view], route.view === "retained"];
  form.hidden = !snapshot?.leading || !(byTopic || list);
  field("sort").hidden = !list?.sorts;
  field("name").placeholder = field("name").ariaLabel = byTopic ? "A topic, or a filter such as +/temperature" : "Find by name";
  for (const option of ["name", "sort"]) {
    const value = route.options.get(option) ?? "";
    if (field(option).value !== value) field(option).value = value;
  }
  show(document.getElementById("create"), snapshot?.create_in && button(list.create[0], () => list.create[1](snapshot), "primary"));
}
