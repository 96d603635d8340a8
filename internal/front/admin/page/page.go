// Package page serves the status page: its files, and the snapshots that it draws.
package page

import (
	"cmp"
	"embed"
	"path"

	"runnel/internal/front/admin/rest"
	"runnel/internal/front/admin/web"
)

// pageFiles are served as they are written.
//
//go:embed files
var pageFiles embed.FS

// pagePolicy lets the page load only its own files, and turn no text into markup or code.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Routes only read. What lies under /page/ is not part of the API, and changes with the page.
var Routes = []web.Route{
	web.On("GET", "/", web.Viewer|web.OnFollower, pageFile),
	web.On("GET", "/page/snapshot", web.Viewer|web.OnFollower, pageSnapshot),
	web.On("GET", "/page/messages", web.Viewer, pageMessages),
	web.On("GET", "/page/{file}", web.Viewer|web.OnFollower, pageFile),
}

func pageFile(r *web.Request) error {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := pageFiles.ReadFile("files/" + name)
	if err != nil {
		return web.NotFound("the page has no file %.80q", name)
	}
	r.Writer.Header().Set("Content-Type", pageContentType(name))
	r.Writer.Header().Set("Content-Security-Policy", pagePolicy)
	r.Writer.Header().Set("Referrer-Policy", "no-referrer")
	_, err = r.Writer.Write(content)
	return err
}

// pageContentType does without package mime, which would load the system's whole table.
func pageContentType(name string) string {
	switch path.Ext(name) {
	case ".html":
		return "text/html; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	default:
		return "text/javascript; charset=utf-8"
	}
}

func pageMessages(r *web.Request) error {
	takeQueueFromQuery(r)
	return rest.Browse(r)
}

// takeQueueFromQuery is needed because a browser cannot put a name such as ".." in a path.
func takeQueueFromQuery(r *web.Request) {
	options := r.Query()
	r.SetPathValue("vhost", options.Get("vhost"))
	r.SetPathValue("queue", options.Get("queue"))
}
