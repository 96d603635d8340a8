package commands

import (
	"strconv"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// A scraper's password lies in a file on another machine, and AMQP is open to the network.
func TestAMonitoringUserGetsNoPermissionUnasked(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh := b.Shell(t).Feeding("secret")
	sh.Ok("users", "add", "prometheus", "--role", "monitoring").Shows("runnel users grant").Lacks("amqp://")
	sh.Ok("users", "permissions", "prometheus").Is("No permissions.\n")
	harness.ExpectEqual(t, "the user's role", harness.PrintedJSON[[]struct{ Role string }](sh.Ok("users", "--json"))[1].Role, "monitoring")

	sh.Ok("users", "add", "browser", "--role", "monitoring", "--read", "^meter").Shows("amqp://")
	sh.Ok("users", "permissions", "browser").Shows(`^browser - - \^meter$`)
	sh.Ok("users", "add", "reader", "--role", "monitoring", "--vhost", "/")
	sh.Ok("users", "permissions", "reader").Shows(`^reader \.\* \.\* \.\*$`)
}

func TestCommandsSayHowToGiveAPassword(t *testing.T) {
	t.Parallel()
	sh := harness.StartBroker(t).Shell(t)
	const hint = `\A[^\n]*never an argument.*--password-file`
	sh.Fails(2, hint, "users", "add", "ann", "--password", "secret")
	sh.Fails(2, hint, "tail", "meter", "--password=secret")
	sh.Ok("users", "delete", "guest")
	sh.Fails(3, "ACCESS_REFUSED.*--url amqp://USER@", "tail", "meter")
}

func TestConfigCheckReadsTheDefinitionsFile(t *testing.T) {
	t.Parallel()
	sh := harness.Shell{T: t}
	naming := func(definitions string) string {
		return harness.WriteTemporary(t, "definitions_file = "+strconv.Quote(harness.WriteTemporary(t, definitions)))
	}
	sh.Fails(1, "definitions_file .*line 2, column 1: not valid JSON", "config", "check", naming("{\"users\": [],\n}"))
	sh.Fails(1, `users\[0\].*not base64`, "config", "check", naming(`{"users": [{"name": "ann", "password_hash": "?"}]}`))
	// What these name may be in the data folder.
	sh.Ok("config", "check", naming(`{"users": [{"name": "ann"}], "bindings": [
		{"vhost": "site", "source": "x", "destination": "q", "destination_type": "queue"}]}`))
}

func TestAnImportNamesEachFaultOnce(t *testing.T) {
	t.Parallel()
	sh := harness.StartBroker(t).Shell(t).Feeding(`{"queues": [{"name": "a", "vhost": "x"}, {"name": "b", "vhost": "y"}]}`)
	sh.Fails(1, `\Arunnel: nothing was imported:\n.*queues\[0\].*\n.*queues\[1\].*\n\z`, "definitions", "import", "-")
}

func TestStatusShowsAConsumerThatTakesEverythingAndAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Confirming(t)
	q := c.NewQueue(nil).Put("a b c")
	deliveries, err := c.Consume(q.Name, "", false, false, false, false, nil)
	must(t, err)
	for range 3 {
		testenv.Receive(t, "a delivery", deliveries)
	}
	b.Shell(t).Ok("status").Shows(q.Name + ` - 3 .*has not acknowledged`)
}
