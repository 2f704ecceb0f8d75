package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tensor/npy"
	"github.com/puretrt/puretrt/tests"
	"github.com/puretrt/puretrt/trt"
)

const shortestSentence = 8

var errNoModels = errors.New("give -models the folder that tests/models/make.py fills")

// plan is a model built in one way. Batch 1 and the throughput range are separate plans: TensorRT tunes
// the profiles of one plan in turn, while plans build side by side.
type plan struct {
	name, title, model, path string
	lib                      *trt.Library // It runs the plan.
	sample                   sample
	profile                  trt.Profile
	axes                     map[string]session.Axis
	fp16, sentences          bool
	portable                 bool // It is version compatible.
}

// plan describes a plan that a group names. An error says what the host lacks.
func (b *bench) plan(name string) (p *plan, err error) {
	model, variant, _ := strings.Cut(name, "-")
	switch model {
	case "mlp":
		p, err = b.mlpPlan()
	case "decoder":
		p, err = b.decoderPlan()
	case "detector":
		p, err = b.detectorPlan()
	default:
		p, err = b.modelPlan(model, variant)
	}
	if err != nil {
		return nil, err
	}
	p.name = name
	if variant == "batched" {
		name += fmt.Sprint(b.MaxBatch)
	}
	p.path = filepath.Join(b.plans, fmt.Sprintf("%s-level%d-%s-sm%d%d.plan", name, b.Level, b.lib.Version(), b.report.GPU.Major, b.report.GPU.Minor))
	p.lib = b.lib
	p.portable = variant == "portable"
	if p.portable {
		if line := b.lib.Version().Line; line != abi.Line8 && line != abi.Line10 {
			return nil, fmt.Errorf("line 10 cannot run the plans of line %s", line)
		}
		p.lib, err = trt.Open(&trt.Options{Line: abi.Line10})
		if err != nil {
			return nil, err
		}
	}
	p.title += ", " + p.lib.Version().String()
	return p, nil
}

func (b *bench) mlpPlan() (*plan, error) {
	p := &plan{title: "MLP", model: filepath.Join(b.plans, "mlp.onnx")}
	read := func(name string) (tensor.Tensor, error) {
		data, err := tests.Data.ReadFile("testdata/" + name)
		if err != nil {
			return tensor.Tensor{}, err
		}
		return npy.Read(bytes.NewReader(data))
	}
	x, errX := read("mlp-x.npy")
	y, errY := read("mlp-y.npy")
	want, errWant := tensor.Data[float32](y)
	model, errModel := tests.Data.ReadFile("testdata/mlp.onnx")
	if err := errors.Join(errX, errY, errWant, errModel); err != nil {
		return nil, err
	}
	p.sample = sample{inputs: tensor.Map{"x": x}, output: "y", want: want, tolerance: toleranceTF32}
	if old, _ := os.ReadFile(p.model); bytes.Equal(old, model) {
		return p, nil
	}
	return p, os.WriteFile(p.model, model, 0o600)
}

func (b *bench) modelPlan(model, variant string) (*plan, error) {
	if b.models == "" {
		return nil, errNoModels
	}
	folder := filepath.Join(b.models, model)
	p := &plan{title: "ResNet-50 FP16", model: filepath.Join(folder, "model.onnx"), fp16: true, profile: trt.Profile{}}
	set := 0
	p.sentences = model == "minilm"
	if p.sentences {
		p.title = "MiniLM FP16"
		if variant != "" {
			set = 4 // It has the longest sentences.
		}
	}
	var err error
	p.sample, err = readSample(folder, set)
	if err != nil {
		return nil, err
	}
	for name, t := range p.sample.inputs {
		r := trt.Range{Min: slices.Clone(t.Shape()), Opt: slices.Clone(t.Shape()), Max: slices.Clone(t.Shape())}
		switch variant {
		case "batched":
			r.Min[0], r.Opt[0], r.Max[0] = 1, int64(b.MaxBatch+1)/2, int64(b.MaxBatch)
			if p.sentences {
				r.Min[1] = shortestSentence
			}
		case "varying":
			r.Min, r.Opt, r.Max[0] = []int64{1, shortestSentence}, []int64{1, max(shortestSentence, r.Max[1]/2)}, 1
		}
		p.profile[name] = r
	}
	return p, nil
}

// self returns a command that runs this program again, for the same plans.
func (b *bench) self(ctx context.Context, args ...string) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, program, append(args, "-line", b.line, "-models", b.models, "-plans", b.plans,
		"-level", fmt.Sprint(b.Level), "-max-batch", fmt.Sprint(b.MaxBatch))...), nil
}

// buildMissing builds in child processes, since one process builds one plan at a time. It returns the failures by plan.
func (b *bench) buildMissing(ctx context.Context, plans map[string]*plan) map[string]error {
	var (
		wg     sync.WaitGroup
		mu     sync.Mutex
		failed = map[string]error{}
		slots  = make(chan struct{}, b.jobs)
	)
	for name, p := range plans {
		if _, err := os.Stat(p.path); err == nil {
			continue
		}
		wg.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			log.Println("building", p.path)
			start := time.Now()
			var out []byte
			cmd, err := b.self(ctx, "-child-build", name)
			if err == nil {
				out, err = cmd.CombinedOutput()
			}
			if err == nil {
				log.Printf("built %s in %.0f s", name, time.Since(start).Seconds())
				return
			}
			mu.Lock()
			defer mu.Unlock()
			failed[name] = fmt.Errorf("building %s: %w: %s", name, err, bytes.TrimSpace(out[max(0, len(out)-2000):]))
		})
	}
	wg.Wait()
	return failed
}

func (b *bench) build(ctx context.Context, name string) error {
	p, err := b.plan(name)
	if err != nil {
		return err
	}
	built, _, err := session.Build(ctx, p.model, b.buildOptions(p))
	if err != nil {
		return err
	}
	return built.Save(p.path)
}

// buildOptions keep the engine cache in the folder of plans, where the warm Open finds it.
func (b *bench) buildOptions(p *plan) *session.Options {
	opts := &session.Options{Library: b.lib, AllowHostCode: p.portable, Axes: p.axes}
	opts.Build = session.BuildOptions{OptimizationLevel: &b.Level, FP16: p.fp16, VersionCompatible: p.portable}
	opts.EngineCache.Dir = filepath.Join(b.plans, "cache")
	if p.profile != nil {
		opts.Profiles = []trt.Profile{p.profile}
	}
	return opts
}
