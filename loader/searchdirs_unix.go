//go:build !windows

package loader

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// Where the libraries are in an unpacked tarball, in NVIDIA's wheels and in a conda environment.
var (
	archiveDirs     = []string{"lib"}
	nvidiaWheelDirs = []string{"nvidia/*/lib"}
	condaDir        = "lib"
)

// systemRoot is a variable so that tests can lay out a system of their own.
var systemRoot = "/"

func userCacheDir() (string, error) { return os.UserCacheDir() }

// onJetson reports whether this is a Tegra system, by the two signs that NVIDIA's container toolkit goes by.
func onJetson() bool {
	_, err := os.Stat(filepath.Join(systemRoot, "etc/nv_tegra_release"))
	family, _ := os.ReadFile(filepath.Join(systemRoot, "sys/devices/soc0/family"))
	return err == nil || strings.HasPrefix(strings.ToLower(string(family)), "tegra")
}

// sitePackages returns the folders in which Python environments keep their packages.
func sitePackages() []string {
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

	var sites []string
	for _, prefix := range prefixes {
		sites = append(sites, expand(prefix, "lib/python3*/*-packages", "lib64/python3*/site-packages")...)
	}
	return sites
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
	text, _ := os.ReadFile(path)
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
				for _, name := range matching(dir, filepath.Base(pattern)) {
					dirs = append(dirs, ldConf(filepath.Join(dir, name), seen)...)
				}
			}
		} else if dir := filepath.Join(systemRoot, line); filepath.IsAbs(line) && isDir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
