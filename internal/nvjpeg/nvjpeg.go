// Package nvjpeg decodes JPEGs on the GPU, with NVIDIA's nvJPEG.
package nvjpeg

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
)

// The values of nvjpegBackend_t and nvjpegOutputFormat_t.
const (
	backendDefault  = 0
	backendHardware = 3
	outputPlanarRGB = 3
)

// library is the functions of one copy of nvJPEG.
type library struct {
	create, destroy, createState, destroyState, decode, initializeBatch, decodeBatch native.Ptr
}

// load returns the first copy that works here: one that is newer than the driver does not.
var load = sync.OnceValues(func() (*library, error) {
	search := loader.Find(loader.NVJPEG)
	if len(search.Found) == 0 {
		return nil, search.Err("nvJPEG (" + sharedlib.Prefix + "nvjpeg)")
	}
	var failures error
	for _, file := range search.Found {
		l, err := open(file)
		if err == nil {
			return l, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", file.Path, err))
	}
	return nil, failures
})

func open(file loader.File) (*library, error) {
	lib, err := file.Open()
	if err != nil {
		return nil, err
	}
	if cudart, err := cuda.Installed(); err != nil {
		return nil, err
	} else if file.Line > cudart.Driver {
		return nil, fmt.Errorf("it is for CUDA %s, and the driver for %s", file.Line, cudart.Driver)
	}
	l := &library{}
	for name, to := range map[string]*native.Ptr{
		"nvjpegCreateEx": &l.create, "nvjpegDestroy": &l.destroy,
		"nvjpegJpegStateCreate": &l.createState, "nvjpegJpegStateDestroy": &l.destroyState, "nvjpegDecode": &l.decode,
		"nvjpegDecodeBatchedInitialize": &l.initializeBatch, "nvjpegDecodeBatched": &l.decodeBatch,
	} {
		*to, err = lib.Symbol(name)
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

// Available returns why nvJPEG cannot be used, or nil.
func Available() error {
	_, err := load()
	return err
}

// Image is a JPEG, and the device memory for its planes of red, green and blue.
type Image struct {
	Data          []byte
	Address       uintptr // of three planes, one after the other
	Pitch, Height int
	// Simple says that it is baseline, in one scan, with a subsampling that the hardware decoders take.
	Simple bool
	// Err is set by [Decoder.Decode].
	Err error
}

// planes is nvjpegImage_t.
type planes struct{ channel, pitch [4]uintptr }

func (m *Image) planes() (p planes) {
	for c := range 3 {
		p.channel[c], p.pitch[c] = m.Address+uintptr(c*m.Pitch*m.Height), uintptr(m.Pitch)
	}
	return p
}

// backend is a handle of nvJPEG with one decoding state.
type backend struct{ handle, state native.Ptr }

// Decoder decodes on one stream, for one goroutine at a time.
type Decoder struct {
	lib    *library
	stream *cuda.Stream
	// Hardware says that batches go to the GPU's JPEG engines.
	Hardware        bool
	batched, single backend
	batchSize       int // that batched is initialized for

	data, lengths []uintptr
	targets       []planes
}

// NewDecoder returns a decoder, which must be closed before the stream.
func NewDecoder(stream *cuda.Stream) (*Decoder, error) {
	lib, err := load()
	if err != nil {
		return nil, err
	}
	d := &Decoder{lib: lib, stream: stream}
	d.Hardware = d.create(&d.batched, backendHardware) == nil
	if !d.Hardware {
		if err := errors.Join(d.destroy(&d.batched), d.create(&d.batched, backendDefault)); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

func (d *Decoder) do(op string, fn func(c *native.Call)) error {
	return native.HandleOf(d.stream).Do(op, func(c *native.Call) error {
		fn(c)
		return nil
	})
}

func call(c *native.Call, fn native.Ptr, args ...uintptr) {
	if code := status(c.Func(fn, args...)); code != 0 {
		c.Abort(code)
	}
}

func (d *Decoder) create(b *backend, kind uintptr) error {
	return d.do("start nvJPEG", func(c *native.Call) {
		if b.handle == 0 {
			// NVJPEG_FLAGS_BITSTREAM_STRICT would add a tenth to the time, and misses damage that the caller has to look for anyway.
			call(c, d.lib.create, kind, 0, 0, 0, c.Result())
			b.handle = written(c)
		}
		call(c, d.lib.createState, b.handle, c.Result())
		b.state = written(c)
	})
}

func written(c *native.Call) native.Ptr {
	if c.Failed() {
		return 0
	}
	return c.Written()
}

func (d *Decoder) destroy(b *backend) error {
	return d.do("stop nvJPEG", func(c *native.Call) {
		if b.state != 0 {
			call(c, d.lib.destroyState, b.state)
		}
		if b.handle != 0 {
			call(c, d.lib.destroy, b.handle)
		}
		*b = backend{}
	})
}

// Decode queues the decoding of the images, and sets Err in each that nvJPEG does not take. The caller must wait
// for the stream before the next call, and keep the images until then. An error that is returned is the stream's.
func (d *Decoder) Decode(images []Image) error {
	d.data, d.lengths, d.targets = d.data[:0], d.lengths[:0], d.targets[:0]
	for i := range images {
		if m := &images[i]; m.Simple {
			d.data, d.lengths = append(d.data, uintptr(native.Data(m.Data))), append(d.lengths, uintptr(len(m.Data)))
			d.targets = append(d.targets, m.planes())
		}
	}
	// One image can fail a whole batch, and then each is tried by itself.
	batched := len(d.data) > 0 && d.decodeBatch() == nil
	for i := range images {
		if m := &images[i]; !m.Simple || !batched {
			// The state's pinned buffers may still be in use by the image before.
			if err := d.stream.Synchronize(); err != nil {
				return err
			}
			m.Err = d.decodeOne(m)
		}
	}
	return nil
}

func (d *Decoder) decodeBatch() error {
	const cpuThreads = 1
	b, n := d.batched, len(d.data)
	err := d.do("decode a batch of JPEGs", func(c *native.Call) {
		if d.batchSize != n {
			call(c, d.lib.initializeBatch, b.handle, b.state, uintptr(n), cpuThreads, outputPlanarRGB)
		}
		call(c, d.lib.decodeBatch, b.handle, b.state, uintptr(native.Data(d.data)), uintptr(native.Data(d.lengths)), uintptr(native.Data(d.targets)), d.stream.Handle())
	})
	d.batchSize = n
	if err != nil {
		d.batchSize = 0
	}
	return err
}

func (d *Decoder) decodeOne(m *Image) error {
	if d.single.state == 0 {
		if err := d.create(&d.single, backendDefault); err != nil {
			return err
		}
	}
	d.targets = append(d.targets[:0], m.planes())
	return d.do("decode a JPEG", func(c *native.Call) {
		call(c, d.lib.decode, d.single.handle, d.single.state, uintptr(native.Data(m.Data)), uintptr(len(m.Data)),
			outputPlanarRGB, uintptr(unsafe.Pointer(&d.targets[0])), d.stream.Handle())
	})
}

// Close frees the decoder, whose stream must be idle.
func (d *Decoder) Close() error { return errors.Join(d.destroy(&d.batched), d.destroy(&d.single)) }

// status is nvjpegStatus_t.
type status int32

func (s status) Error() string {
	names := []string{"SUCCESS", "NOT_INITIALIZED", "INVALID_PARAMETER", "BAD_JPEG", "JPEG_NOT_SUPPORTED", "ALLOCATOR_FAILURE",
		"EXECUTION_FAILED", "ARCH_MISMATCH", "INTERNAL_ERROR", "IMPLEMENTATION_NOT_SUPPORTED", "INCOMPLETE_BITSTREAM"}
	if s < 0 || int(s) >= len(names) {
		return fmt.Sprintf("nvJPEG: status %d", int32(s))
	}
	return "nvJPEG: NVJPEG_STATUS_" + names[s]
}
