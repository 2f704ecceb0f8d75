package compile

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
)

// Kind is a kind of source.
type Kind string

// The kinds.
const (
	KindONNX    Kind = "onnx"
	KindContext Kind = "context" // an ONNX model with EPContext nodes
	KindPlan    Kind = "plan"
)

type digest = [sha256.Size]byte

// Source is the file that a session is made from.
type Source struct {
	Path string // empty for bytes
	FS   fs.FS  // what Path is a name in, or nil for the disk
	// HashLater keeps Read from starting to hash the model.
	HashLater bool

	// These are set by Read.
	Kind  Kind
	Model *onnx.Model // nil for a plan
	// Engines are those that come built: a context model's, or the plan itself.
	Engines []epcontext.Engine

	data []byte
	info files.Info
	// digest waits for the digest of the graph and all weights, which is computed in the background.
	digest     func() (digest, error)
	fileDigest func() digest
	// inMemory says that the weights no longer come from external files, and external is what the user gave for those.
	inMemory bool
	external []byte
}

// FileSource tells what the file at path is, and leaves it unread: a wrong file can have many gigabytes.
func FileSource(path string) (*Source, error) {
	info, err := files.IdentifyFile(path)
	if err != nil {
		return nil, err
	}
	if info.Kind == files.ONNX && info.Size > onnx.MaxFileSize {
		_, err := onnx.Load(path) // for its advice
		return nil, err
	}
	return &Source{Path: path, info: info}, nil
}

// BytesSource is [FileSource] for a file's content, which is not needed once the plans are loaded. path may be empty.
func BytesSource(data []byte, path string) (*Source, error) {
	info, err := files.IdentifyBytes(data)
	if info.Kind == files.ONNX {
		data = bytes.Clone(data) // A later build reads the weights.
	}
	return &Source{Path: path, data: data, info: info}, err
}

// Size returns the size of the model or plan, in bytes.
func (s *Source) Size() int64 { return s.info.Size }

// IsPlan reports whether the source is a bare plan. It needs no Read.
func (s *Source) IsPlan() bool { return s.info.Kind == files.Plan }

// Read reads and checks the source. base is the file or folder that the paths in a model given as
// bytes start from, and external, if not nil, the content of the model's one file of external weights.
func (s *Source) Read(base string, external []byte) error {
	if s.data == nil {
		f, err := files.Open(s.Path)
		if err != nil {
			return err
		}
		defer f.Close() //nolint:errcheck // It was only read.
		s.data, err = files.Read(f, s.info.Offset+s.info.Size)
		if err != nil {
			return err
		}
	}
	if !s.IsPlan() {
		return s.parse(base, external)
	}
	s.Kind, s.Engines = KindPlan, []epcontext.Engine{planEngine(s.Path, s.data[s.info.Offset:])}
	return nil
}

// planEngine describes a bare plan. By ONNX Runtime's convention, NAME.stripped.engine takes its weights from NAME.onnx.
func planEngine(path string, plan []byte) epcontext.Engine {
	name := filepath.Base(path)
	name, _, _ = strings.Cut(strings.TrimSuffix(name, filepath.Ext(name)), ".stripped")
	return epcontext.Engine{Plan: plan, Stripped: strings.HasSuffix(path, ".stripped.engine"), ModelFile: name + ".onnx"}
}

// parse decodes, checks and repairs an ONNX model, and starts hashing it.
func (s *Source) parse(base string, external []byte) (err error) {
	data := s.data
	s.fileDigest = sync.OnceValue(func() digest { return cache.Sum(data) })
	if !s.HashLater {
		go s.fileDigest()
	}

	var dir string
	if s.Path == "" {
		dir = epcontext.Base(&onnx.Model{}, base)
	} else if s.FS == nil {
		dir = filepath.Dir(s.Path)
	}
	s.Model, err = onnx.Parse(data, dir)
	if err != nil {
		return err
	}
	s.Model.Path = s.Path
	if err := s.Model.CheckStructure(); err != nil {
		return err
	}
	if err := s.Model.DropNonTensorOutputs(); err != nil {
		return err
	}
	lower.Repair(s.Model)
	s.Engines, err = epcontext.Engines(s.Model)
	if err != nil {
		return err
	}
	s.Kind = KindContext
	if s.Engines == nil {
		s.Kind = KindONNX
	}
	if external != nil && s.Kind == KindONNX {
		s.inMemory, s.external = true, external
		if s.HashLater {
			s.external = bytes.Clone(external) // The caller may have reused it by then.
		}
		if err := useExternalData(s.Model, external); err != nil {
			return fmt.Errorf("trt_external_data_bytestream: %w", err)
		}
	}
	if s.FS != nil {
		s.inMemory = true
		if err := s.Model.ReadExternalFS(s.FS); err != nil {
			return err
		}
	}
	s.digest = sync.OnceValues(s.computeDigest)
	return s.Model.CheckExternal()
}

// StartHashing hashes an ONNX model's external weights, which can be gigabytes, while the caller loads the library.
func (s *Source) StartHashing() {
	if s.Kind == KindONNX {
		go s.digest() //nolint:errcheck // Whoever needs the digest gets the error.
	}
}

// WithPath puts the file's name before an error.
func (s *Source) WithPath(err error) error {
	if err == nil || s.Path == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.Path, err)
}

// name is what cache listings and dumped files call the model.
func (s *Source) name() string {
	if s.Path == "" {
		return "model"
	}
	return filepath.Base(s.Path)
}

// Metadata returns an ONNX model's metadata_props, or the fields that Ultralytics puts before a plan.
func (s *Source) Metadata() map[string]string {
	if s.Model != nil {
		metadata := s.Model.Metadata()
		delete(metadata, checksKey)
		return metadata
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(s.info.Metadata, &fields) != nil {
		return nil
	}
	metadata := make(map[string]string, len(fields))
	for key, raw := range fields {
		var value string
		if json.Unmarshal(raw, &value) != nil {
			value = string(raw)
		}
		metadata[key] = value
	}
	return metadata
}
