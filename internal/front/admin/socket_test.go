package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

func (r *rig) serveSocket(path string, maxConnections int) *api.Client {
	r.Helper()
	listener, err := ListenSocket(path)
	r.must(err)
	server := r.SocketServer(maxConnections)
	go func() { _ = server.Serve(listener) }()
	r.Cleanup(func() { server.Close() })
	return api.NewClient(path)
}

func TestTheSocketIsPrivateWhateverTheUmaskAndThePath(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	dirs := []string{t.TempDir()}
	if runtime.GOOS == "linux" {
		dirs = append(dirs, filepath.Join(t.TempDir(), strings.Repeat("long ", 40)))
	}
	for _, dir := range dirs {
		r, path := newRig(t), filepath.Join(dir, "admin.sock")
		r.must(os.MkdirAll(dir, 0o777))
		var status api.Status
		r.must(r.serveSocket(path, 8).Get(t.Context(), api.RouteStatus.Path(), &status))
		info, err := os.Stat(path)
		r.must(err)
		if status.Version != "test" || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: the version is %q and the mode %v", path, status.Version, info.Mode())
		}
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	r, path := newRig(t), filepath.Join(t.TempDir(), "s")
	r.must(os.WriteFile(path, []byte("precious"), 0o600))
	_, err := ListenSocket(path)
	if kept, _ := os.ReadFile(path); err == nil || string(kept) != "precious" {
		t.Fatalf("over a file: %v, and it holds %q", err, kept)
	}
	r.must(os.Remove(path))

	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	r.must(err)
	if _, err := ListenSocket(path); !errors.Is(err, ErrSocketInUse) {
		t.Fatalf("over a live socket: %v", err)
	}
	other.SetUnlinkOnClose(false)
	other.Close()
	err = api.NewClient(path).Get(t.Context(), "/healthz", nil)
	if _, ok := errors.AsType[*api.UnreachableError](err); !ok || !strings.Contains(err.Error(), "no broker is listening") {
		t.Errorf("a client of a stale socket got %v", err)
	}

	first, err := ListenSocket(path)
	r.must(err)
	r.must(os.Remove(path))
	second, err := ListenSocket(path)
	r.must(err)
	first.Close()
	_, err = os.Stat(path)
	r.must(err)
	second.Close()
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("after closing: %v", err)
	}
}

func TestABackupThatFailsIsNotTakenForAWholeOne(t *testing.T) {
	r := newRig(t)
	sizes := make(chan int, 2)
	r.Backup = func(_ context.Context, archive io.Writer) error {
		_, _ = archive.Write(make([]byte, <-sizes))
		return errors.New("the disk failed")
	}
	client := r.serveSocket(filepath.Join(t.TempDir(), "s"), 8)
	sizes <- 0
	if err := client.Get(t.Context(), api.RouteBackup.Path(), nil); err == nil || err.Error() != "the disk failed" {
		t.Errorf("before the first byte: %v", err)
	}
	sizes <- 1 << 20
	response, err := client.Send(t.Context(), "GET", api.RouteBackup.Path(), nil)
	r.must(err)
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("part of the way: %v", err)
	}
}

func TestPromoteHoldsNoBackend(t *testing.T) {
	r := newRig(t)
	held := 0
	r.Backend = func() Backend {
		held++
		return Backend{Replication: r.backend.Replication, Release: func() { held-- }}
	}
	r.Promote = func(_ context.Context, force bool) error {
		if held != 0 || !force {
			return fmt.Errorf("refused with %d held", held)
		}
		r.backend.Replication = &api.Replication{Role: api.RoleLeader}
		return nil
	}
	r.send("POST /api/promote", "", onSocket).expect(409, "refused with 0 held")
	r.send("POST /api/promote?force", "", onSocket).expect(200, `"role":"leader"`)
	if held != 0 {
		t.Errorf("%d backends are held", held)
	}
}

func TestAStalledClientDoesNotKeepTheBrokerFromStopping(t *testing.T) {
	for _, stalled := range []string{
		"POST /api/definitions HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\r\n" + strings.Repeat(" ", 2*web.MaxBodyBytes),
		"GET /api/backup HTTP/1.1\r\nHost: x\r\n\r\n",
	} {
		r, path := newRig(t), filepath.Join(t.TempDir(), "s")
		stopping, released, writing := make(chan struct{}), make(chan struct{}), make(chan struct{})
		r.backend.Stopping, r.backend.Release = stopping, func() { close(released) }
		r.Backup = func(_ context.Context, archive io.Writer) error {
			close(writing)
			_, err := archive.Write(make([]byte, 16<<20))
			return err
		}
		r.serveSocket(path, 8)
		conn, err := net.Dial("unix", path)
		r.must(err)
		defer conn.Close()
		_, err = io.WriteString(conn, stalled)
		r.must(err)
		if strings.HasPrefix(stalled, "GET") {
			<-writing
		}
		close(stopping)
		<-released // its own time limits are minutes away
	}
}

func TestConnectionsAndHeadersAreLimited(t *testing.T) {
	r, path := newRig(t), filepath.Join(t.TempDir(), "s")
	r.serveSocket(path, 2)
	const maxHeaderBytes = 16 << 10
	ask := func(padding int) (status int) {
		conn, err := net.Dial("unix", path)
		r.must(err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\nX-Padding: %s\r\n\r\n", strings.Repeat("x", padding))
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return 0
		}
		response.Body.Close()
		return response.StatusCode
	}
	if first, second, third := ask(maxHeaderBytes/2), ask(0), ask(0); first != 200 || second != 200 || third != 0 {
		t.Errorf("three connections got %d, %d and %d", first, second, third)
	}
	path += "2"
	r.serveSocket(path, 2)
	if status := ask(2 * maxHeaderBytes); status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("large headers got %d", status)
	}
}
