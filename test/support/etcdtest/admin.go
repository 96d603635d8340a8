package etcdtest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"time"
)

// Fields are a message to etcd's gateway.
type Fields map[string]any

// EnableLogin adds root, and a user who may touch only the keys under a prefix.
func (c *Cluster) EnableLogin(user, password, prefix string) {
	c.t.Helper()
	const rootPassword = "root's password"
	for name, password := range map[string]string{"root": rootPassword, user: password} {
		c.Admin("auth/user/add", Fields{"name": name, "password": password})
		c.Admin("auth/role/add", Fields{"name": name})
		c.Admin("auth/user/grant", Fields{"user": name, "role": name})
	}
	c.Admin("auth/role/grant", Fields{"name": user, "perm": Fields{
		"permType": "READWRITE", "key": []byte(prefix + "/"), "range_end": []byte(prefix + "0"),
	}})
	c.Admin("auth/enable", Fields{})
	c.Settings.User, c.Settings.Password = "root", rootPassword
}

// Delete removes a key.
func (c *Cluster) Delete(key string) {
	c.t.Helper()
	c.Admin("kv/deleterange", Fields{"key": []byte(key)})
}

// Leader returns the member that leads etcd itself. All members must run.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		for i, m := range c.Members {
			var status struct {
				Leader string
				Header struct {
					MemberID string `json:"member_id"`
				}
			}
			must(c.t, json.Unmarshal(c.post(i, "maintenance/status", "", Fields{}), &status))
			if status.Leader == status.Header.MemberID {
				return m
			}
		}
	}
	c.t.Fatal("etcd has no leader")
	return nil
}

// Admin makes a call of the first member that the client under test has no need for.
func (c *Cluster) Admin(path string, message Fields) {
	c.t.Helper()
	var login struct{ Token string }
	if c.Settings.User != "" {
		must(c.t, json.Unmarshal(c.post(0, "auth/authenticate", "", Fields{"name": c.Settings.User, "password": c.Settings.Password}), &login))
	}
	c.post(0, path, login.Token, message)
}

func (c *Cluster) post(member int, path, token string, message Fields) []byte {
	c.t.Helper()
	body, err := json.Marshal(message)
	must(c.t, err)
	request, err := http.NewRequest(http.MethodPost, c.Settings.Endpoints[member]+"/v3/"+path, bytes.NewReader(body))
	must(c.t, err)
	if token != "" {
		request.Header.Set("Authorization", token)
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if s := c.Settings; s.CAFile != "" {
		transport.TLSClientConfig = Certificates{s.CAFile, s.CertFile, s.KeyFile}.ClientConfig(c.t)
	}
	client := http.Client{Timeout: patience, Transport: transport}
	response, err := client.Do(request)
	must(c.t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		c.t.Fatalf("%s: %s, %s, %v", path, response.Status, body, err)
	}
	return body
}
