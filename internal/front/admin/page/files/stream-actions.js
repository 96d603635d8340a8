// Changes a stream's retention and its bookmarks.

import { send } from "./api.js";
import { ask, button } from "./dialog.js";
import { el, name } from "./dom.js";
import { bytes, count, counted, moment } from "./format.js";
import { checkBox, choice, digits, instant, limit, Mistake, size, textField } from "./input.js";
import { queueLabel } from "./queues.js";

const labels = { max_age: "Age", max_length: "Messages", max_length_bytes: "Size", retain_for: "Wait for the bookmarks", keep_last: "Keep the last message of each key" };

// asTyped gives the value of each field.
const asTyped = ({ max_age, max_length, max_length_bytes, retain_for, keep_last }) => ({
  max_age: max_age ?? "",
  max_length: max_length ? count(max_length) : "",
  max_length_bytes: max_length_bytes ? bytes(max_length_bytes) : "",
  retain_for: [retain_for ?? []].flat().join(", "),
  keep_last: Boolean(keep_last),
});

export function retentionFields(retention) {
  const typed = asTyped(retention);
  const field = (key, placeholder) => textField(labels[key], key, { value: typed[key], placeholder });
  return [
    el("fieldset", el("legend", "Keep at most ", el("span.quiet", "(empty for no limit)")), field("max_age", "7D"), field("max_length", "100,000"), field("max_length_bytes", "500 MB")),
    field("retain_for", "billing, archive"),
    checkBox(labels.keep_last, "keep_last", typed.keep_last),
  ];
}

export const readRetention = (values) => ({
  max_age: values.max_age.replace(/\s/g, "") || null,
  max_length: limit(labels.max_length, values.max_length),
  max_length_bytes: size(labels.max_length_bytes, values.max_length_bytes),
  retain_for: values.retain_for.trim() || null,
  keep_last: values.keep_last,
});

export function changeRetention(queue) {
  const before = asTyped(queue.stream.retention);
  const spell = (value) => (value === true ? "yes" : value === false ? "no" : value || "not set");
  ask({
    title: ["Retention of ", queueLabel(queue)],
    verb: "Apply",
    fields: retentionFields(queue.stream.retention),
    // A field that was left alone may be rounded, or come from a policy or the config, so it is not sent.
    read(values) {
      const changes = Object.entries(readRetention(values)).filter(([key]) => values[key] !== before[key]);
      if (changes.length === 0) throw new Mistake("nothing is changed");
      return Object.fromEntries(changes);
    },
    warn: (changes) => [
      Object.keys(changes).map((key) => el("b.below", `${labels[key]}: `, name(spell(before[key])), " → ", name(spell(asTyped(changes)[key])))),
      "Messages beyond the new limits are deleted at once and for good, unless they wait for a bookmark. Where the stream sets no limit, a policy's or the config file's applies.",
    ],
    async run(changes) {
      await send("PATCH", "retention", queue.id, changes);
      return ["The retention of ", name(queue.name), " was changed."];
    },
  });
}

// A client's next acknowledgement would undo a change, so the broker refuses one while it is connected.
export const bookmarkButtons = (queue, reader) =>
  queue.may.bookmarks && reader.bookmark && (reader.consumers === 0 || Boolean(reader.uplink)) &&
    el("div.buttons", button("Move", () => moveBookmark(queue, reader), "slight"), button("Delete", () => deleteBookmark(queue, reader), "slight.risky"));

function moveBookmark(queue, reader) {
  const to = choice("To", "to", [["offset", "an offset"], ["time", "a time"], ["first", "the oldest message"], ["next", "the end, past every message"]]);
  const fields = { offset: textField("Offset", "offset", { value: count(reader.offset) }), time: textField("Time, in your zone", "time", { type: "datetime-local", step: 1 }) };
  const showChosen = () => Object.entries(fields).forEach(([key, field]) => (field.hidden = key !== to.lastChild.value));
  to.addEventListener("change", showChosen);
  showChosen();
  ask({
    title: ["Move the bookmark ", name(reader.name)],
    verb: "Move",
    fields: [to, Object.values(fields)],
    read: (values) => (values.to === "time" ? { time: instant(values.time) } : { offset: values.to === "offset" ? digits("The offset", values.offset) : values.to }),
    warn: (place) => [
      el("b.below", `From offset ${count(reader.offset)} to ${describePlace(place)}`),
      "Its reader never gets the messages that this skips, and gets again those that it goes back over.",
      reader.retained && " Retention may then delete what it has passed.",
    ],
    async run(place) {
      const moved = await send("PUT", "bookmark", `${queue.id}&${reader.id}`, place);
      return [name(reader.name), ` is at offset ${count(moved.offset)}, ${counted(moved.lag, "message")} behind.`];
    },
  });
}

function describePlace({ time, offset }) {
  if (time) return moment(time);
  return { first: "the oldest message", next: "the end" }[offset] ?? (offset < 0 ? `${count(-offset)} before the end` : `offset ${count(offset)}`);
}

const deleteBookmark = (queue, reader) => ask({
  title: ["Delete the bookmark ", name(reader.name), "?"],
  verb: "Delete",
  warn: () => `Its place, offset ${count(reader.offset)}, is forgotten. A reader that comes back under this name starts as a new one does.`,
  async run() {
    await send("DELETE", "bookmark", `${queue.id}&${reader.id}`);
    return ["The bookmark ", name(reader.name), " was deleted."];
  },
});
