// Package mqttstore keeps the MQTT sessions, wills and retained messages of one virtual host.
// It knows no socket: a front end attaches a [Client], passes on what that sends, and pulls packets for it.
//
// It lives in three streams that clients cannot name, so the commit log, followers, backups,
// checks and the disk guard cover it as they do any stream:
//
//	amq.mqtt.messages   each QoS 1 and 2 message that a session wants, once for all of them
//	amq.mqtt.sessions   the journal: sessions, shared subscriptions and wills
//	amq.mqtt.retained   a stream that keeps the last message of each key
//
// This package has the sessions, their subscriptions, and the way of a message to them. What stands
// without a session is in the packages below it: journal, backlog, terms, inflight, live, wills and retained, all on host.
//
// # Messages
//
// The broker routes to the first stream what matches a subscription. QoS 0 is copied to the
// connected clients and goes no further. The rest is appended, and its offset added to the backlog
// of each session. A backlog is ranges of offsets, which are merged when there are too many, so it
// may name messages that are not the session's: each is matched again as it is read.
//
// A segment goes once no backlog touches it. When absent sessions hold segments of which they
// want little, that little is carried to the end of the log, and then comes before the rest.
//
// # The journal
//
// A record holds changes of one session, and is written before any packet that depends on it.
// A checkpoint writes every session whole, and drops all before. What has joined a backlog
// since then is not in the journal: recovery finds it by matching the end of the messages again.
//
// These wait for the journal's sync, on followers too: CONNACK for a new session or a will,
// SUBACK, UNSUBACK, and each step of QoS 2 that must not be repeated. A QoS 2 message from a
// client is given a number, durably, before it is stored. Each log takes a number only once, so
// after a crash the client's resend completes whatever was missing.
//
// # Lock order
//
// wills.Set.mu, the broker's locks, Store.mu, session.mu, dispatcher.appendMu, dispatcher.mu, a backlog's lock,
// the journal's. That of a live.Queue is a leaf, and the sweeper's is held around an append of retained messages.
// Nothing below the broker's locks may call the disk guard.
package mqttstore
