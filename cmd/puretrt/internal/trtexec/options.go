// Package trtexec does what NVIDIA's trtexec does for its common flags: it takes the same
// arguments, has the defaults of the loaded line, and writes the same files and summary.
package trtexec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/measure"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
	"github.com/puretrt/puretrt/trt/builder"
)

// Options are a parsed command line.
type Options struct {
	// Help says that the line asks for [Usage] and nothing else.
	Help bool

	args []string
	// given has the value of each flag on the command line, by name, with aliases resolved.
	given           map[string]string
	warnings, notes []string
	refused         []error

	config                            builder.Config
	dla                               builder.DLA
	inputFormats, outputFormats       []builder.Format
	layerPrecisions, layerOutputTypes named[tensor.DataType]
	plugins                           []string
	// profiles have the smallest, optimal and largest shapes.
	profiles [][3]shapes
	shapes   shapes
	files    named[string]

	device, useProfile, streams, averaged int
	batch, maxBatch                       int
	limits                                measure.Limits
	idle                                  time.Duration
	percentiles                           []float64
	// The weight streaming budget is a percentage if that is not negative.
	budget        int64
	budgetPercent float64
}

var boundFlags = []string{"minShapes", "optShapes", "maxShapes"}

func (o *Options) has(flag string) bool {
	_, ok := o.given[flag]
	return ok
}

func (o *Options) warn(format string, args ...any) {
	o.warnings = append(o.warnings, fmt.Sprintf(format, args...))
}

// Parse reads trtexec's arguments. Its error names all that it refuses. It touches no file and loads no library.
func Parse(args []string) (*Options, error) {
	o := &Options{
		args: args, given: map[string]string{}, streams: 1, averaged: 10, percentiles: []float64{90, 95, 99},
		limits: measure.Limits{WarmUp: 200 * time.Millisecond, Duration: 3 * time.Second, Iterations: 10},
		budget: trt.WeightBudgetOff, budgetPercent: -1,
	}
	o.Help = len(args) == 0 || slices.Contains(args, "--help") || slices.Contains(args, "-h")
	if o.Help {
		return o, nil
	}
	profiles := profileReader{bounds: map[int]*[3]shapes{}}
	lastWasRefused := false
	for i, written := range args {
		// A value after a space has been named with its flag.
		if lastWasRefused && !strings.HasPrefix(written, "-") && !strings.Contains(args[i-1], "=") {
			continue
		}
		before := len(o.refused)
		for _, arg := range o.replace(written) {
			o.take(arg, &profiles)
		}
		lastWasRefused = len(o.refused) > before
	}
	// Flags that were refused would be missed here.
	if len(o.refused) == 0 {
		o.check(&profiles)
	}
	if len(o.refused) > 0 {
		return nil, &usageError{o.refusals(), o}
	}
	o.completeProfiles()
	return o, nil
}

func (o *Options) take(arg string, profiles *profileReader) {
	name, _, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
	if why := entryFor(obsolete, name); why != "" {
		o.noteNothingToDo(name, why)
		return
	}
	f, value, err := o.lookUp(arg)
	if err != nil {
		o.refuse("%w", err)
	} else if err := errors.Join(profiles.add(f.name, value), o.set(f, value)); err != nil {
		o.refuse("%s: %w", arg, err)
	}
}

// readsModel reports whether --onnx is built, or has the weights of a stripped plan.
func (o *Options) readsModel() bool {
	return o.has("onnx") && (!o.has("loadEngine") || o.has("stripWeights"))
}

// lookUp finds the flag that an argument names, and returns it with the argument's value.
func (o *Options) lookUp(arg string) (f flag, value string, err error) {
	written, value, hasValue := strings.Cut(arg, "=")
	name, dashes := strings.CutPrefix(written, "--")
	if !dashes {
		return f, "", fmt.Errorf("%q is not a flag: write each as --flag=value, with no space, as in --onnx=model.onnx", arg)
	}
	name = cmp.Or(aliases[name], name)
	flags := o.flags()
	i := slices.IndexFunc(flags, func(f flag) bool { return f.name == name })
	if i < 0 {
		return f, "", o.refusal(name)
	}
	f = flags[i]
	switch {
	case f.value != "" && value == "":
		return f, "", fmt.Errorf("%s needs a value: write %[1]s=%s, with no space", written, f.value)
	case f.value == "" && hasValue:
		o.warn("%s turns the switch on, whatever follows the equals sign.", arg)
		value = ""
	}
	return f, value, nil
}

func (o *Options) set(f flag, value string) error {
	if earlier, twice := o.given[f.name]; twice && !f.repeats && earlier != value {
		return fmt.Errorf("the flag is given already, as %q", earlier)
	}
	o.given[f.name] = value
	if f.set == nil {
		return nil
	}
	return f.set(value)
}

// profileReader groups the shape flags by the --profile that they follow.
type profileReader struct {
	bounds   map[int]*[3]shapes
	numbered bool
	current  *[3]shapes
}

// add takes each flag of the command line in turn.
func (p *profileReader) add(flag, value string) (err error) {
	bound := slices.Index(boundFlags, flag)
	switch {
	case flag == "profile":
		n, err := parseInt(value, 0, 1<<16)
		switch {
		case err != nil:
			return err
		case !p.numbered && len(p.bounds) > 0:
			return errors.New("shape flags come before the first --profile: put each after its own")
		case p.bounds[n] != nil:
			return errors.New("this profile is given already")
		}
		p.numbered, p.current = true, &[3]shapes{}
		p.bounds[n] = p.current
		return nil
	case bound < 0:
		if p.numbered {
			p.current = nil
		}
		return nil
	case p.current == nil && p.numbered:
		return errors.New("the shape flags of a profile must directly follow its --profile")
	case p.current == nil:
		p.current = &[3]shapes{}
		p.bounds[0] = p.current
	case p.current[bound] != nil:
		return errors.New("the flag is given already: put all inputs in one, with commas, and start another profile with --profile=N")
	}
	p.current[bound], err = parseShapes(value)
	return err
}

func (p *profileReader) list() ([][3]shapes, error) {
	list := make([][3]shapes, max(len(p.bounds), 1))
	for n := range len(p.bounds) {
		b := p.bounds[n]
		if b == nil || len(b[0])+len(b[1])+len(b[2]) == 0 {
			return nil, fmt.Errorf("--profile=%d is missing or has no shape flags: number the profiles from 0, with no gap", n)
		}
		list[n] = *b
	}
	return list, nil
}

// check refuses flags that do not fit together, and warns of those that have no effect.
func (o *Options) check(profiles *profileReader) {
	var err error
	o.profiles, err = profiles.list()
	if err != nil {
		o.refuse("%w", err)
	}
	for _, pair := range [][2]string{
		{"loadEngine", "saveEngine"}, {"useCudaGraph", "noCudaGraph"}, {"useSpinWait", "noSpinWait"},
		{"noDataTransfers", "includeDataTransfers"}, {"nativeInstanceNorm", "pluginInstanceNorm"},
	} {
		if o.has(pair[0]) && o.has(pair[1]) {
			o.refuse("--%s and --%s exclude each other: drop one", pair[0], pair[1])
		}
	}
	for _, pair := range [][2]string{{"getPlanVersionOnly", "loadEngine"}, {"weightStreamingBudget", "allowWeightStreaming"}} {
		if o.has(pair[0]) && !o.has(pair[1]) {
			o.refuse("--%s needs --%s", pair[0], pair[1])
		}
	}
	switch builds := !o.has("loadEngine"); {
	case builds && !o.has("onnx"):
		o.refuse("there is no model: give --onnx=FILE or --loadEngine=FILE")
	case builds && err == nil && o.useProfile >= len(o.profiles):
		o.refuse("--useProfile=%d: the last profile is %d", o.useProfile, len(o.profiles)-1)
	case builds && (o.has("layerPrecisions") || o.has("layerOutputTypes")) && cmp.Or(o.given["precisionConstraints"], "none") == "none":
		o.warn("The layers' types are obeyed, although NVIDIA's trtexec would ignore them without --precisionConstraints.")
	case builds && o.has("precisionConstraints") && !o.has("layerPrecisions") && !o.has("layerOutputTypes"):
		o.noteNothingToDo("precisionConstraints", "no layer is given a type")
	}
	for _, f := range o.flags() {
		switch {
		case !o.has(f.name):
		case f.stage == building && !o.readsModel():
			o.warn("--%s has no effect on a plan that is built already.", f.name)
		case f.stage == running && o.has("skipInference"):
			o.warn("--%s has no effect with --skipInference.", f.name)
		}
	}
}

// completeProfiles fills each missing bound of a profile from the others.
func (o *Options) completeProfiles() {
	// The bounds that stand in for a missing minimum, optimum and maximum, in order of preference.
	sources := [3][2]int{{1, 2}, {2, 0}, {1, 0}}
	for k, given := range o.profiles {
		p := &o.profiles[k]
		for bound := range p {
			p[bound] = shapes{}
			for _, from := range []int{sources[bound][1], sources[bound][0], bound} {
				maps.Copy(p[bound], given[from])
			}
			if missing := len(p[bound]) - len(given[bound]); missing > 0 && !o.has("loadEngine") {
				o.warn("Profile %d has no --%s for %d of its inputs, so another bound stands in.", k, boundFlags[bound], missing)
			}
		}
	}
}
