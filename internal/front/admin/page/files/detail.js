// The view of one queue or stream.

import { bindingSection, bindQueue } from "./bindings.js";
import { dotted, el, facts, name, pairs, section, table } from "./dom.js";
import { bytes, count, perSecond, sentence, short } from "./format.js";
import { levels, rates } from "./history.js";
import { plot } from "./plot.js";
import { policyNames } from "./policies.js";
import { queueButtons } from "./queue-actions.js";
import { vhostNote } from "./queues.js";
import { particulars, reason, stateChip } from "./reader.js";
import { streamCard } from "./stream.js";

export function detailView({ queue, bindings, missing, status }, route) {
  if (!queue) return el("p.card", sentence(missing), " ", el("a", { href: "#/overview" }, "Back to the overview"));
  const stats = queue.message_stats;
  const traits = dotted(queue.type === "stream" ? "stream" : `${queue.type} queue`, queue.durable ? "durable" : "transient", queue.exclusive && "exclusive", queue.auto_delete && "auto-delete");
  return [
    el("div.heading.title", el("div.heading", el("h1", name(queue.name), vhostNote(queue.vhost)), el("span.quiet", traits)), queueButtons(queue)),
    queue.state === "paused" && el("p.notice.warn", el("strong", "It is paused."), " It takes messages, and delivers none."),
    queue.problem ? el("p.notice.bad", el("strong", "It could not be opened."), " ", sentence(queue.problem)) : [
      el("div.tiles",
        plot("Messages", perSecond, [
          { label: "in", points: rates(`in ${queue.id}`, stats.publish) },
          { label: "out", points: rates(`out ${queue.id}`, stats.deliver_get) },
        ]),
        backlogPlot(queue),
        el("div.card.double", queueFacts(queue))),
      queue.stream ? section("Readers", queue.reader_count === 0 && el("span.quiet", "none yet"), streamCard(queue, status.time, { detailed: true })) : consumers(queue),
      bindingSection(bindings, route, queue.may.bind && (() => bindQueue(queue)), "Only the default exchange leads here, with its name as the routing key."),
    ],
  ];
}

function backlogPlot(queue) {
  const backlog = queue.stream ? Math.max(0, ...queue.readers.map((reader) => reader.lag)) : queue.messages_ready;
  return plot("Backlog", short, [{ label: queue.stream ? "largest lag" : "ready", points: levels(`backlog ${queue.id}`, backlog) }]);
}

function queueFacts(queue) {
  const { stream } = queue;
  const { "x-queue-type": type, ...declared } = queue.arguments;
  const fromPolicies = queue.effective_policy_definition ?? {};
  return [
    facts(
      ["Messages", count(queue.messages)],
      ["Unacknowledged", count(queue.messages_unacknowledged)],
      queue.messages_dlx > 0 && ["Dead letters", count(queue.messages_dlx)],
      ["On disk", bytes(queue.disk_bytes)],
      stream && ["Segments", count(stream.segments)],
      stream && ["Dropped unread", count(stream.dropped_unread)],
      stream?.retention.keep_last && ["Current values", count(stream.keys ?? 0)],
      stream && ["Keeps", retention(stream.retention)]),
    queue.dead_letters_held && el("p", `Dead letters are held: ${queue.dead_letters_held}.`),
    Object.keys(declared).length > 0 && el("p.quiet", pairs(declared)),
    (queue.policy || queue.operator_policy) && el("p.quiet", dotted(["Policy ", policyNames(queue)], pairs(fromPolicies))),
  ];
}

function retention({ max_age, max_length, max_length_bytes, keep_last }) {
  const limits = [max_age, max_length && `${count(max_length)} messages`, max_length_bytes && bytes(max_length_bytes)].filter(Boolean).join(", ");
  if (!limits) return "everything";
  return keep_last ? `${limits}, and the last of each key` : limits;
}

function consumers(queue) {
  if (queue.reader_count === 0) return section("Consumers", null, el("p.card.quiet", "No consumer is connected."));
  return section("Consumers", queue.reader_count > queue.readers.length && el("span.quiet", `${queue.readers.length} of ${count(queue.reader_count)}`),
    table(queue.readers, (reader) => `${reader.name} ${reader.channel}`, [
      ["Consumer", (reader) => [name(reader.name), el("small.below", particulars(reader))], "name"],
      ["State", (reader) => stateChip(reader, queue.messages_ready), "state"],
      ["Why", reason, "prose"],
    ]));
}
