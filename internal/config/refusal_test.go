package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite testdata/refusals.golden")

var startsWithLine = regexp.MustCompile(`^f:[1-9][0-9]*: `)

// badFiles each hold a mistake that people make.
var badFiles = []string{
	// Keys and sections.
	"[storage]\nsegmentsize = '1MiB'",
	"[storage]\nSync = 'always'",
	"[limits]\nmax-queues = 5",
	"[limits]\nmax_bookmarks = 5",
	"[amqp]\nport = 5672",
	"[log]\ndata_dir = 'x'",
	"[storage]\nstorage.sync = 'always'",
	"addr = ':1'",
	"colour = 'red'",
	"storge.sync = 'always'",
	"'log.level' = 'info'",
	"[streams]\nmax_age = '1D'",
	"[[streams.defaults]]\npattern = '*'\nx-max-age = '1D'",
	"[storge]\nsync = 'always'\nbudget = 0",
	"[main]",
	"[[storage]]",
	"[streams.defaults]\npattern = '*'",
	"[[stream.defaults]]",
	"streams.defaults.pattern = '*'",
	"log = 'debug'",
	"[[streams.defaults]]\npattern = 'a'\n[[streams.defaults]]\nmax_age = '1D'",

	// Syntax.
	"[storage]\nsync = always",
	"[storage]\nsegment_size = 8MiB # small\n",
	"[amqp]\naddr = 127.0.0.1:5672\n",
	"data_dir = /var/lib/runnel",
	"data_dir = \"x\n[log]",
	"data_dir =\n[log]",
	`data_dir = "C:\data"`,
	"data_dir = “x”",
	"data_dir\u00a0= 'x'",
	"data_dir: x\n",
	"data_dir\n[log]",
	"data_dir = 'x';",
	"; note",
	"[log\nlevel = 'info'",
	"[log]\n[log]",
	"[log]\nlevel = 'info'\n\nlevel = 'warn'",
	"[streams]\ncommit_on_close = False",
	"[limits]\nmax_queues = 10,000",
	"\ndata_dir = 'donn\xe9es'",
	"[\x00l\x00o\x00g\x00]\x00", // UTF-16 without its mark
	`data_dir = C:\data`,
	"data dir = 'x'",
	"[replication]\netcd = ['a' 'b']",

	// Values.
	"data_dir = '~/runnel'",
	`data_dir = "C:\temp"`,
	"data_dir = 5",
	"[amqp]\naddr = 5672",
	"[amqp]\naddr = ''",
	"[amqp]\naddr = '::1'",
	"[amqp]\naddr = ':99999'",
	"[amqp]\naddr = 'amqp://guest@localhost:5673/'",
	"[amqp]\naddr = [':1', ':2']",
	"[http]\naddr = '0.0.0.0'",
	"[http]\naddr = false",
	"[amqp]\nheartbeat = 60",
	"[amqp]\nheartbeat = '1500ms'",
	"[amqp]\nheartbeat = '-1s'",
	"[amqp]\nheartbeat = 00:01:00",
	"[amqp]\nframe_max = 4095",
	"[log]\nlevel = 'warning'",
	"[storage]\nsync = true",
	"[storage]\nsync_interval = 0",
	"[storage]\nsync_interval = '5 seconds'",
	"[storage]\nsegment_size = 8",
	"[storage]\nsegment_size = '8m'",
	"[storage]\nsegment_size = '2GiB'",
	"[storage]\nbudget = '1,5 GB'",
	"[streams]\ncommit_on_close = 'maybe'",
	"[limits]\nmax_queues = 10.000",
	"[limits]\nmax_channels = 65536",
	"[limits]\nmax_connections = 4294967297",
	"[limits]\nmemory = '64kB'",
	"[limits]\nmax_message_size = '2MiB'\nmax_incoming_bytes = '1MiB'",
	"[[streams.defaults]]\npattern = 'a'\nmax_age = '7d'\n[[streams.defaults]]\npattern = ''\nmax_age = '7D'\nmax_length = -1",
	"data_dir = '''\nx'''\n[log]\nformat = 'xml'",

	// Settings that depend on others.
	"amqp.tls_addr = ':5671'\nhttp.tls_addr = ':15671'\ntls.cert_file = 'c'",
	"tls.require_client_cert = true",
	"storage.when_full = 'drop_oldest'",
	"[[streams.defaults]]\npattern = '*'\nretain_for = ['a', 7]",

	// Uplinks.
	"[forward]\nname = 'a'",
	"[[forward]]",
	"[[forward]]\nname = 'my site'\nstream = 'q'\nuri = 'amqp://h'\nrouting-key = 'k'",
	uplink + uplink,
	uplink + "password = 'hunter2'",
	uplink + "password_file = 'p'\nca_file = 'c'\nkey_file = 'k'",
	uplink + "max_bytes_per_second = '50kB/s'",
	uplink + "filter = 7",
	uplink + "filter = [7]",
	uplink + "filter = {level = {isnt = 'alarm'}}",
	uplink + "keys = 'alarm/#'",
	uplink + "keys = []",
	uplink + "keys = {not = 'alarm.#'}",
	uplink + "filter = {level = ['alarm', 'fault']}",
	uplink + "filter = [{level = 'alarm'}, {level = 'fault'}]",
	uplink + `filter = '{"level": "alarm"}'`,
	uplink + "filter = {day = 2024-01-01}",
	uplink + "filter.a = 1\nfilter.b = 2",
	uplink + "[forward.filter]\na = 1",
	"[[forward]]\nname = 'a'\nqueue = 'q'\nurl = 'amqp://u:hunter2@h'\npassword_file = 'p'",
	"[[forward]]\nurl = 'u:hunter2@h:5672'",
	"[[forward]]\nurl = 'amqp://u:hunter2/x@h'",
	"[[forward]]\nurl = 'amqp://u:12#hunter2@h'",
	"[[forward]]\nurl = 'amqp://u:hunter2%@h'",
	"[[forward]]\nurl = 'amqp://u:hunter2@h:99999'",
	"[[forward]]\nurl = 'amqp://u:hunter2@'",
	"[[forward]]\nurl = 'amqps://h?password=hunter2'",
	"[[forward]]\nurl = amqp://u:hunter2@h",
	"[[forward]]\nurl = 'amqp://u:hunter2@h'\nurl = 'amqp://u:hunter2@h'",
	"[[forward]]\nname = 'amqp://u:hunter2@h'",

	// Replication.
	"[replication]\nlisten = ':5679'",
	"[replication]\nsecret = 'hunter2'",
	"[replication]\nsecret = 22222222222222222",
	"[replication]\nsecret = hunter2hunter2hunter2",
	"[replication]\nsecret = \"\"\"\nhunter2\\q\"\"\"",
	"[replication]\nsecrt = hunter2hunter2hunter2",
	"[replication]\nsecret_file = /etc/runnel/secret",
	"[replication]\nsecret = 'hunter2hunter2hunter2'\nsecret_file = 's'",
	"[replication]\nfollow = ':5679'",
	"[replication]\nfollow = 'amqp://u:hunter2@h:5679'",
	"[replication]\nsecret_file = 's'\nfollow = 'h:1'\netcd = ['http://h:2379']",
	"[replication]\netcd = ['h:2379']",
	"[replication]\netcd = ['http://u:hunter2@h:2379']",
	"[replication]\nmin_copies = 2",
	"[replication]\netcd_password = 'hunter2'\netcd_cert_file = 'c'",
}

const uplink = "[[forward]]\nname = 'a'\nqueue = 'q'\nurl = 'amqp://h'\n"

func TestRefusalsGiveFileLineAndFix(t *testing.T) {
	const golden = "testdata/refusals.golden"
	var got strings.Builder
	for _, text := range badFiles {
		path := writeFile(t, text)
		_, _, err := Load(Sources{File: path})
		if err == nil {
			t.Errorf("%q was accepted", text)
			continue
		}
		if strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "22222222") {
			t.Errorf("a secret is shown: %v", err)
		}
		fmt.Fprintf(&got, "%q\n%s\n\n", text, strings.ReplaceAll(err.Error(), path, "f"))
	}
	if *update {
		if err := os.WriteFile(golden, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if got.String() != string(want) {
		t.Errorf("the refusals differ from %s; run with -update and read the diff:\n%s", golden, got.String())
	}
}
