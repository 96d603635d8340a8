package config

import (
	"slices"
	"strings"

	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// The values of Forward.MQTTVersion, which is "" for the newest that the far side speaks.
const (
	MQTT5   = "5"
	MQTT311 = "3.1.1"
)

const maxInFlight = 8192

// mqttFaults is the part of faults that depends on whether the far side speaks MQTT.
func (f Forward) mqttFaults(targets []Target) (faults []string) {
	if len(targets) == 0 {
		return nil
	}
	if !targets[0].MQTT {
		if f.ClientID+f.MQTTVersion != "" || f.MaxInFlight > 0 {
			return []string{"has client_id, mqtt_version or max_in_flight, which are only for a url of mqtt:// or mqtts://"}
		}
		return nil
	}
	pushes := !f.Pulls()
	for _, check := range []struct {
		failed bool
		fault  string
	}{
		{!packet.ValidString([]byte(f.ClientID)), "has a client_id that is not UTF-8, or holds a zero byte"},
		{pushes && f.Exchange != nil, "pushes over MQTT, which has no exchanges; remove exchange"},
		{pushes && f.RoutingKey != nil && !topic.Valid([]byte(f.RoutingKeyPrefix+*f.RoutingKey)), "has a routing_key that is no MQTT topic: it is empty, or holds + or #"},
		{pushes && topic.HasWildcard(f.RoutingKeyPrefix), "has + or # in its routing_key_prefix, which no MQTT topic may"},
		{!pushes && f.Queue != "" && (!topic.ValidFilter(f.Queue) || !packet.ValidString([]byte(f.Queue))),
			`pulls over MQTT, so its queue is a topic filter such as "commands/#", in which + and # are whole levels`},
		{!pushes && f.Filter != nil, "pulls over MQTT, where only the topic filter in queue chooses messages; remove filter and keys"},
		{!pushes && f.MaxInFlight > 0, "pulls, and max_in_flight is only for a push"},
	} {
		if check.failed {
			faults = append(faults, check.fault)
		}
	}
	return faults
}

// SharesTopicsWith reports whether both are known to name one MQTT broker, and one of its virtual hosts if it has any.
func (t Target) SharesTopicsWith(other Target) bool {
	vhost := func(user string) string { return user[:strings.IndexByte(user, ':')+1] }
	return t.MQTT && other.MQTT && strings.EqualFold(t.Addr, other.Addr) && vhost(t.User) == vhost(other.User)
}

// sharesClientID reports whether two links would keep taking over each other's connections.
func (f Forward) sharesClientID(other Forward) bool {
	return f.ClientID != "" && f.ClientID == other.ClientID &&
		slices.ContainsFunc(f.Targets(), func(t Target) bool { return slices.ContainsFunc(other.Targets(), t.SharesTopicsWith) })
}
