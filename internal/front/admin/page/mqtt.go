package page

import (
	"strings"

	"runnel/internal/api"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/mqtt/topic"
)

func showSessions(r *web.Request, l listing) *page[api.Session] {
	sessions, _ := view.FindSessions(r) // with no virtual host in the path, none can be missing
	rank := func(i int) int64 {
		s := &sessions[i]
		switch {
		case !l.matches(s.ClientID) && !l.matches(s.User):
			return unmatched
		case l.sort == "name":
			return 0
		case l.sort == "size":
			return s.BacklogBytes
		case s.Connection != "":
			return urgency(s.Backlog, 1)
		}
		return urgency(s.Backlog, 0)
	}
	return pageOf(len(sessions), l, rank, func(i int) api.Session { return view.ListedSession(r, &sessions[i]) })
}

// shownRetained is the first few retained messages. There may be a million, so the
// page narrows them by a filter, which the store's index answers, and does not page them.
type shownRetained struct {
	Messages []api.Retained `json:"messages"`
	More     bool           `json:"more"`
	// Refusal says why some are not shown.
	Refusal string `json:"refusal,omitempty"`
}

// showRetained takes a filter, or a topic that stands for itself and all below it.
func showRetained(r *web.Request, filter string) *shownRetained {
	if filter != "" && !topic.HasWildcard(filter) {
		filter = strings.TrimSuffix(filter, "/") + "/#"
	}
	shown := &shownRetained{Messages: []api.Retained{}}
	vhosts, _ := r.VHosts() // with none in the path, none can be missing
	for _, v := range vhosts {
		found, err := view.FindRetained(r, v, view.RetainedQuery{Filter: filter, Count: rowsPerPage - len(shown.Messages)})
		if err != nil {
			shown.Refusal = web.Explain(err).Reason
		}
		shown.Messages, shown.More = append(shown.Messages, found.Messages...), !found.End
		if shown.More {
			break
		}
	}
	return shown
}
