package execute

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/program"
)

// findFloatsPTX is [program.Check.FindFloats] with a thread for each element. It stores the class of an element
// that is wanted in *found. Elements and bounds are compared at the top of a word, without the sign.
const findFloatsPTX = `.version 6.0
.target sm_50
.address_size 64

.visible .entry find_floats(
	.param .u64 data,
	.param .u64 count,
	.param .u64 width,
	.param .u64 infinity,
	.param .u64 normal,
	.param .u64 limit,
	.param .u64 wanted,
	.param .u64 found
)
{
	.reg .pred %p;
	.reg .b32 %r<3>;
	.reg .b64 %index, %address, %bytes, %x, %size, %bound, %class;

	mov.u32 %r0, %ctaid.x;
	mov.u32 %r1, %ntid.x;
	mov.u32 %r2, %tid.x;
	cvt.u64.u32 %index, %r2;
	mad.wide.u32 %index, %r0, %r1, %index;
	ld.param.u64 %bound, [count];
	setp.ge.u64 %p, %index, %bound;
	@%p ret;

	ld.param.u64 %address, [data];
	ld.param.u64 %bytes, [width];
	mad.lo.u64 %address, %index, %bytes, %address;
	setp.eq.u64 %p, %bytes, 2;
	@%p ld.u16 %x, [%address];
	@%p shl.b64 %x, %x, 48;
	setp.eq.u64 %p, %bytes, 4;
	@%p ld.u32 %x, [%address];
	@%p shl.b64 %x, %x, 32;
	setp.eq.u64 %p, %bytes, 8;
	@%p ld.u64 %x, [%address];
	and.b64 %size, %x, 0x7fffffffffffffff;

	ld.param.u64 %bound, [normal];
	setp.lt.u64 %p, %size, %bound;
	setp.ne.and.u64 %p, %size, 0, %p;
	selp.b64 %class, 8, 0, %p;
	ld.param.u64 %bound, [limit];
	setp.ge.u64 %p, %size, %bound;
	selp.b64 %class, 4, %class, %p;
	setp.ge.s64 %p, %x, %bound;
	selp.b64 %class, 2, %class, %p;
	ld.param.u64 %bound, [infinity];
	setp.gt.u64 %p, %size, %bound;
	selp.b64 %class, 1, %class, %p;

	ld.param.u64 %bound, [wanted];
	and.b64 %class, %class, %bound;
	setp.eq.u64 %p, %class, 0;
	@%p ret;
	ld.param.u64 %address, [found];
	st.u8 [%address], %class;
	ret;
}
`

// deviceScanner checks float inputs that are on the GPU. It allocates nothing in a run.
type deviceScanner struct {
	stream *cuda.Stream
	module *cuda.Module
	kernel *cuda.Kernel
	// found is pinned memory with a [program.FloatClass] for each input, which the kernel writes.
	found  *cuda.Memory
	queued []floatCheck
	// arguments are the bytes of each of values.
	values    [8]uint64
	arguments []any
}

func newDeviceScanner(device cuda.Device, inputs int) (_ *deviceScanner, err error) {
	s := &deviceScanner{}
	var failures [4]error
	s.stream, failures[0] = device.NewStream()
	s.found, failures[1] = device.AllocatePinned(int64(inputs))
	s.module, failures[2] = device.LoadPTX(findFloatsPTX)
	if s.module != nil {
		s.kernel, failures[3] = s.module.Kernel("find_floats")
	}
	if err := cmp.Or(failures[:]...); err != nil {
		return nil, errors.Join(err, s.close())
	}
	clear(s.found.Host())
	for i := range s.values {
		s.arguments = append(s.arguments, unsafe.Slice((*byte)(unsafe.Pointer(&s.values[i])), 8))
	}
	return s, nil
}

// queue starts a check of t. Work that changes t afterwards waits for it.
func (s *deviceScanner) queue(check floatCheck, t *cuda.Tensor) error {
	const block = 512
	s.queued = append(s.queued, check)
	return t.Read(s.stream, func(m *cuda.Memory) error {
		count, bits := t.Shape().Len(), t.DataType().Bits()
		infinity, normal := program.FloatBits(t.DataType())
		s.values = [...]uint64{
			uint64(m.Pointer()), uint64(count), uint64(bits / 8), infinity << (64 - bits), normal << (64 - bits),
			check.LimitBits(t.DataType()) << (64 - bits), uint64(check.Refused), uint64(s.found.Pointer()) + uint64(check.input),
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
