package compile

import (
	"context"
	"fmt"
	"os"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
)

// Interim returns the program that runs a whole model on ONNX Runtime until its engines are built. Its inputs are checked as theirs will be.
func Interim(m *onnx.Model, o *Options) (*program.Program, error) {
	p, err := OnFallback(m, "the engines are built in the background", o.FallbackOnGPU)
	if err != nil {
		return nil, err
	}
	p.Steps[0].EqualAxes = equalAxes(m)
	// TensorRT is not loaded yet, so these are the checks of line 8, which has the most.
	floats, err := lower.FloatChecks(m, lower.Target{
		Has: func(abi.Feature) bool { return false }, AllowOverflow: o.AllowOverflow, ReducedPrecision: o.lowersPrecision(),
	})
	p.Checks = append(p.Checks, floats...)
	return p, err
}

func (c *Compiler) beforeBuild(ctx context.Context) error {
	if c.options.BeforeBuild == nil || c.options.NeverBuild {
		return nil
	}
	return c.options.BeforeBuild(ctx)
}

// beforeBuildOf is beforeBuild, unless the cache has an entry for the step.
func (c *Compiler) beforeBuildOf(ctx context.Context, s *step) error {
	if c.options.BeforeBuild == nil {
		return nil
	}
	cached, err := c.isCached(s.Model)
	if err != nil || cached {
		return err
	}
	return c.beforeBuild(ctx)
}

// WatchWeights returns a check that fails if the files of external weights have been written or replaced since this call.
// It reads none of them, so it serves for the time until they are hashed.
func (s *Source) WatchWeights() (check func() error, err error) {
	before, err := s.statWeights()
	return func() error {
		now, err := s.statWeights()
		for location, a := range before {
			if b, ok := now[location]; ok && (!os.SameFile(a, b) || a.Size() != b.Size() || !a.ModTime().Equal(b.ModTime())) {
				return fmt.Errorf("the external weights of %s have changed since it was opened: open it again", s.name())
			}
		}
		return err
	}, err
}

func (s *Source) statWeights() (map[string]os.FileInfo, error) {
	infos := map[string]os.FileInfo{}
	for _, location := range s.Model.ExternalFiles() {
		f, _, err := s.Model.OpenExternal(location)
		if err != nil {
			return nil, err
		}
		if file, ok := f.(*os.File); ok {
			infos[location], err = file.Stat()
		}
		_ = f.Close() // It was only opened.
		if err != nil {
			return nil, err
		}
	}
	return infos, nil
}
