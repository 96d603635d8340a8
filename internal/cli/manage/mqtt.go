package manage

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/units"
)

const (
	// largestSessionsShown keeps the status to one screen.
	largestSessionsShown = 5
	// maxPathName fits a request's headers, even with every byte escaped.
	maxPathName = 4 << 10
)

var limitOption = command.Option{Name: "limit", Placeholder: "N", Summary: fmt.Sprintf("list at most so many (default %d)", api.MaxRetainedPage)}

var SessionsCommand = command.Command{
	Name:    "sessions",
	Aliases: []string{"mqtt"},
	Summary: "List and delete MQTT sessions",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls"}, Summary: "List the sessions with their backlogs",
			Details: "Lists the sessions. WAITING counts the messages that have yet to be sent, and\nDISK is about what they take.",
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listSessions)},
		{Name: "show", Aliases: []string{"info"}, Arguments: "CLIENT_ID", Summary: "Show a session with its subscriptions",
			Options: local.Options(local.VHostOption), Run: local.WithBroker(showSession)},
		{Name: "delete", Aliases: deleteAliases, Arguments: "CLIENT_ID", Summary: "Delete a session with its subscriptions and backlog",
			Details: "Deletes a session, and closes its connection. A will that waits is sent.",
			Options: local.Options(local.VHostOption, command.YesOption), Run: local.WithBroker(deleteSession)},
	},
}

var RetainedCommand = command.Command{
	Name:    "retained",
	Summary: "List and delete MQTT's retained messages",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls"}, Arguments: "[FILTER]", Summary: "List the retained messages, oldest first",
			Details: `Lists the retained messages, or those that match an MQTT filter such as 'hall/#'.`,
			Options: local.Options(local.VHostOption, limitOption), Run: local.WithBroker(listRetained)},
		{Name: "show", Aliases: []string{"info"}, Arguments: "TOPIC", Summary: "Show a topic's retained message",
			Options: local.Options(local.VHostOption), Run: local.WithBroker(showRetained)},
		{Name: "delete", Aliases: deleteAliases, Arguments: "TOPIC", Summary: "Delete a topic's retained message",
			Details: "Deletes a topic's retained message. Subscribers are not told.",
			Options: local.Options(local.VHostOption), Run: local.WithBroker(deleteRetained)},
	},
}

func listSessions(s local.Session) error {
	sessions := []api.Session{}
	if err := s.Get(local.Scoped(s.Call, api.RouteSessions, api.RouteSessionsIn), &sessions); err != nil {
		return err
	}
	return s.Print(sessions, func(w io.Writer) { sessionTable(sessions).Write(w, "No MQTT sessions.") })
}

func sessionTable(sessions []api.Session) *command.Table {
	t := command.NewTable(command.VHostHeading, "CLIENT_ID", "USER", "SUBSCRIPTIONS", "WAITING", "DISK", "DROPPED", "STATE")
	for _, s := range sessions {
		t.Add(s.VHost, s.ClientID, s.User, s.SubscriptionCount, s.Backlog, units.FormatBytes(s.BacklogBytes), s.Dropped, describePresence(&s))
	}
	return t
}

func formatSeconds(seconds int64) string {
	return command.FormatSpan(time.Duration(seconds) * time.Second)
}

func describePresence(s *api.Session) string {
	switch {
	case s.Connected:
		return "connected"
	case s.ExpirySeconds == nil:
		return "away for " + formatSeconds(s.AbsentSeconds)
	}
	return fmt.Sprintf("away for %s, ends in %s", formatSeconds(s.AbsentSeconds), formatSeconds(*s.ExpirySeconds-s.AbsentSeconds))
}

// findSession takes a whole client ID, or a long one as it is listed.
func findSession(s local.Session) (session api.Session, path string, err error) {
	if s.Args[0] == "" {
		return session, "", command.UsageErrorf("CLIENT_ID is empty")
	}
	id := s.Args[0]
	if len(id) > maxPathName {
		id = api.ShownClientID(id)
	}
	path = api.RouteSession.Path(local.VHost(s.Call), id)
	err = s.Get(path, &session)
	return session, path, err
}

func showSession(s local.Session) error {
	session, _, err := findSession(s)
	if err != nil {
		return err
	}
	return s.Print(session, func(w io.Writer) {
		facts := command.NewTable()
		facts.Add("Client ID", session.ClientID)
		facts.Add("User", session.User)
		facts.Add("State", describePresence(&session))
		if session.Connected {
			facts.Add("Connection", session.Connection)
		}
		facts.Add("Lasts", describeExpiry(session.ExpirySeconds))
		facts.Add("Waiting", fmt.Sprintf("%s, about %s", command.Count(session.Backlog, "message"), units.FormatBytes(session.BacklogBytes)))
		facts.Add("In flight", session.InFlight)
		facts.Add("Dropped", session.Dropped)
		facts.Write(w, "")
		subscriptions := command.NewTable("FILTER", "QOS", "SHARED_BACKLOG")
		for _, sub := range session.Subscriptions {
			subscriptions.Add(sub.Filter, sub.QoS, sub.SharedBacklog)
		}
		subscriptions.WriteSection(w, "Subscriptions")
	})
}

func describeExpiry(seconds *int64) string {
	switch {
	case seconds == nil:
		return "until it is deleted"
	case *seconds == 0:
		return "as long as its connection"
	}
	return formatSeconds(*seconds) + " after its connection"
}

func deleteSession(s local.Session) error {
	session, path, err := findSession(s)
	if err != nil {
		return err
	}
	held := session.Backlog + int64(session.InFlight)
	if held > 0 {
		if err := s.Confirm("Delete the session %q and the %s that it has not had?", session.ClientID, command.Count(held, "message")); err != nil {
			return err
		}
	}
	if err := s.Send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.Done(session, "Deleted the session %q, which held %s.", session.ClientID, command.Count(held, "message"))
}

// largestSessions returns those that hold the most disk.
func largestSessions(s local.Session) ([]api.Session, error) {
	var page api.Page[api.Session]
	err := s.Get(api.RouteSessions.Path()+"?sort=backlog_bytes&sort_reverse&page=1&page_size="+strconv.Itoa(largestSessionsShown), &page)
	holding := []api.Session{}
	for _, session := range page.Items {
		if session.Backlog > 0 {
			holding = append(holding, session)
		}
	}
	return holding, err
}

func describeMQTT(m *api.MQTT) string {
	return fmt.Sprintf("%s, %d connected; %s waiting, %d retained; %s on disk",
		command.Count(m.Sessions, "session"), m.Connected, command.Count(m.Backlog, "message"), m.Retained, units.FormatBytes(m.DiskBytes))
}

// describeDrops returns "" if there are none.
func describeDrops(d api.MQTTDrops) string {
	var causes []string
	add := func(count int64, cause string) {
		if count > 0 {
			causes = append(causes, fmt.Sprintf("%d %s", count, cause))
		}
	}
	add(d.DiskFull, "for a full disk")
	add(d.Slow, "of QoS 0 for slow clients")
	add(d.Expired, "expired")
	add(d.TooLarge, "too large for their clients")
	add(d.Forbidden, "not permitted")
	return strings.Join(causes, ", ")
}

func listRetained(s local.Session) error {
	limit, err := strconv.Atoi(s.ValueOr(limitOption, strconv.Itoa(api.MaxRetainedPage)))
	if err != nil || limit < 1 {
		return command.UsageErrorf("%s: bad value %.80q: want a whole number from 1", limitOption.Flag(), s.Value(limitOption))
	}
	query := url.Values{"filter": s.Args}
	all := api.RetainedPage{Messages: []api.Retained{}}
	for !all.End && len(all.Messages) < limit {
		query.Set("after", strconv.FormatInt(all.After, 10))
		query.Set("count", strconv.Itoa(min(limit-len(all.Messages), api.MaxRetainedPage)))
		var page api.RetainedPage
		if err := s.Get(api.RouteRetainedIn.Path(local.VHost(s.Call))+"?"+query.Encode(), &page); err != nil {
			return err
		}
		all = api.RetainedPage{Messages: append(all.Messages, page.Messages...), After: page.After, End: page.End}
	}
	return s.Print(all, func(w io.Writer) {
		t := command.NewTable("TOPIC", "QOS", "SIZE", "SET", "PAYLOAD")
		for _, m := range all.Messages {
			t.Add(m.Topic, m.QoS, units.FormatBytes(m.PayloadBytes), command.FormatAgo(m.Time), describePayload(&m, 60))
		}
		t.Write(w, "No retained messages.")
		if !all.End {
			fmt.Fprintf(w, "There are more: give a FILTER, or a higher %s.\n", limitOption.Flag())
		}
	})
}

func describePayload(m *api.Retained, characters int) string {
	if m.PayloadEncoding != api.EncodingString {
		return "(not text)"
	}
	text := fmt.Sprintf("%.*s", characters, m.Payload)
	if int64(len(text)) < m.PayloadBytes {
		text += "..."
	}
	return text
}

func findRetained(s local.Session) (m api.Retained, path string, err error) {
	if s.Args[0] == "" {
		return m, "", command.UsageErrorf("TOPIC is empty")
	}
	path = api.RouteRetained.Path(local.VHost(s.Call), s.Args[0])
	err = s.Get(path, &m)
	return m, path, err
}

func showRetained(s local.Session) error {
	m, _, err := findRetained(s)
	if err != nil {
		return err
	}
	return s.Print(m, func(w io.Writer) {
		facts := command.NewTable()
		facts.Add("Topic", m.Topic)
		facts.Add("QoS", m.QoS)
		facts.Add("Set", command.FormatTime(m.Time))
		facts.Add("Content type", m.Properties.ContentType)
		facts.Add("Size", units.FormatBytes(m.PayloadBytes))
		facts.Add("Payload", describePayload(&m, len(m.Payload)))
		facts.Write(w, "")
	})
}

func deleteRetained(s local.Session) error {
	m, path, err := findRetained(s)
	if err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, path, nil, nil); err != nil {
		return err
	}
	return s.Done(m, "Deleted the retained message of %q.", m.Topic)
}
