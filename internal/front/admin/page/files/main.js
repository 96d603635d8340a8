// Asks for a snapshot of the view in the address, draws it, and asks again.

import { get } from "./api.js";
import { showBrowser } from "./browser.js";
import { detailView } from "./detail.js";
import { show } from "./dom.js";
import { footer, header, notices, title } from "./frame.js";
import { advance, interrupt } from "./history.js";
import { listView, showSearch, watchSearch } from "./lists.js";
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
let asking = new AbortController();

function askIn(millis) {
  clearTimeout(timer);
  asking.abort();
  timer = setTimeout(ask, millis);
}

async function ask() {
  if (document.hidden && latest) return;
  const route = currentRoute();
  const { signal } = (asking = new AbortController());
  let snapshot;
  try {
    snapshot = await get("snapshot", `view=${route.view}&${route.query}`, signal);
  } catch (trouble) {
    if (signal.aborted) return;
    interrupt();
    drawFrame(route, trouble);
    // Asking again would bring up the browser's login box every second.
    if (trouble.status !== 401) askIn(intervalMillis);
    return;
  }
  askIn(Math.min(Math.max(restFactor * snapshot.cost_millis, intervalMillis), maxIntervalMillis));
  const moved = latest && (latest.route.view !== route.view || latest.route.options.get("page") !== route.options.get("page") || latest.route.queueID !== route.queueID);
  latest = { ...snapshot, route, receivedAt: Date.now() };
  advance(latest);
  drawFrame(route);
  drawView(route);
  if (moved) {
    scrollTo(0, 0);
    if (document.activeElement === document.body) part("main").focus({ preventScroll: true });
  }
}

function drawFrame(route, trouble) {
  document.title = title(latest, trouble);
  document.body.classList.toggle("stale", Boolean(trouble));
  show(part("header"), header(latest, route, trouble));
  show(part("notices"), notices(latest, trouble));
  show(part("footer"), latest && footer(latest));
}

function drawView(route) {
  const view = latest.leading ? ({ overview, queue: detailView, retained: retainedView }[route.view] ?? listView) : followerView;
  recordTraffic(latest);
  showSearch(route, latest.leading);
  show(part("view"), view(latest, route));
  showBrowser(latest.queue, route);
}

addEventListener("hashchange", () => askIn(0));
document.addEventListener("visibilitychange", () => askIn(0));
watchSearch(() => askIn(typingMillis));
drawFrame(currentRoute());
ask();
