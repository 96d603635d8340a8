// MQTT's sessions and retained messages.

import { idOf, send } from "./api.js";
import { mayClose } from "./connections.js";
import { ask, button } from "./dialog.js";
import { chip, el, facts, name, section, table } from "./dom.js";
import { ago, bytes, count, counted, duration, sentence } from "./format.js";
import { looksBinary } from "./message.js";
import { vhostNote } from "./queues.js";

const maxFiltersShown = 3;
const maxBodyShown = 80;

const dropCauses = { slow: "slow client", expired: "expired", too_large: "too large", forbidden: "not permitted", disk_full: "disk full" };

export function mqttSection(snapshot) {
  const { sessions, status: { mqtt } } = snapshot;
  return section("MQTT", sessions.total_count > sessions.item_count && el("a", { href: "#/sessions" }, `All ${count(sessions.total_count)} →`),
    el("div.card", { "data-key": "totals" }, facts(
      ["Connected", `${count(mqtt.connected)} of ${count(mqtt.sessions)}`],
      ["Subscriptions", count(mqtt.subscriptions)],
      ["Waiting", count(mqtt.backlog)],
      mqtt.disk_bytes > 0 && ["Retained", count(mqtt.retained)],
      mqtt.disk_bytes > 0 && ["On disk", bytes(mqtt.disk_bytes)],
      ...Object.entries(dropCauses).map(([cause, words]) => mqtt.dropped[cause] > 0 && [`Dropped: ${words}`, count(mqtt.dropped[cause])]))),
    sessions.item_count > 0 && sessionTable(sessions.items, snapshot));
}

export function sessionTable(sessions, snapshot) {
  return table(sessions, (session) => JSON.stringify([session.vhost, session.client_id]), [
    ["Session", (session) => [name(session.client_id), el("small.below", filters(session))], "name"],
    ["State", state, "state"],
    ["User", (session) => [name(session.user), vhostNote(session.vhost)]],
    ["Waiting", (session) => count(session.backlog), "number"],
    ["On disk", (session) => bytes(session.backlog_bytes), "number"],
    ["In flight", (session) => count(session.in_flight), "number"],
    ["Dropped", (session) => count(session.dropped), "number"],
    ["Ends", ending, "number"],
    sessions.some((session) => mayClose(snapshot, session)) &&
      ["", (session) => mayClose(snapshot, session) && button("Delete", () => remove(session), "slight.risky"), "action.narrow"],
  ]);
}

const remove = (session) => ask({
  title: ["Delete the session ", name(session.client_id), vhostNote(session.vhost), "?"],
  verb: "Delete",
  warn: () => [`This deletes its subscriptions and its ${counted(session.backlog, "waiting message")} for good.`, session.connected && " It closes its connection."],
  async run() {
    await send("DELETE", "mqtt-session", idOf({ vhost: session.vhost, client: session.client_id }));
    return ["The session ", name(session.client_id), " was deleted."];
  },
});

function filters(session) {
  const shown = session.subscriptions.slice(0, maxFiltersShown);
  const more = session.subscription_count - shown.length;
  return shown.length === 0 ? "no subscriptions" : [shown.map(({ filter }, i) => [i > 0 && ", ", name(filter)]), more > 0 && ` and ${count(more)} more`];
}

const state = (session) =>
  (session.connected ? chip("good", "connected") : chip(session.backlog > 0 ? "warn" : "idle", `away ${duration(session.absent_seconds)}`));

function ending({ connected, expiry_seconds: expiry, absent_seconds: absent }) {
  if (expiry === null) return "never";
  if (!connected) return `in ${duration(Math.max(expiry - absent, 0))}`;
  return expiry === 0 ? "on leaving" : `${duration(expiry)} after`;
}

export function retainedView({ retained, status }, route) {
  const none = route.options.get("name") ? "No retained message matches." : "There are no retained messages.";
  return [
    retained.messages.length === 0 ? !retained.refusal && el("p.card.quiet", none) : retainedTable(retained.messages, status.time),
    retained.refusal && el("p.card.quiet", sentence(retained.refusal)),
    retained.more && el("p.quiet", `These are the ${count(retained.messages.length)} oldest. Narrow them with a topic or a filter.`),
  ];
}

function retainedTable(messages, now) {
  return table(messages, (message) => JSON.stringify([message.vhost, message.topic]), [
    ["Topic", (message) => [name(message.topic), vhostNote(message.vhost), el("small.below", body(message))], "name"],
    ["QoS", (message) => count(message.qos), "number"],
    ["Size", (message) => bytes(message.payload_bytes), "number"],
    ["Set", (message) => ago(message.time, now), "number"],
  ]);
}

function body({ payload, payload_encoding: encoding, truncated }) {
  if (encoding !== "string" || looksBinary(payload)) return "not text";
  const characters = [...payload];
  return [name(characters.slice(0, maxBodyShown).join("")), (truncated || characters.length > maxBodyShown) && "…"];
}
