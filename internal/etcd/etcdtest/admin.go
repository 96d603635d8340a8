package etcdtest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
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

// Admin makes a call of the first member that the client under test has no need for.
func (c *Cluster) Admin(path string, message Fields) {
	c.t.Helper()
	var login struct{ Token string }
	if c.Settings.User != "" {
		must(c.t, json.Unmarshal(c.post("auth/authenticate", "", Fields{"name": c.Settings.User, "password": c.Settings.Password}), &login))
	}
	c.post(path, login.Token, message)
}

func (c *Cluster) post(path, token string, message Fields) []byte {
	c.t.Helper()
	body, err := json.Marshal(message)
	must(c.t, err)
	request, err := http.NewRequest(http.MethodPost, c.Settings.Endpoints[0]+"/v3/"+path, bytes.NewReader(body))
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
