package shovel

import (
	"cmp"
	"encoding/json"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"runnel/internal/config"
)

// End is a shovel's source or destination.
type End struct {
	// Local says that it is this broker.
	Local bool
	VHost string
	// Shown is its first URI, with no login and no options.
	Shown    string
	Protocol string
	Queue    string
	// Exchange and Key are nil if they were not given.
	Exchange, Key *string
	// Arguments are for declaring Queue, unless it is Predeclared. They are a JSON object, or nil.
	Arguments   json.RawMessage
	Predeclared bool

	urls                      []config.Secret
	caFile, certFile, keyFile string
}

// readEnd reads the fields that start with side, which is "src" or "dest".
func (s *Shovel) readEnd(f *fields, side string, listeners *config.AMQP) End {
	end := End{
		Protocol: cmp.Or(f.text(side+"-protocol"), "amqp091"), Queue: f.text(side + "-queue"),
		Exchange: f.name(side + "-exchange"), Key: f.name(side + "-exchange-key"),
		Arguments: f.object(side + "-queue-args"), Predeclared: f.flag(side + "-predeclared"),
	}
	// Forms send an empty name for one that was not filled in. To publish to, it is the default exchange.
	if end.Exchange != nil && *end.Exchange == "" && (side == "src" || end.Queue != "") {
		end.Exchange = nil
	}
	if end.Queue != "" && end.Exchange != nil {
		f.fail("it has both %[1]s-queue and %[1]s-exchange; keep one of them", side)
	}
	if end.Protocol != "amqp091" && end.Protocol != "local" {
		s.refuse("%s-protocol is %.40q, and a shovel here speaks only amqp091", side, end.Protocol)
	}
	key := side + "-uri"
	for i, text := range f.uris(key) {
		// The fault would quote the URI.
		uri, err := url.Parse(text)
		if err != nil || uri.Opaque != "" || uri.Fragment != "" || strings.Contains(uri.EscapedPath()+uri.RawQuery, "@") {
			f.fail("%s is no URI; in a password or a virtual host, write / as %%2F, ? as %%3F, # as %%23, %% as %%25 and @ as %%40", key)
			break
		}
		if uri.Scheme != "amqp" && uri.Scheme != "amqps" {
			s.refuse("%s does not start with amqp:// or amqps://", key)
			break // the path of a web hook may be its secret
		}
		// Of a list, which names the nodes of one cluster, one that is this broker is enough.
		local := end.Protocol == "local" || isThisBroker(uri, listeners)
		if i == 0 || local && !end.Local {
			end.Local, end.VHost = local, cmp.Or(strings.TrimPrefix(uri.Path, "/"), "/")
			end.Shown = uri.Scheme + "://" + uri.Host + uri.EscapedPath()
		}
		if !local {
			s.addURL(&end, uri)
		}
	}
	return end
}

// uris reads one, or a list of them.
func (f *fields) uris(key string) (list []string) {
	value := f.take(key)
	if len(value) > 0 && value[0] == '"' {
		value = slices.Concat([]byte("["), value, []byte("]"))
	}
	if json.Unmarshal(value, &list) != nil || len(list) == 0 {
		f.fail("%s must be a URI, or a list of them", key)
		return nil
	}
	return list
}

// isThisBroker reports whether a URI has no host, or is loopback with the port that the broker listens on.
func isThisBroker(uri *url.URL, listeners *config.AMQP) bool {
	host := strings.ToLower(uri.Hostname())
	if host == "" && uri.Port() == "" {
		return true
	}
	if address, _ := netip.ParseAddr(host); host != "" && host != "localhost" && !address.IsLoopback() {
		return false
	}
	listener, port := listeners.Addr, cmp.Or(uri.Port(), "5672")
	if uri.Scheme == "amqps" {
		listener, port = listeners.TLSAddr, cmp.Or(uri.Port(), "5671")
	}
	_, own, _ := net.SplitHostPort(listener) // one that is turned off has none
	return port == own
}

// addURL takes the options out of a URI, since a link has settings for them.
func (s *Shovel) addURL(end *End, uri *url.URL) {
	for option := range strings.SplitSeq(uri.RawQuery, "&") {
		name, value, _ := strings.Cut(option, "=")
		value, _ = url.QueryUnescape(value) // a file with no name is not used
		switch {
		case name == "cacertfile" && uri.Scheme == "amqps":
			end.caFile = value
		case name == "certfile" && uri.Scheme == "amqps":
			end.certFile = value
		case name == "keyfile" && uri.Scheme == "amqps":
			end.keyFile = value
		case name == "", name == "verify" && value == "verify_peer", name == "server_name_indication" && value == uri.Hostname():
		case name == "auth_mechanism", name == "heartbeat", name == "connection_timeout", name == "channel_max", name == "frame_max":
			// A link chooses these itself.
		default:
			if ignored := "the URI's " + name[:min(len(name), maxLabelBytes)]; len(s.Ignored) < maxIgnored && !slices.Contains(s.Ignored, ignored) {
				s.Ignored = append(s.Ignored, ignored)
			}
		}
	}
	uri.RawQuery, uri.ForceQuery = "", false
	end.urls = append(end.urls, config.Secret(uri.String()))
}

const maxIgnored = 16
