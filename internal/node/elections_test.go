package node

import "testing"

func TestTheAddressThatFacesEtcdIsFoundWithOrWithoutAPort(t *testing.T) {
	for _, endpoint := range []string{"http://127.0.0.1:2379", "http://127.0.0.1"} {
		if ip := addressFacing(endpoint); !ip.IsLoopback() {
			t.Errorf("%s: got %v", endpoint, ip)
		}
	}
}
