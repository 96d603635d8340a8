#!/usr/bin/env bash
# mosquitto_pub and mosquitto_sub, as people use them in a shell.
set -euo pipefail
versions=([3]=mqttv31 [4]=mqttv311 [5]=mqttv5)
common=(-h 127.0.0.1 -p "$MQTT_PORT" -u guest -P guest -V "${versions[MQTT_LEVEL]}")
export XDG_CONFIG_HOME=$TMPDIR # where they look for default options

pub() { mosquitto_pub "${common[@]}" "$@"; }
sub() { mosquitto_sub "${common[@]}" -W 60 "$@"; }
expect() {
	[ "$2" = "$3" ] || { printf '%s: got %q, want %q\n' "$1" "$2" "$3" && exit 1; }
}

for qos in 1 2; do
	session=(-c -i "reader-$qos" -q "$qos" -t "meter/$qos")
	sub "${session[@]}" -E
	seq 300 | pub -q $qos -t meter/$qos -l
	expect "a backlog of QoS $qos" "$(sub "${session[@]}" -C 300)" "$(seq 300)"
done
expect "a replay" "$(sub -q 1 -t '$stream/log@299/meter/+' -C 3 -v)" $'meter/1 299\nmeter/1 300\nmeter/2 1'

head -c 1000000 /dev/urandom >"$TMPDIR/large"
pub -q 1 -r -t large -f "$TMPDIR/large"
sub -t large -C 1 -N | cmp - "$TMPDIR/large"
pub -q 1 -r -t large -n
pub -q 1 -r -t state -m on -p "$MQTTS_PORT" --cafile "$MQTT_CA_FILE"
expect "retained messages" "$(sub -t '#' -C 1 -F '%t %p %r')" "state on 1"

# The retained message shows that the client with the will is connected.
sub -c -i watcher -q 1 -t will -E
exec {output}< <(exec mosquitto_sub "${common[@]}" -t state --will-topic will --will-payload gone --will-qos 1)
read -r -u $output
kill -KILL $!
expect "a will" "$(sub -c -i watcher -q 1 -t will -C 1)" gone

if [ "$MQTT_LEVEL" = 5 ]; then
	pub -q 1 -r -t full -m m -D publish content-type text/plain -D publish response-topic replies/7 -D publish user-property unit W
	expect properties "$(sub -t full -C 1 -F '%C %R %P')" "text/plain replies/7 unit:W"
	expect "an offset" "$(sub -t '$stream/log' -D subscribe user-property stream-offset 7 -C 1 -F '%p %P')" "7 stream-offset:7"
fi

if refusal=$(pub -t a -m m -P wrong 2>&1); then
	echo "a wrong password was let in" && exit 1
fi
grep -qiE 'password|not authori[sz]ed' <<<"$refusal"
