package vision

import (
	"errors"
	"image"
	"unsafe"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/native"
)

// kernelPicture, kernelChannel and kernelAxis are the kernels' Picture, Channel and Axis.
type kernelPicture struct {
	channels [3]kernelChannel
	storage
	passes                 passes
	x, y                   kernelAxis
	lines                  uint64
	firstLine, lineCount   int32
	output, values         uint64
	elementSize, pixelStep int32
	channelOffsets         [3]int32
	padding                pixel
}

// resampled is the number of pixels between the two passes.
func (k *kernelPicture) resampled() int {
	if k.passes == yFirst {
		return int(k.lineCount) * int(k.y.count)
	}
	return int(k.lineCount) * int(k.x.count)
}

type kernelChannel struct {
	address      uint64
	stride, step int32
}

type kernelAxis struct {
	taps                       uint64
	start, count, stride, size int32
}

const (
	// pixelsAtOnce bounds the memory for a batch of large pictures, which is prepared in parts. It is 64 pictures of 1080p.
	pixelsAtOnce = 1 << 27
	// rowsAtOnce is within the limit of a grid's second dimension.
	rowsAtOnce = 1 << 12
)

// prepare writes rows of the input, of which those beyond the jobs are padding, and leaves the last of that
// work queued, so that the model can be queued behind it. The caller must call [gpu.wait], even after an error.
func (g *gpu) prepare(p *Preprocessor, dst *cuda.Tensor, jobs []*job, rows int) error {
	size := jobs[0].placement.Input
	g.shape = p.format.shape(rows, size)
	if err := dst.Resize(p.format.dataType, g.shape[:]...); err != nil {
		return err
	}
	return dst.Write(g.stream, func(memory *cuda.Memory) error {
		if memory.Len() < int64(rows*p.format.rowBytes(size)) || memory.Pointer()%uintptr(p.format.elementSize) != 0 {
			return errors.New("the tensor's memory is too small, or not aligned for its type")
		}
		for first := 0; first < rows; {
			end, pixels := first, 0
			for ; end < min(rows, first+rowsAtOnce) && pixels < pixelsAtOnce; end++ {
				if end < len(jobs) {
					pixels += int(jobs[end].width) * int(jobs[end].height)
				}
			}
			part := jobs[min(first, len(jobs)):min(end, len(jobs))]
			err := g.queuePart(p, memory.Pointer()+uintptr(first*p.format.rowBytes(size)), size, part, end-first)
			if err == nil && end < rows {
				err = g.wait() // The next part uses the same buffers.
			}
			if err != nil {
				return err
			}
			first = end
		}
		return nil
	})
}

// wait lets the queued work end, and lets go of the pictures that it read.
func (g *gpu) wait() error {
	err := errors.Join(g.finishCheck(), g.stream.Synchronize())
	clear(g.images)
	clear(g.uploads)
	return err
}

// queuePart queues the work for some rows, the first of which is at output.
func (g *gpu) queuePart(p *Preprocessor, output uintptr, size image.Point, jobs []*job, rows int) (err error) {
	for _, j := range jobs {
		j.err = g.holdPlanes(j)
	}
	if turns := g.decodingTurns(jobs); turns != nil {
		turns <- struct{}{}
		defer func() {
			err = errors.Join(err, g.stream.Synchronize())
			<-turns
		}()
	}
	if err := g.decode(jobs); err != nil {
		return err
	}
	// The first pass only measures, since addresses are known once the buffers have their sizes.
	staged, total := g.layOut(p, nil, 0, size, jobs, rows)
	if err := errors.Join(g.staging.reserve(staged), g.scratch.reserve(total)); err != nil {
		return err
	}
	pictures := hostView[kernelPicture](&g.staging, 0, rows)
	g.layOut(p, pictures, output, size, jobs, rows)
	if err := g.upload(staged); err != nil {
		return err
	}
	resampled := 0
	for i := range pictures {
		resampled = max(resampled, pictures[i].resampled())
	}
	if resampled > 0 {
		if err := g.launch(g.resampleLines, resampled, rows); err != nil {
			return err
		}
	}
	if err := g.launch(g.writeInput, size.X*size.Y, rows); err != nil {
		return err
	}
	return g.check(jobs)
}

// holdPlanes makes the stream keep a frame's memory, and wait for the work that writes it.
func (g *gpu) holdPlanes(j *job) error {
	if j.file != nil {
		j.planes[0] = plane{}
	}
	for _, p := range j.planes {
		if p.memory == nil {
			continue
		}
		// A pool may give the frame to any of its GPUs.
		if p.memory.Device() != g.stream.Device() || j.stream != nil && j.stream.Device() != g.stream.Device() {
			return j.moveToHost()
		}
		h := native.HandleOf(p.memory)
		if err := h.Enter(); err != nil {
			return err
		}
		native.HandleOf(g.stream).Hold(h)
		h.Leave()
	}
	if j.stream == nil {
		return nil
	}
	if err := j.stream.Record(g.event); err != nil {
		return err
	}
	return g.stream.Wait(g.event)
}

// layOut places everything in scratch, lists the uploads and, if pictures is not nil, fills those in.
// It returns the size of the part that is uploaded, and of the whole.
func (g *gpu) layOut(p *Preprocessor, pictures []kernelPicture, output uintptr, size image.Point, jobs []*job, rows int) (staged, total int) {
	var base uint64
	if pictures != nil {
		base = g.scratch.address(0)
	}
	var at offsets
	at.take(rows * int(unsafe.Sizeof(kernelPicture{})))
	g.uploads = g.uploads[:0]
	stage := func(data []byte, read rowsRead) uint64 {
		// Pictures of one size share their taps.
		for _, u := range g.uploads {
			if native.Data(u.data) == native.Data(data) && len(u.data) == len(data) && u.read == read {
				return base + uint64(u.offset)
			}
		}
		u := upload{data, at.take(len(data)), read}
		g.uploads = append(g.uploads, u)
		return base + uint64(u.offset)
	}
	axis := func(t *taps, size int) kernelAxis {
		return kernelAxis{stage(asBytes(t.table), rowsRead{}), int32(t.start), int32(t.count), int32(t.stride), int32(size)}
	}
	f := p.format
	blank := kernelPicture{values: stage(asBytes(f.values[:]), rowsRead{}), elementSize: int32(f.elementSize), padding: f.padding}
	blank.pixelStep, blank.channelOffsets = f.steps(size)
	blank.x.size, blank.y.size = int32(size.X), int32(size.Y)
	var resampled offsets
	for row := range rows {
		k := blank
		k.output = uint64(output) + uint64(row*f.rowBytes(size))
		if j := jobAt(jobs, row); j != nil {
			k.storage, k.x, k.y = j.storage, axis(j.x, size.X), axis(j.y, size.Y)
			for i, c := range j.channels {
				k.channels[i] = kernelChannel{uint64(c.offset), int32(c.stride), int32(c.step)}
				if plane := j.planes[c.plane]; plane.memory != nil {
					k.channels[i].address += uint64(plane.memory.Pointer()) + uint64(plane.offset)
				} else {
					k.channels[i].address += stage(plane.data[:plane.size], j.rowsRead(c))
				}
			}
			if j.passes != onePass {
				_, across := j.axes()
				k.passes = j.passes
				k.firstLine, k.lineCount = across.span()
				k.lines = uint64(resampled.take(4 * k.resampled()))
			}
		}
		if pictures != nil {
			pictures[row] = k
		}
	}
	for i := range pictures {
		pictures[i].lines += base + uint64(at)
	}
	return int(at), int(at + resampled)
}
