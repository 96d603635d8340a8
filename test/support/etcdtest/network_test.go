package etcdtest

import (
	"context"
	"testing"
	"time"

	"runnel/internal/cluster/etcd"
)

func TestNetworkPartsOnlyWhatIsCut(t *testing.T) {
	network := NewNetwork(t)
	c := Start(t, Options{Members: 3, Network: network})
	lonely, rest := c.Settings, c.Settings
	lonely.Endpoints, rest.Endpoints = c.Settings.Endpoints[:1], c.Settings.Endpoints[1:]
	write := etcd.Txn{Then: []etcd.Op{etcd.Put("key", []byte("value"), 0)}}

	for _, other := range c.Members[1:] {
		network.Cut(c.Members[0].Name, other.Name)
	}
	_, err := c.retry(rest, write)
	must(t, err)
	client, err := etcd.New(lonely)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := client.Do(ctx, write); err == nil {
		t.Fatal("a member that is cut off could write")
	}
	network.Mend()
	_, err = c.retry(lonely, write)
	must(t, err)
}
