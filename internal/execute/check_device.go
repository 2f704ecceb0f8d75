package execute

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/puretrt/puretrt/capi"
	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/program"
)

// kernelScan is the Scan of capi/src/floats.cu.
type kernelScan struct {
	data, count, width      uint64
	infinity, normal, limit uint64
	wanted, found           uint64
}

// deviceScanner checks float inputs that are on the GPU. It allocates nothing in a run.
type deviceScanner struct {
	stream *cuda.Stream
	module *cuda.Module
	kernel *cuda.Kernel
	// found is pinned memory with a [program.FloatClass] for each input, which the kernel writes.
	found  *cuda.Memory
	queued []floatCheck
	// arguments has the bytes of scan.
	scan      kernelScan
	arguments []any
}

func newDeviceScanner(device cuda.Device, inputs int) (_ *deviceScanner, err error) {
	s := &deviceScanner{}
	var failures [4]error
	s.stream, failures[0] = device.NewStream()
	s.found, failures[1] = device.AllocatePinned(int64(inputs))
	s.module, failures[2] = device.LoadPTX(capi.FloatsPTX())
	if s.module != nil {
		s.kernel, failures[3] = s.module.Kernel("find_floats")
	}
	if err := cmp.Or(failures[:]...); err != nil {
		return nil, errors.Join(err, s.close())
	}
	clear(s.found.Host())
	s.arguments = []any{unsafe.Slice((*byte)(unsafe.Pointer(&s.scan)), unsafe.Sizeof(s.scan))}
	return s, nil
}

// queue starts a check of t. Work that changes t afterwards waits for it.
func (s *deviceScanner) queue(check floatCheck, t *cuda.Tensor) error {
	const block = 512
	s.queued = append(s.queued, check)
	return t.Read(s.stream, func(m *cuda.Memory) error {
		count, bits := t.Shape().Len(), t.DataType().Bits()
		infinity, normal := program.FloatBits(t.DataType())
		s.scan = kernelScan{
			data: uint64(m.Pointer()), count: uint64(count), width: uint64(bits / 8),
			infinity: infinity << (64 - bits), normal: normal << (64 - bits), limit: check.LimitBits(t.DataType()) << (64 - bits),
			wanted: uint64(check.Refused), found: uint64(s.found.Pointer()) + uint64(check.input),
		}
		config := cuda.LaunchConfig{Grid: cuda.Dim3{X: int((count + block - 1) / block)}, Block: cuda.Dim3{X: block}}
		return s.stream.LaunchKernel(s.kernel, config, s.arguments...)
	})
}

// wait waits for the checks that were queued, and returns the first failure. s may be nil.
func (s *deviceScanner) wait() error {
	if s == nil || len(s.queued) == 0 {
		return nil
	}
	err, found := s.stream.Synchronize(), s.found.Host()
	for _, check := range s.queued {
		err = cmp.Or(err, check.failure(program.FloatClass(found[check.input])))
	}
	clear(found)
	s.queued = s.queued[:0]
	return err
}

// close frees the scanner, which may be nil.
func (s *deviceScanner) close() error {
	if s == nil {
		return nil
	}
	return errors.Join(s.stream.Close(), s.module.Close(), s.found.Close())
}
