package vision

import (
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/puretrt/puretrt/capi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/nvjpeg"
)

// blockSize is the kernels' BLOCK.
const blockSize = 256

// gpu has the streams, the kernels and the memory for one batch at a time. The streams are idle between batches.
type gpu struct {
	queue
	checking queue
	event    *cuda.Event
	module   *cuda.Module

	resampleLines, writeInput, scoreCandidates, selectBest, readSections *cuda.Kernel

	decoded buffer
	// selecting has the selections and their results. It is filled while staging may still be on its way.
	selecting buffer

	decoder   *nvjpeg.Decoder
	noDecoder bool
	images    []nvjpeg.Image
	uploads   []upload
	scans     []scanOnGPU
	shape     [4]int64
	tensors   modelTensors
}

func newGPU(device cuda.Device) (_ *gpu, err error) {
	g := &gpu{selecting: buffer{allocate: device.AllocatePinned}, decoded: buffer{allocate: device.Allocate}}
	defer func() {
		if err != nil {
			err = errors.Join(err, g.close())
		}
	}()
	if err := errors.Join(g.open(device), g.checking.open(device)); err != nil {
		return nil, err
	}
	g.event, err = device.NewEvent(nil)
	if err != nil {
		return nil, err
	}
	g.module, err = device.LoadPTX(capi.VisionPTX())
	if err != nil {
		return nil, err
	}
	for name, kernel := range map[string]**cuda.Kernel{
		"resample_lines": &g.resampleLines, "write_input": &g.writeInput, "score_candidates": &g.scoreCandidates, "select_best": &g.selectBest,
		"read_sections": &g.readSections,
	} {
		*kernel, err = g.module.Kernel(name)
		if err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *gpu) close() (err error) {
	if g.decoder != nil {
		err = g.decoder.Close()
	}
	return errors.Join(err, g.tensors.close(), g.queue.close(), g.checking.close(), g.event.Close(), g.module.Close(), g.selecting.Close(), g.decoded.Close())
}

// queue is a stream with its memory. What the host has for the GPU goes from staging to the same offset of scratch.
type queue struct {
	stream           *cuda.Stream
	staging, scratch buffer
}

func (q *queue) open(device cuda.Device) (err error) {
	q.staging.allocate, q.scratch.allocate = device.AllocatePinned, device.Allocate
	q.stream, err = device.NewStream()
	return err
}

func (q *queue) close() error {
	return errors.Join(q.stream.Close(), q.staging.Close(), q.scratch.Close())
}

// launch runs a kernel with a thread for each of n elements, for each of the jobs at the start of scratch.
func (q *queue) launch(k *cuda.Kernel, n, jobs int) error {
	grid := cuda.Dim3{X: (n + blockSize - 1) / blockSize, Y: jobs}
	return q.stream.LaunchKernel(k, cuda.LaunchConfig{Grid: grid, Block: cuda.Dim3{X: blockSize}}, q.scratch.Memory)
}

// copy queues a copy between two addresses, which the caller keeps valid until it has waited.
func (q *queue) copy(to, from uintptr, size int) error {
	return native.HandleOf(q.stream).Do("copy", func(c *native.Call) error {
		native.MemcpyAsync.Call(c, to, from, uintptr(size), native.CopyDefault, q.stream.Handle())
		return nil
	})
}

// send uploads a part of staging.
func (q *queue) send(from, to int) error {
	native.StoreFence()
	return q.copy(q.scratch.Pointer()+uintptr(from), q.staging.Pointer()+uintptr(from), to-from)
}

// buffer is memory that grows, and then loses its contents.
type buffer struct {
	*cuda.Memory
	allocate func(size int64) (*cuda.Memory, error)
}

func (b *buffer) reserve(size int) (err error) {
	if b.Memory != nil && b.Len() >= int64(size) {
		return nil
	}
	if err := b.Close(); err != nil {
		return err
	}
	// Freeing waits for the whole GPU, so there is room to spare.
	b.Memory, err = b.allocate(int64(size + size/2))
	return err
}

func (b *buffer) address(offset int) uint64 { return uint64(b.Pointer()) + uint64(offset) }

// hostView returns n values at an offset of a pinned buffer.
func hostView[T any](b *buffer, offset, n int) []T {
	return unsafe.Slice((*T)(native.Data(b.Host()[offset:])), n)
}

func asBytes[T any](values []T) []byte {
	return unsafe.Slice((*byte)(native.Data(values)), len(values)*int(unsafe.Sizeof(values[0])))
}

// offsets hands out aligned parts of a buffer. Its value is the size so far.
type offsets int

func (o *offsets) take(size int) int {
	const alignment = 256
	start := int(*o)
	*o += offsets((size + alignment - 1) &^ (alignment - 1))
	return start
}

// gpuCache keeps the gpus that no call is using.
type gpuCache struct {
	mu   sync.Mutex
	idle []*gpu
}

func (c *gpuCache) get(device cuda.Device) (*gpu, error) {
	c.mu.Lock()
	for i, g := range slices.Backward(c.idle) {
		if g.stream.Device() == device {
			c.idle = slices.Delete(c.idle, i, i+1)
			c.mu.Unlock()
			return g, nil
		}
	}
	c.mu.Unlock()
	return newGPU(device)
}

func (c *gpuCache) put(g *gpu) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idle = append(c.idle, g)
}

func (c *gpuCache) close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.idle {
		err = errors.Join(err, g.close())
	}
	c.idle = nil
	return err
}
