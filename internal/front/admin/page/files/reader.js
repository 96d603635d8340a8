// Says in words how a reader is doing, and why.

import { chip, dotted, el } from "./dom.js";
import { count, counted, sentence } from "./format.js";

// A connected reader is often this far behind, with nothing wrong.
export const passingLag = 100;

const words = {
  "caught-up": "caught up",
  "prefetch-full": "prefetch full",
  "slow-socket": "slow socket",
};

export const uplinkTone = (state) => ({ running: "good", connecting: "busy", down: "bad", held: "bad" })[state] ?? "warn";

export const uplinkInTrouble = (reader) => Boolean(reader.uplink) && reader.uplink !== "running";

// toneOf takes how many messages wait for the reader, and whether it has stopped moving.
export function toneOf(reader, backlog, stuck) {
  if (uplinkInTrouble(reader)) return uplinkTone(reader.uplink);
  switch (reader.state) {
    case "caught-up": return "good";
    case "standby": return "idle";
    case "absent": return backlog > 0 ? "bad" : "idle";
    case "blocked": return "bad";
    case "reading": return "busy";
    case "unacknowledged": return backlog < passingLag && !stuck ? "busy" : "warn";
    default: return "warn";
  }
}

export function stateChip(reader, backlog, stuck = false) {
  const word = uplinkInTrouble(reader) ? `uplink ${reader.uplink}` : (words[reader.state] ?? reader.state);
  return chip(toneOf(reader, backlog, stuck), word);
}

export const reason = (reader) => el("span.reason", sentence(reader.reason));

export function particulars(reader) {
  return dotted(
    reader.consumers > 1 && counted(reader.consumers, "consumer"),
    reader.unacknowledged > 0 && `${count(reader.unacknowledged)} unacknowledged`,
    reader.prefetch > 0 && `prefetch ${count(reader.prefetch)}`,
    reader.channel && `at ${reader.channel.split(" -> ")[0]}`);
}
