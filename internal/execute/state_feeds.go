package execute

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// matchFeeds pairs the outputs with the inputs that they feed, in the order of the outputs.
func (x *Executor) matchFeeds(feeds map[string]string) (tensors []*stateTensor, err error) {
	if len(feeds) == 0 {
		return nil, errors.New(`a state needs outputs that feed inputs, such as {"present.*": "past_key_values.*"}`)
	}
	patterns := slices.Sorted(maps.Keys(feeds))
	for _, from := range patterns {
		if stars := strings.Count(from, "*"); stars > 1 || stars != strings.Count(feeds[from], "*") {
			return nil, fmt.Errorf("%q cannot feed %q: give two names, or two patterns with one * each", from, feeds[from])
		}
		if !slices.ContainsFunc(x.Outputs, func(output tensor.Info) bool { return substitute(output.Name, from, feeds[from]) != "" }) {
			return nil, fmt.Errorf("no output matches %q: the model gives %s", from, x.Outputs.Names())
		}
	}
	for _, output := range x.Outputs {
		for _, from := range patterns {
			name := substitute(output.Name, from, feeds[from])
			if name == "" {
				continue
			}
			t, err := x.pair(output, name)
			if err != nil {
				return nil, fmt.Errorf("output %q cannot feed %q: %w", output.Name, name, err)
			}
			if slices.ContainsFunc(tensors, func(other *stateTensor) bool { return other.Name == name || other.output == output.Name }) {
				return nil, fmt.Errorf("output %q cannot feed %q: one of them is part of the state already", output.Name, name)
			}
			tensors = append(tensors, t)
		}
	}
	return tensors, nil
}

// substitute returns to, with its * replaced by what the * of from stands for in name. It returns "" if name does not match.
func substitute(name, from, to string) string {
	prefix, suffix, isPattern := strings.Cut(from, "*")
	middle, hasPrefix := strings.CutPrefix(name, prefix)
	middle, hasSuffix := strings.CutSuffix(middle, suffix)
	if !hasPrefix || !hasSuffix || !isPattern && middle != "" {
		return ""
	}
	return strings.Replace(to, "*", middle, 1)
}

func (x *Executor) pair(output tensor.Info, name string) (*stateTensor, error) {
	i := x.Inputs.Index(name)
	if i < 0 {
		return nil, fmt.Errorf("the model takes %s", x.Inputs.Names())
	}
	input := x.Inputs[i]
	if output.DataType != input.DataType && output.DataType != tensor.TypeUndefined {
		return nil, fmt.Errorf("one is %s and the other %s", output.DataType, input.DataType)
	}
	return &stateTensor{Info: input, output: output.Name, axis: -1}, nil
}

// describeAxes works out what each dynamic axis of a state's tensor is. One that shares its name with an axis of the
// caller's inputs, like a batch, has that size. One whose profile starts at 0 grows, and so does, without a profile,
// one that has another name in the output. Any other starts at its least size, and a run shows whether it grows.
func (x *Executor) describeAxes(t *stateTensor, all []*stateTensor) {
	least, most := x.profileRange(t.Name)
	t.sizes, t.sources = slices.Clone(t.Shape), make([]program.Axis, len(t.Shape))
	for axis, size := range t.Shape {
		if size >= 0 {
			continue
		}
		name, outputName := x.axisName(t.Name, axis), x.axisName(t.output, axis)
		t.sources[axis], t.sizes[axis] = x.findAxis(name, all), 1
		grows := name != "" && name != outputName
		if least != nil {
			grows, t.sizes[axis] = least[axis] == 0 && (name == "" || grows), max(least[axis], 1)
		}
		if grows && t.axis < 0 && t.sources[axis].Input == "" {
			t.axis = axis
		}
	}
	t.most = most
}

func (x *Executor) axisName(tensorName string, axis int) string {
	if names := x.axisNames[tensorName]; axis < len(names) {
		return names[axis]
	}
	return ""
}

// findAxis returns an axis of that name among the inputs that are not the state's, or the zero Axis.
func (x *Executor) findAxis(name string, state []*stateTensor) program.Axis {
	for _, input := range x.Inputs {
		i := slices.Index(x.axisNames[input.Name], name)
		if name != "" && i >= 0 && !slices.ContainsFunc(state, func(t *stateTensor) bool { return t.Name == input.Name }) {
			return program.Axis{Input: input.Name, Name: name, Index: i}
		}
	}
	return program.Axis{}
}

// profileRange returns the bounds of an input's shape over all profiles, or nil if there are none that last.
func (x *Executor) profileRange(name string) (least, most tensor.Shape) {
	for _, s := range x.steps {
		e := s.engine.Load()
		if x.handover != nil {
			e = x.handover.profiles
		}
		if e == nil || s.varying != nil {
			continue
		}
		for _, inputs := range e.inputs {
			input := findBinding(inputs, name)
			if input == nil || input.Shapes == nil {
				continue
			}
			if least == nil {
				least, most = slices.Clone(input.Shapes.Min), slices.Clone(input.Shapes.Max)
			}
			for axis := range least {
				least[axis], most[axis] = min(least[axis], input.Shapes.Min[axis]), max(most[axis], input.Shapes.Max[axis])
			}
		}
	}
	return least, most
}
