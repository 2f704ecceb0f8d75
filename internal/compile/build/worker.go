package build

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// envChild marks the child.
const envChild = "PURETRT_BUILD_CHILD"

var mainCalled atomic.Bool

// Ready reports whether [Main] has been called. If not, a child would run the program's own main.
func Ready() bool { return mainCalled.Load() }

// Main serves the parent if this process is a child, and then never returns.
func Main() {
	if os.Getenv(envChild) == "" {
		mainCalled.Store(true)
		return
	}
	requests, events := becomeChild()
	w := &worker{events: bufio.NewWriter(events), requests: make(chan *request), networks: map[int]*builder.Network{}}
	go func() {
		for d := (&decoder{r: bufio.NewReader(requests)}); ; {
			r, err := receive[request](d)
			if err != nil {
				fmt.Fprintf(os.Stderr, "%s is set, and no parent sends requests: %v\n", envChild, err)
				os.Exit(1)
			}
			w.requests <- r
		}
	}()
	for r := range w.requests {
		large := len(r.Data) > 16<<20
		w.serve(r)
		r.Data = nil
		if large {
			// The parser has its own copy, and nothing here allocates enough to start a collection.
			debug.FreeOSMemory()
		}
	}
}

// worker serves the parent's requests in the child process.
type worker struct {
	requests chan *request
	sendMu   sync.Mutex
	events   *bufio.Writer

	builder  *builder.Builder
	networks map[int]*builder.Network
	lastID   int // of a network
}

// emit sends an event, and after it a plan, which may be nil.
func (w *worker) emit(e *event, plan *trt.HostMemory) {
	w.sendMu.Lock()
	defer w.sendMu.Unlock()
	err := send(w.events, e)
	if err == nil && plan != nil {
		_, err = plan.WriteTo(w.events)
	}
	if err != nil || w.events.Flush() != nil {
		os.Exit(1) // The parent has gone.
	}
}

func (w *worker) serve(r *request) {
	var res result
	var plan *trt.HostMemory
	var err error
	switch n := w.networks[r.Network]; r.Op {
	case opStart:
		err = w.start(r.Setup, &res)
	case opSupports:
		res.Support, err = w.builder.Supports(r.Data, r.Parse)
	case opParse:
		err = w.parse(r, &res)
	case opSettings:
		res.Settings, err = w.builder.Settings(n, r.Config)
	case opBuild:
		plan, err = w.build(n, r.Config, &res)
	case opMerge:
		err = w.builder.MergeTimingCache(r.Timings, r.Data)
		res.Timings = r.Timings.Data
	case opRelease:
		delete(w.networks, r.Network)
		err = n.Close()
	}
	res.Err = encodeError(err)
	w.emit(&event{Result: &res}, plan)
	if err := plan.Close(); err != nil {
		slog.Warn("freeing a plan", "error", err)
	}
}

func (w *worker) start(s *setup, res *result) error {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // The parent has loaded the same files, and logged what that gave.
	lib, err := trt.OpenFile(s.File)
	if err != nil {
		return err
	}
	if err := lib.LoadPlugins(s.Plugins...); err != nil {
		return err
	}
	slog.SetDefault(slog.New(logForwarder{worker: w, isDefault: true, level: s.DefaultLevel}))
	o := &builder.Options{Device: s.Device, Verbose: s.Verbose}
	if s.Level != nil {
		o.Logger = slog.New(logForwarder{worker: w, level: *s.Level})
	}
	w.builder, err = builder.New(lib, o)
	if err != nil {
		return err
	}
	res.Version, res.GPU = lib.Version(), describeGPU(s.Device)
	res.Plugins, _ = lib.Plugins() // If they cannot be listed, the parser cannot find them either.
	return nil
}

// describeGPU returns a text that differs for GPUs that need different plans.
func describeGPU(device cuda.Device) string {
	gpu, err := device.Properties()
	if err != nil {
		return "no GPU"
	}
	return fmt.Sprintf("%s (sm%d%d, %d multiprocessors)", gpu.Name, gpu.Major, gpu.Minor, gpu.Multiprocessors)
}

func (w *worker) parse(r *request, res *result) error {
	n, err := w.builder.Parse(r.Data, r.Parse)
	if err != nil {
		return err
	}
	w.lastID++
	w.networks[w.lastID] = n
	res.Network, res.Inputs = w.lastID, n.Inputs()
	return nil
}

func (w *worker) build(n *builder.Network, cfg *builder.Config, res *result) (*trt.HostMemory, error) {
	cfg.Progress = func(e builder.ProgressEvent) { w.emit(&event{Progress: &e}, nil) }
	cfg.OnSettings = func(s builder.Settings) { w.emit(&event{Settings: &s}, nil) }
	if cfg.Calibrator != nil {
		cfg.Calibrator.Batches = w.batches
	}
	plan, err := w.builder.Build(context.Background(), n, cfg)
	if err != nil {
		return nil, err
	}
	res.PlanSize = plan.Len()
	if cfg.TimingCache != nil {
		res.Timings = cfg.TimingCache.Data
	}
	if cfg.Calibrator != nil {
		res.Table = cfg.Calibrator.Table
	}
	return plan, nil
}

// batches fetches the batches of the parent's calibrator.
func (w *worker) batches(yield func(tensor.Map, error) bool) {
	for {
		w.emit(&event{WantBatch: true}, nil)
		r, batch := <-w.requests, tensor.Map{}
		for name, a := range r.Batch {
			batch[name] = tensor.FromBytes(a.DataType, a.Data, a.Shape...)
		}
		if r.Batch == nil || !yield(batch, r.Err.decode()) {
			return
		}
	}
}
