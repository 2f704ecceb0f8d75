package project_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tests/harness/sources"
)

var systemFile = regexp.MustCompile(`_(linux|unix|windows|other)(_amd64|_arm64)?(_test)?\.go$`)

// platform is the one use that decides nothing: the text by which a report or a cache key names the system.
const platform = `runtime.GOOS + "/" + runtime.GOARCH`

func TestOnlySystemFilesAskWhichSystemItIs(t *testing.T) {
	sources.Watch(t, root)
	names := strings.Split(run(t, root, nil, "git", "ls-files", "--cached", "--others", "--exclude-standard", "*.go"), "\n")
	require.Contains(t, names, "session/open.go")
	for _, name := range names {
		if within(path.Dir(name), "loader") || systemFile.MatchString(name) {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(root, name), nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.Inspect(file, func(n ast.Node) bool {
			if e, ok := n.(*ast.BinaryExpr); ok && types.ExprString(e) == platform {
				return false
			}
			if s, ok := n.(*ast.SelectorExpr); ok {
				assert.NotEqual(t, "GOOS", s.Sel.Name, "%s asks which system it is: put what differs in files named for the systems", name)
			}
			return true
		})
	}
}
