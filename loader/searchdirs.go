package loader

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	envLibPath  = "PURETRT_LIB_PATH"
	envCacheDir = "PURETRT_CACHE_DIR"
)

// systemRoot is a variable so that tests can lay out a system of their own.
var systemRoot = "/"

// CacheDir returns the folder for installed libraries and caches: PURETRT_CACHE_DIR, or else
// "puretrt" in the user's cache folder. It does not create it.
func CacheDir() (string, error) {
	if dir := os.Getenv(envCacheDir); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache folder: %w; set %s", err, envCacheDir)
	}
	return filepath.Join(dir, "puretrt"), nil
}

// InstallDir returns the folder in [CacheDir] that holds one folder for each installed package.
func InstallDir() (string, error) {
	dir, err := CacheDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "lib"), nil
}

type searchDir struct {
	dir    string
	source Source
}

// searchDirs returns every folder to search, best first. The working directory is among them only if
// the user names it: a library is code, and must not be picked up from wherever a program starts.
func searchDirs() []searchDir {
	var all []searchDir
	seen := map[string]bool{}
	add := func(source Source, dirs ...string) {
		for _, dir := range dirs {
			if dir == "" {
				continue
			}
			abs, err := filepath.Abs(dir)
			if target := realPath(abs); err == nil && !seen[target] {
				seen[target] = true
				all = append(all, searchDir{abs, source})
			}
		}
	}
	for _, dir := range envList(envLibPath) {
		add(SourceLibPath, dir)
		add(SourceLibPath, expand(dir, "lib")...) // the root of an unpacked tarball
	}
	if onJetson() {
		add(SourceJetPack, systemDirs()...)
	}
	add(SourceBundle, bundleDirs()...)
	if dir, err := InstallDir(); err == nil {
		add(SourceInstalled, dir)
		add(SourceInstalled, expand(dir, "[^.]*")...) // a dot marks an install in progress
	}
	add(SourcePython, pythonDirs()...)
	add(SourceSystem, systemDirs()...)
	return all
}

// onJetson reports whether this is a Tegra system, by the two signs that NVIDIA's container toolkit goes by.
func onJetson() bool {
	_, err := os.Stat(filepath.Join(systemRoot, "etc/nv_tegra_release"))
	family, _ := os.ReadFile(filepath.Join(systemRoot, "sys/devices/soc0/family"))
	return err == nil || strings.HasPrefix(strings.ToLower(string(family)), "tegra")
}

// searchDirsAfter returns first, and then every other folder to search.
func searchDirsAfter(first []string) []string {
	var dirs []string
	add := func(dir string) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range first {
		add(dir)
	}
	for _, p := range searchDirs() {
		add(p.dir)
	}
	return dirs
}

func envList(name string) []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv(name)), func(s string) bool { return s == "" })
}

// pythonDirs returns the library folders of Python packages. It goes by the usual layout of
// environments, since asking Python would take far longer.
func pythonDirs() []string {
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if base := os.Getenv("PYTHONUSERBASE"); base != "" {
		prefixes = append(prefixes, base)
	} else if home, err := os.UserHomeDir(); err == nil {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	for _, name := range []string{"python3", "python"} {
		// Links stay unresolved: a virtual environment's python is a link to the system's.
		if exe, err := exec.LookPath(name); err == nil {
			prefix := filepath.Dir(filepath.Dir(exe))
			prefixes = append(prefixes, prefix)
			if filepath.Base(filepath.Dir(exe)) == "shims" { // pyenv
				prefixes = append(prefixes, expand(prefix, "versions/*")...)
			}
		}
	}
	prefixes = append(prefixes, expand(systemRoot, "usr/local", "usr")...)

	sites := envList("PYTHONPATH")
	for _, prefix := range prefixes {
		sites = append(sites, expand(prefix, "lib/python3*/*-packages", "lib64/python3*/site-packages")...)
	}
	var dirs []string
	for _, site := range sites {
		dirs = append(dirs, site)
		dirs = append(dirs, expand(site, "tensorrt_libs", "tensorrt", "tensorrt_*", "nvidia/*/lib", "onnxruntime/capi")...)
	}
	return append(dirs, expand(os.Getenv("CONDA_PREFIX"), "lib")...)
}

func systemDirs() []string {
	triple := "x86_64-linux-gnu"
	if runtime.GOARCH == "arm64" {
		triple = "aarch64-linux-gnu"
	}
	dirs := envList("LD_LIBRARY_PATH")
	dirs = append(dirs, ldConf(filepath.Join(systemRoot, "etc/ld.so.conf"), map[string]bool{})...)
	for _, name := range []string{"CUDA_HOME", "CUDA_PATH"} {
		dirs = append(dirs, expand(os.Getenv(name), "lib64", "lib")...)
	}
	return append(dirs, expand(systemRoot,
		"usr/lib/"+triple, "usr/lib64", "usr/lib", "usr/local/lib", "usr/local/lib64", // apt, rpm
		"usr/lib/"+triple+"/nvidia", "usr/lib/"+triple+"/tegra", // JetPack
		"opt/[Tt]ensor[Rr][Tt]*/lib", "usr/local/[Tt]ensor[Rr][Tt]*/lib", // tarballs
		"opt/onnxruntime*/lib", "usr/local/onnxruntime*/lib",
		"usr/local/cuda/lib64", "usr/local/cuda/targets/*/lib", "usr/local/cuda-*/lib64", "opt/cuda/lib64",
	)...)
}

// ldConf returns the folders that an ld.so.conf file names.
func ldConf(path string, seen map[string]bool) []string {
	if seen[path] {
		return nil
	}
	seen[path] = true
	text, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	var dirs []string
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "include" {
			for _, pattern := range fields[1:] {
				base := filepath.Dir(path)
				if filepath.IsAbs(pattern) {
					base = systemRoot
				}
				dir := filepath.Join(base, filepath.Dir(pattern))
				for _, name := range slices.Sorted(slices.Values(names(dir))) {
					if ok, _ := filepath.Match(filepath.Base(pattern), name); ok {
						dirs = append(dirs, ldConf(filepath.Join(dir, name), seen)...)
					}
				}
			}
		} else if dir := filepath.Join(systemRoot, line); filepath.IsAbs(line) && isDir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// expand returns the folders under base that match the patterns, higher numbers first.
// Unlike filepath.Glob it takes base literally, whatever characters it holds.
func expand(base string, patterns ...string) []string {
	if base == "" {
		return nil
	}
	var dirs []string
	for _, pattern := range patterns {
		first, rest, more := strings.Cut(pattern, "/")
		matches := []string{first}
		if strings.ContainsAny(first, "*[") {
			matches = slices.DeleteFunc(names(base), func(name string) bool {
				ok, _ := filepath.Match(first, name)
				return !ok
			})
			slices.SortFunc(matches, newestFirst)
		}
		for _, name := range matches {
			switch dir := filepath.Join(base, name); {
			case !isDir(dir):
			case more:
				dirs = append(dirs, expand(dir, rest)...)
			default:
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

var digits = regexp.MustCompile(`\d+`)

func newestFirst(a, b string) int {
	return cmp.Or(slices.Compare(numbers(b), numbers(a)), cmp.Compare(a, b))
}

func numbers(s string) []int {
	var list []int
	for _, run := range digits.FindAllString(s, -1) {
		n, _ := strconv.Atoi(run)
		list = append(list, n)
	}
	return list
}
