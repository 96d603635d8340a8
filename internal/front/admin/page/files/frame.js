// What stands around every view: the header, the notices and the footer.

import { token } from "./api.js";
import { button } from "./dialog.js";
import { chip, dotted, el, name } from "./dom.js";
import { bytes, count, counted, duration, moment, sentence, short } from "./format.js";

const maxDamageShown = 5;
const maxClockErrorSeconds = 300;

const brand = () => el("a.brand", { href: "#/overview" }, el("img", { src: "page/icon.svg", alt: "", width: 26, height: 26 }), "runnel");

export const bareHeader = () => el("div.bar", brand());

export function header(snapshot, route, trouble, logOut) {
  const { totals, mqtt } = snapshot?.leading ? snapshot.status : {};
  const within = { queue: snapshot?.queue?.type === "stream" ? "streams" : "queues", exchange: "exchanges" }[route.view] ?? route.view;
  const tab = (view, title, size) =>
    el("a", { href: `#/${view}`, "aria-current": view === within && "page" }, title, size !== undefined && el("small", short(size)));
  return el("div.bar",
    brand(),
    el("nav", { "aria-label": "Views" },
      tab("overview", "Overview"),
      tab("streams", "Streams", totals?.streams),
      tab("queues", "Queues", totals && totals.queues - totals.streams),
      tab("exchanges", "Exchanges"),
      tab("policies", "Policies"),
      tab("connections", "Connections", totals?.connections),
      mqtt && [tab("sessions", "Sessions", mqtt.sessions), tab("retained", "Retained", mqtt.retained || undefined)]),
    el("div.node", snapshot && name(hostOf(snapshot.status)), chip(...health(snapshot, trouble)),
      // Without a session it is the browser's certificate that logs in, and the page cannot take that back.
      token() ? button("Log out", logOut, "slight") : snapshot && button("Switch user", logOut, "slight")));
}

const hostOf = (status) => status.node.replace(/^runnel@/, "");

function health(snapshot, trouble) {
  if (trouble) return ["bad", trouble.status ? "refused" : "unreachable"];
  if (!snapshot) return ["idle", "loading"];
  const { status } = snapshot;
  if (status.alarms.length > 0) return ["bad", "blocked"];
  if (!status.healthy) return ["bad", "unhealthy"];
  const followers = status.replication?.followers ?? [];
  if (status.damage.length > 0 || status.uplinks.some((uplink) => uplink.state !== "running") || followers.some((follower) => !follower.in_sync)) {
    return ["warn", "needs a look"];
  }
  return ["good", "healthy"];
}

export function title(snapshot, trouble) {
  const [tone, word] = health(snapshot, trouble);
  return [tone !== "good" && word, snapshot && hostOf(snapshot.status), "runnel"].filter(Boolean).join(" · ");
}

const notice = (tone, headline, ...detail) => el(`p.notice.${tone}`, el("strong", headline), " ", detail);

// notices are read out when they change, so they hold nothing that changes by the second.
export function notices(snapshot, trouble) {
  if (trouble) return troubleNotice(snapshot, trouble);
  if (!snapshot) return [];
  const { status } = snapshot;
  const clockError = (new Date(status.time) - snapshot.receivedAt) / 1000;
  return [
    status.alarms.map((alarm) => notice("bad", "Publishers are blocked.", sentence(alarm.reason), alarm.since && ` Since ${moment(alarm.since)}.`)),
    !status.healthy && status.alarms.length === 0 && notice("bad", "This node is not healthy.", sentence(status.problem)),
    status.damage.slice(0, maxDamageShown).map((damage) =>
      notice("bad", ["Damage", damage.queue && [" in ", name(damage.queue)], "."], sentence(damage.detail))),
    status.damage.length > maxDamageShown && notice("bad", `Damage in ${count(status.damage.length - maxDamageShown)} more.`, "See the log."),
    status.mqtt?.dropped.disk_full > 0 && notice("warn", "MQTT sessions have lost messages.", "The disk was full, and storage.when_full let their oldest go."),
    status.uplinks.filter((uplink) => uplink.state !== "running").map((uplink) =>
      notice("warn", ["The link ", name(uplink.name), " is not running."], "Messages wait in ", name(uplink.queue), uplink.direction === "pull" ? ", on the far side. " : ". ", el("a", { href: "#/overview" }, "The overview"), " has its last error.")),
    (status.replication?.followers ?? []).filter((follower) => !follower.in_sync).map((follower) =>
      notice("warn", ["The follower ", name(follower.name), " is not in sync."], "Confirms do not wait for it, and it cannot take over without loss.")),
    Math.abs(clockError) > maxClockErrorSeconds &&
      notice("warn", `The broker's clock is ${duration(Math.abs(clockError))} ${clockError > 0 ? "ahead of" : "behind"} yours.`, "Times of arrival are by its clock."),
  ];
}

function troubleNotice(snapshot, trouble) {
  const asOf = snapshot && ` This is how it stood at ${moment(snapshot.receivedAt)}.`;
  if (trouble.status) return notice("bad", "The broker refuses.", sentence(trouble.message), asOf);
  return notice("bad", "The broker does not answer.", "The page keeps trying.", asOf);
}

export function footer({ status, user }) {
  return el("p", dotted(
    `runnel ${status.version}`,
    `up ${duration(status.uptime_seconds)}`,
    `${bytes(status.memory_bytes)} of memory`,
    status.totals.consumers > 0 && counted(status.totals.consumers, "consumer"),
    user && ["logged in as ", name(user)]));
}
