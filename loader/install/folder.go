package install

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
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
}

func (m manifest) folder() string {
	if m.CUDA == 0 || m.Name == "cuda" {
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

func (m manifest) intact(dir string) bool {
	for name, size := range m.Files {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() != size {
			return false
		}
	}
	return len(m.Files) > 0
}

// publish moves staged to dir in one step, and what was there to trash.
func (m manifest) publish(staged, dir, trash string) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(staged, manifestName), text, 0o644); err != nil {
		return err
	}
	if err := os.Rename(dir, trash); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(staged, dir)
}

// installed returns the newest intact package in root that meets r.
func installed(root string, r request) (best Package, ok bool) {
	entries, _ := os.ReadDir(root)
	for _, e := range entries {
		dir := filepath.Join(root, e.Name())
		var m manifest
		text, err := os.ReadFile(filepath.Join(dir, manifestName))
		if err != nil || json.Unmarshal(text, &m) != nil {
			continue
		}
		if m.Name == r.Name && r.accepts(m.Version) && slices.Contains(r.cudas, m.CUDA) && m.intact(dir) &&
			(!ok || slices.Compare(numbers(m.Version), numbers(best.Version)) > 0) {
			best, ok = Package{Name: m.Name, Version: m.Version, Dir: dir, Existed: true}, true
		}
	}
	return best, ok
}

// unpack puts the wheels' libraries and licences in dir, side by side so that they find each other.
func (in *installer) unpack(ctx context.Context, wheels []string, dir string) (map[string]int64, error) {
	members := map[string]*zip.File{}
	for _, wheel := range wheels {
		z, err := zip.OpenReader(wheel)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Base(wheel), err)
		}
		defer func() { _ = z.Close() }()
		dist, _, _ := strings.Cut(filepath.Base(wheel), "-")
		for _, f := range z.File {
			// Only base names are used, so no member can land outside dir.
			name := path.Base(f.Name)
			if strings.HasPrefix(strings.ToUpper(name), "LICENSE") {
				name = dist + "-" + name
			} else if !strings.HasPrefix(name, "lib") || !strings.Contains(name, ".so") {
				continue
			}
			if members[name] == nil && f.Mode().IsRegular() {
				members[name] = f
			}
		}
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	sizes := map[string]int64{}
	var done, total int64
	for name, f := range members {
		sizes[name] = int64(f.UncompressedSize64)
		total += sizes[name]
	}
	for name, f := range members {
		err := extract(f, filepath.Join(dir, name), func(n int64) error {
			done += n
			in.report(Unpacking, done, total)
			return ctx.Err()
		})
		if err != nil {
			return nil, fmt.Errorf("unpack %s: %w", f.Name, err)
		}
	}
	return sizes, nil
}

// extract copies f to target, calling step after each piece.
func extract(f *zip.File, target string, step func(n int64) error) (err error) {
	r, err := f.Open()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	w, err := os.Create(target)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	for {
		// Not CopyN, which drops the checksum error that comes with the last bytes.
		n, err := io.Copy(w, io.LimitReader(r, 4<<20))
		if err != nil {
			return err
		}
		if n == 0 {
			return w.Sync() // or a power cut could leave the folder in place with empty files
		}
		if err := step(n); err != nil {
			return err
		}
	}
}
