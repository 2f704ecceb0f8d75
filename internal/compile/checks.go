package compile

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/puretrt/puretrt/internal/compile/cache"
	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/trt"
)

// checksKey is the entry of a context model's metadata that holds the host's checks, as JSON.
const checksKey = "puretrt.checks"

// guard guards a lowered model, adds its rewrites to counts, and keeps the host's checks.
func (c *Compiler) guard(m *onnx.Model, counts map[string]int) *onnx.Model {
	target := c.lowerTarget()
	// A stripped engine is refitted from a model that is lowered again, with no profiles.
	if !c.options.Config.StripWeights {
		target.Largest = largestShapes(m.Inputs(), c.options.Config.Profiles)
	}
	guarded := lower.Guard(m, target)
	maps.Copy(counts, guarded.Counts)
	c.checks = guarded.Checks
	return guarded.Model
}

// largestShapes returns the largest shape of each dynamic input that every profile has.
func largestShapes(inputs program.Signature, profiles []trt.Profile) map[string][]int64 {
	largest := map[string][]int64{}
	for _, in := range inputs {
		lacks := func(p trt.Profile) bool { return len(p[in.Name].Max) != len(in.Shape) }
		if len(profiles) == 0 || slices.ContainsFunc(profiles, lacks) {
			continue
		}
		most := make([]int64, len(in.Shape))
		for _, p := range profiles {
			for axis, size := range p[in.Name].Max {
				most[axis] = max(most[axis], size)
			}
		}
		largest[in.Name] = most
	}
	return largest
}

// programChecks leaves out the limits of TensorRT for the nodes that do not run there.
func (c *Compiler) programChecks(p *program.Program) []program.Check {
	onFallback := map[string]bool{}
	hasEngine := slices.ContainsFunc(p.Steps, func(s program.Step) bool { return s.Backend != program.Fallback })
	for _, s := range p.Steps {
		if s.Backend == program.Fallback {
			for n := range s.Model.GetGraph().AllNodes() {
				onFallback[n.Describe()] = true
			}
		}
	}
	c.checks = distinct(slices.DeleteFunc(c.checks, func(check program.Check) bool {
		return check.Kind == program.CheckLimit && onFallback[check.Node] || check.Kind == program.CheckFloats && !hasEngine
	}))
	return c.checks
}

// distinct keeps the first of equal checks, since every layer of a model repeats them.
func distinct(checks []program.Check) []program.Check {
	seen := map[string]bool{}
	return slices.DeleteFunc(checks, func(c program.Check) bool {
		key := fmt.Sprint(c.Kind, c.Low, c.High, c.Size, c.Inputs)
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// withChecks returns the lowered model with the host's checks among its metadata, for a context model to take over.
func (c *Compiler) withChecks() (*onnx.Model, error) {
	if len(c.checks) == 0 {
		return c.model, nil
	}
	data, err := json.Marshal(c.checks)
	m := c.model.IndexTypes().Replace(nil)
	m.MetadataProps = append(slices.Clip(m.MetadataProps), &onnx.StringStringEntryProto{Key: new(checksKey), Value: new(string(data))})
	return m, err
}

// nameChecks makes the name in which the plan of a whole model carries the host's checks.
func (c *Compiler) nameChecks(p *program.Program) error {
	if len(p.Checks) == 0 || len(p.Steps) != 1 {
		return nil
	}
	name, err := program.NameWithChecks(p.Inputs, p.Checks)
	if err != nil {
		return err
	}
	data, err := json.Marshal(p.Checks)
	c.steps[0].name, c.steps[0].checksDigest = name, fmt.Sprintf("%.8x", cache.Sum(data))
	return err
}

// storedChecks returns the checks of a context model. Other producers' files, and our older ones, have none.
func storedChecks(m *onnx.Model) (checks []program.Check, err error) {
	if text, ok := m.Metadata()[checksKey]; ok {
		if err := json.Unmarshal([]byte(text), &checks); err != nil {
			return nil, fmt.Errorf("its metadata %q cannot be read: %w: dump the context model again", checksKey, err)
		}
	}
	return checks, nil
}
