package docs_test

import (
	"bytes"
	"encoding/json"
	"go/doc"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type pkg struct {
	ImportPath, Name, Dir, Doc string
	Export                     string // the file of its compiled types
	TestGoFiles, XTestGoFiles  []string
}

// public reports whether the package is one of ours that users import.
func (p pkg) public() bool {
	path, ours := strings.CutPrefix(p.ImportPath, module+"/")
	parts := strings.Split(path, "/")
	return ours && p.Name != "main" && parts[0] != "tests" && !slices.Contains(parts, "internal")
}

// packages compiles the public packages, and lists them and all that they import.
func packages(t *testing.T) (all []pkg) {
	t.Helper()
	list := func(dir string, args ...string) (listed []pkg) {
		out := goCommand(t, dir, append([]string{"list", "-json=ImportPath,Name,Dir,Doc,Export,TestGoFiles,XTestGoFiles"}, args...)...)
		for d := json.NewDecoder(bytes.NewReader(out)); d.More(); {
			var p pkg
			require.NoError(t, d.Decode(&p))
			listed = append(listed, p)
		}
		return listed
	}
	var public []string
	for _, p := range append(list(".", "./..."), list("server", "./...")...) {
		if p.public() {
			public = append(public, p.ImportPath)
		}
	}
	require.Subset(t, public, []string{module + "/session", module + "/server"})
	return list("server", append([]string{"-deps", "-export"}, public...)...) // The server's module sees both.
}

func TestPublicPackagesHaveADocCommentAndAnExample(t *testing.T) {
	for _, p := range packages(t) {
		if !p.public() {
			continue
		}
		assert.True(t, strings.HasPrefix(p.Doc, "Package "+p.Name+" "), "%s needs a doc comment", p.ImportPath)
		examples := 0
		for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ParseComments)
			require.NoError(t, err)
			examples += len(doc.Examples(file))
		}
		assert.Positive(t, examples, "%s needs an Example function", p.ImportPath)
	}
}
