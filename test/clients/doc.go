// Package clients runs other people's AMQP 0-9-1 and MQTT programs against the
// built runnel binary. The tests carry the build tag "clients", since they need
// more than Go:
//
//	bash .ci/install ~/.cache/runnel
//	make test-clients
//
// A client that is missing fails its test. Each test starts a broker of its
// own, unless RUNNEL_TEST_PEER_URL names one, such as a RabbitMQ to compare
// with. What only runnel promises is then skipped.
//
// A job is a script that checks its own results and exits with status 0. It
// finds the broker in AMQP_URL, and names what it declares after JOB_NAME.
// Every library runs the same three:
//
//	queue   confirms, topic routing, a mandatory return, properties, a 1 MB
//	        body, prefetch, requeue, dead-lettering, direct reply-to, and a
//	        transaction if the library has them
//	stream  offsets of each kind, filters, tracking under a chosen consumer
//	        tag, and none under the tag that the library or the broker makes up
//	numbers the header "numbers" of a waiting message has an integer of every
//	        type, and its body says in text what they must be read as
//
// The stream holds ten messages. The filter value is "red" on 1, 4, 7 and 10,
// "blue" on 2, 5 and 8, and absent on the rest.
//
// An MQTT job runs once for each protocol level, which is in MQTT_LEVEL, and always
// against runnel. It finds the broker in MQTT_PORT, MQTTS_PORT and MQTT_CA_FILE, and
// the stream "log" records the topics below "meter". Mosquitto also connects as a
// bridge, and mosquitto/broker_tests.txt lists which of its own tests are run.
//
// RabbitMQ's tools for the HTTP API always run against runnel. rabbit-hole's suite has
// fixed ports, so it needs a network namespace. It and Telegraf's input come from the
// module proxy the first time.
package clients
