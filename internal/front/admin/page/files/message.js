// One message: its properties, and its body as text or in hex.

import { dotted, el, name } from "./dom.js";
import { bytes, count, moment } from "./format.js";

const hexRowBytes = 16;
const binaryTypes = /octet-stream|protobuf|cbor|msgpack|avro/i;

// kind is queue, stream or value. showMore, if given, is called for a longer part of a body that is cut short.
export function messageItem(message, kind, showMore) {
  const { headers = {}, ...properties } = message.properties;
  const pairs = [...Object.entries(properties), ...Object.entries(headers)];
  const [content, other] = message.payload_bytes > 0 ? body(message) : [];
  const isValue = kind === "value";
  return el(`li.message.${isValue ? "value" : ""}`, { tabindex: -1 },
    el("div.summary",
      isValue && el("b.key", name(message.routing_key || "(no key)")),
      kind === "stream" && el("b.offset", count(message.offset)),
      el("time", moment(message.time)),
      el("span.quiet", dotted(
        isValue ? `#${count(message.offset)}` : dotted(message.exchange && name(message.exchange), message.routing_key && name(message.routing_key)),
        bytes(message.payload_bytes),
        message.redelivered && "redelivered",
        other))),
    !isValue && pairs.length > 0 && el("dl.properties", pairs.map(([key, value]) =>
      el("div", el("dt", name(key)), " ", el("dd", name(typeof value === "string" ? value : JSON.stringify(value)))))),
    content,
    message.truncated && el("p.quiet", "This is only its beginning. ",
      showMore ? el("button.more", { onclick: showMore }, "Show more") : '"runnel tail" and any client get all of it.'));
}

// Binary data can happen to be valid UTF-8, and would show as nonsense or as nothing.
export const looksBinary = (text) => /[\x00-\x08\x0e-\x1a]/.test(text) || /^\s+$/.test(text);

// body returns what is shown and, if the bytes can be read as text, a button for the other form.
function body({ payload, payload_encoding, properties }) {
  if (payload_encoding === "base64") return [el("pre.body.hex", hexDump(Uint8Array.from(atob(payload), (character) => character.charCodeAt(0))))];
  const [content, other] = [el("div"), el("button.link", { onclick: () => draw(!content.firstChild.matches(".hex")) })];
  function draw(inHex) {
    content.replaceChildren(inHex ? el("pre.body.hex", hexDump(new TextEncoder().encode(payload))) : el("pre.body", payload.replaceAll("\r\n", "\n")));
    other.textContent = inHex ? "as text" : "in hex";
  }
  draw(looksBinary(payload) || binaryTypes.test(properties.content_type ?? ""));
  return [content, other];
}

function hexDump(data) {
  const hex = (n, digits) => n.toString(16).padStart(digits, "0");
  const rows = [];
  for (let at = 0; at < data.length; at += hexRowBytes) {
    const row = [...data.subarray(at, at + hexRowBytes)];
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    rows.push(`${hex(at, 5)}  ${row.map((byte) => hex(byte, 2)).join(" ").padEnd(3 * hexRowBytes)} ${letters}`);
  }
  return rows.join("\n");
}
