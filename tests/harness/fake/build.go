// Package fake builds and controls stand-ins for libcudart, nvJPEG and TensorRT 8, 10, 11 and RTX, so that
// tests run without a GPU. They run small ONNX models on asynchronous streams and two devices, and record
// every misuse as a violation. They prove nothing about NVIDIA's libraries, least of all a slot number.
//
// Call [Install] in TestMain and [Check] first in each test. The fake GPU is one per process,
// so tests that use Check or a control must not run in parallel.
package fake

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/puretrt/puretrt/capi"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/tests/harness/cc"
)

//go:embed c
var sources embed.FS

// driverFile holds the state that libcudart and every TensorRT share. On Linux they find it by an absolute path,
// so a test may copy or link them anywhere. On Windows each folder has a copy.
var driverFile = sharedlib.Name("puretrt_fake_driver", "0")

// Dirs names the folders of the built libraries.
type Dirs struct {
	CUDA, Line8, Line10, Line11, RTX string

	driver string
}

// All lists every folder.
func (d Dirs) All() []string { return []string{d.CUDA, d.Line8, d.Line10, d.Line11, d.RTX} }

// Path gives every folder as a value for PURETRT_LIB_PATH.
func (d Dirs) Path() string { return strings.Join(d.All(), string(os.PathListSeparator)) }

// Cudart gives the path of libcudart.
func (d Dirs) Cudart() string { return filepath.Join(d.CUDA, cudaFile("cudart")) }

// Build compiles the libraries with package cc, unless this or another process already has.
// Where they cannot be loaded, the error is [errors.ErrUnsupported].
func Build() (Dirs, error) { return buildOnce() }

// Install builds the libraries and puts them first in PURETRT_LIB_PATH, for child processes too.
func Install() error {
	dirs, err := Build()
	if err != nil {
		return err
	}
	value := dirs.Path()
	if old := os.Getenv("PURETRT_LIB_PATH"); old != "" {
		value += string(os.PathListSeparator) + old
	}
	return os.Setenv("PURETRT_LIB_PATH", value)
}

// library is one shared object. Its paths are relative to the build folder.
type library struct {
	file    string
	sources string // A pattern.
	args    []string
}

var buildOnce = sync.OnceValues(func() (Dirs, error) {
	if !loadable {
		return Dirs{}, fmt.Errorf("fake: needs Linux or Windows, and a build without puretrt_static: %w", errors.ErrUnsupported)
	}
	dirs, err := buildAll()
	if err != nil {
		return Dirs{}, fmt.Errorf("fake: %w", err)
	}
	return dirs, nil
})

func buildAll() (Dirs, error) {
	files, err := embedded()
	if err != nil {
		return Dirs{}, err
	}
	trt, err := tensorRT(files)
	if err != nil {
		return Dirs{}, err
	}
	files["c/cudart/vision.cu"] = []byte(capi.VisionSource())
	files["c/cudart/floats.cu"] = []byte(capi.FloatsSource())
	groups := append([][]library{{
		{file: "cuda/" + cudaFile("cudart"), sources: "c/cudart/*.c", args: []string{"-ffp-contract=off"}},
		{file: "cuda/" + cudaFile("nvjpeg"), sources: "c/nvjpeg/*.c"},
	}}, trt...)

	hash := sha256.New()
	_, _ = fmt.Fprintln(hash, runtime.GOARCH, cc.Identity(), groups)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_, _ = fmt.Fprintf(hash, "%s %d %s", name, len(files[name]), files[name])
	}
	root, err := cacheFolder(fmt.Sprintf("%x", hash.Sum(nil)[:10]))
	if err != nil {
		return Dirs{}, err
	}
	in := func(name string) string { return filepath.Join(root, name) }
	dirs := Dirs{in("cuda"), in("8"), in("10"), in("11"), in("rtx"), in("driver/" + driverFile)}

	lock := flock.New(in("lock"))
	if err := lock.Lock(); err != nil {
		return Dirs{}, err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(in("done")); err == nil {
		return dirs, nil
	}
	for name, data := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(in(name)), 0o755), os.WriteFile(in(name), data, 0o644)); err != nil {
			return Dirs{}, err
		}
	}
	if err := compile(root, library{file: "driver/" + driverFile, sources: "c/driver/*.c", args: modelSources()}); err != nil {
		return Dirs{}, err
	}
	errs := make([]error, len(groups))
	var wg sync.WaitGroup
	for i, group := range groups {
		wg.Go(func() {
			for _, lib := range group {
				lib.args = slices.Concat(lib.args, []string{cc.Path(dirs.driver)}, cc.SearchPath(filepath.Dir(dirs.driver)))
				errs[i] = compile(root, lib)
				if errs[i] != nil {
					return
				}
			}
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return Dirs{}, err
	}
	if err := offerDriver(dirs); err != nil {
		return Dirs{}, err
	}
	return dirs, os.WriteFile(in("done"), nil, 0o644)
}

// modelSources go into the driver, so that the interpreter is compiled once and not for each release.
func modelSources() []string {
	return []string{"c/model/onnx.c", "c/model/ops.c", "c/model/tensor.c"}
}

func embedded() (map[string][]byte, error) {
	files := map[string][]byte{}
	err := fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name], err = sources.ReadFile(name)
		}
		return err
	})
	return files, err
}

func cacheFolder(key string) (string, error) {
	if base, err := os.UserCacheDir(); err == nil {
		if root := filepath.Join(base, "puretrt-fake", key); os.MkdirAll(root, 0o700) == nil {
			return root, nil
		}
	}
	root := filepath.Join(os.TempDir(), fmt.Sprintf("puretrt-fake-%d", os.Getuid()), key)
	return root, os.MkdirAll(root, 0o700)
}

func compile(root string, lib library) error {
	names, err := fs.Glob(sources, lib.sources)
	if err != nil {
		return err
	}
	return cc.Shared(root, lib.file, slices.Concat([]string{"-std=c11", "-O0"}, names, lib.args)...)
}
