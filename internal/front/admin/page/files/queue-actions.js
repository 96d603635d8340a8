// Makes, purges, pauses and deletes queues and streams.

import { idOf, send } from "./api.js";
import { act, ask, button } from "./dialog.js";
import { el, name } from "./dom.js";
import { counted } from "./format.js";
import { choice, jsonTable, textArea, textField, vhostChoice } from "./input.js";
import { publishToQueue } from "./publish.js";
import { queueLabel } from "./queues.js";
import { changeRetention, readRetention, retentionFields } from "./stream-actions.js";

export function queueButtons(queue) {
  const { may } = queue;
  return el("div.buttons.actions",
    may.publish && button("Publish", () => publishToQueue(queue)),
    may.retention && button("Retention", () => changeRetention(queue)),
    may.pause && (queue.state === "paused" ? button("Resume", () => pause(queue, "resume")) : button("Pause", () => pause(queue, "pause"))),
    may.purge && button("Purge", () => purge(queue), "risky"),
    may.delete && button("Delete", () => remove(queue), "risky"));
}

async function declare(vhost, queue, settings) {
  const id = idOf({ vhost, queue });
  const { created } = await send("PUT", "queue", id, { durable: true, ...settings });
  location.hash = `#/queue?${id}`;
  return [name(queue), created ? " was created." : " was there already."];
}

export const createQueue = ({ create_in: vhosts }) => ask({
  title: "New queue",
  verb: "Create",
  fields: [
    textField("Name", "name", { required: true }),
    vhostChoice(vhosts),
    choice("Type", "type", ["classic", "quorum"]),
    textArea("Arguments, in JSON", "arguments", { placeholder: '{"x-message-ttl": 60000}' }),
  ],
  run: ({ vhost = vhosts[0], name: queue, type, arguments: more }) =>
    declare(vhost, queue.trim(), { arguments: { "x-queue-type": type, ...jsonTable("Arguments", more) } }),
});

export const createStream = ({ create_in: vhosts }) => ask({
  title: "New stream",
  verb: "Create",
  fields: [textField("Name", "name", { required: true }), vhostChoice(vhosts), retentionFields({})],
  run(values) {
    const { max_age, max_length, max_length_bytes, retain_for, keep_last } = readRetention(values);
    const limits = { "x-max-age": max_age, "x-max-length": max_length, "x-max-length-bytes": max_length_bytes, "x-stream-retain-for": retain_for, "x-stream-keep-last": keep_last };
    return declare(values.vhost ?? vhosts[0], values.name.trim(), { type: "stream", arguments: Object.fromEntries(Object.entries(limits).filter(([, value]) => value)) });
  },
});

const pause = (queue, verb) => act(async () => {
  await send("PUT", verb, queue.id);
  return [name(queue.name), verb === "pause" ? " is paused. It takes messages, and delivers none." : " delivers again."];
});

const purge = (queue) => ask({
  title: ["Purge ", queueLabel(queue), "?"],
  verb: "Purge",
  warn: () => (queue.stream
    ? `This deletes its ${counted(queue.messages, "message")} for good, read or not${queue.stream.keys ? ", with the current values" : ""}. Its bookmarks stay.`
    : `This deletes its ${counted(queue.messages_ready, "waiting message")} for good. Those that consumers hold stay.`),
  async run() {
    await send("DELETE", "contents", queue.id);
    return [name(queue.name), " was purged."];
  },
});

const remove = (queue) => ask({
  title: ["Delete ", queueLabel(queue), "?"],
  verb: "Delete",
  warn: () => [
    `This deletes it for good, with ${queue.problem ? "whatever it holds" : `its ${counted(queue.messages, "message")}`}${queue.type === "stream" ? ", its bookmarks" : ""} and its bindings.`,
    queue.consumers > 0 && ` It cancels ${counted(queue.consumers, "consumer")}.`,
  ],
  async run() {
    await send("DELETE", "queue", queue.id);
    location.hash = queue.type === "stream" ? "#/streams" : "#/queues";
    return [name(queue.name), " was deleted."];
  },
});
