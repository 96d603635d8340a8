// Builds elements, and updates the page in place. A string only ever becomes text.

const svgTags = new Set(["svg", "path", "rect", "circle", "line"]);

// Control characters, and those that hide or turn the text around them.
const invisible = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

const spellOut = (character) => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0");

// el("a.quiet", {href, onclick}, "text", child, [more]) leaves out null, false and "".
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [attribute, value] of Object.entries(children.shift())) {
      if (attribute === "onclick") element.onclick = value;
      else if (value != null && value !== false) element.setAttribute(attribute, value);
    }
  }
  for (const child of children.flat(Infinity).filter(present)) {
    element.append(child instanceof Node ? child : String(child).replace(invisible, spellOut));
  }
  return element;
}

const present = (child) => child != null && child !== false && child !== "" && !(Array.isArray(child) && child.length === 0);

// name shows something that a user named, on one line and apart from the words around it.
export const name = (text) => el("bdi", text.replace(/[\t\n]/g, spellOut));

// chip is a state in a word. The tone is good, busy, warn, bad or idle.
export const chip = (tone, word) => el(`span.chip.${tone}`, word);

// dotted puts a dot between the parts that are there.
export const dotted = (...parts) => parts.filter(present).map((part, i) => [i > 0 && " · ", part]);

// pairs shows arguments, or any other table.
export const pairs = (table) => dotted(...Object.entries(table ?? {}).map(([key, value]) => name(`${key}: ${JSON.stringify(value)}`)));

export const section = (title, aside, ...content) =>
  el("section", { "data-key": title }, el("div.heading", el("h2", title), aside), content);

// facts lists [term, value] pairs.
export const facts = (...entries) =>
  el("dl.facts", entries.filter(present).map(([term, value]) => el("div", el("dt", term), el("dd", value))));

// table takes columns as [title, cell(row), class]. On a phone each row folds into a block.
export function table(rows, keyOf, wanted) {
  const columns = wanted.filter(present);
  return el("div.card.flush", el("table",
    el("thead", el("tr", columns.map(([title, , style = ""]) => el(`th.${style}`, { scope: "col" }, title)))),
    el("tbody", rows.map((row) => el("tr", { "data-key": keyOf(row) },
      columns.map(([title, cell, style = ""]) => el(`td.${style}`, { "data-title": title }, cell(row))))))));
}

// show makes parent's children like the ones given. It keeps the nodes that it
// can, and with them the focus, the selection and a press that is under way.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, el("div", children));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function patchChildren(parent, model) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(kind(node))) spare.set(kind(node), []);
    spare.get(kind(node)).push(node);
  }
  const wanted = [...model.childNodes].map((node) => {
    const old = spare.get(kind(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  for (const attribute of node.getAttributeNames()) {
    if (!model.hasAttribute(attribute)) node.removeAttribute(attribute);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  node.onclick = model.onclick;
  patchChildren(node, model);
  return node;
}
