package trt

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/puretrt/puretrt/internal/native"
)

// streamForm is one of TensorRT's two ways to read a plan piece by piece.
type streamForm struct {
	class string
	load  native.Fn1[native.Ptr, native.Ptr]
	// seeks marks the newer one, which also reads straight into GPU memory.
	seeks bool
}

var (
	forwardStream = streamForm{"IStreamReader", native.Method1[native.Ptr, native.Ptr]("VRuntime", "deserializeCudaEngine"), false}
	seekingStream = streamForm{"IStreamReaderV2", native.Method1[native.Ptr, native.Ptr]("VRuntime", "deserializeCudaEngineV2"), true}
)

// streamFormFor returns how the library can stream the source, or nil.
func streamFormFor(l *native.Library, s source) *streamForm {
	switch {
	case s.data != nil:
		return nil
	case s.random != nil && seekingStream.load.In(l):
		return &seekingStream
	case forwardStream.load.In(l):
		return &forwardStream
	}
	return nil
}

// deserialize returns an engine or else, if the fault lies with the source, the cause.
func (f *streamForm) deserialize(c *native.Call, runtime *native.Handle, s source) (native.Ptr, error) {
	p := &planStream{scope: runtime.Scope, reader: s.stream}
	if s.random != nil {
		section := io.NewSectionReader(s.random, 0, s.Size)
		p.reader, p.seeker = section, section
	}
	reader, err := c.Lib().NewObject(f.class, native.Methods{
		"read": func(a native.Args) uintptr {
			return uintptr(p.read(func() (int, error) {
				if f.seeks {
					return p.readAnywhere(a.Word(0), int(a.Word(1)), a.Word(2))
				}
				return fill(p.reader, native.Bytes(a.Word(0), int(a.Word(1))))
			}))
		},
		"seek": func(a native.Args) uintptr { return native.Bool(p.seek(int64(a.Word(0)), int32(a.Word(1)))) },
	})
	if err != nil {
		return 0, err
	}
	defer c.Lib().Free(reader)
	ptr := f.load.Call(c, runtime.Ptr, reader.Ptr())
	if !native.Valid(ptr) {
		return 0, p.err
	}
	if p.err == nil && s.stream != nil {
		p.read(func() (int, error) { return 0, drain(s.stream) })
	}
	// An engine is not to be trusted if any read failed, whatever TensorRT made of it.
	if p.err != nil {
		return 0, errors.Join(p.err, runtime.Scope.Destroy(ptr))
	}
	return ptr, nil
}

// planStream answers TensorRT's reads, which may come from its own threads.
type planStream struct {
	scope *native.Scope

	mu      sync.Mutex
	reader  io.Reader
	seeker  *io.SectionReader
	staging []byte
	err     error
}

// read returns what TensorRT wants to hear of one read: the count, which is short only at the end, or -1 from the first failure on.
func (p *planStream) read(read func() (int, error)) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer func() {
		if r := recover(); r != nil {
			p.err = fmt.Errorf("panic in the plan's reader: %v", r)
		}
		if p.err != nil {
			n = -1
		}
	}()
	if p.err == nil {
		n, p.err = read()
	}
	return n
}

// readAnywhere reads into host or GPU memory, in the order of a stream.
func (p *planStream) readAnywhere(to native.Ptr, size int, stream native.Ptr) (int, error) {
	const stagingSize = 4 << 20
	if size <= 0 {
		return 0, nil
	}
	c := p.scope.Begin("copy a plan to the GPU")
	defer c.End()
	var target native.PointerAttributes
	target.Read(c, to)
	if target.Pinned() {
		// The stream may still be copying from it.
		native.StreamSynchronize.Call(c, stream)
	}
	if c.Failed() {
		return 0, c.Err()
	}
	if target.OnHost() {
		return fill(p.reader, native.Bytes(to, size))
	}

	if len(p.staging) < min(size, stagingSize) {
		p.staging = make([]byte, min(size, stagingSize))
	}
	done := 0
	for done < size && !c.Failed() {
		n, err := fill(p.reader, p.staging[:min(size-done, len(p.staging))])
		if n == 0 || err != nil {
			return done, err
		}
		native.Transfer(c, stream, p.staging[:n], to+native.Ptr(done), true)
		done += n
	}
	return done, c.Err()
}

func (p *planStream) seek(offset int64, from int32) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	whence, ok := map[string]int{"SET": io.SeekStart, "CUR": io.SeekCurrent, "END": io.SeekEnd}[p.scope.Lib.EnumName("SeekPosition", from)]
	if !ok {
		return false
	}
	_, err := p.seeker.Seek(offset, whence)
	return err == nil
}
