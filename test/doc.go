// Package test runs the built runnel binary against real clients: amqp091-go,
// @cloudamqp/amqp-client under Node.js, and raw frames for what no library
// will send.
//
// Every test starts a broker of its own on a temporary folder and free
// loopback ports. With -race the broker is built with the race detector too,
// and a race report, a panic or an unclean exit fails the test. The broker's
// log is printed when a test fails.
//
// The Node.js tests need "npm ci" in the node folder. Without it they skip,
// unless CI is "true".
//
// With RUNNEL_TEST_PEER_URL set, the classic, exchange and session tests run
// against that broker instead, and skip what only runnel does.
//
// The harness_*_test.go files hold the shared parts:
//
//	process   one run of the binary, and its log
//	broker    a data folder and its settings, across restarts
//	client    a connection and a channel of amqp091-go
//	stream    a declared stream with a publisher of numbered messages
//	consumer  deliveries, checked by number
//	raw       a connection that is driven frame by frame
//
// Tests wait for conditions, not for time to pass. To show that nothing more
// arrives, they publish one more message and expect it next.
package test
