// Asks for a snapshot of the view in the address, draws it, and asks again.

import { get, setToken, token, watchToken } from "./api.js";
import { showBrowser } from "./browser.js";
import { detailView } from "./detail.js";
import { dismiss } from "./dialog.js";
import { show } from "./dom.js";
import { exchangeView } from "./exchanges.js";
import { sentence } from "./format.js";
import { bareHeader, footer, header, notices, title } from "./frame.js";
import { advance, forget, interrupt } from "./history.js";
import { listView, showSearch, watchSearch } from "./lists.js";
import { askForLogin, endSession, hideLogin, isAskingForLogin, watchLogin } from "./login.js";
import { retainedView } from "./mqtt.js";
import { overview, recordTraffic } from "./overview.js";
import { followerView } from "./replication.js";
import { currentRoute } from "./route.js";

const intervalMillis = 1000;
const maxIntervalMillis = 10000;
const typingMillis = 200;
// Waiting this many times what a snapshot cost keeps the page to a twentieth of a core.
const restFactor = 20;

const part = (id) => document.getElementById(id);

// latest is the last snapshot, and stays on show while there is trouble.
let latest;
let timer;
// changed says that the user has changed something since latest.
let changed = false;
let asking = new AbortController();

function askIn(millis) {
  clearTimeout(timer);
  asking.abort();
  timer = setTimeout(ask, millis);
}

async function ask() {
  if ((document.hidden && latest) || (isAskingForLogin() && !token())) return;
  const [route, sent] = [currentRoute(), token()];
  const { signal } = (asking = new AbortController());
  let snapshot;
  try {
    snapshot = await get("snapshot", `view=${route.view}&${route.query}`, signal);
  } catch (trouble) {
    if (signal.aborted) return;
    if (trouble.status === 401 && token() === sent) return leave(sent && sentence(trouble.message));
    interrupt();
    drawFrame(route, trouble);
    return askIn(intervalMillis);
  }
  if (isAskingForLogin()) hideLogin(); // another tab has logged in
  askIn(Math.min(Math.max(restFactor * snapshot.cost_millis, intervalMillis), maxIntervalMillis));
  const turned = !route.subject && latest?.route.options.get("page") !== route.options.get("page");
  const moved = latest && (turned || latest.route.view !== route.view || latest.route.subject !== route.subject);
  latest = { ...snapshot, route, receivedAt: Date.now() };
  advance(latest);
  drawFrame(route);
  drawView(route);
  if (moved) {
    scrollTo(0, 0);
    if (document.activeElement === document.body) part("main").focus({ preventScroll: true });
  }
}

// leave takes all that the user saw off the page, and asks for a login. The address keeps the place.
function leave(why) {
  clearTimeout(timer);
  asking.abort();
  setToken("");
  latest = undefined;
  forget();
  dismiss();
  askForLogin(why);
  drawFrame(currentRoute());
  showSearch(currentRoute());
  show(part("view"));
  showBrowser();
}

function logOut() {
  endSession();
  leave();
}

function drawFrame(route, trouble) {
  document.title = isAskingForLogin() ? "log in · runnel" : title(latest, trouble);
  document.body.classList.toggle("stale", Boolean(trouble));
  show(part("header"), isAskingForLogin() ? bareHeader() : header(latest, route, trouble, logOut));
  show(part("notices"), notices(latest, trouble));
  show(part("footer"), latest && footer(latest));
}

function drawView(route) {
  const view = latest.leading ? ({ overview, queue: detailView, exchange: exchangeView, retained: retainedView }[route.view] ?? listView) : followerView;
  recordTraffic(latest);
  showSearch(route, latest);
  show(part("view"), view(latest, route));
  showBrowser(latest.queue, changed);
  changed = false;
}

addEventListener("hashchange", () => askIn(0));
// A hidden tab does not poll, and must not go on showing what it had after a logout in another.
watchToken(() => (token() ? askIn(0) : isAskingForLogin() || leave()));
addEventListener("changed", () => {
  changed = true;
  askIn(0);
});
watchLogin(() => askIn(0));
document.addEventListener("visibilitychange", () => askIn(0));
watchSearch(() => askIn(typingMillis));
drawFrame(currentRoute());
ask();
