// The table of connections.

import { chip, dotted, el, name, table } from "./dom.js";
import { ago, bytes, count, perSecond } from "./format.js";
import { rate } from "./history.js";
import { vhostNote } from "./queues.js";

export function connectionTable(connections, now) {
  return table(connections, (connection) => connection.name, [
    ["Client", client, "name"],
    ["State", (connection) => chip(connection.state === "running" ? "good" : "bad", connection.state), "state"],
    ["User", (connection) => [name(connection.user), vhostNote(connection.vhost)]],
    ["Channels", (connection) => count(connection.channels), "number"],
    ["In", (connection) => perSecond(rate(`from ${connection.name}`, connection.recv_oct), bytes), "number"],
    ["Out", (connection) => perSecond(rate(`to ${connection.name}`, connection.send_oct), bytes), "number"],
    ["Opened", (connection) => ago(connection.connected_at, now), "number"],
  ]);
}

function client(connection) {
  const [address] = connection.name.split(" -> ");
  const { product } = connection.client_properties;
  const given = connection.client_id || connection.user_provided_name;
  return [
    name(given || address),
    el("small.below", dotted(given && address, connection.protocol, typeof product === "string" && name(product), connection.websocket && "WebSocket", connection.ssl && "TLS")),
  ];
}
