package admin

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"runnel/internal/api"
	"runnel/internal/config"
)

func TestFlagsMayComeAsTextFromRabbitmqadmin(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/q", `{"auto_delete":"false","durable":"true","arguments":{},"name":"q","vhost":"/"}`).expect(201)
	r.send("GET /api/queues/%2F/q?columns=durable,auto_delete", "").expectJSON(`{"auto_delete":false,"durable":true}`)
	r.send("PUT /api/exchanges/%2F/x", `{"type":"topic","auto_delete":"true","durable":"false","internal":"true"}`).expect(201)
	r.send("GET /api/exchanges/%2F/x?columns=durable,auto_delete,internal", "").expectJSON(`{"auto_delete":true,"durable":false,"internal":true}`)
	r.send("PUT /api/queues/%2F/bad", `{"durable":"yes"}`).expect(400, "durable must be true or false")
	r.send("PUT /api/queues/%2F/bad", `{"exclusive":"true"}`).expect(400, "exclusive")
}

func TestAMissingThingIsWordedAsInRabbitMQAndStillExplained(t *testing.T) {
	r := newRig(t)
	got := r.send("GET /api/queues/%2F/jobs", "").expect(404, "no queue 'jobs'")
	if !strings.HasPrefix(got.Body.String(), `{"error":"Object Not Found","reason":"Not Found","detail":`) {
		t.Errorf("got %s", got.Body)
	}
	for _, other := range []answer{
		r.send("GET /api/queues/%2F/jobs", "", onSocket), r.send("DELETE /api/queues/%2F/jobs", ""), r.send("GET /api/queues/%2F/jobs/bookmarks", ""),
	} {
		if !strings.HasPrefix(other.Body.String(), `{"error":"not_found","reason":"no queue`) {
			t.Errorf("%s: got %s", other.asked, other.Body)
		}
	}
}

// field returns the value at a path such as "0.memory.total", or nil.
func field(value any, path string) any {
	for name := range strings.SplitSeq(path, ".") {
		if list, ok := value.([]any); ok && name == "0" && len(list) > 0 {
			value = list[0]
			continue
		}
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

// Telegraf makes these requests with its default settings, and fails the scrape on any but a 200.
func TestTelegrafsScrape(t *testing.T) {
	r := newRig(t)
	r.addUser("telegraf", "monitoring")
	r.send("PUT /api/queues/%2F/q", "").expect(201)
	for range 3 {
		r.send("POST /api/exchanges/%2F/amq.default/publish", `{"routing_key":"q","payload":"x"}`).expect(200)
	}
	r.send("POST /api/queues/%2F/q/get", `{"ackmode":"ack_requeue_false"}`).expect(200)
	get := func(path string) any { return decoded[any](r.send("GET /api/"+path, "", as("telegraf"))) }
	nodes := get("nodes")
	scraped := map[string]any{
		"overview": get("overview"), "nodes": nodes, "queues": get("queues"), "exchanges": get("exchanges"),
		"memory": get("nodes/" + field(nodes, "0.name").(string) + "/memory"),
	}
	r.send("GET /api/federation-links", "", as("telegraf")).expectJSON("[]")
	for path, want := range map[string]any{
		"overview.queue_totals.messages": 2.0, "overview.object_totals.queues": 1.0, "overview.message_stats.publish": 3.0,
		"overview.message_stats.deliver_get": 1.0, "queues.0.messages_ready": 2.0, "queues.0.message_stats.ack": 1.0, "exchanges.0.type": "direct",
		"nodes.0.running": true, "nodes.0.mem_limit": float64(r.config.Limits.Memory), "nodes.0.sockets_total": float64(r.config.Limits.MaxConnections),
		// What runnel does not measure is left out.
		"nodes.0.mnesia_disk_tx_count": nil, "nodes.0.proc_used": nil, "memory.memory.binary": nil, "queues.0.memory": nil,
	} {
		if got := field(scraped, path); got != want {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
	}
	for _, path := range []string{"nodes.0.mem_used", "nodes.0.fd_total", "memory.memory.total.rss", "memory.memory.total.allocated"} {
		if got, _ := field(scraped, path).(float64); got <= 0 {
			t.Errorf("%s is %v", path, field(scraped, path))
		}
	}
	r.send("GET /api/nodes/rabbit@elsewhere/memory", "").expect(404, "no node")
}

func TestTheNodeCountsItsDescriptors(t *testing.T) {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		t.Skip(err)
	}
	r := newRig(t)
	const opened = 200
	for range opened {
		file, err := os.Open(os.DevNull)
		r.must(err)
		t.Cleanup(func() { file.Close() })
	}
	if node := decoded[[]api.Node](r.send("GET /api/nodes", ""))[0]; node.Descriptors < opened || int64(node.Descriptors) > node.MaxDescriptors {
		t.Errorf("%d of %d descriptors", node.Descriptors, node.MaxDescriptors)
	}
}

// rabbitmqadmin 2 refuses an answer that lacks one of these, or has null for it.
func TestAnswersHaveTheFieldsThatRabbitmqadmin2Needs(t *testing.T) {
	var consumer any
	encoded, _ := json.Marshal([]api.Consumer{{}})
	r := newRig(t)
	r.must(json.Unmarshal(encoded, &consumer))
	r.send("PUT /api/queues/%2F/q", "").expect(201)
	for path, fields := range map[string]string{
		"nodes": "name uptime run_queue processors os_pid fd_total proc_total mem_limit mem_alarm disk_free_limit disk_free_alarm rates_mode enabled_plugins being_drained",
		"consumers": "consumer_tag active ack_required prefetch_count exclusive arguments consumer_timeout queue.name queue.vhost " +
			"channel_details.number channel_details.name channel_details.connection_name channel_details.node channel_details.peer_host channel_details.peer_port channel_details.user",
		"queues":              "name vhost type durable auto_delete exclusive arguments",
		"exchanges":           "name vhost type durable auto_delete arguments",
		"bindings":            "vhost source destination destination_type routing_key arguments",
		"users":               "name tags password_hash",
		"permissions":         "user vhost configure read write",
		"deprecated-features": "name desc deprecation_phase doc_url provided_by",
	} {
		list := consumer // the rig has no client to be one
		if path != "consumers" {
			list = decoded[any](r.send("GET /api/"+path, ""))
		}
		for _, name := range strings.Fields(fields) {
			if field(list, "0."+name) == nil {
				t.Errorf("%s has no %s", path, name)
			}
		}
	}
}

func TestLengthsHaveOneSampleOnRequest(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/q", "").expect(201)
	r.send("POST /api/exchanges/%2F/amq.default/publish", `{"routing_key":"q","payload":"x"}`).expect(200)
	if plain := decoded[api.Queue](r.send("GET /api/queues/%2F/q", "")); plain.MessagesTrend != nil {
		t.Errorf("unasked, it has %v", plain.MessagesTrend)
	}
	asked := decoded[api.Queue](r.send("GET /api/queues/%2F/q?lengths_age=60&lengths_incr=5", ""))
	if samples := asked.MessagesTrend.Samples; len(samples) != 1 || samples[0].Sample != 1 || asked.UnacknowledgedTrend.Samples[0].Sample != 0 {
		t.Errorf("got %+v", asked.Trends)
	}
}

func TestDeprecatedFeaturesInUseAreFound(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/kept", `{"durable":true}`).expect(201)
	r.send("GET /api/deprecated-features/used", "").expectJSON("[]")
	r.send("PUT /api/queues/%2F/brief", `{"durable":false}`).expect(201)
	r.send("GET /api/deprecated-features/used", "").expect(200, "transient_nonexcl_queues")
}

const checks = "GET /api/health/checks/"

func TestAnAlarmFailsTheReadinessProbeAndNotTheLivenessProbe(t *testing.T) {
	r := newRig(t)
	alive := []string{checks + "virtual-hosts", checks + "is-in-service", checks + "ready-to-serve-clients", "GET /api/healthchecks/node"}
	for _, line := range append(alive, checks+"local-alarms") {
		r.send(line, "").expectJSON(`{"status":"ok"}`) // old charts compare the whole text
	}
	r.backend.Health = errors.New("publishers are blocked: the disk is full")
	for _, line := range alive {
		r.send(line, "").expect(200)
	}
	failed := r.send(checks+"local-alarms", "").expect(503, "the disk is full").Body.String()
	if !strings.Contains(failed, `"resource":"disk"`) {
		t.Errorf("got %s", failed)
	}

	r.backend = Backend{Directory: r.backend.Directory, Health: errors.New("catching up"), Replication: &api.Replication{Role: api.RoleFollower}}
	r.send(checks+"virtual-hosts", "").expect(200)
	r.send(checks+"ready-to-serve-clients", "").expect(503, "catching up")
}

func TestChecksOfListenersAndCertificates(t *testing.T) {
	r := newRig(t)
	r.Listeners = []api.Listener{{Protocol: "amqp", Port: 40001}, {Protocol: "mqtt/ssl", Port: 40002}}
	r.send(checks+"port-listener/40002", "").expectJSON(`{"status":"ok","port":40002}`)
	r.send(checks+"port-listener/40003", "").expect(503, "port 40003")
	r.send(checks+"port-listener/amqp", "").expect(400, "must be a number")
	r.send(checks+"protocol-listener/AMQP0-9-1,mqtts", "").expect(200)
	for _, missing := range []string{"amqp10", "mqtt", "amqp,stomp"} {
		r.send(checks+"protocol-listener/"+missing, "").expect(503, "no listener")
	}

	r.send(checks+"certificate-expiration/1/years", "").expect(200)
	r.CertificateExpiry = func() time.Time { return time.Now().AddDate(0, 0, 10) }
	r.send(checks+"certificate-expiration/1/weeks", "").expect(200)
	r.send(checks+"certificate-expiration/11/days", "").expect(503, "tls.cert_file ends")
	r.send(checks+"certificate-expiration/1/fortnights", "").expect(400, "days, weeks")
}

func TestANodeIsCriticalIfTheOthersCouldNotGoOn(t *testing.T) {
	r := newRig(t)
	const critical = checks + "node-is-quorum-critical"
	r.send(critical, "").expect(200)
	r.Config.Replication = config.Replication{MinCopies: 2}
	r.backend.Replication = &api.Replication{Role: api.RoleLeader, Followers: []api.Follower{{InSync: true}, {}}}
	r.send(critical, "").expect(503, "1 other nodes are in sync, and 2 are needed")
	r.backend.Replication.Followers[1].InSync = true
	r.send(critical, "").expect(200)
}

func TestGlobalParametersNameTheClusterAndOutliveARestart(t *testing.T) {
	r := newRig(t)
	r.send("GET /api/global-parameters/cluster_name", "").expect(200, r.Node.Name)
	r.send("PUT /api/cluster-name", `{"name":"plant"}`).expect(204)
	r.send("PUT /api/global-parameters/site", `{"value": {"line": 7}}`).expect(201)
	r.send("PUT /api/global-parameters/site", `{}`).expect(400, "value must be given")
	r.send("PUT /api/global-parameters/cluster_name", `{"value":7}`).expect(400, "must be a string")
	r.must(r.broker.Close())
	r.open()
	r.send("GET /api/overview?columns=cluster_name", "").expectJSON(`{"cluster_name":"plant"}`)
	r.send("GET /api/global-parameters", "").expectJSON(`[{"name":"cluster_name","value":"plant"},{"name":"cluster_tags","value":[]},{"name":"site","value":{"line":7}}]`)
	r.send("GET /api/parameters", "").expectJSON("[]")
	r.send("DELETE /api/global-parameters/site", "").expect(204)
	r.send("GET /api/global-parameters/site", "").expect(404, "no global parameter")
}

func TestBrowsingRefusesAnUnknownParameter(t *testing.T) {
	r := newRig(t)
	r.send("PUT /api/queues/%2F/s", `{"type":"stream"}`).expect(201)
	r.send("GET /api/queues/%2F/s/messages?offset=last", "").expect(200)
	r.send("GET /api/queues/%2F/s/messages?ofset=last", "").expect(400, `no parameter "ofset"`, "offset")
}
