package cli_test

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tests/harness"
)

// wheel returns a wheel of empty files.
func wheel(t *testing.T, files ...string) []byte {
	var buf bytes.Buffer
	z, sum, record := zip.NewWriter(&buf), sha256.Sum256(nil), ""
	for _, name := range files {
		harness.Must(z.Create(name))(t)
		record += fmt.Sprintf("%s,sha256=%s,0\n", name, base64.RawURLEncoding.EncodeToString(sum[:]))
	}
	harness.Must(fmt.Fprint(harness.Must(z.Create("a.dist-info/RECORD"))(t), record))(t)
	require.NoError(t, z.Close())
	return buf.Bytes()
}

func TestInstallFromAWheelAndBundle(t *testing.T) {
	const name, windows = "tensorrt_rtx_cu13_libs-1.7.1-py3-none-win_amd64.whl", "--platform=windows/amd64"
	m := bare(t).with("PATH=" + os.DevNull)
	m.write(name, wheel(t, "a/tensorrt_rtx_1_7.dll", "a/tensorrt_onnxparser_rtx_1_7.dll", "a/LICENSE"))

	m.run("install", "--from", name, "--platform=linux/arm64").fails(1, "is for the platform windows/amd64")
	m.run("install", "--from", name, "--platform=windows").fails(2, "windows/amd64")
	m.run("bundle").fails(2, "folder")
	m.run("bundle", "dist", windows).fails(1, "nothing is installed")
	m.run("bundle", "dist", "rtx5").fails(2, "the names are")

	m.ok("install", "--from", ".", windows).prints("rtx", "1.7.1", "installed")
	m.ok("bundle", "dist", windows, "--run-only").prints("bundled")
	assert.Equal(t, []string{"manifest.json", "tensorrt_rtx_1_7.dll", "tensorrt_rtx_cu13_libs-LICENSE"}, m.list("dist/puretrt-libs/rtx-1.7.1-cu13"))
}
