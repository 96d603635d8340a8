package admin

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/api"
	"runnel/internal/config"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

func policyJSON(pattern, applyTo string, priority int, keys string) string {
	return fmt.Sprintf(`{"pattern":%q,"apply-to":%q,"priority":%d,"definition":{%s}}`, pattern, applyTo, priority, keys)
}

func (r *rig) declareWith(name, arguments string) {
	r.Helper()
	r.send("PUT /api/queues/%2F/"+name, `{"durable":true,"arguments":{`+arguments+"}}").expect(201)
}

func (r *rig) queueNamed(name string) api.Queue {
	r.Helper()
	return decoded[api.Queue](r.send("GET /api/queues/%2F/"+name, ""))
}

// expectSettings takes "name=value source" for each, but for the queue's type.
func (r *rig) expectSettings(name string, want ...string) {
	r.Helper()
	var got []string
	for _, s := range r.queueNamed(name).Settings {
		if s.Name != "x-queue-type" {
			got = append(got, fmt.Sprintf("%s=%s %s", s.Name, s.Value, s.Source))
		}
	}
	if strings.Join(got, "; ") != strings.Join(want, "; ") {
		r.Errorf("the settings of %s:\n got %q\nwant %q", name, got, want)
	}
}

func (r *rig) fill(queue string, count int) {
	r.Helper()
	for range count {
		r.publishTo(queue, `"payload":"12345","properties":{"delivery_mode":2}`)
	}
}

func (r *rig) awaitMessages(queue string, want int64) {
	r.Helper()
	testenv.Eventually(r.TB, fmt.Sprintf("%d messages in %s", want, queue), func() bool { return r.queueNamed(queue).Messages == want })
}

const asQuorum, asStream = `"x-queue-type":"quorum"`, `"x-queue-type":"stream"`

func TestPoliciesRankAgainstArgumentsAsInRabbitMQ(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for i, c := range []struct{ arguments, policy, operators, want string }{
		{`"x-max-length":5`, `"max-length":9`, "", "x-max-length=5 declared"},
		{`"x-max-length":9`, `"max-length":5`, "", "x-max-length=5 policy 'p'"},
		{`"x-max-length":9`, `"max-length":5`, `"max-length":7`, "x-max-length=5 policy 'p'"},
		{`"x-message-ttl":9`, `"message-ttl":8`, `"message-ttl":7`, "x-message-ttl=7 operator policy 'p'"},
		{`"x-dead-letter-exchange":"a"`, `"dead-letter-exchange":"b"`, "", `x-dead-letter-exchange="a" declared`},
		{`"x-dead-letter-exchange":"a"`, `"dead-letter-routing-key":"k"`, "", `x-dead-letter-exchange="a" declared; x-dead-letter-routing-key="k" policy 'p'`},
		{"", `"dead-letter-routing-key":"k"`, "", ""},
		{`"x-overflow":"drop-head"`, `"overflow":"reject-publish"`, "", `x-overflow="drop-head" declared`},
		{asQuorum + `,"x-overflow":"drop-head"`, `"overflow":"reject-publish"`, "", `x-overflow="reject-publish" policy 'p'`},
		{"", `"overflow":"drop-head"`, `"overflow":"reject-publish"`, `x-overflow="reject-publish" operator policy 'p'`},
		{asQuorum + `,"x-delivery-limit":-1`, `"delivery-limit":3`, `"delivery-limit":-1`, "x-delivery-limit=3 policy 'p'"},
		{asQuorum, `"dead-letter-exchange":"d"`, "", `x-dead-letter-exchange="d" policy 'p'; x-delivery-limit=20 the default with a dead-letter exchange`},
		{asStream + `,"x-max-age":"1D"`, `"max-age":"7D"`, "", `x-max-age="7D" policy 'p'`},
		{asStream + `,"x-max-length-bytes":1000`, `"max-length-bytes":3000`, `"max-length-bytes":2000`, "x-max-length-bytes=2000 operator policy 'p'"},
		{asStream, `"stream-bookmark":"telegraf"`, "", `x-stream-bookmark="telegraf" policy 'p'`},
		// One key that the type lacks keeps the whole policy away.
		{asStream, `"max-length":1,"max-length-bytes":1`, "", ""},
		{"", `"max-age":"1D","max-length-bytes":1`, "", ""},
		{"", `"delivery-limit":1,"max-length":1`, "", ""},
		{asQuorum, `"ha-mode":"all","max-length":1`, "", ""},
		{`"x-colour":"red"`, `"ha-mode":"all","max-length":1`, "", `x-colour="red" declared, with no effect; x-max-length=1 policy 'p'`},
	} {
		name := fmt.Sprint("q", i)
		r.send("PUT /api/policies/%2F/p", policyJSON("^"+name+"$", "all", 0, c.policy))
		r.declareWith(name, c.arguments)
		if c.operators != "" {
			r.send("PUT /api/operator-policies/%2F/p", policyJSON("^"+name+"$", "queues", 0, c.operators))
		}
		r.expectSettings(name, c.want)
		r.send("PUT /api/queues/%2F/"+name, `{"durable":true,"arguments":{`+c.arguments+"}}").expect(204)
	}
}

func TestOnlyTheHighestPolicyThatSuitsApplies(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) {
		c.Streams.Defaults = []config.StreamDefaults{{Pattern: "*", MaxLength: 500, MaxLengthBytes: 1 << 20}}
	})
	r.declareWith("jobs", "")
	r.declareWith("log", asStream)
	r.send("PUT /api/policies/%2F/low", policyJSON("", "all", 0, `"max-length-bytes":7000`)).expect(201)
	r.send("PUT /api/policies/%2F/tied", policyJSON("", "all", 0, `"max-length-bytes":8000`)).expect(201)
	r.send("PUT /api/policies/%2F/high", policyJSON(`^(?!amq\.).*`, "queues", 1, `"max-length":3`)).expect(201)
	r.expectSettings("jobs", "x-max-length=3 policy 'high'")
	r.expectSettings("log", "x-max-length=500 [[streams.defaults]]", "x-max-length-bytes=7000 policy 'low'")
	r.send("PATCH /api/queues/%2F/log/retention", `{"max_length_bytes":9000}`).expect(400, "policy 'low'")
	r.send("PATCH /api/queues/%2F/log/retention", `{"max_age":"1D"}`).expect(200)

	r.send("PUT /api/policies/%2F/high", policyJSON("", "streams", 1, `"max-length":3`)).expect(204)
	for range 2 {
		r.expectSettings("jobs", "x-max-length-bytes=7000 policy 'low'")
		r.expectSettings("log", `x-max-age="1D" changed by an operator`, "x-max-length=3 policy 'high'", "x-max-length-bytes=1048576 [[streams.defaults]]")
		r.send("GET /api/queues/%2F/log?columns=policy,effective_policy_definition,arguments", "").
			expectJSON(`{"arguments":{"x-max-age":"1D","x-queue-type":"stream"},"effective_policy_definition":{"max-length":3},"policy":"high"}`)
		r.cutPower(1)
	}
	r.send("GET /api/policies/%2F/high", "").expectJSON(`{"vhost":"/","name":"high","pattern":"","apply-to":"streams","definition":{"max-length":3},"priority":1}`)
	r.send("DELETE /api/policies/%2F/low", "").expect(204)
	r.send("DELETE /api/policies/%2F/low", "").expect(404)
	r.expectSettings("jobs", "x-max-length-bytes=8000 policy 'tied'")
}

func TestAPolicyActsOnTheMessagesThatAreThere(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("jobs", "")
	r.declareWith("dead", "")
	r.fill("jobs", 10)
	set := func(keys string) {
		r.send("PUT /api/policies/%2F/p", policyJSON("^jobs$", "queues", 0, `"dead-letter-exchange":"","dead-letter-routing-key":"dead",`+keys))
	}
	for _, step := range []struct {
		keys string
		left int64
	}{{`"max-length":8`, 8}, {`"max-length-bytes":29`, 5}, {`"max-length":100`, 5}, {`"message-ttl":1`, 0}} {
		set(step.keys)
		r.awaitMessages("dead", 10-step.left)
		r.awaitMessages("jobs", step.left)
	}
	r.send("DELETE /api/policies/%2F/p", "").expect(204)
	r.fill("jobs", 10)
	r.awaitMessages("jobs", 10)

	// Its time counts from the policy, and not from its last use.
	set(`"expires":3600000`)
	r.declareWith("idle", "")
	r.send("PUT /api/policies/%2F/brief", policyJSON("^idle$", "queues", 0, `"expires":1`)).expect(201)
	testenv.Eventually(t, "the idle queue to go", func() bool { return r.send("GET /api/queues/%2F/idle", "").Code == 404 })
	r.awaitMessages("jobs", 10)
}

func TestAPolicyGivesExchangesAnAlternate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("unmatched", "")
	r.send("POST /api/bindings/%2F/e/amq.fanout/q/unmatched", "{}").expect(201)
	r.send("PUT /api/exchanges/%2F/own", `{"type":"direct","durable":true,"arguments":{"alternate-exchange":"nowhere"}}`).expect(201)
	r.send("PUT /api/policies/%2F/p", policyJSON(".*", "exchanges", 0, `"alternate-exchange":"amq.fanout"`)).expect(201)
	r.send("PUT /api/exchanges/%2F/later", `{"type":"direct","durable":true}`).expect(201)
	r.send("PUT /api/exchanges/%2F/lavin", `{"type":"direct","durable":true,"arguments":{"x-alternate-exchange":"amq.fanout"}}`).expect(201)
	expect := func(byPolicy bool) {
		t.Helper()
		for exchange, routed := range map[string]bool{"amq.topic": byPolicy, "later": byPolicy, "own": false, "lavin": true, "amq.default": false} {
			r.send("POST /api/exchanges/%2F/"+exchange+"/publish", `{"routing_key":"k","payload":""}`).expectJSON(fmt.Sprintf(`{"routed":%v}`, routed))
		}
	}
	expect(true)
	r.cutPower(0)
	expect(true)
	r.send("PUT /api/exchanges/%2F/later", `{"type":"direct","durable":true}`).expect(204)
	r.send("GET /api/exchanges/%2F/later", "").expect(200, `"policy":"p"`)
	r.send("DELETE /api/policies/%2F/p", "").expect(204)
	expect(false)
}

func TestBadPoliciesAndLimitsAreRefusedByName(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	before := r.export()
	for _, c := range [][3]string{
		{"policies/%2F/p", `{"definition":{"expires":1}}`, "pattern must be given"},
		{"policies/%2F/p", policyJSON("(", "all", 0, `"expires":1`), "missing closing )"},
		{"policies/%2F/p", policyJSON("", "stream", 0, `"expires":1`), "apply-to"},
		{"policies/%2F/p", policyJSON("", "all", 0, ""), "definition is empty"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"x-expires":1`), "'x-expires' is not a key of a policy"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"expires":0`), "expires is 0"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"expires":null`), "expires has no value"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"max-length":"5"`), "whole number"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"max-age":"1w"`), "max-age"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"alternate-exchange":1`), "alternate-exchange"},
		{"policies/%2F/p", policyJSON("", "all", 0, `"ha-params":"`+strings.Repeat("x", 20<<10)+`"`), "the limit is"},
		{"policies/%2F/p%0A", policyJSON("", "all", 0, `"expires":1`), "control characters"},
		{"operator-policies/%2F/p", policyJSON("", "all", 0, `"dead-letter-exchange":"d"`), "not a key of an operator policy"},
		{"vhost-limits/%2F/max-channels", `{"value":1}`, "not a limit here"},
		{"user-limits/guest/max-connections", `{"value":1.5}`, "whole number"},
		{"user-limits/guest/max-connections", `{}`, "whole number"},
		{"vhosts/v", `{"default_queue_type":"mirrored"}`, "default_queue_type"},
	} {
		r.send("PUT /api/"+c[0], c[1]).expect(400, c[2])
	}
	r.send("PUT /api/policies/elsewhere/p", policyJSON("", "all", 0, `"expires":1`)).expect(404)
	r.send("PUT /api/user-limits/nobody/max-channels", `{"value":1}`).expect(404)
	if after := r.export(); after != before {
		t.Errorf("the definitions changed to %s", after)
	}
}

func TestPoliciesNeedTheirTagAndGoWithTheirVHost(t *testing.T) {
	t.Parallel()
	r, body := newRig(t), policyJSON("", "all", 0, `"max-length":1`)
	r.send("PUT /api/vhosts/v", "").expect(201)
	for user, tags := range map[string]string{"maker": "policymaker,monitoring", "manager": "management"} {
		r.addUser(user, tags)
		r.send("PUT /api/permissions/v/"+user, `{"configure":".*","write":".*","read":".*"}`).expect(201)
	}
	r.send("PUT /api/policies/v/p", body, as("manager")).expect(403, "policymaker")
	r.send("PUT /api/policies/%2F/p", body, as("maker")).expect(403, "no permission")
	r.send("PUT /api/operator-policies/v/p", body, as("maker")).expect(403, "administrator")
	r.send("PUT /api/policies/v/p", body, as("maker")).expect(201)
	r.send("DELETE /api/policies/v/p", "", as("manager")).expect(403)
	r.send("PUT /api/policies/%2F/other", body).expect(201)
	r.send("GET /api/policies?columns=name", "", as("manager")).expectJSON(`[{"name":"p"}]`)

	r.send("DELETE /api/vhosts/v", "").expect(204)
	r.cutPower(0)
	r.send("GET /api/policies?columns=name", "").expectJSON(`[{"name":"other"}]`)
	r.send("GET /api/vhosts?columns=name", "").expectJSON(`[{"name":"/"}]`)
}

func TestAPolicyThatCannotBeStoredChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("q", "")
	r.fill("q", 2)
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite {
			return syscall.ENOSPC
		}
		return nil
	})
	r.send("PUT /api/policies/%2F/p", policyJSON("", "all", 0, `"max-length":0`)).expect(500, "no space")
	r.fs.SetHook(nil)
	r.send("GET /api/policies", "").expectJSON("[]")
	r.awaitMessages("q", 2)
}

func TestPoliciesDrawOnTheMemoryOfDefinitions(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) {
		c.Limits.Memory, c.Limits.MaxQueues, c.Limits.MaxExchanges, c.Limits.MaxBindings = 32<<20, 1, 1, 1
	})
	large := policyJSON(strings.Repeat("a{1000}", 8), "all", 0, `"max-length":1`)
	taken := 0
	for r.send(fmt.Sprint("PUT /api/policies/%2F/p", taken), large).Code == 201 && taken < 100 {
		taken++
	}
	r.cutPower(0)
	r.send("PUT /api/policies/%2F/next", large).expect(400, "limits.memory")
	r.send("DELETE /api/policies/%2F/p0", "").expect(204)
	r.send("PUT /api/policies/%2F/next", large).expect(201)
}

func TestAVHostsDefaultQueueType(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.declareWith("older", "")
	r.send("PUT /api/vhosts/%2F", `{"default_queue_type":"quorum"}`).expect(204)
	r.send("PUT /api/vhosts/%2F", `{"description":"the rest stays"}`).expect(204)
	r.cutPower(0)
	for _, c := range [][3]string{
		{"older", `{"durable":true}`, "classic"},
		{"plain", `{"durable":true}`, "quorum"},
		{"plain", `{"durable":true}`, "quorum"},
		{"brief", `{"durable":true,"auto_delete":true}`, "classic"},
		{"transient", `{"durable":false}`, "classic"},
		{"chosen", `{"durable":true,"type":"classic"}`, "classic"},
	} {
		if got := r.send("PUT /api/queues/%2F/"+c[0], c[1]); got.Code > 204 || r.queueNamed(c[0]).Type != c[2] {
			t.Errorf("%v: %d %s", c, got.Code, got.Body)
		}
	}
	// The type is the queue's own from then on.
	r.send("PUT /api/vhosts/%2F", `{"default_queue_type":"classic"}`).expect(204)
	r.cutPower(0)
	r.send("GET /api/queues/%2F/plain?columns=type", "").expectJSON(`{"type":"quorum"}`)
}

func TestAProgramDeclaresItsQueueInAnImportedVHostOfQuorumQueues(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.importFile("?strict", `{"vhosts":[{"name":"v","metadata":{"default_queue_type":"quorum"}}],"queues":[{"vhost":"v","name":"q"}]}`).expect(200)
	r.importFile("/%2F?strict", `{"metadata":{"default_queue_type":"quorum"},"queues":[{"name":"q"}]}`).expect(200)
	for _, vhost := range []string{"v", "%2F"} {
		r.send("PUT /api/queues/"+vhost+"/q", `{"durable":true}`).expect(204)
		r.send("GET /api/queues/"+vhost+"/q?columns=type", "").expectJSON(`{"type":"quorum"}`)
	}
}

func TestLimitsAreListedAndOutliveOtherChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.send("GET /api/vhost-limits/%2F", "").expectJSON("[]")
	r.send("PUT /api/vhost-limits/%2F/max-queues", `{"value":"1"}`).expect(204)
	r.send("PUT /api/user-limits/guest/max-connections", `{"value":0}`).expect(204)
	r.send("PUT /api/vhosts/%2F", `{"description":"d"}`).expect(204)
	r.send("PUT /api/users/guest", `{"tags":"administrator,x"}`).expect(204)
	r.importFile("", `{"vhosts":[{"name":"/"}],"users":[{"name":"guest","tags":"administrator"}]}`).expect(200)
	r.cutPower(0)
	r.send("GET /api/vhost-limits", "").expectJSON(`[{"vhost":"/","value":{"max-queues":1}}]`)
	r.send("GET /api/user-limits/guest", "").expectJSON(`[{"user":"guest","value":{"max-connections":0}}]`)
	r.declareWith("first", "")
	r.send("PUT /api/queues/%2F/first", `{"durable":true}`).expect(204)
	r.send("PUT /api/queues/%2F/second", "").expect(400, "queue limit in vhost '/' (1) is reached")
	r.send("DELETE /api/vhost-limits/%2F/max-queues", "").expect(204)
	r.declareWith("second", "")
}
