package install

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const manifestName = "manifest.json"

// A manifest records what a folder holds, so that a damaged one is installed again.
type manifest struct {
	Name    string           `json:"name"`
	Version string           `json:"version"`
	CUDA    int              `json:"cuda,omitempty"`
	Files   map[string]int64 `json:"files"` // sizes

	dir string // where it was read
}

// folder returns the name of the package's folder. A copy keeps that of its original.
func (m manifest) folder() string {
	switch {
	case m.dir != "":
		return filepath.Base(m.dir)
	case m.CUDA == 0 || m.Name == "cuda":
		return m.Name + "-" + m.Version
	}
	return fmt.Sprintf("%s-%s-cu%d", m.Name, m.Version, m.CUDA)
}

func (m manifest) has(prefix string) bool {
	for name := range m.Files {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

func (m manifest) intact() bool {
	for name, size := range m.Files {
		if info, err := os.Stat(filepath.Join(m.dir, name)); err != nil || info.Size() != size {
			return false
		}
	}
	return len(m.Files) > 0
}

// publish makes the folder of a package in root, whole or not at all. fill puts the files in staged, and may keep
// others in work. If anything fails, what was there stays.
func publish(root, name string, fill func(work, staged string) (manifest, error)) (Package, error) {
	work, err := newWorkDir(root, name)
	if err != nil {
		return Package{}, err
	}
	defer func() { _ = os.RemoveAll(work) }()
	staged, trash := filepath.Join(work, "staged"), filepath.Join(work, "old")
	if err := os.Mkdir(staged, 0o755); err != nil {
		return Package{}, err
	}
	m, err := fill(work, staged)
	if err != nil {
		return Package{}, err
	}
	p := Package{Name: name, Version: m.Version, Dir: filepath.Join(root, m.folder())}
	text, _ := json.MarshalIndent(m, "", "  ") // Strings and numbers always encode.
	if err := os.WriteFile(filepath.Join(staged, manifestName), text, 0o644); err != nil {
		return p, err
	}
	if err := os.Rename(p.Dir, trash); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	err = os.Rename(staged, p.Dir)
	if err != nil {
		_ = os.Rename(trash, p.Dir)
	}
	return p, err
}

func readManifest(dir string) (manifest, error) {
	m := manifest{dir: dir}
	text, err := os.ReadFile(filepath.Join(dir, manifestName))
	if err != nil {
		return m, err
	}
	if err := json.Unmarshal(text, &m); err != nil {
		return m, err
	}
	for name := range m.Files {
		if !plainName.MatchString(name) {
			return m, fmt.Errorf("%s lists %q, which is not in its folder", manifestName, name)
		}
	}
	return m, nil
}

// manifests returns those of the packages in root.
func manifests(root string) []manifest {
	entries, _ := os.ReadDir(root)
	var all []manifest
	for _, e := range entries {
		if m, err := readManifest(filepath.Join(root, e.Name())); err == nil {
			all = append(all, m)
		}
	}
	return all
}

// installed returns the newest intact package in root that meets r.
func installed(root string, r request) (Package, bool) {
	fit := slices.DeleteFunc(manifests(root), func(m manifest) bool {
		return m.Name != r.Name || !r.accepts(m.Version) || !slices.Contains(r.cudas, m.CUDA) || !m.intact()
	})
	if len(fit) == 0 {
		return Package{}, false
	}
	m := slices.MaxFunc(fit, func(a, b manifest) int {
		return cmp.Or(compareVersions(a.Version, b.Version), slices.Index(r.cudas, b.CUDA)-slices.Index(r.cudas, a.CUDA))
	})
	return Package{Name: m.Name, Version: m.Version, Dir: m.dir, Existed: true}, true
}

// newWorkDir makes a folder in root for one attempt at an item, and removes those of earlier attempts.
// Each has a folder of its own, because the pip of a killed one may still be writing.
func newWorkDir(root, name string) (string, error) {
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	prefix := ".partial-" + name + "+"
	entries, _ := os.ReadDir(root)
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			_ = os.RemoveAll(filepath.Join(root, e.Name()))
		}
	}
	return os.MkdirTemp(root, prefix)
}

// create makes a new file, and has write fill it.
func create(path string, write func(io.Writer) error) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := write(f); err != nil {
		return err
	}
	return f.Sync() // or a power cut could leave the folder in place with empty files
}
