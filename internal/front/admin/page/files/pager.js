// Says which part of a list is shown, and leads to the others.

import { el } from "./dom.js";
import { count } from "./format.js";
import { changedLink } from "./route.js";

export function pager(list, route) {
  const before = (list.page - 1) * list.page_size;
  const step = (words, page) => {
    const exists = page >= 1 && page <= list.page_count;
    return el("a.button", { href: changedLink(route, { page: exists ? page : list.page }), "aria-disabled": !exists && "true" }, words);
  };
  return el("div.pager", { "data-key": "pager" },
    el("span.quiet", `${count(before + 1)} to ${count(before + list.item_count)} of ${count(list.filtered_count)}`),
    list.page_count > 1 && [step("← Previous", list.page - 1), step("Next →", list.page + 1)]);
}
