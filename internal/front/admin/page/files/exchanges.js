// Lists exchanges, shows one, and makes and deletes them.

import { idOf, send } from "./api.js";
import { bindingSection, bindToExchange } from "./bindings.js";
import { ask, button } from "./dialog.js";
import { dotted, el, facts, name, pairs, table } from "./dom.js";
import { count, counted, sentence } from "./format.js";
import { checkBox, choice, jsonTable, textArea, textField, vhostChoice } from "./input.js";
import { policyNames } from "./policies.js";
import { publishToExchange } from "./publish.js";
import { vhostNote } from "./queues.js";

const title = (exchange) => name(exchange.name || "(default)");

const traits = (exchange) =>
  dotted(exchange.built_in ? "built in" : exchange.durable ? "durable" : "transient", exchange.auto_delete && "auto-delete", exchange.internal && "internal");

export function exchangeTable(exchanges) {
  return table(exchanges, (exchange) => exchange.id, [
    ["Exchange", (exchange) => [el("a", { href: `#/exchange?${exchange.id}` }, title(exchange)), vhostNote(exchange.vhost)], "name.whole"],
    ["Type", (exchange) => exchange.type],
    ["Traits", traits],
    ["Policy", policyNames],
    ["Bindings", (exchange) => (exchange.name ? count(exchange.bindings) : "every queue"), "number"],
  ]);
}

export function exchangeView({ exchange, bindings, missing }, route) {
  if (!exchange) return el("p.card", sentence(missing), " ", el("a", { href: "#/exchanges" }, "Back to the exchanges"));
  const { may } = exchange;
  const settings = { ...exchange.effective_policy_definition, ...exchange.arguments };
  return [
    el("div.heading.title",
      el("div.heading", el("h1", title(exchange), vhostNote(exchange.vhost)), el("span.quiet", `${exchange.type} exchange`)),
      el("div.buttons.actions", may.publish && button("Publish", () => publishToExchange(exchange)), may.delete && button("Delete", () => remove(exchange), "risky"))),
    el("div.card",
      facts(["Traits", traits(exchange)], exchange.name && ["Bindings", count(exchange.bindings)],
        exchange.messages_delayed !== undefined && ["Delayed", count(exchange.messages_delayed)], exchange.policy && ["Policy", policyNames(exchange)]),
      exchange.delayed_held && el("p.fault", `Messages that are due are held: ${exchange.delayed_held}.`),
      Object.keys(settings).length > 0 && el("p.quiet", pairs(settings))),
    exchange.name
      ? bindingSection(bindings, route, may.bind && (() => bindToExchange(exchange)), "Nothing is bound to it, so no queue gets its messages.")
      : el("p.card.quiet", "It takes each message to the queue that the routing key names, and has no other bindings."),
  ];
}

export const createExchange = ({ create_in: vhosts, exchange_types: types }) => ask({
  title: "New exchange",
  verb: "Create",
  fields: [
    textField("Name", "name", { required: true }),
    vhostChoice(vhosts),
    choice("Type", "type", types, "topic"),
    textArea("Arguments, in JSON", "arguments", { placeholder: '{"alternate-exchange": "unrouted"}' }),
    checkBox("Internal: only other exchanges publish to it", "internal"),
  ],
  async run({ vhost = vhosts[0], name: typed, type, internal, arguments: more }) {
    const id = idOf({ vhost, exchange: typed.trim() });
    const { created } = await send("PUT", "exchange", id, { type, durable: true, internal, arguments: jsonTable("Arguments", more) });
    location.hash = `#/exchange?${id}`;
    return [name(typed.trim()), created ? " was created." : " was there already."];
  },
});

const remove = (exchange) => ask({
  title: ["Delete the exchange ", title(exchange), vhostNote(exchange.vhost), "?"],
  verb: "Delete",
  warn: () => [
    `This deletes it for good, with its ${counted(exchange.bindings, "binding")}`,
    exchange.messages_delayed !== undefined && ` and its ${counted(exchange.messages_delayed, "delayed message")}`,
    ". Whoever publishes to it then gets an error.",
  ],
  async run() {
    await send("DELETE", "exchange", exchange.id);
    location.hash = "#/exchanges";
    return [title(exchange), " was deleted."];
  },
});
