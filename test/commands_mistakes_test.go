package test

import (
	"strconv"
	"testing"
)

// A scraper's password lies in a file on another machine, and AMQP is open to the network.
func TestAMonitoringUserGetsNoPermissionUnasked(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh := b.shell(t).feeding("secret")
	sh.ok("users", "add", "prometheus", "--role", "monitoring").shows("runnel users grant").lacks("amqp://")
	sh.ok("users", "permissions", "prometheus").is("No permissions.\n")
	expectEqual(t, "the user's role", printedJSON[[]struct{ Role string }](sh.ok("users", "--json"))[1].Role, "monitoring")

	sh.ok("users", "add", "browser", "--role", "monitoring", "--read", "^meter").shows("amqp://")
	sh.ok("users", "permissions", "browser").shows(`^browser - - \^meter$`)
	sh.ok("users", "add", "reader", "--role", "monitoring", "--vhost", "/")
	sh.ok("users", "permissions", "reader").shows(`^reader \.\* \.\* \.\*$`)
}

func TestCommandsSayHowToGiveAPassword(t *testing.T) {
	t.Parallel()
	sh := startBroker(t).shell(t)
	const hint = `\A[^\n]*never an argument.*--password-file`
	sh.fails(2, hint, "users", "add", "ann", "--password", "secret")
	sh.fails(2, hint, "tail", "meter", "--password=secret")
	sh.ok("users", "delete", "guest")
	sh.fails(3, "ACCESS_REFUSED.*--url amqp://USER@", "tail", "meter")
}

func TestConfigCheckReadsTheDefinitionsFile(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	naming := func(definitions string) string {
		return writeTemporary(t, "definitions_file = "+strconv.Quote(writeTemporary(t, definitions)))
	}
	sh.fails(1, "definitions_file .*line 2, column 1: not valid JSON", "config", "check", naming("{\"users\": [],\n}"))
	sh.fails(1, `users\[0\].*not base64`, "config", "check", naming(`{"users": [{"name": "ann", "password_hash": "?"}]}`))
	// What these name may be in the data folder.
	sh.ok("config", "check", naming(`{"users": [{"name": "ann"}], "bindings": [
		{"vhost": "site", "source": "x", "destination": "q", "destination_type": "queue"}]}`))
}

func TestAnImportNamesEachFaultOnce(t *testing.T) {
	t.Parallel()
	sh := startBroker(t).shell(t).feeding(`{"queues": [{"name": "a", "vhost": "x"}, {"name": "b", "vhost": "y"}]}`)
	sh.fails(1, `\Arunnel: nothing was imported:\n.*queues\[0\].*\n.*queues\[1\].*\n\z`, "definitions", "import", "-")
}

func TestStatusShowsAConsumerThatTakesEverythingAndAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	c := b.confirming(t)
	q := c.newQueue(nil).put("a b c")
	deliveries, err := c.Consume(q.name, "", false, false, false, false, nil)
	must(t, err)
	for range 3 {
		receive(t, "a delivery", deliveries)
	}
	b.shell(t).ok("status").shows(q.name + ` - 3 .*has not acknowledged`)
}
