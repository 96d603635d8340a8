// The message browser's form and buttons.

import { Refusal } from "./api.js";
import { show } from "./dom.js";
import { count, counted, sentence } from "./format.js";
import { messageItem } from "./message.js";
import { backwards, forwards, newest, step } from "./scan.js";

const maxShownBytes = 256 * 1024;

const [panel, form, list, status, stop, earlier, later, fromLabel] =
  ["browser", "browse", "messages", "browse-status", "browse-stop", "browse-earlier", "browse-later", "browse-from"].map((id) => document.getElementById(id));
const fields = form.elements;

let queue;
// openedAt is the query of the address that the form was last set from.
let openedAt;
// shown is the screenful in the list, with the filter that found it.
let shown;
let search = new AbortController();

// showBrowser is given the queue in view, or nothing, at every snapshot.
export function showBrowser(current, route) {
  queue = current;
  panel.hidden = !queue || Boolean(queue.problem);
  const wanted = panel.hidden ? undefined : route.query;
  if (wanted === openedAt) return;
  openedAt = wanted;
  search.abort();
  list.replaceChildren();
  shown = undefined;
  if (panel.hidden) return;

  const at = route.options.get("at");
  form.reset();
  fields.from.value = !queue.stream ? "oldest" : at ? "offset" : "newest";
  fields.offset.value = at ?? "";
  fromLabel.hidden = !queue.stream;
  earlier.textContent = queue.stream ? "← Earlier" : "← First";
  showChosenField();
  submit().then(() => at && panel.scrollIntoView());
}

function showChosenField() {
  for (const field of [fields.offset, fields.time]) {
    field.disabled = field.parentElement.hidden = fields.from.value !== field.name;
  }
}

function submit() {
  const filter = fields.filter.value.trim() ? { filter: fields.filter.value, match: fields.match.value, unfiltered: fields.unfiltered.checked } : {};
  return run(filter, {
    newest,
    oldest,
    offset: (scan) => forwards(scan, { offset: fields.offset.value }),
    time: (scan) => forwards(scan, { time: new Date(fields.time.value).toISOString() }),
  }[fields.from.value]);
}

const oldest = async (scan) => ({ ...(await forwards(scan, { offset: "first" })), atStart: true });

// run shows what find finds. When stepping, finding nothing leaves the list as it is.
async function run(filter, find, stepping = false) {
  search.abort();
  const { signal } = (search = new AbortController());
  const progress = (offset) => {
    stop.hidden = false;
    show(status, `Searching, at offset ${count(offset)}…`);
  };
  show(status, "Searching…");
  try {
    const found = await find({ queue, filter, signal, progress });
    if (stepping && found.messages.length === 0) return show(status, "There are no more that way.");
    shown = { ...found, filter };
    list.replaceChildren(...found.messages.map((message) => item(message, true)));
    show(status, describe(shown));
    if (stepping && list.getBoundingClientRect().top < 0) list.scrollIntoView();
  } catch (error) {
    if (signal.aborted) return;
    if (!stepping) list.replaceChildren();
    show(status, explain(error));
  } finally {
    if (signal === search.signal) stop.hidden = true;
  }
}

const explain = (error) => (error instanceof Refusal ? sentence(error.message) : "The broker did not answer. Try again.");

function describe({ messages, filter, atStart, atEnd }) {
  if (messages.length === 0) return filter.filter ? "No message matches." : "There are no messages here.";
  const which = atStart && atEnd ? ", which is all" : atStart ? ", the oldest" : atEnd ? ", the newest" : "";
  return `${counted(messages.length, filter.filter ? "matching message" : "message")}${which}.`;
}

function item(message, isPreview) {
  const element = messageItem(message, Boolean(queue.stream), isPreview && message.truncated ? showMore : undefined);
  async function showMore() {
    try {
      const { messages: [longer] } = await step({ queue, signal: new AbortController().signal }, { offset: message.offset, count: 1, truncate: maxShownBytes });
      if (longer?.offset !== message.offset) return show(status, "That message has gone.");
      const replacement = item(longer, false);
      element.replaceWith(replacement);
      replacement.focus({ preventScroll: true });
    } catch (error) {
      show(status, explain(error));
    }
  }
  return element;
}

fields.from.addEventListener("change", showChosenField);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
});
stop.addEventListener("click", () => {
  search.abort();
  show(status, "Stopped.");
});
earlier.addEventListener("click", () => {
  if (shown) run(shown.filter, queue.stream ? (scan) => backwards(scan, shown.messages[0]?.offset ?? shown.next) : oldest, true);
});
later.addEventListener("click", () => {
  if (shown) run(shown.filter, (scan) => forwards(scan, { offset: shown.next }), true);
});
