// The uplinks, each with its last error.

import { chip, el, facts, name, section } from "./dom.js";
import { ago, count, perSecond, sentence } from "./format.js";
import { rate } from "./history.js";
import { vhostNote } from "./queues.js";
import { uplinkTone } from "./reader.js";

export const uplinkSection = (status) => section("Uplinks", null, el("div.pairs", status.uplinks.map((uplink) => card(uplink, status.time))));

function card(uplink, now) {
  return el("article.card.uplink", { "data-key": uplink.name },
    el("div.summary",
      el("h3", name(uplink.name)),
      chip(uplinkTone(uplink.state), uplink.state),
      el("span.quiet", name(uplink.queue), vhostNote(uplink.vhost), " → ", name(uplink.url))),
    facts(
      ["Lag", count(uplink.lag)],
      ["In flight", count(uplink.in_flight)],
      ["Sending", perSecond(rate(`uplink ${uplink.name}`, uplink.forwarded))],
      ["Last success", uplink.last_success ? ago(uplink.last_success, now) : "none yet"]),
    uplink.last_error && el(`p.${uplink.state === "running" ? "quiet" : "fault"}`, `Last error, ${ago(uplink.last_error_at, now)}: `, sentence(uplink.last_error)));
}
