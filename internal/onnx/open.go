package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/files"
)

// ExternalFile is an open file of external data.
type ExternalFile interface {
	io.ReaderAt
	io.Closer
}

// OpenExternal opens a file that the model refers to. A model must not be able
// to read any file it likes, so the location has to stay beneath Dir. A symbolic
// link may lead out only to where the model's own file is stored, as in Hugging
// Face's cache. The error for a missing file matches fs.ErrNotExist.
func (m *Model) OpenExternal(location string) (f ExternalFile, size int64, err error) {
	if data, ok := m.Files[location]; ok {
		return memoryFile{bytes.NewReader(data)}, int64(len(data)), nil
	}
	if m.Dir == "" {
		return nil, 0, fmt.Errorf("the model keeps data in the file %q, but was given as bytes with no folder: load it by path, or name the folder of its external data", location)
	}
	return m.open(location, "external data file")
}

// OpenBeneath is OpenExternal for any folder. Its errors call the file what.
func OpenBeneath(dir, location, what string) (*os.File, error) {
	f, _, err := (&Model{Dir: dir}).open(location, what)
	return f, err
}

func checkBeneath(location, what string) error {
	parts := strings.FieldsFunc(location, func(r rune) bool { return r == '/' || r == '\\' })
	if !filepath.IsLocal(location) || slices.Contains(parts, "..") {
		return fmt.Errorf("%s %q leads outside the model's folder: save the model with its data beside it", what, location)
	}
	return nil
}

func (m *Model) open(location, what string) (*os.File, int64, error) {
	if err := checkBeneath(location, what); err != nil {
		return nil, 0, err
	}
	path := filepath.Join(m.Dir, location)
	target, err := realPath(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, fmt.Errorf("%s %q is missing (%w): %s", what, path, fs.ErrNotExist, m.missingHint(location))
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%s %q: %w", what, path, err)
	}
	base, name := m.baseOf(target)
	if base == "" {
		return nil, 0, fmt.Errorf("%s %q is a link to %q, outside the model's folder: copy the file into the folder", what, path, target)
	}
	f, size, err := openRegular(base, name)
	if err != nil {
		return nil, 0, fmt.Errorf("%s %q: %w", what, path, err)
	}
	// A pointer or an error page is long enough to pass for a small tensor.
	head := make([]byte, files.HeadSize)
	n, _ := f.ReadAt(head, 0)
	if err := files.CheckFetched(head[:n]); err != nil {
		_ = f.Close()
		return nil, 0, fmt.Errorf("%s %q: %w", what, path, err)
	}
	return f, size, nil
}

// missingHint looks for the usual reasons why a file that the user has is not found.
func (m *Model) missingHint(location string) string {
	if strings.Contains(location, `\`) && filepath.Separator != '\\' {
		return fmt.Sprintf("the model names it by a Windows path, so save the model again with a location such as %q", path.Base(strings.ReplaceAll(location, `\`, "/")))
	}
	if model, err := realPath(m.Path); m.Path != "" && err == nil {
		if _, err := os.Stat(filepath.Join(filepath.Dir(model), location)); err == nil {
			return fmt.Sprintf("the model is a link, so link this file too, or open %q itself", model)
		}
	}
	dir, name := filepath.Split(filepath.Join(m.Dir, location))
	files, _ := os.ReadDir(dir)
	for _, f := range files {
		switch {
		case f.Name() == name:
			return "it is a link that leads nowhere, so copy or mount its target too"
		case strings.EqualFold(f.Name(), name):
			return fmt.Sprintf("case matters here, so rename %q to %q", f.Name(), name)
		}
	}
	return "download or copy it there, with the model, and under that name even if the model was renamed"
}

// baseOf splits a resolved path into an allowed folder and a name beneath it.
// The folder is "" if there is none.
func (m *Model) baseOf(target string) (base, name string) {
	dir, err := realPath(m.Dir)
	if err != nil {
		return "", ""
	}
	if rel, err := filepath.Rel(dir, target); err == nil && filepath.IsLocal(rel) {
		return dir, rel
	}
	store := filepath.Dir(target)
	if m.Path != "" {
		if model, err := realPath(m.Path); err == nil && filepath.Dir(model) == store {
			return store, filepath.Base(target)
		}
	}
	// A model given as bytes has no link of its own to follow, so go by the
	// cache's layout: REPO/snapshots/REVISION/... links to REPO/blobs.
	snapshots := filepath.Join(filepath.Dir(store), "snapshots") + string(filepath.Separator)
	if filepath.Base(store) == "blobs" && strings.HasPrefix(dir, snapshots) {
		return store, filepath.Base(target)
	}
	return "", ""
}

func realPath(path string) (string, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}

// openRegular goes through os.Root so that a link swapped in after the path was
// resolved cannot lead out either.
func openRegular(base, name string) (*os.File, int64, error) {
	root, err := os.OpenRoot(base)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = root.Close() }()
	st, err := root.Stat(name)
	if err != nil {
		return nil, 0, err
	}
	if !st.Mode().IsRegular() { // opening a pipe would wait for ever
		return nil, 0, errors.New("it is not a regular file")
	}
	f, err := root.Open(name)
	return f, st.Size(), err
}
