package conventions

import (
	"flag"
	"go/ast"
	"go/format"
	"go/token"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden files in testdata")

var importable = []string{"amqp", "offsets", "segstore"}

// A line of a golden file is a promise to other programs. Add lines with
// -update, but never change or remove one that has been released.
func TestExportedAPIIsAsPromised(t *testing.T) {
	packages := parseModule(t)
	for _, name := range importable {
		var exported []string
		for _, file := range packages[name] {
			exported = append(exported, describe(t, file)...)
		}
		slices.Sort(exported)
		golden := "testdata/" + name + ".api"
		if *update {
			must(t, os.WriteFile(golden, []byte(strings.Join(exported, "\n")+"\n"), 0o644))
		}
		text, err := os.ReadFile(golden)
		must(t, err)
		promised := strings.Split(strings.TrimSpace(string(text)), "\n")
		for _, line := range promised {
			if !slices.Contains(exported, line) {
				t.Errorf("%s no longer exports: %s", name, line)
			}
		}
		for _, line := range exported {
			if !slices.Contains(promised, line) {
				t.Errorf("%s exports what %s does not list: %s", name, golden, line)
			}
		}
	}
}

// description lists what a file exports, a line for each name.
type description struct {
	t *testing.T
	// internal holds the names under which the file imports internal packages.
	internal []string
	lines    []string
}

func describe(t *testing.T, file *ast.File) []string {
	d := description{t: t}
	for _, spec := range file.Imports {
		if imported := importPath(spec); strings.HasPrefix(imported, "runnel/internal/") {
			d.internal = append(d.internal, path.Base(imported))
			if spec.Name != nil {
				d.internal = append(d.internal, spec.Name.Name)
			}
		}
	}
	for _, declaration := range file.Decls {
		switch declaration := declaration.(type) {
		case *ast.FuncDecl:
			d.addFunc(declaration)
		case *ast.GenDecl:
			d.addGroup(declaration)
		}
	}
	return d.lines
}

func (d *description) add(words ...string) {
	d.lines = append(d.lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
}

// text prints a part of the API, which must not mention an internal package.
func (d *description) text(expression ast.Expr) string {
	if expression == nil {
		return ""
	}
	var text strings.Builder
	must(d.t, format.Node(&text, token.NewFileSet(), expression))
	for node := range ast.Preorder(expression) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if owner, ok := selector.X.(*ast.Ident); ok && slices.Contains(d.internal, owner.Name) {
				d.t.Errorf("other programs cannot name %s.%s, in %s", owner, selector.Sel, &text)
			}
		}
	}
	return text.String()
}

func (d *description) addFunc(f *ast.FuncDecl) {
	var receiver string
	if f.Recv != nil {
		receiver = "(" + d.text(f.Recv.List[0].Type) + ")"
	}
	if f.Name.IsExported() && (f.Recv == nil || token.IsExported(strings.Trim(receiver, "(*)"))) {
		d.add("func", receiver, f.Name.Name+strings.TrimPrefix(d.text(f.Type), "func"))
	}
}

func (d *description) addGroup(group *ast.GenDecl) {
	var repeated *ast.ValueSpec // constants without a value take that of the one before
	for position, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			if spec.Name.IsExported() {
				d.addType(spec)
			}
		case *ast.ValueSpec:
			if spec.Values != nil {
				repeated = spec
			}
			for i, name := range spec.Names {
				switch {
				case !name.IsExported():
				case group.Tok == token.VAR:
					d.add("var", name.Name, d.text(spec.Type))
				default:
					value := strings.ReplaceAll(d.text(repeated.Values[i]), "iota", strconv.Itoa(position))
					d.add("const", name.Name, d.text(repeated.Type), "=", value)
				}
			}
		}
	}
}

func (d *description) addType(spec *ast.TypeSpec) {
	name := spec.Name.Name
	switch definition := spec.Type.(type) {
	case *ast.StructType:
		d.add("type", name, "struct")
		for _, field := range definition.Fields.List {
			for _, member := range field.Names {
				if member.IsExported() {
					d.add("type", name, "struct,", member.Name, d.text(field.Type))
				}
			}
			if field.Names == nil {
				d.add("type", name, "struct, embedded", d.text(field.Type))
			}
		}
	default:
		d.add("type", name, d.text(definition))
	}
}
