// Package formats holds only tests, of the promise that every release opens what
// an earlier one has stored.
//
// testdata has a data folder of each format, in three states: after a clean stop,
// after a crash, and as a follower's copy. That of a released format must never
// change. To write the next format's, remove any draft of it and run:
//
//	go test ./test/formats -run NewFolders -write format-2
//
// The files are:
//
//	history_test.go      the three runs of a broker that make the folders
//	streams_test.go      what they hold, and how each thing must behave
//	queues_test.go
//	definitions_test.go
//	format2_test.go      likewise; a new thing is a row here, with since: 2
//	mqtt_test.go
//	decode_test.go       docs/formats.md as code, apart from the broker's own
//	decode_log_test.go
//	decode_mqtt_test.go
//	kinds_test.go        what the source code can store, which the fixtures must hold
package formats
