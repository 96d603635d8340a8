// Package admin is runnel's HTTP interface: the management API, the metrics and
// the status page, on TCP with a login and on a Unix socket without one.
//
// It joins the routes of the packages rest, metrics and page to the plumbing of package web.
package admin

import (
	"slices"

	"runnel/internal/front/admin/metrics"
	"runnel/internal/front/admin/page"
	"runnel/internal/front/admin/rest"
	"runnel/internal/front/admin/web"
)

// What a node gives to its handler.
type (
	Options = web.Options
	Backend = web.Backend
)

// New returns a handler with every route.
func New(options Options) *web.Handler { return web.New(options, routes()) }

func routes() []web.Route {
	management := rest.Routes()
	return slices.Concat(management, metrics.Routes, page.Routes(management))
}
