// The bindings of a queue or an exchange.

import { idOf, send } from "./api.js";
import { ask, button } from "./dialog.js";
import { el, name, pairs, section, table } from "./dom.js";
import { choice, jsonTable, textArea, textField } from "./input.js";
import { pager } from "./pager.js";

// bindingSection offers to add one if it is given bind.
export function bindingSection(bindings, route, bind, none) {
  return section("Bindings", bind && button("Bind", bind, "slight"),
    bindings.total_count === 0 ? el("p.card.quiet", none) : table(bindings.items, (binding) => binding.id, [
      ["From", (binding) => el("a", { href: `#/exchange?${binding.source_id}` }, name(binding.source))],
      ["Key", (binding) => [binding.routing_key ? name(binding.routing_key) : el("span.quiet", "empty"), el("small.below", pairs(binding.arguments))]],
      ["To", (binding) => [
        el("a", { href: `#/${binding.destination_type}?${binding.destination_id}` }, name(binding.destination)),
        binding.destination_type === "exchange" && el("small", " exchange"),
      ]],
      bindings.items.some((binding) => binding.may.unbind) &&
        ["", (binding) => binding.may.unbind && button("Unbind", () => unbind(binding), "slight.risky"), "action"],
    ]),
    bindings.page_count > 1 && pager(bindings, route));
}

export const bindQueue = (queue) => bind(["Bind ", name(queue.name), " to an exchange"],
  textField("Exchange", "exchange", { required: true, placeholder: "amq.topic" }),
  ({ exchange }) => `${queue.id.replace("&queue=", "&kind=q&destination=")}&${idOf({ exchange })}`);

export const bindToExchange = (exchange) => bind(["Bind to ", name(exchange.name)],
  [textField("Destination", "destination", { required: true }), choice("Which is", "kind", [["q", "a queue or a stream"], ["e", "an exchange"]])],
  ({ kind, destination }) => `${exchange.id}&${idOf({ kind, destination })}`);

const bind = (title, endFields, endsOf) => ask({
  title,
  verb: "Bind",
  fields: [endFields, textField("Routing key", "key", { placeholder: "hall.*.temperature" }), textArea("Arguments, in JSON", "arguments", { rows: 2 })],
  async run(values) {
    await send("POST", "bindings", endsOf(values), { routing_key: values.key, arguments: jsonTable("Arguments", values.arguments) });
    return "The binding was made.";
  },
});

const unbind = (binding) => ask({
  title: ["Unbind ", name(binding.destination), " from ", name(binding.source), "?"],
  verb: "Unbind",
  warn: () => ["It stops getting what this binding", binding.routing_key && [", ", el("b", name(binding.routing_key)), ","], " matches. Messages that match no other are dropped."],
  async run() {
    await send("DELETE", "binding", binding.id);
    return "The binding was removed.";
  },
});
