// Package faults holds only tests. They run a whole broker on a file system in
// memory and a clock moved by hand, and then cut its power, damage its files,
// fill its disk and step its clock. The broker's own tickers, timers and reapers run
// in the fake time of a synctest bubble, which passes only while a test sleeps.
//
// A workload does what clients do, and keeps a model of what they were promised.
// Before an operation it notes what may now happen, and afterwards what must
// hold. So the model is right at any instant, and a copy of the disk taken at
// any file operation can be recovered and compared with it.
//
//	adapter_test.go       every call into the broker
//	operations_test.go    what clients do; a new operation is a row there
//	model_test.go         the promises that every kind of queue makes
//	stream_model_test.go  those that streams add: offsets and bookmarks
//	examine_test.go       recovers a disk and compares it with the model
//
// The operator_ files use the same rig on what an operator sees and changes.
//
// Classic queues and exchanges have workloads of their own on the same engine.
// The classic_ files are named as above, and the layout files follow the
// queues, exchanges and bindings that exist.
//
// The keys_ files have a model of their own, for streams that keep the last message of each key.
//
// The mqtt_ files add the MQTT server. Their model is what its clients know, and goes on
// after each crash as they would: it resends, reads all, and counts what it got.
//
// Workloads with an odd seed have a commit log of a few records, so that checkpoints are
// frequent. commitlog_test.go plants faults in it, to show that the cuts would find them.
//
// The storm_ files bring faults together: disk alarms, absent followers and
// crashes meet times to live, dead letters, expiry, purges and deletes. They also
// check progress: once the faults are gone, all drains and publishing resumes.
//
// For a longer run, or to start at the seed that a failure names:
//
//	go test ./test/faults -run PowerCutsKeep -v -timeout 0 -cuts 1000000 -seed 1
//	go test ./test/faults -run FailuresInRandom -timeout 0 -failures 10000 -seed 1
//	go test ./test/faults -run Storms -timeout 0 -storms 10000 -seed 1
//	go test ./test/faults -run MQTTClients -timeout 0 -mqtt 100 -seed 1
//
// A seed fixes the clients' operations, but not the order of file operations
// that the broker runs at the same time.
package faults
