// The fields of a dialog, and reading what people type in them.

import { el } from "./dom.js";

export class Mistake extends Error {}

const literal = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

export const textField = (label, name, attributes) => el("label", label, el("input", { name, ...literal, ...attributes }));

export function textArea(label, name, attributes, value = "") {
  const area = el("textarea", { name, rows: 3, ...literal, ...attributes });
  area.value = value;
  return el("label", label, area);
}

export const checkBox = (label, name, checked) => el("label.check", el("input", { name, type: "checkbox", checked }), label);

// choice takes options as values, or as [value, words].
export const choice = (label, name, options, chosen) =>
  el("label", label, el("select", { name }, options.map((option) => {
    const [value, words = value] = [option].flat();
    return el("option", { value, selected: value === chosen }, words);
  })));

// vhostChoice is left out where there is none to make.
export const vhostChoice = (vhosts) => vhosts.length > 1 && choice("Virtual host", "vhost", vhosts, "/");

// digits takes a whole number as the page prints it, such as #1,501. A comma elsewhere may be a decimal one.
export function digits(label, text) {
  const number = text.trim().replace(/^#/, "");
  if (!/^-?(\d+|\d{1,3}([,\s]\d{3})+)$/.test(number)) throw new Mistake(`${label} must be a whole number, such as 1,501`);
  return number.replace(/[,\s]/g, "");
}

// limit gives null for an empty field.
export const limit = (label, text) => (text.trim() ? Number(digits(label, text)) : null);

// size is limit for bytes, with the config file's units.
export function size(label, text) {
  if (!text.trim()) return null;
  const [, whole, fraction = "", prefix, binary] = text.trim().match(/^(\d+|\d{1,3}(?:,\d{3})+)(\.\d+)?\s*(?:([kmgtp])(i?)b|b)?$/i) ?? [];
  if (!whole || (fraction && !prefix)) throw new Mistake(`${label} must be a size, such as 500 MB or 2 GiB`);
  const power = prefix ? 1 + "kmgtp".indexOf(prefix.toLowerCase()) : 0;
  return Math.round(Number(whole.replaceAll(",", "") + fraction) * (binary ? 1024 : 1000) ** power);
}

// jsonTable keeps each number as it was typed, where the browser can.
export function jsonTable(label, text) {
  let table;
  try {
    table = JSON.parse(text.trim() || "{}", (key, value, context) => (typeof value === "number" && context?.source ? JSON.rawJSON(context.source) : value));
  } catch (error) {
    throw new Mistake(`${label}: ${error.message}`);
  }
  if (!table || Object.getPrototypeOf(table) !== Object.prototype) throw new Mistake(`${label} must be JSON in braces, such as {"name": "value"}`);
  return table;
}

// instant reads a datetime-local field, which is in the viewer's zone.
export function instant(text) {
  const date = new Date(text);
  if (Number.isNaN(date.getTime())) throw new Mistake("the time is not complete");
  return date.toISOString();
}
