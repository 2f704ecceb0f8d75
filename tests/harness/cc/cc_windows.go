package cc

import (
	"cmp"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// posix has the few POSIX functions that the tests' C code uses.
//
//go:embed posix
var posix embed.FS

var posixMu sync.Mutex

// Zig returns the path of zig, from PURETRT_TEST_ZIG. Under Wine it is the host's, since zig.exe does not work there.
func Zig() string { return cmp.Or(os.Getenv("PURETRT_TEST_ZIG"), "zig") }

// Compiler returns the command that compiles C.
func Compiler() []string { return []string{Zig(), "cc", "-target", "x86_64-windows-gnu"} }

// Identity returns a text that changes with whatever this package adds to a build.
func Identity() string {
	text := fmt.Sprint(Compiler())
	_ = fs.WalkDir(posix, ".", func(name string, _ fs.DirEntry, _ error) error {
		header, _ := posix.ReadFile(name)
		text += string(header)
		return nil
	})
	return text
}

// SearchPath returns nothing, since a DLL cannot say where its dependencies are.
func SearchPath(string) []string { return nil }

func systemFlags(dir, _ string) ([]string, error) {
	posixMu.Lock()
	defer posixMu.Unlock()
	if err := os.CopyFS(dir, posix); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// Without symbols, the same source gives the same bytes.
	return []string{"-s", "-fno-sanitize=all", "-Iposix", "-include", "posix/posix.h",
		"-Wno-missing-field-initializers", "-Wno-unused-command-line-argument"}, nil
}

// Only Wine has these.
var (
	spawnOnHost = windows.NewLazySystemDLL("ntdll.dll").NewProc("__wine_unix_spawnvp")
	hostName    = windows.NewLazySystemDLL("kernel32.dll").NewProc("wine_get_unix_file_name")
)

// Path returns an absolute path as the compiler knows it.
func Path(path string) string {
	if hostName.Find() != nil {
		return path
	}
	name, _, _ := hostName.Call(uintptr(unsafe.Pointer(windows.StringToUTF16Ptr(path))))
	return windows.BytePtrToString(*(**byte)(unsafe.Pointer(&name)))
}

// Run runs a compiler in dir.
func Run(dir string, command []string) error {
	if spawnOnHost.Find() != nil {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s (set PURETRT_TEST_ZIG to the path of zig): %w\n%s", cmd, err, out)
		}
		return nil
	}
	log := rand.Text() + ".log"
	var argv []*byte
	for _, arg := range append([]string{"/bin/sh", "-c", `cd "$0" && exec "$@" > ` + log + " 2>&1", Path(dir)}, command...) {
		argv = append(argv, &append([]byte(arg), 0)[0])
	}
	argv = append(argv, nil)
	const wait = 1
	status, _, _ := spawnOnHost.Call(uintptr(unsafe.Pointer(&argv[0])), wait)
	runtime.KeepAlive(argv)
	out, _ := os.ReadFile(filepath.Join(dir, log))
	_ = os.Remove(filepath.Join(dir, log))
	if int32(status) != 0 {
		return fmt.Errorf("%s (set PURETRT_TEST_ZIG to the path of zig): exit status %d\n%s", strings.Join(command, " "), int32(status), out)
	}
	return nil
}
