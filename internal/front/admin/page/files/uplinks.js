// The links to other brokers, each with its last error.

import { chip, dotted, el, facts, name, section } from "./dom.js";
import { ago, bytes, count, perSecond, sentence } from "./format.js";
import { rate } from "./history.js";
import { vhostNote } from "./queues.js";
import { uplinkTone } from "./reader.js";

const protocols = { batches: "compressed batches", amqp: "AMQP", mqtt: "MQTT" };

export const uplinkSection = (status) => section("Links", null, el("div.pairs", status.uplinks.map((uplink) => card(uplink, status.time))));

function card(uplink, now) {
  const pulls = uplink.direction === "pull";
  const traffic = (key) => [bytes(uplink[key]), el("small.below", perSecond(rate(`${key} ${uplink.name}`, uplink[key]), bytes))];
  return el("article.card.uplink", { "data-key": uplink.name },
    el("div.summary",
      el("h3", name(uplink.name)),
      chip(uplinkTone(uplink.state), uplink.state),
      el("span.quiet", dotted(
        pulls ? ["pulls ", name(uplink.queue), " from ", name(uplink.url), vhostNote(uplink.vhost)] : ["pushes ", name(uplink.queue), vhostNote(uplink.vhost), " to ", name(uplink.url)],
        protocols[uplink.protocol],
        uplink.shovel && "shovel"))),
    facts(
      ...(uplink.live_first ? [["Live lag", count(uplink.live_lag)], ["Backlog", count(uplink.backlog_lag)]] : [["Lag", count(uplink.lag)]]),
      !pulls && ["In flight", count(uplink.in_flight)],
      ["Messages", [count(uplink.forwarded), el("small.below", perSecond(rate(`uplink ${uplink.name}`, uplink.forwarded)))]],
      ["Sent", traffic("sent_bytes")],
      ["Received", traffic("received_bytes")],
      uplink.dead_lettered > 0 && ["Dead-lettered", count(uplink.dead_lettered)],
      ["Last success", uplink.last_success ? ago(uplink.last_success, now) : "none yet"]),
    uplink.last_error && el(`p.${uplink.state === "running" ? "quiet" : "fault"}`, `Last error, ${ago(uplink.last_error_at, now)}: `, sentence(uplink.last_error)));
}
