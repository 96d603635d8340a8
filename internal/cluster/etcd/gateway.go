package etcd

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
)

const (
	maxHeaderBytes = 16 << 10
	maxReplyBytes  = 1 << 20
	maxQuotedBytes = 200 // of a reply that is shown in an error
)

// gRPC status codes.
const (
	codeInvalidArgument    = 3
	codeNotFound           = 5
	codePermissionDenied   = 7
	codeFailedPrecondition = 9
	codeUnavailable        = 14
	codeUnauthenticated    = 16
)

type request struct {
	path  string
	body  []byte
	token string
}

// statusError is an error that etcd itself returned.
type statusError struct {
	code    int
	message string
	// byServer says that it is from etcd proper, and not from the gateway in front of it.
	byServer bool
}

func (r *statusError) Error() string { return r.message }

func hasCode(err error, codes ...int) bool {
	r, ok := errors.AsType[*statusError](err)
	return ok && slices.Contains(codes, r.code)
}

// isFinal reports whether every member of the cluster would say the same.
func isFinal(err error) bool {
	return needsLogin(err) || hasCode(err, codeInvalidArgument, codeNotFound, codePermissionDenied, codeFailedPrecondition)
}

// call sends one message and decodes the reply, logging in when etcd asks for it.
func (c *Client) call(ctx context.Context, path string, message, reply any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	r := request{path: path, body: body}
	if c.login != nil {
		r.token = c.login.current()
	}
	answer, err := c.askAny(ctx, r)
	// With a client certificate, a request without a token is merely denied.
	if needsLogin(err) || (r.token == "" && hasCode(err, codePermissionDenied)) {
		if c.login == nil {
			return fmt.Errorf("etcd wants a user and a password: %w", err)
		}
		r.token, err = c.login.renew(ctx, c, r.token)
		if err == nil {
			answer, err = c.askAny(ctx, r)
		}
	}
	if err != nil {
		return err
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("cannot understand etcd's reply to %s: %w", path, err)
	}
	return nil
}

// post bypasses http.Client, so no redirect can lead the password elsewhere.
func (c *Client) post(ctx context.Context, endpoint string, r request) ([]byte, error) {
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	post.Header.Set("Content-Type", "application/json")
	// A member that is cut off from its cluster then says so, instead of waiting.
	post.Header.Set("Grpc-Metadata-Hasleader", "true")
	if r.token != "" {
		post.Header.Set("Authorization", r.token)
	}
	response, err := c.transport.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	if err != nil {
		return nil, err
	}
	answer, err := unwrap(response.StatusCode, body)
	if r, refused := errors.AsType[*statusError](err); refused && r.code == codeUnavailable && !r.byServer && servesOnly(response.TLS) {
		err = fmt.Errorf("its JSON gateway cannot reach it, since the gateway logs in with etcd's own certificate (--cert-file), "+
			"which lacks the client usage; issue that with both serverAuth and clientAuth: %w", err)
	}
	return answer, err
}

// servesOnly reports whether the other end's certificate cannot be used by a client.
func servesOnly(state *tls.ConnectionState) bool {
	if state == nil || len(state.PeerCertificates) == 0 {
		return false
	}
	usages := state.PeerCertificates[0].ExtKeyUsage
	return len(usages) > 0 && !slices.Contains(usages, x509.ExtKeyUsageClientAuth) && !slices.Contains(usages, x509.ExtKeyUsageAny)
}

// unwrap returns the message in a reply, or the error in it. A streaming call
// wraps its message in "result", and errors have three shapes between them.
func unwrap(status int, body []byte) ([]byte, error) {
	if len(body) > maxReplyBytes {
		return nil, fmt.Errorf("the reply is longer than %d bytes", maxReplyBytes)
	}
	var reply struct {
		Header, Result, Error json.RawMessage
		Code                  int
		Message               string
	}
	// Only the first value counts: a stream may add an error as it closes.
	var first json.RawMessage
	if json.NewDecoder(bytes.NewReader(body)).Decode(&first) == nil && json.Unmarshal(first, &reply) == nil {
		var streamed struct {
			Code     int
			GRPCCode int `json:"grpc_code"`
			Message  string
		}
		switch {
		case reply.Code != 0:
			return nil, newStatusError(reply.Code, reply.Message)
		case json.Unmarshal(reply.Error, &streamed) == nil && streamed.Message != "":
			return nil, newStatusError(cmp.Or(streamed.Code, streamed.GRPCCode), streamed.Message)
		case status != http.StatusOK:
		case reply.Result != nil:
			return reply.Result, nil
		case reply.Header != nil:
			return first, nil
		}
	}
	if status == http.StatusNotFound {
		return nil, errors.New("there is no JSON gateway (HTTP status 404): start etcd with --enable-grpc-gateway, " +
			"or put \"enable-grpc-gateway: true\" in its config file; if that is on, this is not the client URL of etcd 3.4 or later")
	}
	return nil, fmt.Errorf("not a reply of the JSON gateway of etcd 3.4 or later: HTTP status %d, %q",
		status, bytes.TrimSpace(body[:min(len(body), maxQuotedBytes)]))
}

func newStatusError(code int, message string) *statusError {
	message, byServer := strings.CutPrefix(message, "etcdserver: ")
	return &statusError{code, strings.ToValidUTF8(message[:min(len(message), maxQuotedBytes)], "?"), byServer}
}
