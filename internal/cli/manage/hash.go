package manage

import (
	"runnel/internal/broker/access"
	"runnel/internal/cli/command"
)

var hashCommand = command.Command{
	Name: "hash", Aliases: []string{"hash-password", "hash_password"}, Summary: "Print a password's hash, for a definitions file",
	Details: "Prints what to give as a user's password_hash in a definitions file, which then\nneed not hold the password. It needs no broker.\n\n" + newPasswordHelp,
	Options: []command.Option{command.PasswordFileOption, command.JSONOption},
	Run: func(c command.Call) error {
		password, err := newPassword(c)
		if err != nil {
			return err
		}
		hash, err := access.HashPassword(password)
		if err != nil {
			return err
		}
		algorithm, encoded := hash.Export()
		return c.Done(map[string]string{"hashing_algorithm": algorithm, "password_hash": encoded}, "%s", encoded)
	},
}
