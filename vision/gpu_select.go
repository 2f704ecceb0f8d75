package vision

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
)

// kernelSelection and kernelView are the kernels' Selection and View.
type kernelSelection struct {
	scores, boxes             kernelView
	candidates, keys, results uint64
	query
}

type kernelView struct {
	address                          uint64
	rowStep, columnStep, elementSize int32
	_                                int32
}

const candidateSize, summarySize = int(unsafe.Sizeof(candidate{})), int(unsafe.Sizeof(summary{}))

// choose runs each selection on outputs that are on the GPU, and gives its job the result.
func (g *gpu) choose(outputs []tensor.Tensor, jobs []*job, selections []selection) error {
	addresses := make([]uintptr, len(outputs))
	return g.read(outputs, addresses, 0, func() error {
		jobsSize := len(jobs) * int(unsafe.Sizeof(kernelSelection{}))
		var count, limit int
		for _, s := range selections {
			count, limit = max(count, int(s.count)), max(limit, int(s.limit))
		}
		var at offsets
		at.take(jobsSize)
		// The kernel writes its results straight to the host, and works in scratch.
		resultSize, workSize := summarySize+limit*candidateSize, count*(candidateSize+8)
		if err := errors.Join(g.selecting.reserve(int(at)+len(jobs)*resultSize), g.scratch.reserve(int(at)+len(jobs)*workSize)); err != nil {
			return err
		}
		onGPU := func(v view) kernelView {
			return kernelView{address: uint64(addresses[v.output]) + uint64(v.offset), rowStep: v.rowStep, columnStep: v.columnStep, elementSize: v.elementSize}
		}
		for i, s := range selections {
			work := g.scratch.address(int(at) + i*workSize)
			hostView[kernelSelection](&g.selecting, 0, len(jobs))[i] = kernelSelection{
				onGPU(s.scores), onGPU(s.boxes), work, work + uint64(count*candidateSize), g.selecting.address(int(at) + i*resultSize), s.query,
			}
		}
		err := errors.Join(g.copy(g.scratch.Pointer(), g.selecting.Pointer(), jobsSize), g.launch(g.scoreCandidates, count, len(jobs)))
		if err == nil {
			err = g.launch(g.selectBest, 1, len(jobs))
		}
		if err := errors.Join(err, g.stream.Synchronize()); err != nil {
			return err
		}
		for i, j := range jobs {
			start := int(at) + i*resultSize
			j.result.summary = hostView[summary](&g.selecting, start, 1)[0]
			j.result.kept = slices.Clone(hostView[candidate](&g.selecting, start+summarySize, int(j.result.count)))
		}
		return nil
	})
}

// read calls queue while the outputs from first on are being read, and their addresses are set.
func (g *gpu) read(outputs []tensor.Tensor, addresses []uintptr, first int, queue func() error) error {
	if first == len(outputs) {
		return queue()
	}
	return outputs[first].Device().(*cuda.Tensor).Read(g.stream, func(m *cuda.Memory) error {
		addresses[first] = m.Pointer()
		return g.read(outputs, addresses, first+1, queue)
	})
}
