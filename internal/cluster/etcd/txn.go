package etcd

import (
	"context"
	"fmt"
)

// maxKeysPerRange bounds what GetFolder returns.
const maxKeysPerRange = 256

// KeyValue is one stored key.
type KeyValue struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
	Lease Lease  `json:"lease,string"`
}

// Txn carries out Then if every condition holds, and Else otherwise, as one step.
// It sees every write that finished before it began.
type Txn struct {
	If   []Condition `json:"compare,omitempty"`
	Then []Op        `json:"success,omitempty"`
	Else []Op        `json:"failure,omitempty"`
}

// Condition is made by Holds.
type Condition struct {
	Key            []byte `json:"key"`
	Target         string `json:"target"`
	Value          []byte `json:"value,omitempty"`
	CreateRevision string `json:"create_revision,omitempty"`
}

// Holds is true if the key has that value, or if there is no such key and the
// value is empty. Values are compared because revisions repeat after a restore.
func Holds(key string, value []byte) Condition {
	if len(value) == 0 {
		return Condition{Key: []byte(key), Target: "CREATE", CreateRevision: "0"}
	}
	return Condition{Key: []byte(key), Target: "VALUE", Value: value}
}

// Op is made by Get, GetFolder or Put.
type Op struct {
	Range *keyRange `json:"request_range,omitempty"`
	Put   *KeyValue `json:"request_put,omitempty"`
}

type keyRange struct {
	Key   []byte `json:"key"`
	End   []byte `json:"range_end,omitempty"`
	Limit int64  `json:"limit,string,omitempty"`
}

// Get reads a key.
func Get(key string) Op { return Op{Range: &keyRange{Key: []byte(key)}} }

// GetFolder reads the keys that start with folder and a slash.
func GetFolder(folder string) Op {
	return Op{Range: &keyRange{Key: []byte(folder + "/"), End: []byte(folder + string('/'+1)), Limit: maxKeysPerRange}}
}

// Put writes a key, which lasts as long as the lease, or for ever if that is 0.
func Put(key string, value []byte, lease Lease) Op {
	return Op{Put: &KeyValue{Key: []byte(key), Value: value, Lease: lease}}
}

// Result is the outcome of a Txn.
type Result struct {
	Succeeded bool
	// Found has an element for each Op that was carried out: the keys that it read.
	Found [][]KeyValue
}

// Value returns what the Get at that index read, or nil.
func (r Result) Value(index int) []byte {
	if len(r.Found[index]) == 0 {
		return nil
	}
	return r.Found[index][0].Value
}

// Do carries out a transaction, possibly more than once.
func (c *Client) Do(ctx context.Context, txn Txn) (Result, error) {
	var reply struct {
		Succeeded bool
		Responses []struct {
			Range struct{ KVs []KeyValue } `json:"response_range"`
		}
	}
	if err := c.call(ctx, "/v3/kv/txn", txn, &reply); err != nil {
		return Result{}, err
	}
	ops := txn.Else
	if reply.Succeeded {
		ops = txn.Then
	}
	if len(reply.Responses) != len(ops) || (len(txn.If) == 0 && !reply.Succeeded) {
		return Result{}, fmt.Errorf("etcd's reply, with %d results, does not fit the transaction", len(reply.Responses))
	}
	result := Result{Succeeded: reply.Succeeded, Found: make([][]KeyValue, len(ops))}
	for i, response := range reply.Responses {
		result.Found[i] = response.Range.KVs
	}
	return result, nil
}
