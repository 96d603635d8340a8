// Package cluster tests replication and failover with real processes: the built
// binary, a real etcd (found on PATH, or the tests that need it are skipped), and
// relays that can cut the network between any two of them.
//
// TestChaos kills, freezes and partitions them in a seeded order, under load:
//
//	go test ./test/cluster -run TestChaos -v -timeout 0 -rounds 300 -seed 7
//
// How long things take is left to the benchmarks, which want a quiet machine:
//
//	go test ./test/cluster -run '^$' -bench 'Failover|FrozenFollower' -benchtime 10x
//	go test ./test/cluster -run '^$' -bench Publish -benchtime 5x
package cluster
