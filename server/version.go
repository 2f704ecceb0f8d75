package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/puretrt/puretrt/cuda"
	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

// version is one version of a model. Each has its own pool, so that several
// can serve at once and a response can name the version that computed it.
type version struct {
	model  *model
	order  int64 // number, as an integer
	number string
	stamp  string            // from the listing of its folder
	digest [sha256.Size]byte // of its files' content

	*modelSpec
	config    *config.Model // as it is served
	pool      *pool.Pool    // nil for an ensemble
	ensemble  *ensemble
	allocator *trt.Allocator // nil on the CPU
	results   sync.Pool      // of tensor.Map
	stats     statistics
	labels    map[string][]string // by output
}

func (v *version) open(c *config.Model) error {
	s, log, began := v.model.server, v.model.log.With("version", v.number), time.Now()
	log.Info("loading")
	spec, err := newModelSpec(filepath.Join(s.dir, v.model.name, v.number), c, &s.options, log)
	if err != nil {
		return err
	}
	v.modelSpec = spec
	v.labels, err = readLabels(filepath.Join(s.dir, v.model.name), c)
	if err != nil {
		return err
	}
	if c.GetEnsembleScheduling() != nil {
		err = v.openEnsemble(c)
	} else {
		err = s.build(func(ctx context.Context) error { return v.prepare(ctx, log) })
	}
	if err != nil {
		return err
	}
	v.config = v.describe(c)
	v.results.New = func() any { return tensor.Map{} }
	log.Info("loaded", "on", v.where, "max_batch_size", v.maxBatchSize, "dynamic_batching", v.poolStats().MaxBatch > 1, "seconds", time.Since(began).Seconds())
	if v.maxBatchSize > 1 && !v.dynamicBatching && v.ensemble == nil {
		log.Info("each request runs by itself: if no row's result depends on other rows, add dynamic_batching {} to config.pbtxt to join requests into batches")
	}
	return nil
}

func (v *version) openEnsemble(c *config.Model) (err error) {
	v.ensemble, err = newEnsemble(v.model.server, v.modelSpec, c)
	if err != nil {
		return fmt.Errorf("config.pbtxt: %w", err)
	}
	return v.checkMembers()
}

// checkMembers returns why the version, if it is an ensemble, cannot serve with its members as they are now.
func (v *version) checkMembers() error {
	if v.ensemble == nil {
		return nil
	}
	return v.ensemble.checkMembers()
}

// poolStats is empty for an ensemble, which has no queue of its own.
func (v *version) poolStats() pool.Stats {
	if v.pool == nil {
		return pool.Stats{}
	}
	return v.pool.Stats()
}

// prepare completes the spec, and opens the pool.
func (v *version) prepare(ctx context.Context, log *slog.Logger) error {
	if err := v.complete(ctx, log); err != nil {
		return err
	}
	// Warming up captures CUDA graphs and allocates device buffers, which the CPU has no use for.
	err := v.openPool(ctx, log, v.onGPU)
	if err != nil && v.onGPU && ctx.Err() == nil && !errors.Is(err, cuda.ErrFatal) && !errors.Is(err, session.ErrCrashed) {
		log.Warn("the model is served without warming up, since that failed", "error", err)
		return v.openPool(ctx, log, false)
	}
	return err
}

// openPool opens the pool, which builds engines for any GPU that differs from the first, and may warm them up.
func (v *version) openPool(ctx context.Context, log *slog.Logger, warmUp bool) error {
	o, err := v.poolOptions(log)
	if err != nil {
		return err
	}
	o.OnBatch, o.NoWarmUp = v.model.metrics.observeBatch, !warmUp
	if v.onGPU {
		v.allocator, err = trt.NewAllocator(nil)
		if err != nil {
			return err
		}
		o.Session.Allocator = v.allocator
	}
	v.pool, err = pool.Open(ctx, v.path, o)
	if err != nil {
		return errors.Join(err, v.close())
	}
	return nil
}

func (v *version) close() (err error) {
	if v.ensemble != nil {
		return v.ensemble.close()
	}
	if v.pool != nil {
		v.model.server.recordFatal(v.pool.Err())
		err = v.pool.Close()
	}
	if v.allocator != nil {
		err = errors.Join(err, v.allocator.Close())
	}
	return err
}

// agree reports whether two shapes can describe one tensor.
func agree(a, b tensor.Shape) bool {
	return slices.EqualFunc(a, b, func(x, y int64) bool { return x == y || x < 0 || y < 0 })
}

func indexOf(infos []tensor.Info, name string) int {
	return slices.IndexFunc(infos, func(info tensor.Info) bool { return info.Name == name })
}

func names(infos []tensor.Info) string {
	var list []string
	for _, info := range infos {
		list = append(list, fmt.Sprintf("%q", info.Name))
	}
	return strings.Join(list, ", ")
}
