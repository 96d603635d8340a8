package rest

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"

	"runnel/internal/front/admin/definitions"
	"runnel/internal/front/admin/web"
)

func exportDefinitions(r *web.Request) error {
	vhosts, err := r.VHosts()
	if err == nil {
		err = r.AcquireBulk()
	}
	if err != nil {
		return err
	}
	directory := r.Directory
	if r.PathValue("vhost") != "" {
		directory = nil
	}
	return r.Reply(definitions.Export(vhosts, r.Broker.Policies(), directory, r.Node.Version))
}

func (u *userChanges) importDefinitions(r *web.Request) error {
	q := r.Query()
	options := definitions.ImportOptions{
		VHost: r.PathValue("vhost"), DryRun: q.Flag("dry-run"), Strict: q.Flag("strict"), Force: q.Flag("force"),
		Apply: q.Flag("apply"), Prune: q.Flag("prune"), DeleteMessages: q.Flag("delete-messages"),
	}
	if !r.OnSocket {
		options.Caller = r.User.Name
	}
	switch {
	case q.Err != nil:
		return q.Err
	case options.Prune && !options.Apply, options.DeleteMessages && !options.Prune:
		return web.BadRequest("prune needs apply, and delete-messages needs prune")
	}
	if _, err := r.VHosts(); err != nil {
		return err
	}
	text, err := r.ReadBody(definitions.MaxBytes)
	if err == nil {
		text, err = uploadedFile(r.Header.Get("Content-Type"), text)
	}
	if err != nil {
		return err
	}
	u.mu.Lock()
	report, err := definitions.Import(r.Broker, text, options)
	u.mu.Unlock()
	if err != nil {
		return err
	}
	if !options.DryRun {
		definitions.LogImport(r.Node.Logger, report)
	}
	return r.Reply(report)
}

// uploadedFile takes the field "file" out of a form, as `curl -F file=@…` sends it. Any other body is the file.
func uploadedFile(contentType string, body []byte) ([]byte, error) {
	kind, parameters, _ := mime.ParseMediaType(contentType)
	if kind != "multipart/form-data" {
		return body, nil
	}
	for form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); ; {
		part, err := form.NextPart()
		if err == nil && part.FormName() == "file" {
			if body, err = io.ReadAll(part); err == nil {
				return body, nil
			}
		}
		if err != nil {
			return nil, web.BadRequest(`the form has no complete field named "file"`)
		}
	}
}
