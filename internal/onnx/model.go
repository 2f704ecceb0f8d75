// Package onnx reads, checks, indexes and writes ONNX models, with no native code.
//
// To regenerate it, have protoc, protoc-gen-go v1.36.12 and Python's onnx
// package installed, and run go generate.
package onnx

//go:generate protoc -I puretrt/internal/onnx=. --go_out=. --go_opt=module=github.com/puretrt/puretrt/internal/onnx puretrt/internal/onnx/onnx.proto
//go:generate python3 gen_operators.py

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/tensor"
)

// The limits on a model. All are far above what exporters produce.
const (
	MaxFileSize = 1<<31 - 1 // protobuf's own limit; external data does not count
	MaxMessages = 1 << 23   // nodes, their inputs, attributes, tensors, dimensions and so on, in all
	MaxRank     = 64        // dimensions of one tensor
	MaxNesting  = 30        // graphs within graphs, below the main one
)

// ErrInvalid is wrapped by the errors for a model that breaks ONNX's rules or
// this package's limits.
var ErrInvalid = errors.New("invalid ONNX model")

// Model is an ONNX model and the place where its external data lies.
type Model struct {
	*ModelProto
	Dir  string // base folder of external data; empty if there is none
	Path string // the file that it was loaded from, if any
	// Files holds the external files by location, in place of Dir, for a model from an fs.FS. It is never written to.
	Files map[string][]byte
}

// With returns the model p, whose external data lies where m's does.
func (m *Model) With(p *ModelProto) *Model {
	return &Model{ModelProto: p, Dir: m.Dir, Path: m.Path, Files: m.Files}
}

// Load reads a model from a file. It does not call Check. A file that is not a
// model gets one of package files' errors, here and in Parse.
func Load(path string) (*Model, error) {
	// A wrong file can have many gigabytes, so look before reading.
	info, err := files.IdentifyFile(path)
	if err != nil {
		return nil, err
	}
	if err := requireONNX(info); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseFile(data, filepath.Dir(path), path)
}

// ParseFile is [Parse] for the content of the file at path, which its errors name.
func ParseFile(data []byte, dir, path string) (*Model, error) {
	m, err := Parse(data, dir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	m.Path = path
	return m, nil
}

func requireONNX(info files.Info) error {
	if info.Kind == files.ONNX && info.Size > MaxFileSize {
		return tooLarge(info.Size)
	}
	return info.Require(files.ONNX)
}

func tooLarge(size int64) error {
	return fmt.Errorf("%w: it has %d bytes and the format's limit is 2 GiB: save it with its weights as external data", ErrInvalid, size)
}

// Parse decodes a model whose external data, if any, lies in dir. It does not
// call Check. Large weights point into data, so neither may be written to
// afterwards: to change a weight, replace its RawData.
func Parse(data []byte, dir string) (*Model, error) {
	info, err := files.IdentifyBytes(data)
	if err == nil && dir != "" {
		dir, err = filepath.Abs(dir)
	}
	if err := cmp.Or(err, requireONNX(info)); err != nil {
		return nil, err
	}
	m := &Model{ModelProto: &ModelProto{}, Dir: dir}
	if err := decode(data, m.ModelProto); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if m.Graph == nil {
		return nil, fmt.Errorf("%w: it has no graph: export the model again", ErrInvalid)
	}
	return m, nil
}

// Marshal encodes the model. Equal models give equal bytes.
func (m *Model) Marshal() ([]byte, error) {
	if size := proto.Size(m.ModelProto); size > MaxFileSize {
		return nil, tooLarge(int64(size))
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(m.ModelProto)
}

// Clone returns a copy that can be rewritten freely. It shares the bytes of
// RawData and of string attributes, which must be replaced and not written to.
func (m *Model) Clone() *Model {
	c := m.With(&ModelProto{})
	cloneInto(c.ProtoReflect(), m.ProtoReflect())
	return c
}

// Inputs describes what a caller must feed: the graph's inputs that no
// initializer gives a value.
func (m *Model) Inputs() []tensor.Info {
	weights := m.GetGraph().initializerNames()
	var infos []tensor.Info
	for _, v := range m.GetGraph().GetInput() {
		if !weights[v.GetName()] {
			infos = append(infos, v.Info())
		}
	}
	return infos
}

// ConstantInputs names the graph's inputs that have an initializer. TensorRT takes them for constants.
func (m *Model) ConstantInputs() []string {
	weights := m.GetGraph().initializerNames()
	var names []string
	for _, v := range m.GetGraph().GetInput() {
		if weights[v.GetName()] {
			names = append(names, v.GetName())
		}
	}
	return names
}

// Outputs describes the graph's outputs.
func (m *Model) Outputs() []tensor.Info {
	return each(m.GetGraph().GetOutput(), (*ValueInfoProto).Info)
}

// Opset returns the version at which the model imports a domain, or 0 if it
// does not. "" and "ai.onnx" both name the standard operators.
func (m *Model) Opset(domain string) int64 { return opset(m.GetOpsetImport(), domain) }

// SetOpset imports a domain at the given version, replacing an earlier import.
func (m *Model) SetOpset(domain string, version int64) {
	found := false
	for _, o := range m.OpsetImport {
		if sameDomain(o.GetDomain(), domain) {
			o.Version, found = new(version), true
		}
	}
	if !found {
		m.OpsetImport = append(m.OpsetImport, &OperatorSetIdProto{Domain: &domain, Version: &version})
	}
}

func opset(imports []*OperatorSetIdProto, domain string) int64 {
	var version int64
	for _, o := range imports {
		if sameDomain(o.GetDomain(), domain) {
			version = max(version, o.GetVersion())
		}
	}
	return version
}

func standardDomain(domain string) bool { return domain == "" || domain == "ai.onnx" }

func sameDomain(a, b string) bool { return a == b || standardDomain(a) && standardDomain(b) }

// OpCounts counts the nodes of each operator, nested graphs included, keyed by
// [NodeProto.Op].
func (m *Model) OpCounts() map[string]int {
	counts := map[string]int{}
	for n := range m.GetGraph().AllNodes() {
		counts[n.Op()]++
	}
	return counts
}

// Metadata returns the model's metadata_props.
func (m *Model) Metadata() map[string]string {
	props := map[string]string{}
	for _, p := range m.GetMetadataProps() {
		props[p.GetKey()] = p.GetValue()
	}
	return props
}
