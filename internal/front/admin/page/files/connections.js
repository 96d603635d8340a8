// The table of connections.

import { idOf, send } from "./api.js";
import { ask, button } from "./dialog.js";
import { chip, dotted, el, name, table } from "./dom.js";
import { ago, bytes, count, perSecond } from "./format.js";
import { rate } from "./history.js";
import { vhostNote } from "./queues.js";

// mayClose takes a connection or an MQTT session.
export const mayClose = ({ may, user }, owned) => Boolean(may.close_any || (may.close_own && owned.user === user));

export function connectionTable(connections, snapshot) {
  const now = snapshot.status.time;
  return table(connections, (connection) => connection.name, [
    ["Client", client, "name"],
    ["State", (connection) => chip(connection.state === "running" ? "good" : "bad", connection.state), "state"],
    ["User", (connection) => [name(connection.user), vhostNote(connection.vhost)]],
    ["Channels", (connection) => count(connection.channels), "number"],
    ["In", (connection) => perSecond(rate(`from ${connection.name}`, connection.recv_oct), bytes), "number"],
    ["Out", (connection) => perSecond(rate(`to ${connection.name}`, connection.send_oct), bytes), "number"],
    ["Opened", (connection) => ago(connection.connected_at, now), "number"],
    connections.some((connection) => mayClose(snapshot, connection)) &&
      ["", (connection) => mayClose(snapshot, connection) && button("Close", () => close(connection), "slight.risky"), "action.narrow"],
  ]);
}

const close = (connection) => ask({
  title: ["Close the connection of ", client(connection)[0], "?"],
  verb: "Close it",
  warn: () => "What it has not acknowledged is delivered again. Whatever lasts only while it is connected goes, with its messages. The client may connect again.",
  async run() {
    await send("DELETE", "connection", idOf({ connection: connection.name }));
    return "The connection was closed.";
  },
});

function client(connection) {
  const [address] = connection.name.split(" -> ");
  const { product } = connection.client_properties;
  const given = connection.client_id || connection.user_provided_name;
  return [
    name(given || address),
    el("small.below", dotted(given && address, connection.protocol, typeof product === "string" && name(product), connection.websocket && "WebSocket", connection.ssl && "TLS")),
  ];
}
