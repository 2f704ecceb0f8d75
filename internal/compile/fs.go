package compile

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/trt/builder"
)

// This file deals with sources in an fs.FS, whose files native code cannot open.

// FSSource is [FileSource] for a file of fsys, which also holds the files that it refers to.
func FSSource(fsys fs.FS, name string) (*Source, error) {
	data, err := files.ReadFS(fsys, name)
	if err != nil {
		return nil, err
	}
	s := &Source{Path: name, FS: fsys, data: data}
	s.info, err = files.IdentifyBytes(data)
	if err != nil {
		return nil, s.WithPath(err)
	}
	return s, nil
}

// CheckNotInFS fails if the file output is the model or its weights, which an FS such as os.DirFS shares with the disk.
func (s *Source) CheckNotInFS(output string) error {
	old, err := os.Stat(output)
	if err != nil || s.FS == nil {
		return nil
	}
	for _, location := range append(s.Model.ExternalFiles(), path.Base(s.Path)) {
		if info, err := fs.Stat(s.FS, path.Join(path.Dir(s.Path), location)); err == nil && os.SameFile(old, info) {
			return fmt.Errorf("%s would overwrite %s, which the session reads: choose another place", output, location)
		}
	}
	return nil
}

// readEngineFS reads the plan that a context model keeps beside it. cipher is nil unless the plan is encrypted.
func (s *Source) readEngineFS(e epcontext.Engine, cipher *Cipher) ([]byte, error) {
	data, err := onnx.ReadBeneathFS(s.FS, path.Dir(s.Path), e.Path, "its file")
	if err != nil {
		return nil, fmt.Errorf("engine %q: %w", e.Name, err)
	}
	if cipher == nil {
		return data, nil
	}
	// A cipher opens the file by itself. The copy that it gets is still encrypted.
	dir, err := os.MkdirTemp("", "puretrt-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // The plan has been read by then.
	file := filepath.Join(dir, path.Base(e.Path))
	if err := os.WriteFile(file, data, 0o600); err != nil {
		return nil, err
	}
	return cipher.Decrypt(file)
}

// originalFS returns the model that a stripped engine was built from, which lies beside the source.
func (s *Source) originalFS(e *epcontext.Engine) (*Source, error) {
	data, err := onnx.ReadBeneathFS(s.FS, path.Dir(s.Path), e.ModelFile, "the file")
	if err != nil {
		return nil, fmt.Errorf("engine %q needs the weights of the original model: %w", e.Name, err)
	}
	return &Source{Path: path.Join(path.Dir(s.Path), e.ModelFile), FS: s.FS, data: data}, nil
}

// inliningBuilder is a builder that also takes models whose external files are in memory.
type inliningBuilder struct {
	build.Builder
	limit int // the size of the largest model that the parser takes
}

// prepare puts the weights inside the model or, if it is then too large, in a temporary folder, which remove removes.
func (b inliningBuilder) prepare(m *onnx.Model, o *builder.ParseOptions) (_ *onnx.Model, _ *builder.ParseOptions, remove func(), _ error) {
	inlined, err := m.Inlined()
	if err != nil || inlined == m || proto.Size(inlined.ModelProto) <= b.limit {
		return inlined, o, func() {}, err
	}
	options := *o
	options.Dir, err = os.MkdirTemp("", "puretrt-")
	if err != nil {
		return nil, nil, nil, err
	}
	remove = func() { _ = os.RemoveAll(options.Dir) }
	m = m.Clone()
	if err := (&onnx.WeightsFile{Model: m}).Save(filepath.Join(options.Dir, "weights")); err != nil {
		remove()
		return nil, nil, nil, fmt.Errorf("the parser takes weights of over 2 GiB only from a file: %w", err)
	}
	m.Dir, m.Files = options.Dir, nil
	return m, &options, remove, nil
}

func (b inliningBuilder) Supports(ctx context.Context, m *onnx.Model, o *builder.ParseOptions) (builder.Support, error) {
	m, o, remove, err := b.prepare(m, o)
	if err != nil {
		return builder.Support{}, err
	}
	defer remove()
	return b.Builder.Supports(ctx, m, o)
}

func (b inliningBuilder) Parse(ctx context.Context, m *onnx.Model, o *builder.ParseOptions) (build.Network, error) {
	m, o, remove, err := b.prepare(m, o)
	if err != nil {
		return nil, err
	}
	network, err := b.Builder.Parse(ctx, m, o)
	if err != nil {
		remove()
		return nil, err
	}
	return removingNetwork{network, remove}, nil
}

// removingNetwork is a network whose weights, which the parser may have mapped, are removed once it is closed.
type removingNetwork struct {
	build.Network
	remove func()
}

func (n removingNetwork) Close() error {
	defer n.remove()
	return n.Network.Close()
}
