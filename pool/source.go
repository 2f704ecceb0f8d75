package pool

import (
	"context"
	"io/fs"
	"os"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/trt"
)

// A source is a model's file, whose name it prints as.
type source interface {
	String() string
	graph() (*onnx.Model, error)
	profiles(o *session.Options) ([]trt.Profile, error)
	open(ctx context.Context, o *session.Options) (*session.Session, error)
	// watch returns a function that reports whether the file has been replaced or written since.
	watch() (changed func() bool)
}

// diskFile is a source by its path.
type diskFile string

func (f diskFile) String() string              { return string(f) }
func (f diskFile) graph() (*onnx.Model, error) { return onnx.Load(string(f)) }

func (f diskFile) profiles(o *session.Options) ([]trt.Profile, error) {
	return session.Profiles(string(f), o)
}

func (f diskFile) open(ctx context.Context, o *session.Options) (*session.Session, error) {
	return session.Open(ctx, string(f), o)
}

func (f diskFile) watch() func() bool {
	before, _ := os.Stat(string(f)) // The session reports a file that cannot be read.
	return func() bool {
		now, err := os.Stat(string(f))
		return err != nil || !os.SameFile(before, now) || written(before, now)
	}
}

// fsFile is a source in an fs.FS.
type fsFile struct {
	fsys fs.FS
	name string
}

func (f fsFile) String() string              { return f.name }
func (f fsFile) graph() (*onnx.Model, error) { return onnx.LoadFS(f.fsys, f.name) }

func (f fsFile) profiles(o *session.Options) ([]trt.Profile, error) {
	return session.ProfilesFS(f.fsys, f.name, o)
}

func (f fsFile) open(ctx context.Context, o *session.Options) (*session.Session, error) {
	return session.OpenFS(ctx, f.fsys, f.name, o)
}

func (f fsFile) watch() func() bool {
	var before fs.FileInfo
	if f.fsys != nil { // The session reports that it is nil.
		before, _ = fs.Stat(f.fsys, f.name)
	}
	return func() bool {
		now, err := fs.Stat(f.fsys, f.name)
		return err != nil || before == nil || written(before, now)
	}
}

func written(before, now fs.FileInfo) bool {
	return now.Size() != before.Size() || !now.ModTime().Equal(before.ModTime())
}
