package command

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// CompletionCommand prints scripts that ask the binary, so that they never go out of date.
var CompletionCommand = Command{
	Name:    "completion",
	Summary: "Print a script by which a shell completes commands and flags",
	Details: `Prints a script by which a shell completes runnel's commands and flags.

  source <(runnel completion bash)     # in ~/.bashrc
  source <(runnel completion zsh)      # in ~/.zshrc, after compinit
  runnel completion fish > ~/.config/fish/completions/runnel.fish`,
	Subcommands: []Command{
		{Name: "words", Arguments: "WORD...", TakesEmpty: true, Summary: "List what the last word may become; the scripts call it", Run: printCompletions},
		script("bash", `_runnel() {
	local IFS=$'\n'
	COMPREPLY=($("$1" completion words -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _runnel runnel
`),
		script("zsh", `_runnel() {
	local -a found
	found=(${(f)"$(${words[1]} completion words -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if (( $#found )); then compadd -a found; else _files; fi
}
compdef _runnel runnel
`),
		script("fish", `function __runnel_words
	set -l before (commandline -opc)
	set -l last (commandline -ct)
	command $before[1] completion words -- $before[2..] "$last" 2>/dev/null
end
complete -c runnel -f -n '__runnel_words | string length -q' -a '(__runnel_words)'
`),
	},
}

func script(shell, text string) Command {
	return Command{Name: shell, Summary: "Print the script for " + shell, Run: func(c Call) error {
		return c.Print(nil, func(w io.Writer) { fmt.Fprint(w, text) })
	}}
}

func printCompletions(c Call) error {
	return c.Print(nil, func(w io.Writer) {
		for _, word := range (Command{Subcommands: c.commands}).complete(c.Args) {
			fmt.Fprintln(w, word)
		}
	})
}

// complete returns what the last of the words may become. It returns none for a value, which the shell takes for a file.
func (c Command) complete(words []string) []string {
	before, last := words[:len(words)-1], words[len(words)-1]
	if len(before) > 0 && before[0] == "help" {
		before = before[1:]
	}
	for i := c.firstArgument(before); i >= 0 && len(c.Subcommands) > 0; i = c.firstArgument(before) {
		var err error
		if c, err = c.find(before[i]); err != nil {
			return nil
		}
		before = slices.Concat(before[:i], before[i+1:])
	}
	if n := len(before); n > 0 {
		if o, _ := c.option(before[n-1]); isFlag(before[n-1]) && o.Placeholder != "" || slices.Contains(before, endOfFlags) {
			return nil
		}
	}
	candidates := c.childNames()
	if strings.HasPrefix(last, "-") {
		if len(c.Subcommands) > 0 && c.Name != "" {
			c = c.child(0)
		}
		candidates = []string{"--help"}
		for _, o := range c.Options {
			candidates = append(candidates, o.Flag())
		}
	}
	return slices.DeleteFunc(candidates, func(word string) bool { return !strings.HasPrefix(word, last) })
}
