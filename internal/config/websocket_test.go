package config

import (
	"strings"
	"testing"
)

func TestOriginsMatchAsBrowsersWriteThem(t *testing.T) {
	settings := mustLoad(t, `websocket.origins = ["HTTPS://Dash.example.com:443/", "http://localhost:*", "https://*.plant.example"]`).WebSocket
	for origin, want := range map[string]bool{
		"https://dash.example.com": true, "https://dash.example.com:443": true, "http://localhost:8000": true, "https://a.b.plant.example": true,
		"http://dash.example.com": false, "https://dash.example.com:8443": false, "https://dash.example.com.other.example": false,
		"http://localhost.other.example:80": false, "https://otherplant.example": false, "null": false, "": false,
	} {
		if got := settings.Allows(origin); got != want {
			t.Errorf("Allows(%q) = %v", origin, got)
		}
	}
}

func TestAnOriginThatNoBrowserSendsIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"localhost:8000":                    `did you mean "http://localhost:8000"`,
		"https://dash.example.com/app.html": `did you mean "https://dash.example.com"`,
		"ws://localhost:15670":              "the page, not of the broker",
		"":                                  "want an origin",
	} {
		if err := originField(new(string)).read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
