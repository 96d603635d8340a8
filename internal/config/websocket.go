package config

import (
	"regexp"
	"slices"
	"strings"
)

const maxOrigins = 256

// WebSocket is the [websocket] section.
type WebSocket struct {
	Addr    string   // "" turns WebSocket off
	TLSAddr string   // "" turns WebSocket over TLS off
	Origins []string // in lower case, and with * for any text
}

func (w *WebSocket) settings() []setting {
	return []setting{
		{"websocket.addr", optionalAddrField(&w.Addr, "15670")},
		{"websocket.tls_addr", optionalAddrField(&w.TLSAddr, "15673")},
		{"websocket.origins", listField(&w.Origins, "a list of origins", maxOrigins, originField)},
	}
}

// Allows reports whether a page of that origin may connect.
func (w *WebSocket) Allows(origin string) bool {
	origin = plainOrigin(origin)
	return slices.ContainsFunc(w.Origins, func(pattern string) bool { return matchGlob(pattern, origin) })
}

// plainOrigin leaves out what a browser does: capitals, a final slash, and the scheme's own port.
func plainOrigin(origin string) string {
	scheme, host, found := strings.Cut(strings.ToLower(origin), "://")
	if !found {
		return scheme
	}
	host = strings.TrimSuffix(host, "/")
	switch scheme {
	case "http":
		host = strings.TrimSuffix(host, ":80")
	case "https":
		host = strings.TrimSuffix(host, ":443")
	}
	return scheme + "://" + host
}

func originField(target *string) field {
	start := regexp.MustCompile(`^[a-z*][a-z0-9+.*-]*://[^/?#@\s]*`)
	return field{accepts: `an origin, such as "https://dashboard.example.com" or "http://localhost:*"`, set: func(text string) (string, bool) {
		origin := plainOrigin(text)
		switch found := start.FindString(origin); {
		case origin == "*", origin == "null":
		case strings.HasPrefix(origin, "ws://"), strings.HasPrefix(origin, "wss://"):
			return "that is the address of the page, not of the broker", false
		case found == "" && origin != "":
			return didYouMean("http://" + origin), false
		case found != origin:
			return didYouMean(found), false
		}
		*target = origin
		return "", origin != ""
	}}
}
