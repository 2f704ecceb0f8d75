package install

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A testWheel is a wheel that has not been written yet.
type testWheel struct {
	name   string
	record string // the name of its RECORD
	files  map[string]string
}

// newWheel makes a wheel whose files each hold "content of VERSION".
func newWheel(dist, version string, p platform, files ...string) testWheel {
	dist = strings.ReplaceAll(dist, "-", "_")
	tag := "manylinux_2_17_" + wheelArch[p]
	if p == windows {
		tag = "win_amd64"
	}
	info := dist + "-" + version + ".dist-info/"
	w := testWheel{fmt.Sprintf("%s-%s-py3-none-%s.whl", dist, version, tag), info + "RECORD", map[string]string{
		info + "METADATA":    fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n", dist, version),
		info + "WHEEL":       "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
		info + "LICENSE.txt": "terms",
	}}
	for _, name := range append(files, "__init__.py") {
		w.files["pkg/"+name] = "content of " + version
	}
	record := w.record + ",,\r\n"
	for name, content := range w.files {
		sum := sha256.Sum256([]byte(content))
		record += fmt.Sprintf("%s,sha256=%s,%d\r\n", name, base64.RawURLEncoding.EncodeToString(sum[:]), len(content))
	}
	w.files[w.record] = record
	return w
}

func (w testWheel) write(t *testing.T, dir string) string {
	t.Helper()
	var buf bytes.Buffer
	z := zip.NewWriter(&buf)
	for _, name := range slices.Sorted(maps.Keys(w.files)) {
		f, err := z.CreateHeader(&zip.FileHeader{Name: name})
		require.NoError(t, err)
		_, err = f.Write([]byte(w.files[name]))
		require.NoError(t, err)
	}
	require.NoError(t, z.Close())
	path := filepath.Join(dir, w.name)
	require.NoError(t, os.WriteFile(path, buf.Bytes(), 0o644))
	return path
}

// list returns the names in dir, without locks.
func list(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".lock") {
			names = append(names, e.Name())
		}
	}
	return names
}
