// Package page serves the status page: its files, its login, the snapshots that it draws,
// and the few routes of the API through which it acts.
package page

import (
	"cmp"
	"embed"
	"path"

	"runnel/internal/front/admin/web"
)

// pageFiles are served as they are written.
//
//go:embed files
var pageFiles embed.FS

// pagePolicy lets the page load only its own files, and turn no text into markup or code.
const pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// maxLoginBytes is as much as HTTP Basic can carry.
const maxLoginBytes = 16 << 10

// Routes returns the page's, given the API's. What lies under /page/ is not part of
// the API, and changes with the page.
func Routes(management []web.Route) []web.Route {
	routes := append(borrow(management), web.On("GET", "/page/snapshot", web.Viewer|web.OnFollower, pageSnapshot))
	for i := range routes {
		routes[i].ForPage = true
	}
	const public = web.Public | web.OnFollower
	return append(routes,
		web.On("POST", "/page/session", public, logIn),
		web.On("DELETE", "/page/session", public, logOut),
		web.On("GET", "/", public, pageFile),
		web.On("GET", "/page/{file}", public, pageFile))
}

func logIn(r *web.Request) error {
	var form struct {
		Name     string `json:"name"`
		Password string `json:"password"`
	}
	if err := r.DecodeUpTo(maxLoginBytes, &form); err != nil {
		return err
	}
	token, err := r.BeginSession(form.Name, form.Password)
	if err != nil {
		return err
	}
	return r.Reply(map[string]string{"token": token})
}

func logOut(r *web.Request) error {
	r.EndSession()
	return r.ReplyDone(nil)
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
