// The message browser. The address holds its form, so the two always agree with the list.

import { Refusal } from "./api.js";
import { show } from "./dom.js";
import { count, counted, sentence } from "./format.js";
import { digits, instant, Mistake } from "./input.js";
import { messageItem } from "./message.js";
import { changedLink, currentRoute } from "./route.js";
import { backwards, forwards, newest, step } from "./scan.js";

const maxShownBytes = 256 * 1024;
// placeKeys are the options of the address that belong to the browser.
const placeKeys = ["from", "offset", "time", "key", "filter", "match", "unfiltered"];

const [panel, heading, form, list, status, stop, earlier, later] =
  ["browser", "browse-title", "browse", "messages", "browse-status", "browse-stop", "browse-earlier", "browse-later"].map((id) => document.getElementById(id));
const fields = form.elements;

let queue;
// opened names the queue and the place that the form was last set from.
let opened;
// shown is the screenful in the list, with the place that it was found at.
let shown;
let search = new AbortController();

function placeOf(route) {
  const place = Object.fromEntries(placeKeys.map((key) => [key, route.options.get(key) ?? ""]));
  return starts().includes(place.from) ? place : { ...place, from: starts()[0] };
}

const nameOf = (route) => JSON.stringify([queue.id, placeOf(route)]);
const keepsLast = () => Boolean(queue.stream?.retention.keep_last);
const starts = () => (!queue.stream ? ["oldest", "offset"] : [keepsLast() && "current", "newest", "oldest", "offset", "time"].filter(Boolean));

// showBrowser is given the queue in view, or nothing, at every snapshot. With changed, it looks again.
export function showBrowser(current, changed) {
  const route = currentRoute();
  const arriving = current?.id !== queue?.id;
  queue = current;
  panel.hidden = !queue?.may.browse;
  if (panel.hidden) {
    opened = undefined;
    return clear();
  }
  fields.from.querySelector("[value=current]").hidden = !keepsLast();
  if (nameOf(route) !== opened) open(route).then(() => arriving && route.options.has("from") && panel.scrollIntoView());
  else if (changed || haveGone()) look(placeOf(route)); // which spares what is being typed
}

// haveGone reports whether a purge, retention or consumers have taken all that is listed.
function haveGone() {
  const last = shown?.messages.at(-1);
  return last && (queue.stream ? last.offset < queue.stream.first_offset || queue.messages === 0 : queue.messages_ready === 0);
}

function clear() {
  search.abort();
  list.replaceChildren();
  shown = undefined;
  earlier.disabled = later.disabled = true;
}

const open = (route) => look(adopt(route));

function look(place) {
  clear();
  return run(place, {
    newest,
    oldest,
    current: (scan) => currentValues(scan, place.offset && digits("The offset", place.offset)),
    offset: (scan) => forwards(scan, { offset: digits("The offset", place.offset) }),
    time: (scan) => forwards(scan, { time: instant(place.time) }),
  }[place.from]);
}

// adopt sets the form from the address, and returns the place.
function adopt(route) {
  opened = nameOf(route);
  const place = placeOf(route);
  for (const key of placeKeys) fields[key][key === "unfiltered" ? "checked" : "value"] = place[key];
  showChosenField();
  show(heading, place.from === "current" ? "Current values" : "Messages");
  show(earlier, queue.stream && place.from !== "current" ? "← Earlier" : "← First");
  return place;
}

function showChosenField() {
  fields.from.parentElement.hidden = !queue.stream;
  for (const field of [fields.offset, fields.time]) {
    field.disabled = field.parentElement.hidden = !queue.stream || fields.from.value !== field.name;
  }
}

const oldest = async (scan) => ({ ...(await forwards(scan, { offset: "first" })), atStart: true });

const currentValues = async (scan, from) => ({ ...(await forwards(scan, { offset: "current", from: from || 0 })), atStart: !from });

// run shows what find finds. A step that finds nothing leaves the list as it is, and any other moves the address.
async function run(place, find, stepping = false) {
  search.abort();
  const { signal } = (search = new AbortController());
  const progress = (offset) => {
    stop.hidden = false;
    show(status, `Searching, at offset ${count(offset)}…`);
  };
  const filter = {
    ...(place.key.trim() && { key: place.key.trim() }),
    ...(place.filter.trim() && { filter: place.filter, match: place.match, unfiltered: Boolean(place.unfiltered) }),
  };
  show(status, "Searching…");
  try {
    const found = await find({ queue, filter, signal, progress });
    if (stepping && found.messages.length === 0) return show(status, "There are no more that way.");
    shown = { ...found, place: stepping ? moveAddress(place, found) : place, filtered: Boolean(filter.filter || filter.key) };
    list.replaceChildren(...found.messages.map((message) => item(message, true)));
    earlier.disabled = later.disabled = false;
    show(status, describe(shown));
    if (stepping && list.getBoundingClientRect().top < 0) list.scrollIntoView();
  } catch (error) {
    if (!signal.aborted) show(status, explain(error));
  } finally {
    if (signal === search.signal) stop.hidden = true;
  }
}

function moveAddress(place, { messages: [first], atStart }) {
  if (currentRoute().view !== "queue") return place;
  const from = place.from === "current" ? "current" : atStart ? "oldest" : "offset";
  history.replaceState(null, "", changedLink(currentRoute(), { from, offset: !atStart && String(first.offset), time: null }));
  return adopt(currentRoute());
}

const explain = (error) => (error instanceof Refusal || error instanceof Mistake ? sentence(error.message) : "The broker did not answer. Try again.");

function describe({ messages, place, filtered, atStart, atEnd }) {
  const noun = place.from === "current" ? "value" : "message";
  if (messages.length === 0) return filtered ? `No ${noun} matches.` : `There are no ${noun}s here.`;
  const which = atStart && atEnd ? ", which is all" : atStart ? ", the oldest" : atEnd ? ", the newest" : "";
  return `${counted(messages.length, filtered ? `matching ${noun}` : noun)}${which}.`;
}

function item(message, isPreview) {
  const kind = shown.place.from === "current" ? "value" : queue.stream ? "stream" : "queue";
  const element = messageItem(message, kind, isPreview && message.truncated ? showMore : undefined);
  async function showMore() {
    try {
      const { messages: [longer] } = await step({ queue, signal: search.signal }, { offset: message.offset, count: 1, truncate: maxShownBytes });
      if (longer?.offset !== message.offset) return show(status, "That message has gone.");
      const replacement = item(longer, false);
      element.replaceWith(replacement);
      replacement.focus({ preventScroll: true });
    } catch (error) {
      if (element.isConnected) show(status, explain(error));
    }
  }
  return element;
}

fields.from.addEventListener("change", showChosenField);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = Object.fromEntries(new FormData(form));
  if (!queue.stream) typed.from = "";
  const link = changedLink(currentRoute(), Object.fromEntries(placeKeys.map((key) => [key, typed[key]])));
  if (link !== location.hash) history.pushState(null, "", link);
  open(currentRoute());
});
stop.addEventListener("click", () => {
  search.abort();
  search = new AbortController();
  stop.hidden = true;
  show(status, "Stopped.");
});
earlier.addEventListener("click", () => {
  const { place, messages, next } = shown;
  run(place, place.from === "current" ? currentValues : queue.stream ? (scan) => backwards(scan, messages[0]?.offset ?? next) : oldest, true);
});
later.addEventListener("click", () => {
  const { place, next } = shown;
  run(place, (scan) => (place.from === "current" ? currentValues(scan, next) : forwards(scan, { offset: next })), true);
});
