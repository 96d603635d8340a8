// Lists policies and operator policies, and makes, changes and deletes them.

import { idOf, send } from "./api.js";
import { ask, button } from "./dialog.js";
import { dotted, el, name, table } from "./dom.js";
import { count } from "./format.js";
import { choice, digits, jsonTable, textArea, textField, vhostChoice } from "./input.js";
import { vhostNote } from "./queues.js";

const targets = { all: "everything", queues: "queues and streams", classic_queues: "classic queues", quorum_queues: "quorum queues", streams: "streams", exchanges: "exchanges" };

// policyNames leads to those that apply to a queue or an exchange.
export const policyNames = ({ policy, operator_policy }) =>
  dotted(...[policy, operator_policy].map((each) => each && el("a", { href: `#/policies?${idOf({ name: each })}` }, name(each))));

export function policyTable(policies) {
  return table(policies, (policy) => `${policy.operator} ${policy.id}`, [
    ["Policy", (policy) => [name(policy.name), vhostNote(policy.vhost), policy.operator && el("small.below", "operator policy")], "name.whole"],
    ["Matches", (policy) => [el("code", name(policy.pattern)), el("small.below", targets[policy["apply-to"]] ?? policy["apply-to"])], "pattern"],
    ["Priority", (policy) => count(policy.priority), "narrow"],
    ["Sets", (policy) => Object.entries(policy.definition).map(([key, value]) => el("span.below", name(`${key}: ${JSON.stringify(value)}`))), "prose.broad"],
    policies.some((policy) => policy.may.change) && ["", (policy) => policy.may.change &&
      el("div.buttons", button("Edit", () => edit(policy), "slight"), button("Delete", () => remove(policy), "slight.risky")), "action"],
  ]);
}

const routeOf = (policy) => (policy.operator ? "operator-policy" : "policy");

export const createPolicy = ({ create_in: vhosts }) => edit({ vhost: vhosts[0], pattern: "", priority: 0, "apply-to": "queues" }, vhosts);

// edit is given the virtual hosts to choose from if the policy is new.
const edit = (policy, vhosts) => ask({
  title: vhosts ? "New policy" : ["The policy ", name(policy.name), vhostNote(policy.vhost)],
  verb: "Apply",
  fields: [
    vhosts && [textField("Name", "name", { required: true }), vhostChoice(vhosts)],
    textField("Pattern for names", "pattern", { value: policy.pattern, required: Boolean(vhosts), placeholder: "^meter\\." }),
    el("fieldset", choice("Applies to", "target", Object.entries(targets), policy["apply-to"]), textField("Priority", "priority", { value: policy.priority })),
    textArea("Definition, in JSON", "definition", { rows: 5, required: true, placeholder: '{"max-length": 10000}' }, JSON.stringify(policy.definition, null, 2)),
  ],
  read: (values) => ({
    id: policy.id ?? idOf({ vhost: values.vhost ?? policy.vhost, name: values.name.trim() }),
    body: { dialect: policy.dialect, pattern: values.pattern, "apply-to": values.target, priority: Number(digits("The priority", values.priority)), definition: jsonTable("The definition", values.definition) },
  }),
  warn: ({ body }) => [
    `This applies at once to ${targets[body["apply-to"]]} matching `, el("code", name(body.pattern)),
    ". Its limits may delete messages, and an expiry whole queues, for good.", vhosts && " It replaces any policy of the same name.",
  ],
  async run({ id, body }) {
    await send("PUT", routeOf(policy), id, body);
    return "The policy is in force.";
  },
});

const remove = (policy) => ask({
  title: ["Delete the policy ", name(policy.name), vhostNote(policy.vhost), "?"],
  verb: "Delete",
  warn: () => "What it matches loses its settings at once, dead-lettering too, and takes those of any other policy that matches.",
  async run() {
    await send("DELETE", routeOf(policy), policy.id);
    return ["The policy ", name(policy.name), " was deleted."];
  },
});
