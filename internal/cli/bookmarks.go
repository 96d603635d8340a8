package cli

import (
	"cmp"
	"io"
	"net/http"
	"time"

	"runnel/internal/api"
	"runnel/internal/client"
)

var bookmarksCommand = command{
	name:    "bookmarks",
	aliases: []string{"offsets", "lag", "consumers"},
	summary: "List, set and delete the places where tracked consumers resume",
	subcommands: []command{
		{name: "list", aliases: []string{"ls", "show"}, arguments: "[STREAM]", summary: "List the bookmarks with their lag",
			details: "Lists the bookmarks of one stream or of all. LAG counts the messages from\nOFFSET on, before any filter.",
			options: adminOptions(onlyVHostOption), run: withBroker(listBookmarks)},
		{name: "set", aliases: []string{"move", "reset", "create", "add"}, arguments: "STREAM NAME POSITION", summary: "Move a bookmark, or make one",
			details: "Moves a bookmark forwards or backwards, or makes one. Stop its consumers first.\n\n" + positionHelp,
			options: adminOptions(vhostOption), run: withBroker(setBookmark)},
		{name: "delete", aliases: deleteAliases, arguments: "STREAM NAME", summary: "Delete a bookmark",
			options: adminOptions(vhostOption), run: withBroker(deleteBookmark)},
	},
}

func listBookmarks(s session) error {
	path := s.scoped(api.RouteBookmarks, api.RouteBookmarksIn)
	if len(s.args) > 0 {
		path = s.queuePath(api.RouteStreamBookmarks)
	}
	bookmarks := []api.Bookmark{}
	if err := s.get(path, &bookmarks); err != nil {
		return err
	}
	return s.print(bookmarks, func(w io.Writer) { bookmarkTable(bookmarks).write(w, "No bookmarks.") })
}

func bookmarkTable(bookmarks []api.Bookmark) *table {
	t := newTable(vhostHeading, "STREAM", "BOOKMARK", "OFFSET", "LAG", "CONSUMERS", "RETAINED", "STATE")
	for _, b := range bookmarks {
		t.add(b.VHost, b.Stream, b.Name, b.Offset, b.Lag, b.Consumers, yesOrNo(b.Retained), cmp.Or(b.Reason, b.State))
	}
	return t
}

func (s session) bookmarkPath() string {
	return api.RouteBookmark.Path(s.vhost(), s.args[0], s.args[1])
}

func setBookmark(s session) error {
	position, err := client.ParsePosition(s.args[2], time.Now())
	if err != nil {
		return usageErrorf("POSITION: bad value %.80q: %w", s.args[2], err)
	}
	var b api.Bookmark
	if err := s.send(http.MethodPut, s.bookmarkPath(), api.BookmarkSettings{Offset: api.Position(position.Text), Time: position.Time}, &b); err != nil {
		return err
	}
	return s.done(b, "The bookmark %q on %q is at offset %d, %s behind.", b.Name, b.Stream, b.Offset, count(b.Lag, "message"))
}

func deleteBookmark(s session) error {
	var b api.Bookmark
	if err := s.get(s.bookmarkPath(), &b); err != nil {
		return err
	}
	if err := s.send(http.MethodDelete, s.bookmarkPath(), nil, nil); err != nil {
		return err
	}
	return s.done(b, "Deleted the bookmark %q on %q, which was at offset %d.", b.Name, b.Stream, b.Offset)
}
