// Package etcdtest runs a real etcd for tests, and has the means to disturb it
// and the network around it.
package etcdtest

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"runnel/internal/cluster/etcd"
	"runnel/test/support/testenv"
)

const patience = time.Minute

// Options describe a cluster. The zero value is one member that anybody may use.
type Options struct {
	Members int
	// TLS serves https, and demands a client certificate.
	TLS   bool
	Flags []string
	// ServerUsageOnly, with TLS, gives etcd a certificate that no client can use.
	ServerUsageOnly bool
	// Unusable says that it will never answer a read, so that Start does not wait for that.
	Unusable bool
	// Network, if set, carries all that goes to a member, but for Cluster's own requests.
	Network *Network
}

// Cluster is killed when the test ends.
type Cluster struct {
	Members []*Member
	// Settings reach every member, as root once EnableLogin was called.
	Settings etcd.Settings

	t testing.TB
}

// Member is one process of a cluster.
type Member struct {
	Name string
	Addr string // for clients
	// NetworkURL leads to Addr by way of Options.Network.
	NetworkURL string

	t       testing.TB
	network *Network
	command []string
	dataDir string
	log     *os.File
	process *exec.Cmd // nil while it is down
}

// Start returns once the cluster serves. It skips the test if etcd is not installed.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	program, dir := testenv.Program(t, "etcd"), t.TempDir()
	c := &Cluster{t: t}
	scheme, flags := "http://", options.Flags
	if options.TLS {
		// With login on, etcd's gateway refuses a client certificate that has a common name.
		files := NewCertificates(t, "")
		scheme = "https://"
		own := files
		if options.ServerUsageOnly {
			own = newCertificates(t, "", x509.ExtKeyUsageServerAuth)
		}
		flags = append(slices.Clone(flags), "--client-cert-auth", "--trusted-ca-file", files.CA, "--cert-file", own.Cert, "--key-file", own.Key)
		c.Settings = etcd.Settings{CAFile: own.CA, CertFile: files.Cert, KeyFile: files.Key}
	}
	var peers []string
	for i := range max(options.Members, 1) {
		name, peerAddr := fmt.Sprint("etcd", i), FreeAddr(t)
		m := &Member{t: t, Name: name, Addr: FreeAddr(t), network: options.Network, dataDir: filepath.Join(dir, name)}
		peerURL := "http://" + peerAddr
		if m.network != nil {
			peerURL = "http://" + m.network.Expose(name, peerAddr)
			m.NetworkURL = scheme + m.network.Expose(name, m.Addr)
		}
		m.command = append([]string{
			program, "--name", name, "--data-dir", m.dataDir,
			"--listen-client-urls", scheme + m.Addr, "--advertise-client-urls", scheme + m.Addr,
			"--listen-peer-urls", "http://" + peerAddr, "--initial-advertise-peer-urls", peerURL,
		}, flags...)
		peers = append(peers, name+"="+peerURL)
		c.Members = append(c.Members, m)
		c.Settings.Endpoints = append(c.Settings.Endpoints, scheme+m.Addr)
	}
	for _, m := range c.Members {
		m.command = append(m.command, "--initial-cluster", strings.Join(peers, ","))
		var err error
		m.log, err = os.Create(m.dataDir + ".log")
		must(t, err)
		t.Cleanup(func() {
			m.Kill()
			m.log.Close()
		})
		m.Start()
	}
	if !options.Unusable {
		c.AwaitReady()
	}
	return c
}

// AwaitReady returns once every member that runs has answered a read.
func (c *Cluster) AwaitReady() {
	c.t.Helper()
	for i, m := range c.Members {
		if m.process == nil {
			continue
		}
		settings := c.Settings
		settings.Endpoints = settings.Endpoints[i : i+1]
		if _, err := c.retry(settings, etcd.Txn{Then: []etcd.Op{etcd.Get("ready")}}); err != nil {
			output, _ := os.ReadFile(m.log.Name())
			c.t.Fatalf("waited %v for etcd: %v\n%s", patience, err, output)
		}
	}
}

// Do carries out a transaction, trying again while etcd is busy.
func (c *Cluster) Do(txn etcd.Txn) etcd.Result {
	c.t.Helper()
	result, err := c.retry(c.Settings, txn)
	must(c.t, err)
	return result
}

func (c *Cluster) retry(settings etcd.Settings, txn etcd.Txn) (etcd.Result, error) {
	client, err := etcd.New(settings)
	must(c.t, err)
	defer client.Close()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		result, err := client.Do(ctx, txn)
		cancel()
		if err == nil || time.Now().After(deadline) {
			return result, err
		}
	}
}

// Start starts a member that is down, and does not wait for it.
func (m *Member) Start() {
	m.t.Helper()
	if m.process != nil {
		return
	}
	cmd := exec.Command(m.command[0], m.command[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ETCD_") })
	cmd.Stdout, cmd.Stderr = m.log, m.log
	testenv.DieWithParent(cmd)
	must(m.t, cmd.Start())
	m.process = cmd
	if m.network != nil {
		m.network.Attach(m.Name, cmd.Process.Pid)
	}
}

// Kill is kill -9.
func (m *Member) Kill() {
	if m.process != nil {
		_ = m.process.Process.Kill() // it may have ended by itself
		_ = m.process.Wait()
		m.process = nil
	}
}

// Freeze stops the process, if there is one, until Thaw.
func (m *Member) Freeze() { m.signal(syscall.SIGSTOP) }

func (m *Member) Thaw() { m.signal(syscall.SIGCONT) }

func (m *Member) signal(signal syscall.Signal) {
	if m.process != nil {
		must(m.t, m.process.Process.Signal(signal))
	}
}

// Wipe kills the member and deletes its data.
func (m *Member) Wipe() {
	m.Kill()
	must(m.t, os.RemoveAll(m.dataDir))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
