package trt

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/loader"
)

// PlanProblem is why a plan does not fit a runtime.
type PlanProblem string

// The problems of a [PlanError].
const (
	// PlanOtherRelease is a plan from a release or product that the loaded one does not run.
	PlanOtherRelease PlanProblem = "other release"
	// PlanOtherGPU is a plan for another GPU architecture.
	PlanOtherGPU PlanProblem = "other GPU"
	// PlanOtherPlatform is a plan for another operating system or CPU.
	PlanOtherPlatform PlanProblem = "other platform"
	// PlanHostCode is a plan that needs [RuntimeOptions.AllowHostCode].
	PlanHostCode PlanProblem = "host code"
	// PlanFullRuntime is an ordinary plan given to a lean or dispatch runtime.
	PlanFullRuntime PlanProblem = "full runtime"
	// PlanMissingPlugin is a plan that uses a plugin which is not registered.
	PlanMissingPlugin PlanProblem = "missing plugin"
)

// PlanError says why a plan cannot be loaded, and what to do. It is the cause of an [*Error], which has TensorRT's log.
type PlanError struct {
	Problem PlanProblem
	Built   abi.Version // the release that built the plan, as in [PlanInfo]
	Loaded  abi.Version // the release that was to run it
	Library string      // the path of that release
	Plugin  Plugin      // the missing one, for PlanMissingPlugin

	reason, cure string
}

// Error gives both releases, the cause and the cure.
func (e *PlanError) Error() string {
	built := native.Describe(e.Built)
	if e.Built.Major == 0 {
		built = "a TensorRT older than 8.6"
	}
	return fmt.Sprintf("the plan was built by %s and does not load in %s (%s): %s: %s", built, native.Describe(e.Loaded), e.Library, e.reason, e.cure)
}

const rebuild = "rebuild it from the ONNX model with `puretrt build`"

func (r *Runtime) planError(plan PlanInfo, problem PlanProblem, reason, cure string) *PlanError {
	return &PlanError{Problem: problem, Built: plan.Version, Loaded: r.lib.Version(), Library: r.lib.File().Path, reason: reason, cure: cure}
}

// checkProduct refuses an RTX plan on TensorRT, and the reverse. No other mismatch can be told
// from the header, where a version-compatible plan looks like any other.
func (r *Runtime) checkProduct(plan PlanInfo) error {
	if (plan.Version.Line == abi.LineRTX) == (r.lib.Version().Line == abi.LineRTX) {
		return nil
	}
	return r.planError(plan, PlanOtherRelease, "TensorRT and TensorRT-RTX do not run each other's plans", r.useLine(plan))
}

func (r *Runtime) useLine(plan PlanInfo) string {
	switch line := plan.Version.Line; {
	case line == r.lib.Version().Line:
		return "put the folder of the release that built it first in PURETRT_LIB_PATH, or " + rebuild
	case !slices.ContainsFunc(abi.Releases(), func(v abi.Version) bool { return v.Line == line }):
		return fmt.Sprintf("puretrt opens no TensorRT %s, so %s", line, rebuild)
	}
	return fmt.Sprintf("use the release that built it (PURETRT_LINE=%s), or %s", plan.Version.Line, rebuild)
}

// TensorRT gives its reason for refusing a plan only in the log. These match the messages of 8.6 to 11.4.
var (
	saysPlugin   = regexp.MustCompile(`(?:Cannot|could not) find plugin: (\S+?),? version: ([^\s,]+)(?:, namespace: ?([^\s.]*))?`)
	saysGPU      = regexp.MustCompile(`incompatible device|not compatible with this hardware-compatible`)
	saysCompute  = regexp.MustCompile(`expecting compute (\d+\.\d+) got compute (\d+\.\d+)`)
	saysRelease  = regexp.MustCompile(`(?i)version tag|not compatible with this version|newer plan file`)
	saysDamage   = regexp.MustCompile(`(?i)serialization`)
	saysHostCode = "getEngineHostCodeAllowed"
	saysPlatform = "Platform specific tag mismatch"
)

// explain returns why a plan did not load, going by the log, or nil.
func (r *Runtime) explain(plan PlanInfo, log []LogLine) error {
	var text string
	for _, line := range log {
		text += line.Text + "\n"
	}
	loaded := r.lib.Version()
	// A release without version-compatible plans is also one without a version in the header.
	differs := plan.Version != loaded && (plan.Version.Major != 0 || r.lib.Has(abi.FeatureVersionCompatible))
	plugin := saysPlugin.FindStringSubmatch(text)
	switch {
	case plugin != nil:
		return r.missingPlugin(plan, Plugin{plugin[1], plugin[2], plugin[3]})
	case saysGPU.MatchString(text):
		return r.otherGPU(plan, text)
	case differs && older(loaded, plan.Version):
		return r.planError(plan, PlanOtherRelease, "no release runs the plans of a newer one", r.useLine(plan))
	case differs && plan.Version.Major == 0:
		return r.planError(plan, PlanOtherRelease, "only the release that built it runs such a plan", rebuild)
	case differs && !nextOrSameMajor(loaded, plan.Version):
		return r.planError(plan, PlanOtherRelease,
			"even a version-compatible plan runs only on its own line and the next major line, as one of line 8 does on line 10", r.useLine(plan))
	case strings.Contains(text, saysHostCode):
		return r.planError(plan, PlanHostCode, "it carries CPU code, as version-compatible plans and those with embedded plugins do",
			"if you trust it, set allow_host_code (RuntimeOptions.AllowHostCode)")
	case strings.Contains(text, saysPlatform):
		return r.planError(plan, PlanOtherPlatform, "it is for another operating system or CPU", rebuild+" on this machine")
	case differs || saysRelease.MatchString(text):
		return r.planError(plan, PlanOtherRelease,
			"another release runs a plan only if it was built with version_compatible, and has its lean runtime inside or in RuntimeOptions.LeanRuntime", r.useLine(plan))
	}
	if err := r.lib.unsupportedGPU(r.options.Device); err != nil {
		return err
	}
	if flavor := r.lib.File().Flavor; flavor != loader.Full {
		return r.planError(plan, PlanFullRuntime, fmt.Sprintf("a %s runtime runs only plans that were built with version_compatible", flavor),
			fmt.Sprintf("install the full library with `puretrt install %s`, or rebuild the plan with that option", loaded.Line))
	}
	if saysDamage.MatchString(text) {
		return fmt.Errorf("%w: its %d bytes are not what TensorRT wrote: copy it again, or %s", ErrCorrupt, plan.Size, rebuild)
	}
	return nil
}

func older(v, w abi.Version) bool {
	return slices.Compare([]int{v.Major, v.Minor, v.Patch}, []int{w.Major, w.Minor, w.Patch}) < 0
}

// nextOrSameMajor counts 10 as next after 8, since 9 was never a general release.
func nextOrSameMajor(loaded, built abi.Version) bool {
	return loaded.Major-built.Major <= 1 || built.Line == abi.Line8 && loaded.Line == abi.Line10
}

func (r *Runtime) otherGPU(plan PlanInfo, log string) error {
	reason := "it is for another GPU architecture"
	if gpu, err := r.options.Device.Properties(); err == nil {
		here := fmt.Sprintf("%d.%d", gpu.Major, gpu.Minor)
		if m := saysCompute.FindStringSubmatch(log); m != nil {
			// Releases disagree on which of the two is the one expected.
			if i := slices.IndexFunc(m[1:], func(s string) bool { return s != here }); i >= 0 {
				reason = "it is for compute capability " + m[1+i]
			}
		}
		reason += fmt.Sprintf(", and GPU %d (%s) has compute capability %s", r.options.Device, gpu.Name, here)
	}
	return r.planError(plan, PlanOtherGPU, reason, rebuild+" on this GPU, or build it with hardware compatibility")
}

func (r *Runtime) missingPlugin(plan PlanInfo, p Plugin) error {
	var stockErr error
	var others []string
	// The plan's error is the one to report.
	_ = r.lib.withRegistry("list plugins", func(c *native.Call, reg *registry) error {
		stockErr = reg.stockErr
		for _, other := range reg.list(c) {
			if other.Name == p.Name {
				others = append(others, other.String())
			}
		}
		return nil
	})
	e := r.planError(plan, PlanMissingPlugin, fmt.Sprintf("it needs the plugin %s", p),
		"load the library that has it with Library.LoadPlugins (the option trt_extra_plugin_lib_paths), or call plugin.Register if it is written in Go")
	e.Plugin = p
	switch {
	case !isStockPlugin(p.Name) || p.Namespace != "":
		e.reason += ", which is not registered"
	case r.lib.Version().Line == abi.LineRTX:
		e.reason += ", a stock plugin of TensorRT that TensorRT-RTX lacks"
	case r.lib.File().Flavor != loader.Full:
		e.reason += fmt.Sprintf(", a stock plugin that this %s runtime lacks", r.lib.File().Flavor)
		e.cure = "use the full library"
	case stockErr != nil:
		e.reason += ", a stock plugin, and the library of stock plugins failed to load"
		e.cure = strings.Join(strings.Fields(stockErr.Error()), " ")
	default:
		e.reason += ", a stock plugin that this release has removed or never had"
		e.cure = "export the model with standard ONNX operators in its place, or " + e.cure
		if plan.Version.Line != r.lib.Version().Line {
			e.cure = fmt.Sprintf("use the line that built it (PURETRT_LINE=%s), or %s", plan.Version.Line, e.cure)
		}
	}
	if others != nil {
		e.reason += " (there is " + strings.Join(others, ", ") + ")"
	}
	return e
}

// loadFailure is the error of a load that gave no engine. explained says that it has a cause.
func (r *Runtime) loadFailure(c *native.Call, plan PlanInfo, cause error) (explained bool, err error) {
	err = c.Fail(cause)
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return true, err
	}
	// A reader's failure, an allocator's refusal and a lack of memory are no fault of the plan.
	if e.Err == nil {
		e.Err = r.explain(plan, e.Log)
	}
	return e.Err != nil && !errors.Is(e.Err, ErrCorrupt) || cause != nil, err
}
