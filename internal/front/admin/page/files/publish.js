// Publishes a test message.

import { send } from "./api.js";
import { ask } from "./dialog.js";
import { name } from "./dom.js";
import { jsonTable, Mistake, textArea, textField } from "./input.js";
import { queueLabel } from "./queues.js";

const persistent = 2;

export const publishToQueue = (queue) => publish(queueLabel(queue), queue.id.replace(/&.*/, "&exchange=amq.default"), queue.name);

export const publishToExchange = (exchange) => publish(name(exchange.name || "the default exchange"), exchange.id);

const publish = (label, exchangeID, fixedKey) => ask({
  title: ["Publish to ", label],
  verb: "Publish",
  fields: [
    fixedKey === undefined && textField("Routing key", "key"),
    textArea("Body", "body", { rows: 4 }),
    textField("Content type", "type", { placeholder: "application/json" }),
    textArea("Headers, in JSON", "headers", { rows: 2, placeholder: '{"x-stream-filter-value": "peak"}' }),
  ],
  async run({ key = fixedKey, body, type, headers }) {
    const properties = { delivery_mode: persistent, content_type: type.trim(), headers: jsonTable("Headers", headers) };
    const { routed } = await send("POST", "publish", exchangeID, { routing_key: key, payload: body, properties });
    if (!routed) throw new Mistake("no queue took the message, since no binding matches it");
    return "The message was published.";
  },
});
