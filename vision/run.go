package vision

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"weak"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/internal/execute"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

// runBatch takes jobs to their results, in a batch of so many rows. An error is the whole batch's.
func (m *Model) runBatch(ctx context.Context, s *session.Session, jobs []*job, rows int) (err error) {
	p, about := m.preprocessor, m.sessions.describe(s)
	in, out := tensor.Map{}, tensor.Map{}
	var g *gpu
	if about.onGPU {
		g, err = p.gpus.get(about.device)
		if err != nil {
			return err
		}
		defer p.gpus.put(g)
		defer func() { err = errors.Join(err, g.wait()) }()
		tensors, err := g.tensors.get(about.device, 1+len(about.outputs))
		if err != nil {
			return err
		}
		if err := g.prepare(p, tensors[0], jobs, rows); err != nil {
			return err
		}
		in[m.input.Name] = tensors[0].Ref()
		for i, name := range about.outputs {
			out[name] = tensors[1+i].Ref()
		}
	} else {
		in[m.input.Name] = p.prepareOnHost(tensor.Tensor{}, jobs, rows)
	}
	if !slices.ContainsFunc(jobs, func(j *job) bool { return j.err == nil }) {
		return nil
	}
	if m.mask != nil {
		shape := m.shapes(rows, jobs[0].placement.Input)[maskInput]
		in[maskInput] = tensor.Zeros(m.mask.DataType, shape...)
		if err := tensor.Convert(in[maskInput], tensor.Of(slices.Repeat([]uint8{1}, int(shape.Len())), shape...)); err != nil {
			return err
		}
	}
	if err := s.RunInto(execute.Finite(ctx), in, out); err != nil {
		return err
	}
	outputs := make([]tensor.Tensor, len(about.outputs))
	for i, name := range about.outputs {
		outputs[i] = out[name]
	}
	return choose(g, about.outputs, outputs, jobs, rows)
}

// choose gives each job its result or an error. g is nil if the outputs are on the host.
func choose(g *gpu, names []string, outputs []tensor.Tensor, jobs []*job, rows int) error {
	var chosen []*job
	var selections []selection
	for row, j := range jobs {
		if j.err != nil {
			continue
		}
		switch s, err := j.query.locate(names, outputs, row, rows); {
		case err != nil:
			j.err = err
		case g == nil:
			j.result = s.run(outputs)
		default:
			chosen, selections = append(chosen, j), append(selections, s)
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	return g.choose(outputs, chosen, selections)
}

// modelTensors are a model's input and then its outputs, on a GPU. They stay the same from run to run, so that a graph can be replayed.
type modelTensors []*cuda.Tensor

func (t *modelTensors) get(device cuda.Device, n int) ([]*cuda.Tensor, error) {
	for len(*t) < n {
		added, err := device.NewTensor(tensor.TypeFloat32, 0)
		if err != nil {
			return nil, err
		}
		*t = append(*t, added)
	}
	return *t, nil
}

func (t *modelTensors) close() (err error) {
	for _, each := range *t {
		err = errors.Join(err, each.Close())
	}
	return err
}

// sessionInfo is what a batch needs to know of its session.
type sessionInfo struct {
	onGPU   bool
	device  cuda.Device
	outputs []string
}

// sessionCache describes each session once. A pool has one for each GPU, and new ones after a swap.
type sessionCache struct {
	mu    sync.Mutex
	known map[weak.Pointer[session.Session]]sessionInfo
}

func (c *sessionCache) describe(s *session.Session) sessionInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := weak.Make(s)
	if info, ok := c.known[key]; ok {
		return info
	}
	report := s.Report()
	info := sessionInfo{device: cuda.Device(report.Device)}
	info.onGPU = slices.ContainsFunc(report.Partitions, func(p session.Partition) bool { return p.Backend == session.BackendTensorRT })
	for _, out := range s.Outputs() {
		info.outputs = append(info.outputs, out.Name)
	}
	if report.Building {
		return info // The engines may yet take over.
	}
	if c.known == nil {
		c.known = map[weak.Pointer[session.Session]]sessionInfo{}
	}
	maps.DeleteFunc(c.known, func(old weak.Pointer[session.Session], _ sessionInfo) bool { return old.Value() == nil })
	c.known[key] = info
	return info
}
