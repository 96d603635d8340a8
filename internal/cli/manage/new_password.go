package manage

import (
	"errors"
	"fmt"
	"unicode/utf8"

	"runnel/internal/cli/command"
	"runnel/internal/link/client"
)

// newPassword returns "" for --no-password.
func newPassword(c command.Call) (string, error) {
	if c.Has(noPasswordOption) {
		if c.Has(command.PasswordFileOption) {
			return "", command.UsageErrorf("--no-password and --password-file contradict each other")
		}
		return "", nil
	}
	password, err := c.GivenPassword()
	switch {
	case password != "" && !c.Has(command.PasswordFileOption):
		c.Note("taking the password from %s", command.PasswordVariable)
	case err != nil || password != "":
	case command.IsTerminal(c.Stdin):
		return askNewPassword(c.Args)
	default:
		if password, err = client.PasswordFrom(c.Stdin); err != nil {
			err = command.UsageErrorf("%w; give it on standard input, in --password-file or in %s", err, command.PasswordVariable)
		}
	}
	if !utf8.ValidString(password) {
		return "", errors.New("the password must be UTF-8")
	}
	return password, err
}

// askNewPassword takes the command's arguments, of which the first, if any, is the user.
func askNewPassword(args []string) (string, error) {
	prompt := "Password: "
	if len(args) > 0 {
		prompt = fmt.Sprintf("New password for %q: ", args[0])
	}
	password, err := command.AskPassword(prompt)
	if err != nil {
		return "", err
	}
	again, err := command.AskPassword("The same again: ")
	if err == nil && again != password {
		err = errors.New("the passwords differ; nothing was changed")
	}
	return password, err
}
