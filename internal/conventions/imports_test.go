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

// layers are as docs/architecture.md draws them. A package may import only from
// later ones. Those that are not named come last, and may import each other.
var layers = [][]string{
	{"."},
	{"internal/cli"},
	{"internal/cli/service", "internal/cli/manage", "internal/cli/pubsub", "internal/bench"},
	{"internal/cli/local"},
	{"internal/cli/command"},
	{"internal/node"},
	{"internal/admin"},
	{"internal/server", "internal/forward", "internal/replica"},
	{"internal/broker"},
}

// ignorant lists, for each package that must stay apart, the imports that would end that.
var ignorant = map[string][]string{
	"amqp":              {"io", "net", "os"},
	"offsets":           {"runnel/amqp"},
	"segstore":          {"runnel/amqp"},
	"internal/segstore": {"runnel/amqp"},
	"internal/broker":   {"net"},
}

func layerOf(dir string) int {
	if i := slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, dir) }); i >= 0 {
		return i
	}
	return len(layers)
}

func TestImportsRunOneWay(t *testing.T) {
	packages := parseModule(t)
	for _, dir := range slices.AppendSeq(slices.Concat(layers...), maps.Keys(ignorant)) {
		if packages[dir] == nil {
			t.Errorf("there is no package %s", dir)
		}
	}
	for dir, files := range packages {
		for _, file := range files {
			for _, spec := range file.Imports {
				imported := importPath(spec)
				target, ours := strings.CutPrefix(imported, "runnel/")
				upwards := ours && layerOf(target) < len(layers) && layerOf(target) <= layerOf(dir)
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
	for _, pattern := range []string{"*.go", "*/*.go", "internal/*/*.go", "internal/*/*/*.go"} {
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
