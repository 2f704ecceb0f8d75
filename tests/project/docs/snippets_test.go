package docs_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A block may use our public packages and these without importing them.
var imports = []string{"context", "embed", "errors", "fmt", "iter", "log", "log/slog", "net/http", "os", "time", "google.golang.org/grpc"}

// preamble declares what the blocks take for granted.
const preamble = `
var (
	ctx            context.Context
	err            error
	pixels, values []float32
	plan, saved    []byte
	inputs         tensor.Map
	samples        iter.Seq2[tensor.Map, error]
	jobs           chan struct{ N int64; Pixels, Logits []float32 }

	lib     *trt.Library
	engine  *trt.Engine
	exec    *trt.ExecutionContext
	b       *builder.Builder
	network *builder.Network
	n       *builder.Network
	s       *session.Session
	p       *pool.Pool
)
`

// A compiler checks Go against the compiled packages.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
	public   map[string]string // import paths, by name
}

func newCompiler(t *testing.T) compiler {
	t.Helper()
	c := compiler{files: token.NewFileSet(), public: map[string]string{}}
	exports := map[string]string{}
	for _, p := range packages(t) {
		exports[p.ImportPath] = p.Export
		if p.public() {
			c.public[p.Name] = p.ImportPath
		}
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return c
}

var (
	wholeFile    = regexp.MustCompile(`(?m)^package \w+$`)
	declarations = regexp.MustCompile(`(?m)^func \w|^func \(.*\) \w+\(`)
	unused       = regexp.MustCompile(`declared and not used|imported and not used`)
)

// compile checks a whole file, declarations, or statements of a function that returns an error.
// Only a whole file must use what it declares.
func (c compiler) compile(block piece) error {
	source := fmt.Sprintf("//line %s\n%s\n", block, block.text)
	whole := wholeFile.MatchString(block.text)
	if !whole {
		if !declarations.MatchString(block.text) {
			source = "func _() error {\n" + source + "return nil\n}\n"
		}
		head := "package main\n"
		for _, path := range imports {
			head += fmt.Sprintf("import %q\n", path)
		}
		for _, path := range c.public {
			head += fmt.Sprintf("import %q\n", path)
		}
		source = head + preamble + source
	}
	file, err := parser.ParseFile(c.files, "preamble", source, 0)
	if err != nil {
		return err
	}
	var problems []error
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if whole || !unused.MatchString(err.Error()) {
			problems = append(problems, err)
		}
	}}
	_, _ = config.Check("main", c.files, []*ast.File{file}, nil) // Every error has gone to config.Error.
	return errors.Join(problems...)
}

var qualifiedName = regexp.MustCompile(`^[*&]?([a-z]+)\.([A-Z]\w*(?:\.[A-Z]\w*)*)`)

// lookUp checks a name in prose, such as session.Options.Fallback. It reports whether the text starts with one.
func (c compiler) lookUp(text string) (ours bool, err error) {
	m := qualifiedName.FindStringSubmatch(text)
	if m == nil || c.public[m[1]] == "" {
		return false, nil
	}
	p, err := c.importer.Import(c.public[m[1]])
	if err != nil {
		return true, err
	}
	names := strings.Split(m[2], ".")
	object := p.Scope().Lookup(names[0])
	for _, name := range names[1:] {
		if object != nil {
			object, _, _ = types.LookupFieldOrMethod(object.Type(), true, p, name)
		}
	}
	if object == nil {
		return true, fmt.Errorf("there is no %s.%s", m[1], m[2])
	}
	return true, nil
}

func TestGo(t *testing.T) {
	c := newCompiler(t)
	var blocks, spans []piece
	for _, p := range manual(t) {
		blocks, spans = slices.Concat(blocks, p.blocks["go"], p.blocks["golang"]), append(spans, p.spans...)
	}

	t.Run("blocks compile", func(t *testing.T) {
		require.NotEmpty(t, blocks)
		for _, block := range blocks {
			assert.NoError(t, c.compile(block), "the block at %s", block)
		}
		t.Log(len(blocks), "blocks")
	})

	t.Run("names exist", func(t *testing.T) {
		names := 0
		for _, span := range spans {
			if ours, err := c.lookUp(span.text); ours {
				names++
				assert.NoError(t, err, span.String())
			}
		}
		assert.Positive(t, names)
		t.Log(names, "names")
	})

	t.Run("mistakes are caught", func(t *testing.T) {
		for text, want := range map[string]string{
			"s, err := session.Opn(ctx)":                "undefined: session.Opn",
			"s := session.Open(ctx, `m.onnx`, nil)":     "assignment mismatch",
			"o := session.Options{Fallback: 1}":         "cannot use 1",
			"func f() { engine.Fly() }":                 "engine.Fly undefined",
			"x := := 1":                                 "expected",
			"package main\nimport `os`\nfunc main() {}": "not used",
		} {
			err := c.compile(parse("page.md", []byte("Text.\n\n```go\n"+text+"\n```\n")).blocks["go"][0])
			assert.ErrorContains(t, err, want)
			assert.Regexp(t, `^page.md:[45]\b`, err)
		}
		_, err := c.lookUp("session.Options.Build.FP61")
		assert.Error(t, err)
	})
}
