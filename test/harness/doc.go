// Package harness runs the built runnel binary for the suites in the folders
// beside it, and drives it with amqp091-go or with raw frames. A suite's
// TestMain calls [Main].
//
// Every test starts a broker of its own on a temporary folder and free
// loopback ports. With -race the broker is built with the race detector too,
// and a race report, a panic or an unclean exit fails the test. The broker's
// log is printed when a test fails.
//
//	Process       one run of a program, and its output
//	Broker        a data folder and its settings, across restarts
//	Shell         runs the other commands of runnel
//	LoopDisk      a real file system that can fill up or lose power
//	Client        a connection and a channel of amqp091-go
//	RawClient     a connection that is driven frame by frame
//	Stream        a declared stream with a publisher of numbered messages
//	Consumer      a stream's deliveries, checked by number
//	Queue         a classic queue, whose messages are checked by body
//	Exchange      a declared exchange
//	Audited       a stream under load, checked against what was confirmed
//
// With RUNNEL_TEST_PEER_URL set, tests that ask for [AnyBroker] run against
// that broker instead, and skip what only runnel does.
//
// Tests wait for conditions, not for time to pass. To show that nothing more
// arrives, they publish one more message and expect it next.
package harness
