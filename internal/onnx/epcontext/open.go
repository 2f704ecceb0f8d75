package epcontext

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
)

// Base returns the folder that a context model's engine paths start from:
// that of filePath (trt_ep_context_file_path, a file or a folder) if it is
// set, and otherwise the model's own. It is empty for a model given as bytes.
func Base(m *onnx.Model, filePath string) string {
	switch {
	case filePath == "" && m.Path == "":
		return ""
	case filePath == "" && m.Dir != "":
		return m.Dir
	case filePath == "":
		return filepath.Dir(m.Path)
	case isFolder(filePath):
		return filePath
	}
	return filepath.Dir(filePath)
}

// Load returns the plan, from the node or from its file beneath base.
func (e Engine) Load(base string) ([]byte, error) {
	if e.Path == "" {
		return e.Plan, nil
	}
	f, err := e.Open(base)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, errors.New(f.Name() + " is empty: copy it again")
	}
	data, err := files.Read(f, info.Size())
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.Name(), err)
	}
	return data, nil
}

// Open opens the file of an engine that is not embedded.
func (e Engine) Open(base string) (*os.File, error) {
	if base == "" {
		return nil, fmt.Errorf("engine %q lies in the file %q, but the context model was given as bytes: set trt_ep_context_file_path to its folder", e.Name, e.Path)
	}
	f, err := openBeneath(base, e.Path, "its file")
	if err != nil {
		return nil, fmt.Errorf("engine %q: %w", e.Name, err)
	}
	return f, nil
}

// ModelPath returns the original model's file, which must lie beneath folder
// (trt_onnx_model_folder_path; empty for the working directory).
func (e Engine) ModelPath(folder string) (string, error) {
	if e.ModelFile == "" {
		return "", fmt.Errorf("engine %q needs its weights, but the context model names no original model: pass it as trt_onnx_bytestream", e.Name)
	}
	folder, err := filepath.Abs(folder)
	if err != nil {
		return "", err
	}
	f, err := openBeneath(folder, e.ModelFile, "the file")
	if err != nil {
		return "", fmt.Errorf("engine %q needs the weights of the original model, in the folder that trt_onnx_model_folder_path names: %w", e.Name, err)
	}
	return filepath.Join(folder, strings.ReplaceAll(e.ModelFile, `\`, "/")), f.Close() // f may have the name of a link's target
}

// localPath checks a path from a model, by the rules of every system at once:
// a file written on Windows must be treated the same on Linux.
func localPath(name string) (string, error) {
	slashed := strings.ReplaceAll(name, `\`, "/")
	drive := len(slashed) > 1 && slashed[1] == ':'
	if drive || strings.ContainsRune(name, 0) || slices.Contains(strings.Split(slashed, "/"), "..") ||
		!filepath.IsLocal(filepath.FromSlash(slashed)) {
		return "", fmt.Errorf("%.200q does not stay inside its folder", name)
	}
	return path.Clean(slashed), nil
}

// openBeneath opens a file by the rules for external weights.
func openBeneath(base, name, what string) (*os.File, error) {
	name, err := localPath(name)
	if err != nil {
		return nil, err
	}
	return onnx.OpenBeneath(base, filepath.FromSlash(name), what)
}
