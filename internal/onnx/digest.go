package onnx

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Digest returns a SHA-256 over the model as it now is and the contents of its
// external files. Dir and Path play no part. Weights are hashed where they lie,
// without a copy. Stored caches depend on the result staying the same.
func (m *Model) Digest() ([sha256.Size]byte, error) {
	d := digester{h: sha256.New()}
	g := m.GetGraph()
	d.message(without(m.ModelProto, "graph"))
	d.message(without(g, "node", "initializer"))
	d.count(int64(len(g.GetNode())))
	for _, n := range g.GetNode() {
		d.message(n)
	}
	d.count(int64(len(g.GetInitializer())))
	for _, t := range g.GetInitializer() {
		d.message(without(t, "raw_data"))
		d.bytes(t.GetRawData())
	}
	for _, location := range m.ExternalFiles() {
		if d.err == nil {
			d.err = d.file(m, location)
		}
	}
	if d.err != nil {
		return [sha256.Size]byte{}, d.err
	}
	return [sha256.Size]byte(d.h.Sum(nil)), nil
}

// digester puts a length before each part, so that no two models share a stream.
type digester struct {
	h   hash.Hash
	buf []byte
	err error
}

func (d *digester) count(n int64) { d.h.Write(binary.LittleEndian.AppendUint64(nil, uint64(n))) }

func (d *digester) bytes(b []byte) {
	d.count(int64(len(b)))
	d.h.Write(b)
}

func (d *digester) message(m proto.Message) {
	if d.err == nil {
		d.buf, d.err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(d.buf[:0], m)
		d.bytes(d.buf)
	}
}

func (d *digester) file(m *Model, location string) error {
	f, size, err := m.OpenExternal(location)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	d.count(size)
	if _, err := io.CopyN(d.h, io.NewSectionReader(f, 0, size), size); err != nil {
		return fmt.Errorf("reading external data file %q: %w", location, err)
	}
	return nil
}

// without returns a shallow copy of m that lacks the named fields.
func without(m proto.Message, names ...protoreflect.Name) proto.Message {
	c := shallowCopy(m).ProtoReflect()
	for _, name := range names {
		c.Clear(c.Descriptor().Fields().ByName(name))
	}
	return c.Interface()
}
