package compile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/compile/partition"
	"github.com/puretrt/puretrt/internal/onnx"
)

// The parser words its errors for its own developers. These find the part that is about the model.
var (
	noPlugin = regexp.MustCompile(`(?i)plugin.* not found|could not find plugin|no importer registered`)
	// noise is where in NVIDIA's source an error arose, and the CUDA error that follows any other on a machine with no GPU.
	noise = regexp.MustCompile(`\[checkMacros\.cpp::catchCudaError::\d+\] Error Code 1: Cuda Runtime \((?:[^()]|\([^()]*\))*\)|` +
		`^Invalid Node - \S+ |\[\w+\.\w+::\w+::\d+\] | In \S+ at /\S+:\d+`)
	// layerError is the first of a chain of errors from TensorRT itself. The others follow from it.
	layerError = regexp.MustCompile(`Error Code \d+: [\w ]+ \((.+?)\)(?:$| \S* ?Error Code)`)
	// An assertion has a condition and then a message, which line 8 joins with &&.
	assertion = regexp.MustCompile(`^Assertion failed: .*?[^:]: (.+)$|^.*&& \(?"(.+)"\)?$`)
)

// inOwnWords rewords the parser's errors about a candidate.
func (c *Compiler) inOwnWords(candidate *onnx.Model, errs []onnx.NodeError) []onnx.NodeError {
	errs = slices.Clone(errs)
	for i, e := range errs {
		if noPlugin.MatchString(e.Reason) {
			errs[i].Reason = cmp.Or(c.whyNoPlugin(candidate, e.Op), e.Reason)
		} else {
			errs[i].Reason = plainReason(e.Reason)
		}
	}
	return errs
}

func plainReason(reason string) string {
	reason = strings.Join(strings.Fields(noise.ReplaceAllString(reason, "")), " ")
	if first := layerError.FindStringSubmatch(reason); first != nil {
		reason = first[1]
	}
	return assertion.ReplaceAllString(reason, "$1$2")
}

// whyNoPlugin explains why the parser, which takes any operator that it lacks for a plugin, found none.
func (c *Compiler) whyNoPlugin(candidate *onnx.Model, op string) string {
	for n := range candidate.GetGraph().AllNodes() {
		if n.GetOpType() != op {
			continue
		}
		const export = ", or export the model with standard operators, such as NonMaxSuppression, in its place"
		switch stock := strings.HasSuffix(op, "_TRT"); {
		case stock && c.target.Library.Version().Line == abi.LineRTX:
			return "it is a stock plugin of the full TensorRT, and TensorRT for RTX has none: use line 8, 10 or 11 (PURETRT_LINE)" + export
		case stock:
			return "it is a stock plugin, and this TensorRT's libnvinfer_plugin is missing or lacks it: install a release that has it" + export
		case onnx.Introduced(n.Op()) > candidate.Opset(""):
			return "the model's opset has no such operator, and no plugin of that name is registered: load its library with trt_extra_plugin_lib_paths, or raise the opset"
		case n.IsStandard() && onnx.Introduced(op) > 0 || !n.IsStandard() && !partition.NeedsPlugin(n):
			return "TensorRT does not support this operator"
		}
		return "it is not an operator of ONNX, and no plugin of that name is registered: load its library with trt_extra_plugin_lib_paths"
	}
	return ""
}
