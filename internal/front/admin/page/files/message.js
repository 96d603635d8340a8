// One message: its properties, and its body as text or in hex.

import { dotted, el, name } from "./dom.js";
import { bytes, count, moment } from "./format.js";

const hexRowBytes = 16;

// showMore, if given, is called for a longer part of a body that is cut short.
export function messageItem(message, isStream, showMore) {
  const { headers = {}, ...properties } = message.properties;
  const pairs = [...Object.entries(properties), ...Object.entries(headers)];
  const more = showMore && el("button", "Show more");
  more?.addEventListener("click", showMore);
  return el("li.message", { tabindex: -1 },
    el("div.summary",
      isStream && el("b.offset", count(message.offset)),
      el("time", moment(message.time)),
      el("span.quiet", dotted(
        message.exchange && name(message.exchange),
        message.routing_key && name(message.routing_key),
        bytes(message.payload_bytes),
        message.redelivered && "redelivered"))),
    pairs.length > 0 && el("dl.properties", pairs.map(([key, value]) =>
      el("div", el("dt", name(key)), " ", el("dd", name(typeof value === "string" ? value : JSON.stringify(value)))))),
    message.payload_bytes > 0 && body(message),
    message.truncated && el("p.quiet", "This is only its beginning. ", more ?? '"runnel tail" and any client get all of it.'));
}

function body({ payload, payload_encoding }) {
  if (payload_encoding === "base64") return hexDump(Uint8Array.from(atob(payload), (character) => character.charCodeAt(0)));
  // Binary data can happen to be valid UTF-8.
  if (/[\x00-\x08\x0e-\x1a]/.test(payload)) return hexDump(new TextEncoder().encode(payload));
  return el("pre.body", payload.replaceAll("\r\n", "\n"));
}

function hexDump(data) {
  const hex = (n, digits) => n.toString(16).padStart(digits, "0");
  const rows = [];
  for (let at = 0; at < data.length; at += hexRowBytes) {
    const row = [...data.subarray(at, at + hexRowBytes)];
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    rows.push(`${hex(at, 5)}  ${row.map((byte) => hex(byte, 2)).join(" ").padEnd(3 * hexRowBytes)} ${letters}`);
  }
  return el("pre.body.hex", rows.join("\n"));
}
