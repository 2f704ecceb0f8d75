package loader

import (
	"cmp"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	envLibPath  = "PURETRT_LIB_PATH"
	envCacheDir = "PURETRT_CACHE_DIR"
)

// BundleFolder is the name of the folder, beside a program, that holds the libraries shipped with it:
// one folder for each package, as `puretrt bundle` makes them.
const BundleFolder = "puretrt-libs"

// CacheDir returns the folder for installed libraries and caches: PURETRT_CACHE_DIR, or else
// "puretrt" in the user's cache folder. It does not create it.
func CacheDir() (string, error) {
	if dir := os.Getenv(envCacheDir); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := userCacheDir()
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
			abs, err := filepath.Abs(dir)
			if target := realPath(abs); err == nil && !seen[target] {
				seen[target] = true
				all = append(all, searchDir{abs, source})
			}
		}
	}
	for _, dir := range envList(envLibPath) {
		add(SourceLibPath, dir)
		add(SourceLibPath, expand(dir, archiveDirs...)...)
	}
	if onJetson() {
		add(SourceJetPack, systemDirs()...)
	}
	// A link to the program finds its bundle too. Here and below, a dot marks a folder that is being filled.
	if program, err := os.Executable(); err == nil {
		add(SourceBundle, expand(filepath.Dir(realPath(program)), BundleFolder, BundleFolder+"/[^.]*")...)
	}
	if dir, err := InstallDir(); err == nil {
		add(SourceInstalled, dir)
		add(SourceInstalled, expand(dir, "[^.]*")...)
	}
	add(SourcePython, pythonDirs()...)
	add(SourceSystem, systemDirs()...)
	return all
}

// searchDirsAfter yields first, and then every other folder to search. Listing those
// reads many folders, so that waits until the first ones have failed.
func searchDirsAfter(first []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, dir := range first {
			if !slices.Contains(first[:i], dir) && !yield(dir) {
				return
			}
		}
		for _, p := range searchDirs() {
			if !slices.Contains(first, p.dir) && !yield(p.dir) {
				return
			}
		}
	}
}

func envList(name string) []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv(name)), func(s string) bool { return s == "" })
}

// pythonDirs returns the library folders of Python packages. It goes by the usual layout of
// environments, since asking Python would take far longer.
func pythonDirs() []string {
	var dirs []string
	for _, site := range append(envList("PYTHONPATH"), sitePackages()...) {
		dirs = append(dirs, site)
		dirs = append(dirs, expand(site, "tensorrt_libs", "tensorrt", "tensorrt_*")...)
		dirs = append(dirs, expand(site, nvidiaWheelDirs...)...)
		dirs = append(dirs, expand(site, "onnxruntime/capi")...)
	}
	return append(dirs, expand(os.Getenv("CONDA_PREFIX"), condaDir)...)
}

// expand returns the folders under base that match the patterns, higher numbers first. An empty base has none.
func expand(base string, patterns ...string) (dirs []string) {
	for _, pattern := range patterns {
		first, rest, more := strings.Cut(pattern, "/")
		for _, name := range slices.SortedFunc(slices.Values(matching(base, first)), newestFirst) {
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
