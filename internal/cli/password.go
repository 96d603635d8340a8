package cli

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"runnel/internal/client"
)

// newPassword returns "" for --no-password.
func (c call) newPassword() (string, error) {
	if c.has(noPasswordOption) {
		if c.has(passwordFileOption) {
			return "", usageErrorf("--no-password and --password-file contradict each other")
		}
		return "", nil
	}
	password, err := c.givenPassword()
	switch {
	case password != "" && !c.has(passwordFileOption):
		c.note("taking the password from %s", passwordVariable)
	case err != nil || password != "":
	case isTerminal(c.stdin):
		return askNewPassword(c.args[0])
	default:
		if password, err = client.PasswordFrom(c.stdin); err != nil {
			err = usageErrorf("%w; give it on standard input, in --password-file or in %s", err, passwordVariable)
		}
	}
	if !utf8.ValidString(password) {
		return "", errors.New("the password must be UTF-8")
	}
	return password, err
}

func askNewPassword(user string) (string, error) {
	password, err := askPassword(fmt.Sprintf("New password for %q: ", user))
	if err != nil {
		return "", err
	}
	again, err := askPassword("The same again: ")
	if err == nil && again != password {
		err = errors.New("the passwords differ; nothing was changed")
	}
	return password, err
}
