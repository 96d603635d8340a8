// Draws a stream from its oldest message to its newest, with a lane for each reader.

import { chip, dotted, el, name } from "./dom.js";
import { ago, bytes, count, counted, duration, perSecond, sentence } from "./format.js";
import { rate, steadyMillis, trend } from "./history.js";
import { queueName } from "./queues.js";
import { particulars, passingLag, reason, stateChip, toneOf } from "./reader.js";
import { queueLink } from "./route.js";
import { bookmarkButtons } from "./stream-actions.js";

const stuckMillis = 4000;

export function streamCard(queue, now, { detailed = false } = {}) {
  const hidden = queue.reader_count - queue.readers.length;
  return el("article.card.stream", { "data-key": queue.id },
    !detailed && summary(queue),
    queue.problem ? el("p", chip("bad", "down"), " ", sentence(queue.problem)) : [
      extent(queue, now),
      el("ul", queue.readers.map((reader) => lane(queue, reader, detailed))),
      hidden > 0 && el("p.more", detailed ? `${count(hidden)} more are no further behind. "runnel bookmarks" lists all.` : el("a", { href: queueLink(queue) }, `${count(hidden)} more →`)),
    ]);
}

function summary(queue) {
  const dropped = queue.stream?.dropped_unread;
  return el("div.summary",
    el("h3", queueName(queue)),
    queue.state === "paused" && chip("warn", "paused"),
    dropped > 0 && chip("bad", `${count(dropped)} dropped unread`),
    el("span.quiet", dotted(
      counted(queue.messages, "message"),
      bytes(queue.disk_bytes),
      `${perSecond(rate(`in ${queue.id}`, queue.message_stats.publish))} in`,
      `${perSecond(rate(`out ${queue.id}`, queue.message_stats.deliver_get))} out`,
      queue.reader_count === 0 && "no readers")));
}

function extent({ messages, stream }, now) {
  const end = (offset, time) => el("span", el("b", `#${count(offset)}`), ` · ${ago(time, now)}`);
  return el("div.lane.extent", messages === 0
    ? el("div.band.empty", "empty")
    : el("div.band", end(stream.first_offset, stream.oldest_time), end(stream.next_offset - 1, stream.newest_time)));
}

function lane(queue, reader, detailed) {
  // Counting messages, not offsets, is right across the gap that a power cut leaves.
  const read = queue.messages > 0 ? 100 * Math.max(1 - reader.lag / queue.messages, 0) : 100;
  const key = `${reader.name} ${reader.bookmark || reader.channel}`;
  const first = reader.bookmark ? reader.offset : Math.max(reader.offset - reader.unacknowledged, 0);
  const growth = trend(`lag ${queue.id} ${key}`, reader.lag);
  const stuck = steadyMillis(`place ${queue.id} ${key}`, reader.lag > 0 && reader.offset) >= stuckMillis && reader.lag > 0;
  return el(`li.lane.${toneOf(reader, reader.lag, stuck)}`, { "data-key": key },
    el("div.who", name(reader.name), el("small", dotted(!reader.bookmark && "no bookmark", reader.retained && "retention waits"))),
    el("svg.position", { role: "img", "aria-label": `at offset ${count(reader.offset)}` },
      el("rect.track", { y: 6, width: "100%", height: 4, rx: 2 }),
      el("rect.unread", { x: `${read}%`, y: 4, width: `${100 - read}%`, height: 8, rx: 2 }),
      el("circle", { cx: `${read}%`, cy: 8, r: 6 })),
    el("div.lag",
      reader.lag === 0 ? el("span.quiet", "no lag") : el("a", { href: queueLink(queue, first), title: "Show the messages that wait for it" }, el("b", count(reader.lag)), " behind"),
      reader.missed > 0 && el("small.fault", { title: "Retention or a purge took them before it had read them" }, `missed ${count(reader.missed)}`),
      el("small", stuck ? "not moving" : outlook(reader, growth))),
    el("div.why", stateChip(reader, reader.lag, stuck), reason(reader)),
    detailed && el("div.particulars", el("small", dotted(`offset ${count(reader.offset)}`, particulars(reader))), bookmarkButtons(queue, reader)));
}

// outlook says where the lag is heading. That of an absent reader falls only by a move, a purge or retention.
function outlook({ lag, consumers }, growth) {
  if (!growth || lag < passingLag || (growth < 0 && consumers === 0)) return "";
  return growth < 0 ? `${duration(lag / -growth)} to catch up` : `growing ${perSecond(growth)}`;
}
