#!/usr/bin/env bash
# Takes messages through a queue with each of the amqp-* commands.
set -euo pipefail

tool() { "amqp-$1" --url="$AMQP_URL" "${@:2}"; }

expect() {
	if [ "$2" != "$3" ]; then
		echo "$1: got '$2', want '$3'" >&2
		exit 1
	fi
}

queue=$JOB_NAME
expect "declared queue" "$(tool declare-queue --durable --queue="$queue")" "$queue"
made_up=$(tool declare-queue --durable --queue=)
expect "server-named queue" "${made_up:0:8}" amq.gen-
expect "messages in it" "$(tool delete-queue --if-empty --if-unused --queue="$made_up")" 0

seq 200000 | tool publish --persistent --routing-key="$queue"
expect "large body" "$(tool get --queue="$queue" | cksum)" "$(seq 200000 | cksum)"
status=0
tool get --queue="$queue" || status=$?
expect "status of get on an empty queue" "$status" 2

seq 5 | tool publish --line-buffered --routing-key="$queue" --header="origin: shell"
expect "first three" "$(tool consume --queue="$queue" --count=3 --prefetch-count=1 cat)" "$(seq 3)"

# A command that fails leaves its message unacknowledged.
tool consume --queue="$queue" --count=1 --prefetch-count=1 -- sh -c 'cat >/dev/null; exit 1'
expect "after a failed command" "$(tool consume --queue="$queue" --count=1 --prefetch-count=1 cat)" 4

expect "messages left" "$(tool delete-queue --queue="$queue")" 1
refusal=$(tool get --queue="$queue" 2>&1 || true)
expect "get on a deleted queue" "$(grep -o 'error 404' <<<"$refusal")" "error 404"
