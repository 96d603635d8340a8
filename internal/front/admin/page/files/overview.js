// The first view: traffic and disk, then who is behind.

import { connectionTable } from "./connections.js";
import { dotted, el, section } from "./dom.js";
import { bytes, count, millis, perSecond } from "./format.js";
import { rates } from "./history.js";
import { mqttSection } from "./mqtt.js";
import { plot } from "./plot.js";
import { queueTable } from "./queues.js";
import { replicationSection } from "./replication.js";
import { streamCard } from "./stream.js";
import { uplinkSection } from "./uplinks.js";

export function overview(snapshot) {
  const { status, streams, queues, connections } = snapshot;
  const more = (view, list) => list.total_count > list.item_count && el("a", { href: `#/${view}` }, `All ${count(list.total_count)} →`);
  return [
    status.totals.queues === 0 && !status.mqtt && welcome(status),
    el("div.tiles", trafficPlots(snapshot), diskCard(status.disk)),
    streams.total_count > 0 && section("Streams", more("streams", streams), streams.items.map((stream) => streamCard(stream, status.time))),
    status.uplinks.length > 0 && uplinkSection(status),
    status.replication && replicationSection(status.replication),
    queues.total_count > 0 && section("Queues", more("queues", queues), queueTable(queues.items)),
    status.mqtt && mqttSection(snapshot),
    connections.total_count > 0 && section("Connections", more("connections", connections), connectionTable(connections.items, snapshot)),
  ];
}

// recordTraffic is called in every view, so that the plots are whole on coming back.
export function recordTraffic({ status: { totals }, syncs, sync_micros }) {
  const of = (counter) => rates(counter, totals[counter]);
  const syncRates = rates("syncs", syncs);
  const syncTimes = rates("sync_micros", sync_micros).map(({ at, value }, i) =>
    ({ at, value: value === null ? null : value / 1000 / (syncRates[i].value || Infinity) }));
  return { published: of("published"), delivered: of("delivered"), bytesIn: of("published_bytes"), bytesOut: of("delivered_bytes"), syncTimes };
}

function trafficPlots(snapshot) {
  const { published, delivered, bytesIn, bytesOut, syncTimes } = recordTraffic(snapshot);
  return [
    plot("Messages", perSecond, [{ label: "in", points: published }, { label: "out", points: delivered }]),
    plot("Data", (rate) => perSecond(rate, bytes), [{ label: "in", points: bytesIn }, { label: "out", points: bytesOut }], 1024),
    plot("Sync time", millis, [{ label: "mean", points: syncTimes }]),
  ];
}

// diskCard measures use against whichever comes first, the budget or the end of the free space.
function diskCard(disk = { used_bytes: 0 }) {
  const byFreeSpace = disk.total_bytes > 0 ? Math.max(disk.free_bytes - disk.reserve_bytes, 0) : Infinity;
  const byBudget = disk.budget_bytes > 0 ? Math.max(disk.budget_bytes - disk.used_bytes, 0) : Infinity;
  const room = Math.min(byFreeSpace, byBudget);
  const share = room === 0 ? 100 : (100 * disk.used_bytes) / (disk.used_bytes + room);
  return el("figure.card.disk", { "data-key": "Disk" },
    el("figcaption", "Disk"),
    el("div.readings",
      el("div.reading", el("b", bytes(disk.used_bytes)), " ", el("span", "used")),
      room < Infinity && el("div.reading", el("b", bytes(room)), " ", el("span", "left"))),
    el(`svg.meter.${share > 85 ? "bad" : share > 70 ? "warn" : "busy"}`, { role: "img", "aria-label": `${count(share)}% used` },
      el("rect.track", { width: "100%", height: "100%" }),
      el("rect", { width: `${Math.max(share, 0.5)}%`, height: "100%" })),
    el("p.quiet", dotted(
      disk.budget_bytes > 0 && `budget ${bytes(disk.budget_bytes)}`,
      disk.total_bytes > 0 && `${bytes(disk.free_bytes)} of ${bytes(disk.total_bytes)} free on the file system`)));
}

function welcome(status) {
  const step = (words, command) => el("li", words, el("pre", command));
  const listener = status.listeners.find(({ protocol }) => protocol.startsWith("amqp"));
  return el("div.card.welcome",
    el("h2", "The broker is running, and holds nothing yet"),
    el("p.quiet", "Any AMQP 0-9-1 client can connect", listener && ` to port ${listener.port}`, ". Or try these on the box, with sudo if runnel is installed as a service:"),
    el("ol",
      step("Make a stream", "runnel streams create meter"),
      step("Publish to it", "echo 2400 W | runnel publish meter"),
      step("Follow it", "runnel tail meter --from first"),
      step("Let other machines in", "runnel users add NAME")));
}
