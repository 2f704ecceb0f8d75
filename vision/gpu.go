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

// gpu is a stream with the kernels and the memory for one batch at a time. The stream is idle between batches.
type gpu struct {
	stream *cuda.Stream
	event  *cuda.Event
	module *cuda.Module

	resampleLines, writeInput, scoreCandidates, selectBest *cuda.Kernel

	// What the host has for the GPU goes from staging to the same offset of scratch.
	staging, scratch buffer
	decoded          buffer
	// selecting has the selections and their results. It is filled while staging may still be on its way.
	selecting buffer

	decoder   *nvjpeg.Decoder
	noDecoder bool
	images    []nvjpeg.Image
	uploads   []upload
	shape     [4]int64
	tensors   modelTensors
}

func newGPU(device cuda.Device) (_ *gpu, err error) {
	g := &gpu{
		staging:   buffer{allocate: device.AllocatePinned},
		selecting: buffer{allocate: device.AllocatePinned},
		scratch:   buffer{allocate: device.Allocate},
		decoded:   buffer{allocate: device.Allocate},
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, g.close())
		}
	}()
	g.stream, err = device.NewStream()
	if err != nil {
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
	return errors.Join(err, g.tensors.close(), g.stream.Close(), g.event.Close(), g.module.Close(),
		g.staging.Close(), g.selecting.Close(), g.scratch.Close(), g.decoded.Close())
}

// launch runs a kernel with a thread for each of n elements, for each of the jobs at the start of scratch.
func (g *gpu) launch(k *cuda.Kernel, n, jobs int) error {
	grid := cuda.Dim3{X: (n + blockSize - 1) / blockSize, Y: jobs}
	return g.stream.LaunchKernel(k, cuda.LaunchConfig{Grid: grid, Block: cuda.Dim3{X: blockSize}}, g.scratch.Memory)
}

// copy queues a copy between two addresses, which the caller keeps valid until it has waited.
func (g *gpu) copy(to, from uintptr, size int) error {
	return native.HandleOf(g.stream).Do("copy", func(c *native.Call) error {
		native.MemcpyAsync.Call(c, to, from, uintptr(size), native.CopyDefault, g.stream.Handle())
		return nil
	})
}

// send uploads a part of staging.
func (g *gpu) send(from, to int) error {
	return g.copy(g.scratch.Pointer()+uintptr(from), g.staging.Pointer()+uintptr(from), to-from)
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
