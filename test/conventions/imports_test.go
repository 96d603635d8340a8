package conventions

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// layers are as docs/architecture.md draws them. Each entry is a folder with all
// below it, and may import only from itself and from later layers. Helpers that
// are not named may be imported by all.
var layers = [][]string{
	{"internal/cli"},
	{"internal/node", "internal/bench"},
	{"internal/cli/command"},
	{"internal/front", "internal/link", "internal/cluster"},
	{"internal/broker"},
	{"internal/storage"},
}

// ignorant lists, for each package that must stay apart, the imports that would end that.
var ignorant = map[string][]string{
	"amqp":                    {"io", "net", "os"},
	"offsets":                 {"runnel/amqp"},
	"segstore":                {"runnel/amqp"},
	"internal/storage/seglog": {"runnel/amqp"},
	"internal/broker":         {"net"},
}

// placeOf returns the entry of layers that a folder is in, and its layer.
func placeOf(dir string) (entry string, layer int) {
	for i, entries := range slices.Backward(layers) {
		for _, entry := range entries {
			if strings.HasPrefix(dir+"/", entry+"/") {
				return entry, i
			}
		}
	}
	return "", 0
}

func mayImport(dir, target string) bool {
	from, fromLayer := placeOf(dir)
	to, toLayer := placeOf(target)
	return !strings.HasPrefix(target, "test/") && (from == "" || to == "" || from == to || fromLayer < toLayer)
}

func TestImportsRunOneWay(t *testing.T) {
	packages := parseModule(t)
	for _, dir := range slices.Collect(maps.Keys(ignorant)) {
		if packages[dir] == nil {
			t.Errorf("there is no package %s", dir)
		}
	}
	for dir, files := range packages {
		for _, file := range files {
			for _, spec := range file.Imports {
				imported := importPath(spec)
				target, ours := strings.CutPrefix(imported, "runnel/")
				upwards := ours && !mayImport(dir, target)
				if upwards || slices.Contains(ignorant[dir], imported) {
					t.Errorf("%s must not import %s", dir, imported)
				}
			}
		}
	}
}

// parseModule returns, by folder, the files of the product: no tests and no benchmarks.
func parseModule(t *testing.T) map[string][]*ast.File {
	module := os.DirFS("../..")
	packages := make(map[string][]*ast.File)
	for _, pattern := range []string{"*.go", "*/*.go", "internal/*/*.go", "internal/*/*/*.go", "internal/*/*/*/*.go"} {
		names, err := fs.Glob(module, pattern)
		must(t, err)
		for _, name := range names {
			if strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "bench/") {
				continue
			}
			source, err := fs.ReadFile(module, name)
			must(t, err)
			file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
			must(t, err)
			packages[path.Dir(name)] = append(packages[path.Dir(name)], file)
		}
	}
	return packages
}

func importPath(spec *ast.ImportSpec) string { return strings.Trim(spec.Path.Value, `"`) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
