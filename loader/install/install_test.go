//go:build linux

package install

import (
	"archive/zip"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/loader"
)

// A shelf is a folder of wheels, and the only place where pip may look.
type shelf struct {
	t    *testing.T
	dir  string
	root string // where packages are installed
}

func newShelf(t *testing.T) shelf {
	t.Helper()
	if testing.Short() {
		t.Skip("SKIPPED: -short leaves out the tests that run pip")
	}
	if err := new(installer).findPip(t.Context()); err != nil {
		t.Skipf("SKIPPED: %v", err)
	}
	cache := filepath.Join(t.TempDir(), "模型 é")
	s := shelf{t, t.TempDir(), filepath.Join(cache, "lib")}
	t.Setenv("PIP_CONFIG_FILE", os.DevNull)
	t.Setenv("PIP_NO_INDEX", "1")
	t.Setenv("PIP_FIND_LINKS", s.dir)
	t.Setenv("PURETRT_CACHE_DIR", cache)
	t.Setenv("PURETRT_LIB_PATH", "")
	t.Setenv("PURETRT_ALLOW_UNTESTED", "")
	setDriver(t, "")
	return s
}

func setDriver(t *testing.T, version string) {
	old := driverFile
	t.Cleanup(func() { driverFile = old })
	driverFile = filepath.Join(t.TempDir(), "version")
	if version != "" {
		text := "NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + version + "  Tue May 27 2025\nGCC version:  gcc version 12.3.0\n"
		require.NoError(t, os.WriteFile(driverFile, []byte(text), 0o644))
	}
}

func (s shelf) add(dist, version string, files ...string) string {
	return newWheel(dist, version, host, files...).write(s.t, s.dir)
}

func (s shelf) addRTX(version string) string {
	return s.add("tensorrt-rtx-cu13-libs", version, "libtensorrt_rtx.so.1", "libtensorrt_onnxparser_rtx.so.1")
}

func found() []string {
	var dirs []string
	for _, f := range loader.Find(loader.TensorRT).Found {
		if f.Source == loader.SourceInstalled {
			dirs = append(dirs, filepath.Base(filepath.Dir(f.Path)))
		}
	}
	return dirs
}

func TestInstallKeepAndRepair(t *testing.T) {
	s := newShelf(t)
	for _, v := range []string{"1.4.0.76", "1.7.1.116", "1.8.0.1"} {
		s.addRTX(v)
	}
	var stages []Stage
	got, err := Install(t.Context(), []string{"rtx", "rtx==1.4"}, &Options{Progress: func(e Event) {
		if e.Name == "rtx==1.4" && (len(stages) == 0 || stages[len(stages)-1] != e.Stage) {
			stages = append(stages, e.Stage)
		}
	}})
	require.NoError(t, err)
	require.Equal(t, []Package{
		{"rtx", "1.7.1.116", s.root + "/rtx-1.7.1.116-cu13", false},
		{"rtx", "1.4.0.76", s.root + "/rtx-1.4.0.76-cu13", false},
	}, got)
	assert.Equal(t, []Stage{Downloading, Unpacking, Finished}, stages)
	assert.Equal(t, []string{"rtx-1.7.1.116-cu13", "rtx-1.4.0.76-cu13"}, found())
	assert.Equal(t, []string{
		"libtensorrt_onnxparser_rtx.so.1", "libtensorrt_rtx.so.1", manifestName, "tensorrt_rtx_cu13_libs-LICENSE.txt",
	}, list(got[0].Dir))

	again, err := Install(t.Context(), []string{"rtx"}, &Options{Python: "/no/python"})
	require.NoError(t, err)
	assert.Equal(t, []Package{{"rtx", "1.7.1.116", got[0].Dir, true}}, again)

	library := got[1].Dir + "/libtensorrt_rtx.so.1"
	require.NoError(t, os.Truncate(library, 3))
	_, err = Install(t.Context(), []string{"rtx==1.4.0.76"}, nil)
	require.NoError(t, err)
	content, err := os.ReadFile(library)
	require.NoError(t, err)
	assert.Equal(t, "content of 1.4.0.76", string(content))
	assert.Len(t, list(s.root), 2)
}

func TestFullLinesBringTheirCompanions(t *testing.T) {
	s := newShelf(t)
	s.add("tensorrt-cu12-libs", "10.3.0", "libnvinfer.so.10", "../../libescape.so")
	s.add("tensorrt-lean-cu12-libs", "10.3.0", "libnvinfer_lean.so.10")
	s.add("tensorrt", "8.6.0", "libnvinfer.so.8")
	s.add("nvidia-cublas-cu12", "12.9.1", "libcublas.so.12")
	s.add("nvidia-cudnn-cu12", "8.9.7", "libcudnn.so.8")
	s.add("nvidia-cudnn-cu12", "9.1.0", "libcudnn.so.9")

	got, err := Install(t.Context(), []string{"10", "11", "8"}, nil)
	assert.ErrorContains(t, err, "install 11: ")
	assert.ErrorContains(t, err, "only on NVIDIA's package index")
	require.Len(t, got, 2)
	assert.Equal(t, []string{"10-10.3.0-cu12", "8-8.6.0"}, list(s.root))
	assert.Subset(t, list(got[0].Dir), []string{"libnvinfer.so.10", "libnvinfer_lean.so.10", "libescape.so"})
	assert.Subset(t, list(got[1].Dir), []string{"libnvinfer.so.8", "libcublas.so.12", "libcudnn.so.8"})
}

func TestFailureLeavesNothing(t *testing.T) {
	s := newShelf(t)
	s.add("onnxruntime", "1.32.0", "libother.so")
	wheel := s.addRTX("1.7.0")
	data, err := os.ReadFile(wheel)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(wheel, bytes.ReplaceAll(data, []byte("content"), []byte("corrupt")), 0o644))
	_, err = Install(t.Context(), []string{"onnxruntime", "rtx"}, nil)
	assert.ErrorContains(t, err, "holds no libonnxruntime.so")
	assert.ErrorIs(t, err, zip.ErrChecksum)

	s.addRTX("1.7.1")
	for _, stage := range []Stage{Downloading, Unpacking} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err = Install(ctx, []string{"rtx"}, &Options{Progress: func(e Event) {
			if e.Stage == stage {
				cancel()
			}
		}})
		cancel()
		assert.ErrorIs(t, err, context.Canceled)
	}

	t.Setenv("PATH", "")
	_, err = Install(t.Context(), nil, nil)
	assert.ErrorIs(t, err, ErrNoPip)
	assert.Empty(t, list(s.root))
}

func TestKilledThenRaced(t *testing.T) {
	const marker = "PURETRT_TEST_DIE"
	if os.Getenv(marker) != "" {
		_, err := Install(t.Context(), []string{"rtx"}, &Options{CUDA: 13, Progress: func(e Event) {
			if e.Stage == Unpacking && e.Done == e.Total {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
		}})
		t.Fatal("survived: ", err)
	}
	s := newShelf(t)
	s.addRTX("1.7.1")
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), marker+"=1")
	out, err := cmd.CombinedOutput()
	require.ErrorContains(t, err, "killed", "%s", out)
	require.Len(t, list(s.root), 1, "the work folder is left behind")
	assert.Empty(t, found())

	existed := make([]bool, 3)
	var wg sync.WaitGroup
	for i := range existed {
		wg.Go(func() {
			if got, err := Install(t.Context(), []string{"rtx"}, nil); assert.NoError(t, err) {
				existed[i] = got[0].Existed
			}
		})
	}
	wg.Wait()
	assert.ElementsMatch(t, []bool{false, true, true}, existed)
	assert.Equal(t, []string{"rtx-1.7.1-cu13"}, list(s.root))
}

func TestRequirements(t *testing.T) {
	for _, c := range []struct{ name, driver, untested, want string }{
		{name: "rtx", want: "tensorrt-rtx-cu13-libs>=1.3,<1.8"},
		{name: "rtx==1", driver: "570.86.15", want: "tensorrt-rtx-cu12-libs>=1.3,<1.8,==1.*"},
		{name: "rtx", untested: "1", want: "tensorrt-rtx-cu13-libs>=1.3,<1.8"},
		{name: "rtx==1.8", untested: "1", want: "tensorrt-rtx-cu13-libs>=1.3,<2,==1.8.*"},
		{name: "10-lean==10.13.3.9.post1", want: "tensorrt-lean-cu13-libs>=10,<11,==10.13.3.9.post1"},
		{name: "8==8.6", want: "tensorrt>=8.6.0,<8.6.1,==8.6.*"},
		{name: "cuda", driver: "580.65.06", want: "nvidia-cuda-runtime>=11,<14"},
		{name: "cuda", driver: "535.1", want: "nvidia-cuda-runtime-cu12>=11,<14"},
		{name: "cuda==11.8", want: "nvidia-cuda-runtime-cu11>=11,<14,==11.8.*"},
		{name: "onnxruntime-gpu", driver: "580.65.06", want: "onnxruntime-gpu>=1.27,<2"},
		{name: "onnxruntime-gpu", driver: "535.1", want: "onnxruntime-gpu>=1.24,<1.27"},
	} {
		setDriver(t, c.driver)
		t.Setenv("PURETRT_ALLOW_UNTESTED", c.untested)
		r, err := parse(c.name, 0, host)
		require.NoError(t, err)
		assert.Equal(t, c.want, r.requirement(r.cudas[0]).String())
	}
	t.Setenv("PIP_NO_INDEX", "1")
	for _, name := range []string{"", "9", "rtx==", "rtx==1.8", "rtx==1.2", "10==11.0", "rtx==1.4 --pre", "rtx>=1.4"} {
		_, err := Install(t.Context(), []string{name}, nil)
		assert.ErrorIs(t, err, ErrBadName, name)
	}
}

func TestRTXBoundsFollowTheVersionPolicy(t *testing.T) {
	r, err := parse("rtx", 0, host)
	require.NoError(t, err)
	for minor := range 20 {
		_, err := abi.Resolve(abi.Version{Line: abi.LineRTX, Major: 1, Minor: minor}, false)
		assert.Equal(t, err == nil, r.accepts(fmt.Sprint("1.", minor, ".0")), "RTX 1.%d", minor)
	}
}

func TestAnnouncedSize(t *testing.T) {
	assert.EqualValues(t, 95_100_000, announcedSize([]byte("Downloading a.whl.metadata (1.2 kB)\nDownloading a.whl (95.1 MB)\n")))
	assert.Zero(t, announcedSize([]byte("Processing ./a.whl\n")))
}
