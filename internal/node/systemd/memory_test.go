package systemd

import (
	"testing"
	"testing/fstest"
)

func TestMemoryLimit(t *testing.T) {
	const service = "0::/system.slice/runnel.service\n"
	type files map[string]string
	for _, c := range []struct {
		name, memberships string
		files             files
		want              int64
	}{
		{"no memory controller", service, nil, 0},
		{"no limit", service, files{"system.slice/runnel.service/memory.max": "max"}, 0},
		{"above 32 bits", service, files{"system.slice/runnel.service/memory.max": "6442450944"}, 6 << 30},
		{"MemoryHigh is lower", service, files{"system.slice/runnel.service/memory.max": "900", "system.slice/runnel.service/memory.high": "700"}, 700},
		{"the slice is lower", service, files{"system.slice/runnel.service/memory.max": "900", "system.slice/memory.max": "500"}, 500},
		{"another unit's", service, files{"system.slice/other.service/memory.max": "900"}, 0},
		{"a container", "0::/\n", files{"memory.max": "900"}, 900},
		{"a colon in the name", "0::/a:b\n", files{"a:b/memory.max": "900"}, 900},
		{"version 1", "5:cpu:/other\n4:blkio,memory:/a\n0::/\n", files{"memory/a/memory.limit_in_bytes": "900", "memory/other/memory.limit_in_bytes": "5"}, 900},
		{"version 1, no limit", "4:memory:/a\n", files{"memory/a/memory.limit_in_bytes": "9223372036854771712"}, 0},
		{"version 1, a container", "4:memory:/docker/1f\n", files{"memory/memory.limit_in_bytes": "900"}, 900},
		{"nonsense", "\nx\n0::../..\n", files{"memory.max": "-3"}, 0},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.memberships)}}
		for name, text := range c.files {
			root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		if got := MemoryLimit(root); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
	if got := MemoryLimit(fstest.MapFS{}); got != 0 {
		t.Errorf("without /proc: got %d", got)
	}
}
