// Asks before a change, makes it, and says how it went.

import { Refusal } from "./api.js";
import { el, show } from "./dom.js";
import { sentence } from "./format.js";
import { Mistake } from "./input.js";

const outcomeMillis = 8000;

const dialog = document.getElementById("dialog");
const outcome = document.getElementById("outcome");
let outcomeTimer;

function tell(tone, words) {
  show(outcome, el(`p.notice.${tone}`, words));
  outcome.classList.remove("over");
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(() => outcome.classList.add("over"), outcomeMillis);
}

const explain = (error) =>
  (error instanceof Refusal || error instanceof Mistake ? sentence(error.message) : "The broker did not answer, so this may or may not have been done.");

// act runs a change, which gives the words for its outcome.
export async function act(run, failed = (words) => tell("bad", words)) {
  try {
    tell("good", await run());
    dispatchEvent(new Event("changed"));
    return true;
  } catch (error) {
    failed(explain(error));
    return false;
  }
}

export function dismiss() {
  dialog.close();
  dialog.replaceChildren();
  show(outcome);
}

export const button = (words, onclick, style = "") => el(`button.${style}`, { type: "button", "data-key": words, onclick }, words);

// ask opens a dialog for {title, verb, fields, read, warn, run}. read(values) turns the fields' values into
// what warn and run take. warn says what would be lost, and that must then be confirmed.
export function ask({ title, verb, fields, read = (values) => values, warn, run }) {
  show(outcome);
  const problem = el("div", { role: "alert" });
  const complain = (words) => (dialog.open && problem.isConnected ? show(problem, el("p.notice.bad", words)) : tell("bad", words));

  function step(content, leave, proceed, submitted) {
    const form = el("form", el("h2", { id: "dialog-title" }, title), content, el("div.buttons", leave, proceed));
    // The second click of a double one must not confirm what the first has brought up.
    proceed.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      show(problem);
      proceed.disabled = true;
      await submitted(form);
      proceed.disabled = false;
    });
    return () => {
      form.lastChild.before(problem);
      dialog.replaceChildren(form);
      if (!dialog.open) dialog.showModal();
      (form.querySelector("input, textarea, select") ?? leave).focus();
    };
  }

  async function finish(wanted) {
    if ((await act(() => run(wanted), complain)) && problem.isConnected) dialog.close();
  }

  const cancel = button("Cancel", () => dialog.close());
  const confirm = (wanted, leave) => step(el("p.warning", warn(wanted)), leave, el("button.danger", verb), () => finish(wanted))();
  if (!fields) return confirm(undefined, cancel);

  const showFields = step(fields, cancel, el("button.primary", warn ? "Next" : verb), (form) => {
    let wanted;
    try {
      wanted = read(Object.fromEntries([...form.querySelectorAll("[name]")].map((field) => [field.name, field.type === "checkbox" ? field.checked : field.value])));
    } catch (error) {
      return complain(explain(error));
    }
    return warn ? confirm(wanted, button("Back", showFields)) : finish(wanted);
  });
  showFields();
}
