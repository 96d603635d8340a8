// The table of queues that are not streams.

import { chip, el, name, table } from "./dom.js";
import { bytes, count, perSecond } from "./format.js";
import { rate } from "./history.js";
import { stateChip, uplinkInTrouble } from "./reader.js";
import { queueLink } from "./route.js";

export const vhostNote = (vhost) => vhost !== "/" && el("small.vhost", " in ", name(vhost));

export const queueLabel = (queue) => [name(queue.name), vhostNote(queue.vhost)];

export const queueName = (queue) => [el("a", { href: queueLink(queue) }, name(queue.name)), vhostNote(queue.vhost)];

export function queueTable(queues) {
  return table(queues, (queue) => queue.id, [
    ["Queue", queueName, "name"],
    ["State", state, "state"],
    ["Ready", (queue) => count(queue.messages_ready), "number"],
    ["Unacked", (queue) => count(queue.messages_unacknowledged), "number"],
    ["Consumers", (queue) => count(queue.consumers), "number"],
    ["In", (queue) => perSecond(rate(`in ${queue.id}`, queue.message_stats.publish)), "number"],
    ["Out", (queue) => perSecond(rate(`out ${queue.id}`, queue.message_stats.deliver_get)), "number"],
    ["On disk", (queue) => bytes(queue.disk_bytes), "number"],
  ]);
}

function state(queue) {
  if (queue.problem) return chip("bad", "down");
  if (queue.state === "paused") return chip("warn", "paused");
  if (queue.dead_letters_held) return chip("warn", `${count(queue.messages_dlx)} dead letters held`);
  if (queue.readers.length === 0) return queue.messages_ready > 0 ? chip("warn", "no consumer") : chip("idle", "idle");
  const active = queue.readers.filter((reader) => reader.state !== "standby");
  return stateChip(active.find((reader) => uplinkInTrouble(reader) || reader.state !== "caught-up") ?? active[0] ?? queue.readers[0], queue.messages_ready);
}
