// Finds a screenful of messages, forwards or backwards, in as many steps as it takes.

import { get } from "./api.js";

const screenful = 20;
const widening = 16;
const previewBytes = 2048;

// A header may hold a whole number that a JavaScript number would round, and a priority queue's offsets are such.
function keepDigits(key, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  if (!rounded || !context?.source) return value;
  return key === "offset" || key === "next_offset" ? context.source : JSON.rawJSON(context.source);
}

// A scan is {queue, filter, signal, progress(offset)}, where filter holds the options of the API's route.
export async function step(scan, options) {
  const query = new URLSearchParams({ truncate: previewBytes, ...scan.filter, ...options });
  const page = await get("messages", `${scan.queue.id}&${query}`, scan.signal, keepDigits);
  for (const message of page.messages) message.offset ??= 0;
  return page;
}

// forwards starts at {offset}, {time} or {offset: "current", from}, and returns {messages, next, atEnd}.
export async function forwards(scan, start) {
  const messages = [];
  for (;;) {
    const page = await step(scan, { ...start, count: screenful - messages.length });
    messages.push(...page.messages);
    if (page.end || messages.length === screenful) return { messages, next: page.next_offset, atEnd: page.end };
    start = start.offset === "current" ? { ...start, from: page.next_offset } : { offset: page.next_offset };
    scan.progress(page.next_offset);
  }
}

// backwards returns the last messages before an offset. A stream is only read forwards, and
// filters and power cuts leave gaps of any size. So it reads ever wider windows, and goes
// half way when one holds more than a step can cross.
export async function backwards(scan, before) {
  const oldest = scan.queue.stream.first_offset;
  const messages = [];
  let [end, width] = [before, screenful];
  // fellShort is the last step that did not reach the end of its window.
  let fellShort = { start: oldest, reached: Infinity };
  while (messages.length < screenful && end > oldest) {
    const limit = fellShort.reached < end ? Math.min(Math.ceil((fellShort.start + end) / 2), end - 1) : oldest;
    const start = Math.max(end - width, limit);
    const page = await step(scan, { offset: start, count: 2 * screenful });
    if (page.end || page.next_offset >= end || end - start === 1) {
      messages.unshift(...page.messages.filter((message) => message.offset < end));
      [end, width] = [start, widening * (end - start)];
    } else {
      fellShort = { start, reached: page.next_offset };
    }
    scan.progress(end);
  }
  return { messages: messages.slice(-screenful), next: before, atStart: end <= oldest && messages.length <= screenful };
}

export async function newest(scan) {
  const { next_offset } = await step(scan, { offset: "next", count: 1 });
  return { ...(await backwards(scan, next_offset)), atEnd: true };
}
