package server

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/tensor"
)

const ensemblePlatform = "ensemble"

// ensemble is a graph of the repository's models, its members, which tensors connect. It
// knows them only by name, and each step of a request goes to the version that serves then.
type ensemble struct {
	server *Server
	spec   *modelSpec
	// modelOutputs are the outputs before any reshape, as spec.modelInputs are the inputs after one.
	modelOutputs []tensor.Info
	steps        []*step          // each after those that it reads from
	writers      map[string]*step // by tensor

	requests atomic.Uint64 // counted to spread them over the GPUs
	spare    spareTensors

	mu     sync.RWMutex // held for reading by each request
	closed bool
}

// step is one run of a member.
type step struct {
	index         int    // in config.pbtxt
	model, number string // number is empty for the highest version
	// inputs and outputs map the member's names to the ensemble's tensors.
	inputs, outputs map[string]string
}

func (st *step) String() string { return fmt.Sprintf("step %d, model %q", st.index+1, st.model) }

func (st *step) reads(name string) bool {
	return slices.Contains(slices.Collect(maps.Values(st.inputs)), name)
}

// stepsOf returns the steps of a config, in its order. c may be nil.
func stepsOf(c *config.Model) (steps []*step) {
	for i, s := range c.GetEnsembleScheduling().GetStep() {
		st := &step{index: i, model: s.GetModelName(), inputs: s.GetInputMap(), outputs: s.GetOutputMap()}
		if s.ModelVersion != nil && s.GetModelVersion() != -1 {
			st.number = strconv.FormatInt(s.GetModelVersion(), 10)
		}
		steps = append(steps, st)
	}
	return steps
}

// newEnsemble checks all that can be without the members, and completes the spec.
func newEnsemble(s *Server, spec *modelSpec, c *config.Model) (*ensemble, error) {
	e := &ensemble{server: s, spec: spec, writers: map[string]*step{}}
	if len(spec.declaredOutputs) == 0 {
		return nil, errors.New("an ensemble must list its outputs")
	}
	if slices.ContainsFunc(slices.Concat(spec.declaredInputs, spec.declaredOutputs), func(d declaration) bool { return d.dims == nil || d.dataType == tensor.TypeUndefined }) {
		return nil, errors.New("each input and output of an ensemble needs a data_type and dims")
	}
	infos := func(declared []declaration) (list []tensor.Info) {
		for _, d := range declared {
			list = append(list, tensor.Info{Name: d.name, DataType: d.dataType})
		}
		return list
	}
	var inputErr, outputErr error
	spec.modelInputs, spec.inputs, inputErr = spec.merge("input", infos(spec.declaredInputs), spec.declaredInputs, spec.inputReshapes)
	e.modelOutputs, spec.outputs, outputErr = spec.merge("output", infos(spec.declaredOutputs), spec.declaredOutputs, spec.outputReshapes)
	spec.axisRange, spec.inferBatchSize, spec.dynamicBatching = [3]int64{0, 0, math.MaxInt64}, false, false // The members have their own.
	spec.where = "its members"
	if err := errors.Join(inputErr, outputErr, e.sort(stepsOf(c))); err != nil {
		return nil, err
	}
	return e, nil
}

// sort checks that each tensor has one source, and puts the steps in an order in which they can run.
func (e *ensemble) sort(steps []*step) error {
	isInput := func(name string) bool { return indexOf(e.spec.inputs, name) >= 0 }
	for _, st := range steps {
		for _, name := range slices.Sorted(maps.Values(st.outputs)) {
			if isInput(name) || e.writers[name] != nil {
				return fmt.Errorf("%s, writes the tensor %q, which is an input or has been written already", st, name)
			}
			e.writers[name] = st
		}
	}
	for _, out := range e.modelOutputs {
		if e.writers[out.Name] == nil {
			return fmt.Errorf("no step writes the output %q", out.Name)
		}
	}
	var visit func(st *step, path []*step) error
	visit = func(st *step, path []*step) error {
		if slices.Contains(e.steps, st) {
			return nil
		}
		for _, name := range slices.Sorted(maps.Values(st.inputs)) {
			writer := e.writers[name]
			switch {
			case isInput(name):
				continue
			case writer == nil:
				return fmt.Errorf("%s, reads the tensor %q, which is no input, and which no step writes", st, name)
			case writer == st || slices.Contains(path, writer):
				return fmt.Errorf("the steps form a cycle: %s, reads the tensor %q, which depends on its own results", st, name)
			}
			if err := visit(writer, append(path, st)); err != nil {
				return err
			}
		}
		e.steps = append(e.steps, st)
		return nil
	}
	for _, st := range steps {
		if err := visit(st, nil); err != nil {
			return err
		}
	}
	return nil
}

var errMemberNotReady = errors.New("the member does not serve")

// member returns the version that serves a step now.
func (e *ensemble) member(st *step) (*version, error) {
	v, err := e.server.find(st.model, st.number)
	if err != nil {
		// Whatever the member lacks, the ensemble itself exists, and is not ready.
		return nil, refusal{fmt.Errorf("%w: %w", errMemberNotReady, err), unavailable}
	}
	return v, nil
}

// port is one end of a tensor's way through an ensemble.
type port struct {
	tensor.Info
	batched bool
	owner   string // for messages
}

func (p port) String() string {
	return fmt.Sprintf("%s%v as %q of %s", p.DataType, p.Shape, p.Name, p.owner)
}

// checkMembers checks the steps against the versions that serve them now.
func (e *ensemble) checkMembers() error {
	own := func(t tensor.Info) port { return port{t, e.spec.maxBatchSize > 0, "the ensemble"} }
	sources := map[string]port{}
	for _, in := range e.spec.modelInputs {
		sources[in.Name] = own(in)
	}
	for _, st := range e.steps {
		v, err := e.member(st)
		if err == nil {
			err = e.checkStep(st, v, sources)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", st, err)
		}
	}
	for _, out := range e.modelOutputs {
		if err := checkFit(out.Name, sources[out.Name], own(out)); err != nil {
			return err
		}
	}
	return nil
}

// checkStep checks a step's inputs against their sources, and adds its outputs to those.
func (e *ensemble) checkStep(st *step, v *version, sources map[string]port) error {
	if v.maxBatchSize > 0 && v.maxBatchSize < e.spec.maxBatchSize {
		return fmt.Errorf("its max_batch_size is %d, and the ensemble's is %d", v.maxBatchSize, e.spec.maxBatchSize)
	}
	of := func(t tensor.Info) port { return port{t, v.maxBatchSize > 0, fmt.Sprintf("model %q", st.model)} }
	for _, key := range slices.Sorted(maps.Keys(st.inputs)) {
		if indexOf(v.inputs, key) < 0 {
			return fmt.Errorf("input_map has the key %q, and the model's inputs are %s", key, names(v.inputs))
		}
	}
	for _, in := range v.inputs {
		name, ok := st.inputs[in.Name]
		if !ok {
			return fmt.Errorf("input_map lacks the model's input %q", in.Name)
		}
		if err := checkFit(name, sources[name], of(in)); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(st.outputs)) {
		i := indexOf(v.outputs, key)
		if i < 0 {
			return fmt.Errorf("output_map has the key %q, and the model's outputs are %s", key, names(v.outputs))
		}
		sources[st.outputs[key]] = of(v.outputs[i])
	}
	return nil
}

func checkFit(name string, from, to port) error {
	if _, fits := fitShape(from.Shape, from.batched, to.Shape, to.batched); !fits || from.DataType != to.DataType {
		return fmt.Errorf("the tensor %q is %s, which does not fit %s", name, from, to)
	}
	return nil
}

// fitShape returns the shape under which a tensor goes to where want is declared. As in Triton, a batch of one
// row loses or gains its batch axis between a model that has one and a model that has none.
func fitShape(shape tensor.Shape, batched bool, want tensor.Shape, wantBatched bool) (_ tensor.Shape, fits bool) {
	switch {
	case shape == nil || want == nil || agree(shape, want):
		return shape, true
	case !batched && wantBatched && agree(shape, want[1:]):
		return slices.Concat(tensor.Shape{1}, shape), true
	case batched && !wantBatched && len(shape) > 0 && agree(shape[:1], tensor.Shape{1}) && agree(shape[1:], want):
		return shape[1:], true
	// Whether scalars have dims of [1] depends on whether their model has a config.
	case len(shape) <= 1 && len(want) == len(shape)+1 && want[len(shape)] == 1 && agree(shape, want[:len(shape)]):
		return slices.Concat(shape, tensor.Shape{1}), true
	case len(want) <= 1 && len(shape) == len(want)+1 && shape[len(want)] == 1 && agree(shape[:len(want)], want):
		return shape[:len(want)], true
	}
	return shape, false
}

// close waits for the requests that have begun.
func (e *ensemble) close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	return e.spare.close()
}

// findCycle returns an error if an ensemble with these steps would contain itself. path starts with its name.
func (s *Server) findCycle(steps []*step, path []string, seen map[string]bool) error {
	for _, st := range steps {
		if st.model == path[0] {
			return fmt.Errorf("the ensembles form a cycle: %s contains %s", strings.Join(path, " contains "), st.model)
		}
		if m := s.lookUp(st.model); m != nil && !seen[st.model] {
			seen[st.model] = true
			if err := s.findCycle(m.state.Load().steps(), append(path, st.model), seen); err != nil {
				return err
			}
		}
	}
	return nil
}
