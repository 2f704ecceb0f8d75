package install

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/loader"
)

// withoutPython gives the test an empty cache folder, which it returns, and an empty PATH.
func withoutPython(t *testing.T) string {
	cache := filepath.Join(t.TempDir(), "模型 é")
	t.Setenv("PURETRT_CACHE_DIR", cache)
	t.Setenv("PURETRT_ALLOW_UNTESTED", "")
	t.Setenv("PATH", "")
	return cache
}

const arm64 platform = "linux/arm64"

func rtxWheel(version string, p platform, more ...string) testWheel {
	files := []string{"libtensorrt_rtx.so.1", "libtensorrt_onnxparser_rtx.so.1"}
	if p == windows {
		files = []string{"tensorrt_rtx_1_7.dll", "tensorrt_onnxparser_rtx_1_7.dll"}
	}
	return newWheel("tensorrt-rtx-cu13-libs", version, p, append(files, more...)...)
}

func from(p platform, paths ...string) *Options { return &Options{From: paths, Platform: string(p)} }

func folders(packages []Package) (names []string) {
	for _, p := range packages {
		names = append(names, filepath.Base(p.Dir))
	}
	return names
}

// tree returns the content of every file beneath dir, without locks.
func tree(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || strings.HasSuffix(name, ".lock") {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(data)
		return err
	}))
	return files
}

func TestFromWheels(t *testing.T) {
	cache, dir := withoutPython(t), t.TempDir()
	old := rtxWheel("1.4.0", host).write(t, dir)
	got, err := Install(t.Context(), nil, &Options{From: []string{old}})
	require.NoError(t, err)
	assert.Equal(t, []Package{{"rtx", "1.4.0", filepath.Join(cache, "lib", "rtx-1.4.0-cu13"), false}}, got)

	rtxWheel("1.7.1", host).write(t, dir)
	rtxWheel("1.8.0", host).write(t, dir)
	newWheel("numpy", "2.0", host).write(t, dir)
	newWheel("nvidia-cuda-runtime-cu12", "12.9.79", host, "libcudart.so.12", "cudart64_12.dll").write(t, dir)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "._"+filepath.Base(old)), nil, 0o644))
	got, err = Install(t.Context(), nil, &Options{From: []string{dir}})
	require.NoError(t, err)
	assert.Equal(t, []string{"rtx-1.7.1-cu13", "cuda-12.9.79"}, folders(got), "the older installed version does not pass for the wheel's")

	got, err = Install(t.Context(), []string{"rtx==1.4", "nvjpeg"}, &Options{From: []string{dir}})
	assert.ErrorContains(t, err, "no wheel for nvidia-nvjpeg")
	assert.Equal(t, []string{"rtx-1.4.0-cu13"}, folders(got))
}

func TestEveryItemForWindows(t *testing.T) {
	withoutPython(t)
	dir := t.TempDir()
	for _, w := range []testWheel{
		rtxWheel("1.7.1", windows),
		newWheel("tensorrt-cu13-libs", "10.16.1", windows, "nvinfer_10.dll"),
		newWheel("tensorrt-lean-cu13-libs", "10.16.1", windows, "nvinfer_lean_10.dll"),
		newWheel("tensorrt-dispatch-cu13-libs", "11.4.0", windows, "nvinfer_dispatch_11.dll"),
		newWheel("nvidia-cuda-runtime-cu11", "11.8.89", windows, "cudart64_110.dll", "cudart32_110.dll", "cudart.lib"),
		newWheel("nvidia-nvjpeg", "13.3.2", windows, "nvjpeg64_13.dll"),
		newWheel("onnxruntime", "1.32.0", windows, "onnxruntime.dll", "state.pyd", "ThirdPartyNotices.txt"),
	} {
		w.write(t, dir)
	}
	got, err := Install(t.Context(), nil, from(windows, dir))
	require.NoError(t, err)
	require.Equal(t, []string{
		"rtx-1.7.1-cu13", "10-10.16.1-cu13", "10-lean-10.16.1-cu13", "11-dispatch-11.4.0-cu13", "cuda-11.8.89", "nvjpeg-13.3.2-cu13", "onnxruntime-1.32.0",
	}, folders(got))
	assert.Subset(t, list(got[1].Dir), []string{"nvinfer_10.dll", "nvinfer_lean_10.dll"})
	assert.Equal(t, []string{"cudart64_110.dll", manifestName, "nvidia_cuda_runtime_cu11-LICENSE.txt"}, list(got[4].Dir))
	assert.Equal(t, []string{manifestName, "onnxruntime-LICENSE.txt", "onnxruntime-ThirdPartyNotices.txt", "onnxruntime.dll"}, list(got[6].Dir))

	_, err = Install(t.Context(), []string{"8"}, from(windows, dir))
	assert.ErrorContains(t, err, "no wheels for windows/amd64")
}

func TestWrongWheelsAreNamed(t *testing.T) {
	withoutPython(t)
	dir := t.TempDir()
	renamed := filepath.Join(dir, "rtx.whl")
	require.NoError(t, os.WriteFile(renamed, nil, 0o644))
	for path, want := range map[string]string{
		rtxWheel("1.7.1", windows).write(t, dir):      "is for the platform windows/amd64",
		rtxWheel("1.8.0", arm64).write(t, dir):        "is another version",
		newWheel("numpy", "2.0", arm64).write(t, dir): "no wheel there is of TensorRT",
		t.TempDir():                  "no wheel there is of TensorRT",
		renamed:                      "is not named as a wheel",
		filepath.Join(dir, "absent"): "absent",
	} {
		_, err := Install(t.Context(), nil, from(arm64, path))
		assert.ErrorContains(t, err, want)
	}
	_, err := Install(t.Context(), nil, from("windows", dir))
	assert.ErrorIs(t, err, ErrBadName)
}

func TestADamagedWheelChangesNothing(t *testing.T) {
	cache := withoutPython(t)
	_, err := Install(t.Context(), nil, from(arm64, rtxWheel("1.4.0", arm64).write(t, t.TempDir())))
	require.NoError(t, err)
	before := tree(t, cache)

	for want, damage := range map[string]func(w testWheel){
		`libtensorrt_rtx.so.1": the wheel is damaged`: func(w testWheel) { w.files["pkg/libtensorrt_rtx.so.1"] = "content of 1.7.2" },
		`__init__.py": the wheel is damaged`:          func(w testWheel) { w.files["pkg/__init__.py"] = "" },
		`no hash for "pkg/libextra.so"`:               func(w testWheel) { w.files["pkg/libextra.so"] = "x" },
		`lacks "pkg/libtensorrt_onnxparser_rtx.so.1"`: func(w testWheel) { delete(w.files, "pkg/libtensorrt_onnxparser_rtx.so.1") },
		"has no RECORD":          func(w testWheel) { delete(w.files, w.record) },
		"wrong number of fields": func(w testWheel) { w.files[w.record] += "a\n" },
		`with "md5"`:             func(w testWheel) { w.files[w.record] = strings.ReplaceAll(w.files[w.record], "sha256", "md5") },
	} {
		w := rtxWheel("1.7.1", arm64)
		damage(w)
		_, err := Install(t.Context(), nil, from(arm64, w.write(t, t.TempDir())))
		assert.ErrorIs(t, err, ErrDamaged)
		assert.ErrorContains(t, err, want)
	}
	cut := rtxWheel("1.7.1", arm64).write(t, t.TempDir())
	require.NoError(t, os.Truncate(cut, 200))
	_, err = Install(t.Context(), nil, from(arm64, cut))
	assert.ErrorIs(t, err, ErrDamaged)
	assert.Equal(t, before, tree(t, cache))
}

func TestNoFileLeavesItsFolder(t *testing.T) {
	cache := withoutPython(t)
	w := rtxWheel("1.7.1", windows, "../../../../up.dll", `..\..\..\..\back.dll`, "C:drive.dll", "a.dll:stream.dll")
	got, err := Install(t.Context(), nil, from(windows, w.write(t, t.TempDir())))
	require.NoError(t, err)
	want := []string{"back.dll", manifestName, "tensorrt_onnxparser_rtx_1_7.dll", "tensorrt_rtx_1_7.dll", "tensorrt_rtx_cu13_libs-LICENSE.txt", "up.dll"}
	assert.Equal(t, want, list(got[0].Dir))
	assert.Len(t, tree(t, filepath.Dir(cache)), len(want))
}

func TestADLLThatWasSignedAfterRECORD(t *testing.T) {
	const pe, size, name = 0x80, 8192, "pkg/signed.dll"
	unsigned := make([]byte, size)
	copy(unsigned, "MZ")
	unsigned[0x3c] = pe
	signed := append(slices.Clone(unsigned), "a signature....."...)
	binary.LittleEndian.PutUint32(signed[pe+88:], 0xc0ffee)
	binary.LittleEndian.PutUint64(signed[pe+168:], 16<<32|size)
	changed := slices.Clone(signed)
	changed[size-1]++

	for content, ok := range map[string]bool{string(signed): true, string(changed): false, string(signed) + "more": false} {
		withoutPython(t)
		w, sum := rtxWheel("1.7.1", windows), sha256.Sum256(unsigned)
		w.files[name] = content
		w.files[w.record] += fmt.Sprintf("%s,sha256=%s,%d\n", name, base64.RawURLEncoding.EncodeToString(sum[:]), size)
		got, err := Install(t.Context(), nil, from(windows, w.write(t, t.TempDir())))
		if !ok {
			assert.ErrorIs(t, err, ErrDamaged)
		} else if assert.NoError(t, err) {
			assert.Equal(t, content, tree(t, got[0].Dir)["signed.dll"], "the signature is kept")
		}
	}
}

func TestBundle(t *testing.T) {
	withoutPython(t)
	wheels, dir := t.TempDir(), filepath.Join(t.TempDir(), "my app")
	root := filepath.Join(dir, loader.BundleFolder)
	o := &BundleOptions{Options: Options{Platform: string(arm64)}}
	_, err := Bundle(t.Context(), dir, nil, o)
	assert.ErrorContains(t, err, "nothing is installed")

	rtxWheel("1.4.0", arm64).write(t, wheels)
	rtxWheel("1.7.1", arm64).write(t, wheels)
	newWheel("tensorrt-cu12-libs", "10.3.0", arm64,
		"libnvinfer.so.10", "libnvinfer_plugin.so.10", "libnvonnxparser.so.10", "libnvinfer_builder_resource.so.10.3.0").write(t, wheels)
	newWheel("tensorrt-lean-cu12-libs", "10.3.0", arm64, "libnvinfer_lean.so.10").write(t, wheels)
	installed, err := Install(t.Context(), []string{"rtx", "rtx==1.4", "10", "10-lean"}, from(arm64, wheels))
	require.NoError(t, err)

	_, err = Bundle(t.Context(), dir, []string{"rtx", "cuda"}, o)
	assert.ErrorIs(t, err, ErrNoPip)
	assert.NoDirExists(t, dir, "nothing is copied unless all is there")

	got, err := Bundle(t.Context(), dir, nil, o)
	require.NoError(t, err)
	require.Equal(t, []string{"rtx-1.7.1-cu13", "10-10.3.0-cu12", "10-lean-10.3.0-cu12"}, folders(got))
	assert.Equal(t, tree(t, installed[0].Dir), tree(t, got[0].Dir))

	before := tree(t, dir)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	o.Progress = func(e Event) {
		if e.Stage == Copying {
			cancel()
		}
	}
	_, err = Bundle(ctx, dir, []string{"rtx==1.4"}, o)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, before, tree(t, dir))

	require.NoError(t, os.Mkdir(filepath.Join(root, "mine"), 0o755))
	o.RunOnly = true
	got, err = Bundle(t.Context(), dir, []string{"rtx==1.4", "10", "10-lean"}, o)
	require.NoError(t, err)
	assert.Equal(t, []string{"10-10.3.0-cu12", "10-lean-10.3.0-cu12", "mine", "rtx-1.4.0-cu13"}, list(root))
	assert.Equal(t, []string{"libtensorrt_rtx.so.1", manifestName, "tensorrt_rtx_cu13_libs-LICENSE.txt"}, list(got[0].Dir))
	assert.Equal(t, []string{
		"libnvinfer.so.10", "libnvinfer_plugin.so.10", manifestName, "tensorrt_cu12_libs-LICENSE.txt", "tensorrt_lean_cu12_libs-LICENSE.txt",
	}, list(got[1].Dir))
	assert.Contains(t, list(got[2].Dir), "libnvinfer_lean.so.10")
}
