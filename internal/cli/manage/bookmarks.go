package manage

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/link/client"
)

var BookmarksCommand = command.Command{
	Name:    "bookmarks",
	Aliases: []string{"offsets", "lag", "consumers"},
	Summary: "List, set and delete the places where tracked consumers resume",
	Subcommands: []command.Command{
		{Name: "list", Aliases: []string{"ls", "show"}, Arguments: "[STREAM]", Summary: "List the bookmarks with their lag",
			Details: "Lists the bookmarks of one stream or of all. LAG counts the messages from\nOFFSET on, before any filter.",
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(listBookmarks)},
		{Name: "set", Aliases: []string{"move", "reset", "create", "add"}, Arguments: "STREAM NAME POSITION", Summary: "Move a bookmark, or make one",
			Details: "Moves a bookmark forwards or backwards, or makes one. Stop its consumers first.\n\n" + client.PositionHelp,
			Options: local.Options(local.VHostOption), Run: local.WithBroker(setBookmark)},
		{Name: "delete", Aliases: deleteAliases, Arguments: "STREAM NAME", Summary: "Delete a bookmark",
			Options: local.Options(local.VHostOption), Run: local.WithBroker(deleteBookmark)},
	},
}

func listBookmarks(s local.Session) error {
	path := local.Scoped(s.Call, api.RouteBookmarks, api.RouteBookmarksIn)
	if len(s.Args) > 0 {
		path = queuePath(s, api.RouteStreamBookmarks)
	}
	bookmarks := []api.Bookmark{}
	if err := s.Get(path, &bookmarks); err != nil {
		return err
	}
	return s.Print(bookmarks, func(w io.Writer) { bookmarkTable(bookmarks).Write(w, "No bookmarks.") })
}

func bookmarkTable(bookmarks []api.Bookmark) *command.Table {
	t := command.NewTable(command.VHostHeading, "STREAM", "BOOKMARK", "OFFSET", "LAG", "CONSUMERS", "RETAINED", "STATE")
	for _, b := range bookmarks {
		state := cmp.Or(b.Reason, b.State)
		if b.Missed > 0 {
			state += "; it has missed " + command.Count(b.Missed, "message")
		}
		t.Add(b.VHost, b.Stream, b.Name, b.Offset, b.Lag, b.Consumers, command.YesOrNo(b.Retained), state)
	}
	return t
}

func bookmarkPath(s local.Session) string {
	return api.RouteBookmark.Path(local.VHost(s.Call), s.Args[0], s.Args[1])
}

func setBookmark(s local.Session) error {
	position, err := client.ParsePosition(s.Args[2], time.Now())
	if err != nil {
		return command.UsageErrorf("POSITION: bad value %.80q: %w", s.Args[2], err)
	}
	var b api.Bookmark
	if err := s.Send(http.MethodPut, bookmarkPath(s), api.BookmarkSettings{Offset: api.Position(position.Text), Time: position.Time}, &b); err != nil {
		return err
	}
	return s.Done(b, "The bookmark %q on %q is at offset %d, %s behind.", b.Name, b.Stream, b.Offset, command.Count(b.Lag, "message"))
}

func deleteBookmark(s local.Session) error {
	var b api.Bookmark
	if err := s.Get(bookmarkPath(s), &b); err != nil {
		return err
	}
	if err := s.Send(http.MethodDelete, bookmarkPath(s), nil, nil); err != nil {
		return err
	}
	return s.Done(b, "Deleted the bookmark %q on %q, which was at offset %d.", b.Name, b.Stream, b.Offset)
}
