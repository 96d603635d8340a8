package conventions

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	codeBlock = regexp.MustCompile("(?s)```.*?```")
	heading   = regexp.MustCompile(`(?m)^#+ (.*)`)
	// localLink gives the file and the anchor.
	localLink   = regexp.MustCompile(`\]\(([^):#\s]*)(#[^)\s]*)?\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func TestTheManualsLinksResolve(t *testing.T) {
	module := os.DirFS("../..")
	pages, err := fs.Glob(module, "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	texts, anchors := map[string]string{}, map[string]bool{}
	for _, name := range append(pages, "README.md", "CHANGELOG.md") {
		content, err := fs.ReadFile(module, name)
		if err != nil {
			t.Fatal(err)
		}
		texts[name] = codeBlock.ReplaceAllString(string(content), "")
		for _, found := range heading.FindAllStringSubmatch(texts[name], -1) {
			anchors[name+"#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-")] = true
		}
	}
	for name, text := range texts {
		for _, link := range localLink.FindAllStringSubmatch(text, -1) {
			target, anchor := name, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			if _, err := fs.Stat(module, target); err != nil || anchor != "" && !anchors[target+anchor] {
				t.Errorf("%s links to %s%s, which does not exist", name, target, anchor)
			}
		}
	}
	for _, name := range pages {
		if !strings.Contains(texts["README.md"], "| ["+heading.FindStringSubmatch(texts[name])[1]+"]("+name+")") {
			t.Errorf("the README's table lacks %s under its title", name)
		}
	}
}
