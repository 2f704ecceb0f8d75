package vision

import (
	"log/slog"
	"sync"

	"github.com/puretrt/puretrt/internal/nvjpeg"
)

var hasNVJPEG = sync.OnceValue(func() bool {
	err := nvjpeg.Available()
	if err != nil {
		warnOfCPU(err)
	}
	return err == nil
})

func warnOfCPU(reason error) { slog.Warn("puretrt: JPEGs are decoded on the CPU", "reason", reason) }

// batchesAtOnce is how many batches a GPU's JPEG engines get at a time. Two keep them busy, and more slow them down.
const batchesAtOnce = 2

var turnsByDevice sync.Map

// decodingTurns returns the semaphore of the GPU's JPEG engines, or nil if the jobs are no batch for those.
func (g *gpu) decodingTurns(jobs []*job) chan struct{} {
	simple := 0
	for _, j := range jobs {
		if j.file != nil && j.jpeg.simple {
			simple++
		}
	}
	if simple < 2 || !g.startDecoder() || !g.decoder.Hardware {
		return nil
	}
	turns, _ := turnsByDevice.LoadOrStore(g.stream.Device(), make(chan struct{}, batchesAtOnce))
	return turns.(chan struct{})
}

// decode queues the decoding of the jobs' JPEGs into g.decoded. One that nvJPEG does not take is decoded in Go.
func (g *gpu) decode(jobs []*job) error {
	const pitchAlignment = 256
	var size offsets
	g.images = g.images[:0]
	for _, j := range jobs {
		if j.file != nil {
			m := nvjpeg.Image{Data: j.file, Pitch: (int(j.width) + pitchAlignment - 1) &^ (pitchAlignment - 1), Height: int(j.height), Simple: j.jpeg.simple}
			m.Address = uintptr(size.take(3 * m.Pitch * m.Height))
			g.images = append(g.images, m)
		}
	}
	if len(g.images) == 0 {
		return nil
	}
	onGPU := g.startDecoder()
	if onGPU {
		if err := g.decoded.reserve(int(size)); err != nil {
			return err
		}
		for i := range g.images {
			g.images[i].Address += g.decoded.Pointer()
		}
		if err := g.decoder.Decode(g.images); err != nil {
			return err
		}
	}
	images := g.images
	for _, j := range jobs {
		if j.file == nil {
			continue
		}
		m := &images[0]
		images = images[1:]
		if !onGPU || m.Err != nil {
			j.err = j.decode()
			continue
		}
		// The file stays set: a batch that fails is run again, by which time these planes are overwritten.
		planeSize := m.Pitch * m.Height
		j.planes[0] = plane{memory: g.decoded.Memory, offset: int(m.Address - g.decoded.Pointer()), size: 3 * planeSize}
		j.channels = interleaved(m.Pitch, 1, 0, planeSize, 2*planeSize)
	}
	return nil
}

// startDecoder reports whether nvJPEG works here.
func (g *gpu) startDecoder() bool {
	if g.decoder == nil && !g.noDecoder {
		var err error
		g.decoder, err = nvjpeg.NewDecoder(g.stream)
		if err != nil {
			g.noDecoder = true
			warnOfCPU(err)
		}
	}
	return g.decoder != nil
}
