//go:build clients

package clients

import (
	"bufio"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"runnel/test/harness"
)

func TestTheManualsExampleOfCurrentValues(t *testing.T) {
	t.Parallel()
	requireNode(t, "@cloudamqp/amqp-client")
	manual, err := os.ReadFile(filepath.Join(harness.ModuleRoot, "docs/streams.md"))
	must(t, err)
	examples := regexp.MustCompile("(?s)```js\n(.*?)```").FindAllStringSubmatch(string(manual), -1)
	at := slices.IndexFunc(examples, func(example []string) bool { return strings.Contains(example[1], "x-stream-keep-last") })
	const address = `@127.0.0.1"`
	if at < 0 || !strings.Contains(examples[0][1], address) {
		t.Fatal("the manual's examples are not as expected")
	}
	b := harness.StartBroker(t)
	cmd := command(t, "node", "--input-type=module", "--eval", strings.Replace(examples[0][1], address, "@"+b.AMQPAddr+`"`, 1)+examples[at][1])
	cmd.Dir, cmd.Stderr = "node", t.Output()
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }() // it would run for ever
	var last string
	for lines := bufio.NewScanner(output); !strings.HasPrefix(last, "now") && lines.Scan(); {
		last = lines.Text()
	}
	harness.ExpectEqual(t, "the first current value", last, "now 3 21")
}
