package admin

import (
	"strings"
	"testing"
)

// expectUnsafe checks that only ?force takes a file.
func (r *rig) expectUnsafe(path, file, cause string) {
	r.Helper()
	before := r.export()
	r.importFile(path+"?dry-run", file).expect(400, "messages could be lost", "--force", cause)
	r.importFile(path, file).expect(400, "messages could be lost", cause)
	if after := r.export(); after != before {
		r.Errorf("%s was refused, but left %s", file, after)
	}
	r.importFile(path+"?force", file).expect(200, `"unsafe":true`)
}

func TestAFileThatWouldEndUpLossierOrMoreOpenIsRefused(t *testing.T) {
	const plugin = `{"vhost":"/","name":"later","type":"x-random"}`
	for part, cause := range map[string]string{
		`"policies":[{"vhost":"/","name":"p","pattern":"(?<!a)b","definition":{"max-length":9}}]`:                                         "look-around",
		`"policies":[{"vhost":"v","name":"p","pattern":"","definition":{"max-length":9}}]`:                                                "no vhost 'v'",
		`"parameters":[{"vhost":"/","name":"p","component":"operator_policy","value":{"pattern":"","definition":{"overflow":"reject"}}}]`: "overflow",
		`"parameters":[{"vhost":"/","component":"vhost-limits","value":{"max-connections":"none"}}]`:                                      "max-connections must be",
		`"parameters":[{"vhost":"/","component":"shovel","value":{"src-exchange":"x"}}]`:                                                  "src-exchange",
		`"users":[{"name":"u","limits":{"max-queues":0}}]`:                                                                                "not a limit here",
		`"vhosts":[{"name":"v","metadata":{"protected_from_deletion":true}}]`:                                                             "protected_from_deletion",
		`"users":[{"name":"u"}],"topic-permissions":[{}]`:                                                                                 "topic_permissions",

		`"exchanges":[` + plugin + `],"queues":[{"vhost":"/","name":"q","arguments":{"x-dead-letter-exchange":"later"}}]`:                  `x-dead-letter-exchange "later"`,
		`"exchanges":[{"vhost":"/","name":"x","type":"topic","arguments":{"alternate-exchange":"later"}},` + plugin + "]":                  `alternate-exchange "later"`,
		`"exchanges":[` + plugin + `],"bindings":[{"vhost":"/","source":"amq.topic","destination":"later","destination_type":"exchange"}]`: "messages for it are dropped",
	} {
		newRig(t).expectUnsafe("", "{"+part+"}", cause)
	}
	newRig(t).expectUnsafe("/%2F", `{"queues":[],"metadata":{"protected_from_deletion":true}}`, "protected_from_deletion")
}

func TestAFileIsRefusedIfWhatExistsIsWeaker(t *testing.T) {
	arguments := func(pairs string) string { return `"arguments":{` + pairs + "}" }
	stream := func(pairs string) string { return `"type":"stream",` + arguments(pairs) }
	const plain, topic, dead = `"durable":true`, `"type":"topic"`, `"x-dead-letter-exchange":"d"`
	for _, c := range []struct {
		list, weaker, stronger, field string
		// eitherWay says that neither can stand in for the other.
		eitherWay bool
	}{
		{"queues", `"durable":false`, plain, "durable", false},
		{"queues", `"auto_delete":true`, plain, "auto_delete", false},
		{"queues", plain, stream(""), "x-queue-type", false},
		{"queues", arguments(`"x-max-length":0`), plain, "x-max-length", false},
		{"queues", arguments(`"x-max-length-bytes":1`), arguments(`"x-max-length-bytes":2`), "x-max-length-bytes", false},
		{"queues", arguments(`"x-message-ttl":1`), plain, "x-message-ttl", false},
		{"queues", arguments(`"x-expires":100000`), plain, "x-expires", false},
		{"queues", arguments(`"x-delivery-limit":1`), plain, "x-delivery-limit", false},
		{"queues", plain, arguments(dead), "x-dead-letter-exchange", false},
		{"queues", arguments(dead), arguments(dead + `,"x-dead-letter-routing-key":"k"`), "x-dead-letter-routing-key", true},
		{"queues", plain, arguments(`"x-overflow":"reject-publish"`), "x-overflow", false},
		{"queues", stream(`"x-max-age":"1h"`), stream(""), "x-max-age", false},
		{"queues", stream(""), stream(`"x-stream-retain-for":"billing"`), "x-stream-retain-for", false},
		{"exchanges", topic + `,"durable":false`, topic, "durable", false},
		{"exchanges", topic, topic + `,"internal":true`, "internal", false},
		{"exchanges", topic, topic + "," + arguments(`"alternate-exchange":"a"`), "alternate-exchange", false},
		{"exchanges", `"type":"fanout"`, topic, "type", true},
	} {
		file := func(settings string) string { return `{"` + c.list + `":[{"vhost":"/","name":"n",` + settings + "}]}" }
		r := newRig(t)
		r.importFile("", file(c.weaker)).expect(200)
		r.expectUnsafe("", file(c.stronger), c.field)
		if !c.eitherWay {
			r = newRig(t)
			r.importFile("", file(c.stronger)).expect(200)
			r.importFile("", file(c.weaker)).expect(200, c.field+", and stays as it is")
		}
	}
}

func TestAnImportedUserKeepsNoTagOrPasswordThatTheFileDenies(t *testing.T) {
	r := newRig(t)
	r.addUser("ann", "administrator")
	r.importFile("", `{"users":[{"name":"ann"}]}`).expect(200)
	r.send("GET /api/whoami", "", as("ann")).expect(401, "may only publish")
	r.importFile("", `{"users":[{"name":"ann","password_hash":null,"hashing_algorithm":null,"tags":"management"}]}`).expect(200)
	r.send("GET /api/whoami", "", as("ann")).expect(401, "wrong name or password")
}

func TestAnUnsafeEntryIsFoundBeyondThoseThatAReportLists(t *testing.T) {
	const maxListed = 1000
	newRig(t).importFile("", `{"queues":[`+strings.Repeat(`{"vhost":"/","exclusive":true},`, maxListed)+`{"vhost":"/","name":"q"}],"policies":[{"definition":{"dead-letter-exchange":"d"}}]}`).expect(400, "could be lost")
}
