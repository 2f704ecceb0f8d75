package install

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"github.com/puretrt/puretrt/loader"
)

// A platform is a system and a CPU, written as Go writes them.
type platform string

const (
	host             = platform(runtime.GOOS + "/" + runtime.GOARCH)
	windows platform = "windows/amd64"
)

// wheelArch holds the platforms that have wheels, and the CPU's name in their tags.
var wheelArch = map[platform]string{"linux/amd64": "x86_64", "linux/arm64": "aarch64", windows: "amd64"}

// parsePlatform takes an empty name for this machine's platform.
func parsePlatform(name string) (platform, error) {
	p := cmp.Or(platform(name), host)
	switch {
	case wheelArch[p] != "":
		return p, nil
	case name == "":
		return "", fmt.Errorf("install: %w on %s", loader.ErrNotAvailable, host)
	}
	return "", fmt.Errorf("%w for the platform %q: choose linux/amd64, linux/arm64 or windows/amd64", ErrBadName, name)
}

// installDir returns the folder of p's packages. The loader searches only the host's.
func (p platform) installDir() (string, error) {
	dir, err := loader.InstallDir()
	if err != nil || p == host {
		return dir, err
	}
	return dir + "-" + strings.ReplaceAll(string(p), "/", "-"), nil
}

// driver returns the major version of NVIDIA's driver, or 0 if there is none or p is another machine's platform.
func (p platform) driver() int {
	if p != host {
		return 0
	}
	return driverMajor()
}

// pipFlags returns the wheel tags that p can load. They have to be spelled out, because the wheels
// are chosen for this program and not for the Python that runs pip.
func (p platform) pipFlags(ctx context.Context) []string {
	if p == windows {
		return []string{"--platform=win_amd64"}
	}
	glibc := 35 // Ubuntu 22.04's, which NVIDIA's wheels for arm64 need
	if p == host {
		glibc = 28
		if out, err := exec.CommandContext(ctx, "getconf", "GNU_LIBC_VERSION").Output(); err == nil {
			_, _ = fmt.Sscanf(string(out), "glibc 2.%d", &glibc)
		}
	}
	var flags []string
	for ; glibc >= 17; glibc-- {
		flags = append(flags, fmt.Sprintf("--platform=manylinux_2_%d_%s", glibc, wheelArch[p]))
	}
	return append(flags, "--platform=manylinux2014_"+wheelArch[p])
}

// platformOf returns the platform that a wheel's tag names, or else the tag.
func platformOf(tag string) platform {
	for p, arch := range wheelArch {
		if regexp.MustCompile(`^(win|linux|manylinux[\d_]+)_` + arch).MatchString(tag) {
			return p
		}
	}
	return platform(tag)
}

// isLibrary reports whether a file of a wheel is one of p's shared libraries.
func (p platform) isLibrary(name string) bool {
	if p == windows {
		return strings.HasSuffix(name, ".dll") && !strings.HasPrefix(name, "cudart32")
	}
	return strings.HasPrefix(name, "lib") && strings.Contains(name, ".so")
}
