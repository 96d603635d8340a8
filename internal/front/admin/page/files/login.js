// The login form, and logging out.

import { Refusal, send, setToken, token } from "./api.js";
import { el, show } from "./dom.js";
import { sentence } from "./format.js";

const form = document.getElementById("login");
const problem = document.getElementById("login-problem");
const field = (name) => form.elements.namedItem(name);

export const isAskingForLogin = () => !form.hidden;

export function askForLogin(why) {
  show(problem, why && el("p.notice.bad", why));
  document.getElementById("login-unencrypted").hidden = isSecureContext;
  form.hidden = false;
  field(field("username").value ? "password" : "username").focus();
}

export function hideLogin() {
  form.hidden = true;
  field("password").value = "";
}

export function watchLogin(loggedIn) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    button.disabled = true;
    show(problem);
    try {
      const session = await send("POST", "session", "", { name: field("username").value, password: field("password").value });
      setToken(session.token);
      hideLogin();
      loggedIn();
    } catch (error) {
      askForLogin(error instanceof Refusal ? sentence(error.message) : "The broker does not answer. Try again.");
      field("password").select();
    } finally {
      button.disabled = false;
    }
  });
}

// endSession forgets the token at once, whether or not the broker hears of it.
export function endSession() {
  if (token()) send("DELETE", "session", "").catch(() => {});
  setToken("");
  form.reset();
}
