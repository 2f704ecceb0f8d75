package compile

import (
	"context"
	"errors"
	"os"

	"github.com/puretrt/puretrt/internal/compile/build"
	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/tensor"
)

// partition splits the lowered model. The parser's answers are stored, so that a warm session needs no builder.
func (c *Compiler) partition(ctx context.Context, m *onnx.Model, fallback bool) ([]partition.Part, error) {
	path := c.partitionsPath()
	stored, _ := cache.ReadShared(path) // Without them the parser is asked again.
	memo, ask := partition.NewMemo(stored), partition.Supports(c.askParser)
	var crashes parserCrashes
	if fallback {
		ask = crashes.asRefusals(ask)
	}
	options := c.options.Partition
	options.Supports, options.Infer, options.NoFallback = c.supports(memo.Supports(ask)), memo.Infer(ort.Infer), !fallback
	if fallback { // Without it, a build is tried again.
		options.Unbuildable = memo.Unbuildable()
		for _, u := range c.unbuildable.list() {
			options.Unbuildable[partition.NodeKey(u.node)] = u.reason
			if !u.transient {
				memo.AddUnbuildable(u.node, u.reason)
			}
		}
	}
	// A float64 tensor that passes through an engine would lose its precision.
	options.EdgeType = func(t tensor.DataType) bool {
		return t != tensor.TypeFloat64 || !c.options.Fallback || c.options.AllowFloat64
	}
	if !c.options.Run && fallback {
		if _, err := ort.Version(); err != nil {
			options.Infer = nil
		}
	}
	parts, err := partition.Split(ctx, m, options)
	if err == nil && c.options.Run {
		err = partition.CheckFallback(parts)
	}
	if err != nil || crashes.transient || path == "" || !memo.NeedsSaving() {
		return parts, err
	}
	if err := cache.UpdateShared(ctx, path, memo.Merge); err != nil {
		c.log.Warn("the partitions were not stored, so the next session must work them out again: %v", err)
	}
	c.caches.engines.Trim()
	return parts, nil
}

// supports puts two quick answers before ask: no for nodes that TensorRT would
// get wrong, some of which crash its parser, and yes for a part whose engine is cached.
func (c *Compiler) supports(ask partition.Supports) partition.Supports {
	return func(ctx context.Context, candidate *onnx.Model) (partition.Support, error) {
		if refused := lower.Refusals(candidate, c.lowerTarget()); refused != nil {
			return partition.Support{Errors: refused}, nil
		}
		if cached, err := c.isCached(candidate); err != nil || cached {
			return partition.Support{Supported: cached}, err
		}
		s, err := ask(ctx, candidate)
		s.Errors = c.inOwnWords(candidate, s.Errors)
		// Line 8's parser says no, without an error, to every node whose shape depends
		// on the data, and yet parses it. With nowhere else to run, or with an NMS lowered for it, that is worth a build.
		worthABuild := !c.options.Fallback || c.lowered[lower.Suppression] > 0
		s.Supported = s.Supported || err == nil && len(s.Errors) == 0 && worthABuild
		return s, err
	}
}

// isCached reports whether the engine cache has a file for a part of the model.
func (c *Compiler) isCached(part *onnx.Model) (bool, error) {
	if c.caches.engines == nil {
		return false, nil
	}
	key, err := c.engineKey(part)
	if err != nil {
		return false, err
	}
	_, missing := os.Stat(c.caches.engines.Path(key))
	return missing == nil, nil
}

func (c *Compiler) askParser(ctx context.Context, candidate *onnx.Model) (s partition.Support, err error) {
	if c.options.NeverBuild {
		return partition.Support{Supported: true}, c.readOnly(ctx, candidate, func(*cache.Entry) error { return nil })
	}
	if err := c.beforeBuild(ctx); err != nil {
		return s, err
	}
	b, err := c.needBuilder()
	if err != nil {
		return s, err
	}
	answer, err := b.Supports(ctx, lower.ForParser(candidate, c.lowerTarget()), c.parseOptions(candidate))
	if err != nil {
		return s, crashFailsBuild(withOptionKey(err))
	}
	s = partition.Support{Supported: answer.Supported, Groups: answer.Groups}
	for _, e := range answer.Errors {
		s.Errors = append(s.Errors, onnx.NodeError{Index: e.Index, Name: e.Name, Op: e.Op, Reason: e.Reason})
	}
	return s, nil
}

// maxCrashes is enough to find two or three nodes that crash the parser. Each crash costs a new child process.
const maxCrashes = 16

// parserCrashes counts the crashes of the parser in a child process.
type parserCrashes struct {
	count int
	last  error
	// transient says that some refusal need not hold for the next session.
	transient bool
}

// asRefusals turns crashes into refusals, so that the search for partitions finds the nodes
// behind them. Once the parser has crashed too often it asks no more, and refuses all that is left.
func (p *parserCrashes) asRefusals(ask partition.Supports) partition.Supports {
	return func(ctx context.Context, candidate *onnx.Model) (partition.Support, error) {
		if p.count >= maxCrashes {
			p.transient = true
		} else {
			s, err := ask(ctx, candidate)
			crash, ok := errors.AsType[*build.Crash](err)
			if !ok {
				return s, err
			}
			p.count, p.last, p.transient = p.count+1, crash, p.transient || !crash.Fault
		}
		return partition.Support{Errors: []onnx.NodeError{{Index: -1, Reason: p.last.Error()}}}, nil
	}
}
