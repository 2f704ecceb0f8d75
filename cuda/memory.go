package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	hostAlloc            = native.DeclareCUDA("cudaHostAlloc")
	freeHost             = native.DeclareCUDA("cudaFreeHost")
	hostGetDevicePointer = native.DeclareCUDA("cudaHostGetDevicePointer")
)

// Memory is a block of memory that a GPU can use: its own, or pinned host memory
// that is mapped to it. It is safe for concurrent use, but nothing orders
// concurrent accesses to its contents.
type Memory struct{ owned }

func newMemory(h *native.Handle, size int64, host native.Ptr) *Memory {
	h.Size, h.Host = size, host
	return native.Own(&Memory{}, h)
}

// atLeastOne gives even an empty block an address, which TensorRT wants for empty tensors.
func atLeastOne(size int64) uintptr { return uintptr(max(size, 1)) }

func checkSize(size int64) error {
	if size < 0 {
		return fmt.Errorf("cannot allocate %d bytes", size)
	}
	return nil
}

// Allocate returns device memory, whose contents are undefined.
func (d Device) Allocate(size int64) (*Memory, error) {
	if err := checkSize(size); err != nil {
		return nil, err
	}
	h, err := d.create("device memory", native.Malloc, atLeastOne(size), native.Free)
	if err != nil {
		return nil, fmt.Errorf("%d bytes on GPU %d: %w", size, d, err)
	}
	return newMemory(h, size, 0), nil
}

// AllocatePinned returns page-locked host memory, whose contents are undefined.
// Copies to and from it run asynchronously and at full speed. It is also mapped,
// so a kernel can use it in place.
func (d Device) AllocatePinned(size int64) (*Memory, error) {
	const portableAndMapped = 1 | 2
	if err := checkSize(size); err != nil {
		return nil, err
	}
	var host, mapped native.Ptr
	s, err := d.do(fmt.Sprintf("allocate %d bytes of pinned memory", size), func(c *native.Call) {
		host = hostAlloc.Make(c, atLeastOne(size), portableAndMapped)
		mapped = hostGetDevicePointer.Make(c, host, 0)
	})
	destroy := destructor(s, "pinned memory", freeHost, host)
	if err != nil {
		if host != 0 {
			err = errors.Join(err, destroy())
		}
		return nil, err
	}
	return newMemory(native.NewHandle("pinned memory", mapped, s, destroy), size, host), nil
}

// WrapMemory returns a Memory for size bytes that other code has allocated on the
// device. Close does not free them, and they must outlive every use.
func (d Device) WrapMemory(pointer uintptr, size int64) (*Memory, error) {
	if pointer == 0 || size < 0 {
		return nil, fmt.Errorf("cannot wrap %d bytes at address %#x", size, pointer)
	}
	s, err := native.DeviceScope(int(d))
	if err != nil {
		return nil, err
	}
	return newMemory(native.NewHandle("device memory", pointer, s, nil), size, 0), nil
}

// Slice returns the part of m that has size bytes and starts at offset. It keeps
// the whole block alive until it is closed too.
func (m *Memory) Slice(offset, size int64) (*Memory, error) {
	h := native.HandleOf(m)
	if err := h.Enter(); err != nil {
		return nil, err
	}
	defer h.Leave()
	if err := m.checkRange(offset, size); err != nil {
		return nil, err
	}
	host := h.Host
	if host != 0 {
		host += uintptr(offset)
	}
	return newMemory(native.NewHandle("memory slice", h.Ptr+uintptr(offset), h.Scope, nil, h), size, host), nil
}

// Len returns the size in bytes.
func (m *Memory) Len() int64 { return native.HandleOf(m).Size }

// Device returns the GPU that the memory is for.
func (m *Memory) Device() Device { return deviceOf(native.HandleOf(m)) }

// Pointer returns the address that the GPU uses, for other CUDA code. It is valid until Close.
func (m *Memory) Pointer() uintptr { return native.HandleOf(m).Ptr }

// Host returns the bytes of pinned memory, which are valid until Close. It
// returns nil for device memory, and after Close.
func (m *Memory) Host() []byte {
	h := native.HandleOf(m)
	if h.Enter() != nil {
		return nil
	}
	defer h.Leave()
	return native.Bytes(h.Host, int(h.Size))
}

func (m *Memory) checkRange(offset, size int64) error {
	if offset < 0 || size < 0 || size > m.Len()-offset {
		return fmt.Errorf("%d bytes at offset %d do not fit in a block of %d", size, offset, m.Len())
	}
	return nil
}

func (m *Memory) checkRows(pitch, width, rows int64) error {
	if width < 0 || rows < 0 || pitch < width || width > 0 && rows > 0 && (width > m.Len() || rows-1 > (m.Len()-width)/pitch) {
		return fmt.Errorf("%d rows of %d bytes with a pitch of %d do not fit in a block of %d", rows, width, pitch, m.Len())
	}
	return nil
}

// WriteAt copies p into the memory and waits for that copy, but for no other stream.
func (m *Memory) WriteAt(p []byte, offset int64) (int, error) {
	return m.transfer("copy to the GPU", p, offset, true)
}

// ReadAt copies from the memory into p and waits for that copy, but for no other stream.
func (m *Memory) ReadAt(p []byte, offset int64) (int, error) {
	var short error
	if left := m.Len() - offset; offset >= 0 && left < int64(len(p)) {
		p, offset, short = p[:max(left, 0)], min(offset, m.Len()), io.EOF
	}
	n, err := m.transfer("copy from the GPU", p, offset, false)
	return n, cmp.Or(err, short)
}

// transfer makes a copy on a stream of its own. The default stream would wait
// for unrelated work, and could spoil another goroutine's graph capture.
func (m *Memory) transfer(op string, p []byte, offset int64, upload bool) (int, error) {
	h := native.HandleOf(m)
	return native.Get(h, op, func(c *native.Call) (int, error) {
		if err := m.checkRange(offset, int64(len(p))); err != nil || len(p) == 0 {
			return 0, err
		}
		stream, err := m.Device().NewStream()
		if err != nil {
			return 0, err
		}
		native.Transfer(c, stream.Handle(), p, h.Ptr+uintptr(offset), upload)
		if err := errors.Join(c.Err(), stream.Close()); err != nil {
			return 0, err
		}
		return len(p), nil
	})
}

// Close frees the memory, once no queued work, graph or binding uses it.
func (m *Memory) Close() error { return native.HandleOf(m).Close() }
