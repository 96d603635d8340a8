//go:build clients

package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	// debianPython sees Debian's packages, which a python3 on the PATH may not.
	debianPython = "/usr/bin/python3"
	debianRuby   = "/usr/bin/ruby"

	javaLibraries = "/usr/share/java/amqp-client.jar:/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-nop.jar"
)

// require runs a probe that prints a client's version or path, and fails if
// the client is missing.
func require(t *testing.T, client, install string, probe ...string) {
	t.Helper()
	output, err := command(t, probe[0], probe[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s is missing: run %q\n%v\n%s", client, install, err, output)
	}
	t.Log(client, strings.TrimSpace(string(output)))
}

func requirePython(t *testing.T, module string) {
	t.Helper()
	require(t, module, "apt-get install python3-"+strings.ReplaceAll(module, "_", "-"),
		debianPython, "-c", fmt.Sprintf("from %s import __version__; print(__version__)", module))
}

// requireCelery55 returns a Python with Celery 5.5. Debian 12's has no delays in
// the broker, and 5.6 takes x-death off a retry.
func requireCelery55(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	tools := filepath.Join(cache, "runnel")
	python := filepath.Join(tools, "celery", "bin", "python")
	require(t, "Celery 5.5", "bash .ci/install "+tools, python, "-c", "from celery import __version__; print(__version__)")
	return python
}

func requireNode(t *testing.T, module string) {
	t.Helper()
	require(t, "Node.js", "apt-get install nodejs npm", "node", "--version")
	require(t, module, "npm ci --prefix test/clients/node",
		"node", "--print", fmt.Sprintf("require('./node/node_modules/%s/package.json').version", module))
}

func requireBunny(t *testing.T) {
	t.Helper()
	require(t, "Bunny", "apt-get install ruby-bunny", debianRuby, "-rbunny", "-e", "puts Bunny::VERSION")
}

func requireJavaClient(t *testing.T) {
	t.Helper()
	require(t, "the JDK", "apt-get install default-jdk-headless", "javac", "-version")
	require(t, "the Java client", "apt-get install librabbitmq-client-java", "realpath", "-e", "/usr/share/java/amqp-client.jar")
}

func requireAMQPTools(t *testing.T) {
	t.Helper()
	require(t, "amqp-tools", "apt-get install amqp-tools", "sh", "-c", "command -v amqp-publish")
}
