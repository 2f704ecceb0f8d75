package compile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/files"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/epcontext"
	"github.com/puretrt/puretrt/internal/program"
)

// This file deals with engines that come built: plans and context models.

// Original says where the model is that a weight-stripped engine was built from: in the folder Dir, or in memory.
type Original struct {
	Dir                 string
	Model, ExternalData []byte
}

// ReadEngines reads the plans that a context model keeps in other files. base is the
// file or folder that their paths start from, or empty for the model's own. cipher may be nil.
func (s *Source) ReadEngines(base string, cipher *Cipher) (err error) {
	for i := range s.Engines {
		if e := &s.Engines[i]; e.Plan == nil {
			e.Plan, err = s.readEngine(*e, base, cipher)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Source) readEngine(e epcontext.Engine, base string, cipher *Cipher) ([]byte, error) {
	if !strings.HasSuffix(e.Path, epcontext.EncryptedSuffix) {
		cipher = nil
	} else if cipher == nil {
		return nil, fmt.Errorf("the engine %s is encrypted: set trt_engine_decryption_enable and trt_engine_decryption_lib_path", e.Path)
	}
	if s.FS != nil && base == "" {
		return s.readEngineFS(e, cipher)
	}
	dir := epcontext.Base(s.Model, base)
	if cipher == nil {
		return e.Load(dir)
	}
	// The cipher opens the file by itself, so first see that it lies beneath dir.
	f, err := e.Open(dir)
	if err != nil {
		return nil, err
	}
	path, err := filepath.Abs(filepath.Join(dir, filepath.FromSlash(e.Path)))
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	return cipher.Decrypt(path)
}

// compilePrebuilt needs no parser: whoever wrote a context model has put into engines all that belongs there.
func (c *Compiler) compilePrebuilt(ctx context.Context, fallback bool) (*program.Program, error) {
	if c.target.Library != nil {
		if err := c.openTimingCache(); err != nil {
			return nil, err
		}
	}
	if c.source.Kind == KindPlan {
		s := program.Step{Name: "the model", Backend: program.Prebuilt}
		c.steps = []*step{{Step: s, engine: &c.source.Engines[0]}}
		return &program.Program{Steps: []program.Step{s}, BarePlan: true}, nil
	}
	refuse := func(_ context.Context, candidate *onnx.Model) (s partition.Support, _ error) {
		for i := range candidate.GetGraph().GetNode() {
			s.Errors = append(s.Errors, onnx.NodeError{Index: i, Reason: "the context model has it outside its engines"})
		}
		return s, nil
	}
	parts, err := partition.Split(ctx, c.source.Model, partition.Options{Supports: refuse, NoFallback: !fallback})
	if err != nil {
		return nil, err
	}
	// The source's engines are in the order of its nodes, and a node is known by its outputs.
	engines := map[string]*epcontext.Engine{}
	for _, n := range c.source.Model.GetGraph().GetNode() {
		if epcontext.Is(n) {
			engines[fmt.Sprintf("%q", n.GetOutput())] = &c.source.Engines[len(engines)]
		}
	}
	p := newProgram(c.source.Model, parts)
	p.Checks, err = storedChecks(c.source.Model)
	if err != nil {
		return nil, err
	}
	for _, s := range p.Steps {
		st, nodes := &step{Step: s}, s.Model.GetGraph().GetNode()
		if i := slices.IndexFunc(nodes, epcontext.Is); i >= 0 {
			st.engine = engines[fmt.Sprintf("%q", nodes[i].GetOutput())]
		}
		c.steps = append(c.steps, st)
	}
	return p, nil
}

func (c *Compiler) loadPrebuilt(s *step, load loadFunc) (err error) {
	e := s.engine
	plan := program.Plan{Data: e.Plan}
	plan.Kernels, err = c.readKernels(e.Plan)
	if err != nil {
		return err
	}
	if e.Stripped || c.options.Config.StripWeights {
		err = c.loadStripped(s, plan, load)
	} else {
		err = load(plan)
	}
	if err != nil && c.source.Kind == KindContext {
		return fmt.Errorf("engine %q: %w", cmp.Or(e.Path, e.Name), err)
	}
	return err
}

// loadStripped loads a plan with the weights of the model that it was built from. That was the
// lowered model if a session built it, and else the model as it is. The engine's digest, if any, tells which.
func (c *Compiler) loadStripped(s *step, plan program.Plan, load loadFunc) error {
	original, err := c.readOriginal(s.engine)
	if err != nil {
		return fmt.Errorf("%w (trt_onnx_model_folder_path or trt_onnx_bytestream gives the original model)", err)
	}
	if err := c.takeModel(original); err != nil {
		return err
	}
	try := func(m *onnx.Model) (err error) {
		if err := s.engine.CheckDigest(c.weightsDigest()); err != nil {
			return fmt.Errorf("%w; the precision options must also be those of that build", err)
		}
		if len(c.steps) > 1 {
			m, err = extractStep(m, s.Step)
			if err != nil {
				return err
			}
		}
		plan.Weights, err = c.weights(m)
		if err != nil {
			return err
		}
		return load(plan)
	}
	err = try(c.model)
	if err == nil || c.digests.lowering == "" {
		return err
	}
	c.digests.lowering = ""
	if try(original.Model) == nil {
		return nil
	}
	return err
}

func (c *Compiler) readOriginal(e *epcontext.Engine) (source *Source, err error) {
	o := c.options.Original
	if o.Model != nil {
		source = &Source{data: o.Model}
		return source, source.parse(o.Dir, o.ExternalData)
	}
	if c.source.FS != nil && o.Dir == "" && e.ModelFile != "" {
		source, err = c.source.originalFS(e)
		if err != nil {
			return nil, err
		}
		return source, source.parse("", o.ExternalData)
	}
	path, err := e.ModelPath(o.Dir)
	if err != nil {
		return nil, err
	}
	source, err = FileSource(path)
	if err != nil {
		return nil, err
	}
	if source.IsPlan() {
		return nil, source.WithPath(source.info.Require(files.ONNX))
	}
	return source, source.WithPath(source.Read(o.Dir, o.ExternalData))
}

// extractStep returns the nodes of the original model that lie between a step's inputs and outputs.
func extractStep(original *onnx.Model, s program.Step) (*onnx.Model, error) {
	needed := map[string]bool{}
	for _, out := range s.Outputs {
		needed[out.Name] = true
	}
	var indices []int
	for i, n := range slices.Backward(original.GetGraph().GetNode()) {
		if slices.ContainsFunc(n.GetOutput(), func(name string) bool { return needed[name] }) {
			indices = append(indices, i)
			for _, name := range n.Uses() {
				needed[name] = !s.Inputs.Has(name)
			}
		}
	}
	m, err := partition.Extract(original, indices)
	if err != nil {
		return nil, err
	}
	m.Graph.Input, m.Graph.Output = s.Model.GetGraph().GetInput(), s.Model.GetGraph().GetOutput()
	return m, nil
}

// SourceFiles lists the files that make up the source at path: itself, its external weights, a context model's
// engines, and the model that a stripped engine takes its weights from. base is as for [Source.ReadEngines].
// A file that cannot be read has no further files, and whoever opens it is told what is wrong.
func SourceFiles(path, base, originalDir string, stripped bool) (paths []string) {
	add := func(path string) *onnx.Model {
		paths = append(paths, path)
		m, err := onnx.Load(path)
		if err != nil {
			return nil
		}
		for _, location := range m.ExternalFiles() {
			paths = append(paths, filepath.Join(m.Dir, location))
		}
		return m
	}
	engines := []epcontext.Engine{planEngine(path, nil)}
	m := add(path)
	if m != nil {
		engines, _ = epcontext.Engines(m)
	}
	for _, e := range engines {
		if e.Path != "" {
			paths = append(paths, filepath.Join(epcontext.Base(m, base), e.Path))
		}
		if e.Stripped || stripped {
			add(filepath.Join(originalDir, e.ModelFile))
		}
	}
	return paths
}
