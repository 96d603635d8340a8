package etcd_test

import (
	"strings"
	"testing"
	"time"

	"runnel/test/support/etcdtest"
)

func TestMisconfiguredEtcdIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	for cause, options := range map[string]etcdtest.Options{
		"start etcd with --enable-grpc-gateway":                              {Flags: []string{"--enable-grpc-gateway=false"}},
		"etcd's own certificate (--cert-file), which lacks the client usage": {TLS: true, ServerUsageOnly: true},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			options.Unusable = true
			settings, ctx := etcdtest.Start(t, options).Settings, patient(t)
			for {
				err := readError(t, settings, "key")
				if err != nil && strings.Contains(err.Error(), cause) {
					return
				}
				if err == nil || ctx.Err() != nil {
					t.Fatalf("got %v", err)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
}
