package admin

import (
	"cmp"
	"embed"
	"path"
)

// pageFiles are served as they are written.
//
//go:embed page
var pageFiles embed.FS

// pagePolicy lets the page load only its own files, and turn no text into markup or code.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// pageRoutes only read. What lies under /page/ is not part of the API, and changes with the page.
var pageRoutes = []route{
	{"GET", "/", viewer | onFollower, (*Handler).pageFile},
	{"GET", "/page/snapshot", viewer | onFollower, (*Handler).pageSnapshot},
	{"GET", "/page/messages", viewer, (*Handler).pageMessages},
	{"GET", "/page/{file}", viewer | onFollower, (*Handler).pageFile},
}

func (h *Handler) pageFile(r *request) error {
	name := cmp.Or(r.PathValue("file"), "index.html")
	content, err := pageFiles.ReadFile("page/" + name)
	if err != nil {
		return notFound("the page has no file %.80q", name)
	}
	r.w.Header().Set("Content-Type", pageContentType(name))
	r.w.Header().Set("Content-Security-Policy", pagePolicy)
	r.w.Header().Set("Referrer-Policy", "no-referrer")
	_, err = r.w.Write(content)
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

func (h *Handler) pageMessages(r *request) error {
	r.takeQueueFromQuery()
	return h.browse(r)
}

// takeQueueFromQuery is needed because a browser cannot put a name such as ".." in a path.
func (r *request) takeQueueFromQuery() {
	options := r.query()
	r.SetPathValue("vhost", options.Get("vhost"))
	r.SetPathValue("queue", options.Get("queue"))
}
