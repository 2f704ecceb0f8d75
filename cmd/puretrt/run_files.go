package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/outputs"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
)

// maxStem leaves room, within the usual 255 bytes, for an extension and a suffix.
const maxStem = 180

var (
	unsafeInName = regexp.MustCompile(`[^\pL\p{Nd}_.-]`)
	deviceName   = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com\d|lpt\d)($|\.)`)
)

func percentEncode(s string) string { return "%" + strings.ReplaceAll(fmt.Sprintf("% X", s), " ", "%") }

// fileStem turns a tensor's name into a file name that is safe everywhere, and differs for different names.
func fileStem(name string) string {
	stem := unsafeInName.ReplaceAllStringFunc(name, percentEncode)
	if name != "" && (name[0] == '.' || name[0] == '-' || deviceName.MatchString(name)) {
		stem = percentEncode(name[:1]) + stem[1:]
	}
	if stem == "" || len(stem) > maxStem {
		sum := sha256.Sum256([]byte(name))
		stem = fmt.Sprintf("%s~%x", strings.ToValidUTF8(stem[:min(len(stem), maxStem-17)], ""), sum[:8])
	}
	return stem
}

// outputExt returns the extension of an output's file: .npy, or .bin for a type that NumPy lacks.
func outputExt(dt tensor.DataType) string {
	if npy.Write(io.Discard, tensor.Zeros(dt, 0)) != nil {
		return ".bin"
	}
	return ".npy"
}

// saveOutputs writes a file for each output, unless dir is empty, and returns the paths by name.
func saveOutputs(ctx context.Context, guard *outputs.Guard, dir string, infos []tensor.Info, tensors tensor.Map) (map[string]string, error) {
	paths := map[string]string{}
	var written []os.FileInfo
	// Where the file system ignores case, two names can still mean one file.
	taken := func(path string) bool {
		stat, err := os.Lstat(path)
		return err == nil && slices.ContainsFunc(written, func(w os.FileInfo) bool { return os.SameFile(w, stat) })
	}
	return paths, uninterrupted(ctx, func() error {
		for _, out := range infos {
			name, t := out.Name, tensors[out.Name]
			if dir == "" || paths[name] != "" {
				continue
			}
			ext, contents := outputExt(t.DataType()), io.WriterTo(writerFunc(func(w io.Writer) error { return npy.Write(w, t) }))
			if ext == ".bin" {
				contents = bytes.NewReader(t.Bytes())
			}
			path := filepath.Join(dir, fileStem(name)+ext)
			for n := 2; taken(path); n++ {
				path = filepath.Join(dir, fmt.Sprintf("%s~%d%s", fileStem(name), n, ext))
			}
			if err := guard.Check("--output-dir", path); err != nil {
				return err
			}
			if err := files.Write(path, contents); err != nil {
				return fmt.Errorf("output %q: %w", name, err)
			}
			stat, err := os.Lstat(path)
			if err != nil {
				return err
			}
			paths[name], written = path, append(written, stat)
		}
		return nil
	})
}

// writerFunc is an io.WriterTo whose count of bytes nobody reads.
type writerFunc func(io.Writer) error

func (f writerFunc) WriteTo(w io.Writer) (int64, error) { return 0, f(w) }
