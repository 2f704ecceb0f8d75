package loader

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// Where the DLLs are in an unpacked zip file, in NVIDIA's wheels and in a conda environment.
var (
	archiveDirs     = []string{"bin", "bin/x64", "lib"}
	nvidiaWheelDirs = []string{"nvidia/*/bin", "nvidia/*/bin/x86_64"}
	condaDir        = "Library/bin"
)

// userCacheDir also serves a program that was started with no environment, which has no temporary folder of its own either.
func userCacheDir() (string, error) {
	if dir, err := os.UserCacheDir(); err == nil {
		return dir, nil
	}
	var user windows.Token
	if err := windows.OpenProcessToken(windows.CurrentProcess(), windows.TOKEN_QUERY, &user); err != nil {
		return "", err
	}
	defer func() { _ = user.Close() }()
	profile, err := user.GetUserProfileDirectory()
	if err != nil {
		return "", err
	}
	return filepath.Join(profile, "AppData", "Local"), nil
}

func onJetson() bool { return false }

// sitePackages returns the folders in which Python environments keep their packages.
func sitePackages() []string {
	sites := expand(os.Getenv("VIRTUAL_ENV"), "Lib/site-packages")
	sites = append(sites, expand(os.Getenv("CONDA_PREFIX"), "Lib/site-packages")...)
	if base := os.Getenv("PYTHONUSERBASE"); base != "" {
		sites = append(sites, expand(base, "Python3*/site-packages")...)
	} else {
		sites = append(sites, expand(os.Getenv("APPDATA"), "Python/Python3*/site-packages")...)
	}
	// LookPath fails for a python.exe in the working directory. A virtual environment has its own in Scripts.
	if exe, err := exec.LookPath("python"); err == nil {
		prefix := filepath.Dir(exe)
		if filepath.Base(prefix) == "Scripts" {
			prefix = filepath.Dir(prefix)
		}
		sites = append(sites, expand(prefix, "Lib/site-packages")...)
	}
	sites = append(sites, expand(os.Getenv("LOCALAPPDATA"), "Programs/Python/Python3*/Lib/site-packages")...)
	return append(sites, expand(os.Getenv("ProgramFiles"), "Python3*/Lib/site-packages")...)
}

// systemDirs leaves out PATH and the root of a drive, where other users can often put files.
func systemDirs() []string {
	roots := []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")}
	roots = append(roots, expand(os.Getenv("ProgramFiles"),
		"NVIDIA GPU Computing Toolkit/CUDA/v*", "NVIDIA GPU Computing Toolkit/TensorRT*", "NVIDIA/TensorRT*", "TensorRT*",
		"NVIDIA/CUDNN/v*", "onnxruntime*",
	)...)
	var dirs []string
	for _, root := range roots {
		dirs = append(dirs, expand(root, archiveDirs...)...)
	}
	return dirs
}
