// This node's place in its cluster.

import { chip, el, facts, name, section, table } from "./dom.js";
import { bytes, count, millis, sentence } from "./format.js";

export function replicationSection(replication) {
  const { followers, role } = replication;
  const leads = role === "leader";
  const copies = 1 + followers.filter((follower) => follower.in_sync).length;
  return section("Replication", null,
    el("div.card.replication",
      facts(
        ["This node", name(replication.name)],
        ["Role", role],
        ["Epoch", count(replication.epoch)],
        leads && ["Copies in sync", [count(copies), replication.min_copies > 1 && `, of ${replication.min_copies} needed`]],
        !leads && ["Leader", replication.leader ? name(replication.leader) : "none"],
        !leads && ["State", replication.in_sync ? chip("good", "in sync") : chip("warn", "not in sync")],
        !leads && ["Lag", bytes(replication.lag_bytes)]),
      leads && followers.length === 0 && el("p.quiet", "No follower is connected, so this is the only copy."),
      replication.last_error && el(`p.${replication.in_sync ? "quiet" : "fault"}`, "Last error: ", sentence(replication.last_error))),
    followers.length > 0 && table(followers, (follower) => follower.name, [
      ["Follower", (follower) => name(follower.name), "name"],
      ["State", (follower) => chip(follower.in_sync ? "good" : "warn", follower.state), "state"],
      ["Address", (follower) => follower.address],
      ["Lag", (follower) => bytes(follower.lag_bytes), "number"],
      ["Delay", (follower) => millis(follower.lag_seconds * 1000), "number"],
    ]));
}

// followerView stands in for every view on a node that runs no broker.
export function followerView({ status: { replication } }) {
  return [
    el("div.card.welcome",
      el("h2", replication?.role === "follower" ? "This node is a follower" : "This node is not leading"),
      el("p.quiet", replication?.leader
        ? ["It keeps a copy, and passes its clients on. Streams, queues and connections are on the page of the leader, ", name(replication.leader), "."]
        : "It knows of no leader just now. Streams, queues and connections are on the leader's page.")),
    replication && replicationSection(replication),
  ];
}
