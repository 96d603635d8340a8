package election

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"runnel/internal/cluster/etcd"
)

const (
	recordFormat = 1
	// maxEpoch leaves room to count on from any record that is accepted.
	maxEpoch = 1 << 62
)

// holder is the value of the leader key.
type holder struct {
	Node    string `json:"node"`
	Name    string `json:"name"`
	Address string `json:"address"`
	Epoch   uint64 `json:"epoch"`
	// Lease makes the value differ from that of every other attempt.
	Lease etcd.Lease `json:"lease,string"`
}

// record is the value of the cluster key.
type record struct {
	Format  int      `json:"format"`
	Cluster string   `json:"cluster"`
	Terms   history  `json:"terms"` // never empty; the last is the current one
	InSync  []member `json:"in_sync"`
}

// member is a node that has every confirmed message.
type member struct {
	Node string `json:"node"`
	// Epoch is the least that its folder can show. An older one is a restored copy.
	Epoch uint64 `json:"epoch"`
}

func (r *record) member(node string) (member, bool) {
	i := slices.IndexFunc(r.InSync, func(m member) bool { return m.Node == node })
	if i < 0 {
		return member{}, false
	}
	return r.InSync[i], true
}

func encode[T holder | record | candidate | savedHistory](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types hold only text and numbers
	}
	return data
}

// view is what etcd held at one moment.
type view struct {
	holderValue, recordValue []byte
	holder                   *holder // nil without a leader
	record                   *record // nil in a fresh or wiped etcd
}

func (e *Elector) leaderKey() string  { return e.options.Prefix + "/leader" }
func (e *Elector) clusterKey() string { return e.options.Prefix + "/cluster" }

// reads fetch the leader key and the cluster key, in that order.
func (e *Elector) reads() []etcd.Op {
	return []etcd.Op{etcd.Get(e.leaderKey()), etcd.Get(e.clusterKey())}
}

func (e *Elector) do(ctx context.Context, txn etcd.Txn) (etcd.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return e.client.Do(ctx, txn)
}

func (e *Elector) readView(ctx context.Context) (view, error) {
	result, err := e.do(ctx, etcd.Txn{Then: e.reads()})
	if err != nil {
		return view{}, err
	}
	v, err := parseView(result.Value(0), result.Value(1))
	if err != nil {
		return view{}, fmt.Errorf("cannot use what etcd holds under %q: %w", e.options.Prefix, err)
	}
	return v, nil
}

func parseView(holderValue, recordValue []byte) (view, error) {
	v := view{holderValue: holderValue, recordValue: recordValue}
	if len(holderValue) > 0 {
		if json.Unmarshal(holderValue, &v.holder) != nil || v.holder == nil || v.holder.Node == "" {
			return view{}, errors.New("the key \"leader\" was not written by runnel")
		}
	}
	if len(recordValue) > 0 {
		err := json.Unmarshal(recordValue, &v.record)
		r := v.record
		if r != nil && r.Format > recordFormat {
			return view{}, fmt.Errorf("the key \"cluster\" has format %d, from a newer runnel", r.Format)
		}
		if err != nil || r == nil || r.Format != recordFormat || r.Cluster == "" || !r.Terms.valid() {
			return view{}, errors.New("the key \"cluster\" was not written by runnel")
		}
	}
	return v, nil
}
