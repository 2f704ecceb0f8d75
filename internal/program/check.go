package program

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
)

// CheckKind is what a check looks for.
type CheckKind string

// The kinds.
const (
	// CheckIndex finds an index outside its axis, and CheckSizes two sizes that do not broadcast. ONNX makes both an error.
	CheckIndex CheckKind = "index"
	CheckSizes CheckKind = "sizes"
	// CheckPosition is CheckIndex for a position in a cache, which cannot be negative.
	CheckPosition CheckKind = "position"
	// CheckDivisor finds an integer division by zero.
	CheckDivisor CheckKind = "divisor"
	// CheckFloats finds in an input a NaN, an infinity or a subnormal of which TensorRT would make a plausible wrong result.
	CheckFloats CheckKind = "floats"
	// CheckLimit finds what has a result in ONNX, and is beyond TensorRT. The fallback can run that.
	CheckLimit CheckKind = "limit"
)

// Check is a condition that the host evaluates from a run's inputs, before the run. Low and High must lie
// in [-Size, Size) or, for [CheckSizes], be equal unless one is 1, or, for [CheckDivisor], not be 0.
// Context models and plans store it as JSON.
type Check struct {
	Kind CheckKind `json:"kind"`
	// Node describes the node that needs the condition.
	Node string       `json:"node"`
	Low  onnx.Formula `json:"low"`
	High onnx.Formula `json:"high"`
	Size onnx.Formula `json:"size"`
	// For [CheckFloats], which has no formulas, the inputs at these positions must hold nothing that is refused.
	Inputs  []int      `json:"inputs,omitempty"`
	Refused FloatClass `json:"refused,omitempty"`
	// From 2^Limit on, a magnitude counts as infinite, since the graph may overflow on it. 0 is no limit.
	Limit int `json:"limit,omitempty"`
}

// Uses reports whether one of the check's formulas has such a part.
func (c *Check) Uses(such func(onnx.Formula) bool) bool {
	return c.Low.Uses(such) || c.High.Uses(such) || c.Size.Uses(such)
}

// Failure says how inputs with these facts fail the check, or returns "", without allocating, if they pass.
func (c *Check) Failure(inputs Signature, facts []onnx.InputFacts) string {
	if c.Kind == CheckFloats {
		return "" // See [Check.FloatFailure].
	}
	low, high, size := c.Low.Eval(facts), c.High.Eval(facts), c.Size.Eval(facts)
	if c.Kind == CheckSizes {
		if low == high || low == 1 || high == 1 || math.IsNaN(low+high) {
			return ""
		}
		return fmt.Sprintf("%s: %s has %.0f positions for a length of %.0f", c.describeInputs(inputs, facts), c.Node, min(low, high), max(low, high))
	}
	if c.Kind == CheckDivisor {
		if low != 0 && high != 0 {
			return ""
		}
		return fmt.Sprintf("%s: %s gets the divisor 0", c.describeInputs(inputs, facts), c.Node)
	}
	var outside float64
	switch {
	case high >= size:
		outside = high
	case low < -size, low < 0 && c.Kind == CheckPosition:
		outside = low
	default:
		return ""
	}
	if c.Kind != CheckLimit {
		return fmt.Sprintf("%s: %s gets the index %.0f for an axis of %.0f", c.describeInputs(inputs, facts), c.Node, outside, size)
	}
	return fmt.Sprintf("%s: the integers of %s can reach %.0f, and this TensorRT computes them exactly only below %.0f", c.describeInputs(inputs, facts), c.Node, outside, size)
}

// describeInputs describes the inputs that the check reads.
func (c *Check) describeInputs(inputs Signature, facts []onnx.InputFacts) string {
	var parts []string
	for i, in := range inputs {
		switch {
		case c.Uses(func(f onnx.Formula) bool { return f.ReadsValues() && f.Input == i }):
			parts = append(parts, fmt.Sprintf("%q holds %.0f to %.0f", in.Name, facts[i].Least, facts[i].Greatest))
		case c.Uses(func(f onnx.Formula) bool { return f.ReadsInput() && f.Input == i }):
			parts = append(parts, fmt.Sprintf("%q has the shape %v", in.Name, facts[i].Shape))
		}
	}
	if parts == nil {
		return "whatever the inputs"
	}
	return strings.Join(parts, ", ")
}

// flagPrefix starts the name of each flag.
const flagPrefix = "puretrt_check_"

// FlagName names a flag: an output of one float32 that a check in the graph sets above 0 when it fails.
// The name holds the kind and the message, so that a bare plan explains itself. number tells a model's flags apart.
func FlagName(number int, kind CheckKind, message string) string {
	return fmt.Sprintf("%s%d %s: %s", flagPrefix, number, kind, message)
}

// ParseFlag takes apart the name of an output, and reports whether that is a flag.
func ParseFlag(name string) (kind CheckKind, message string, ok bool) {
	_, rest, _ := strings.Cut(name, " ")
	word, message, ok := strings.Cut(rest, ": ")
	return CheckKind(word), message, ok && strings.HasPrefix(name, flagPrefix)
}

// CutFlags divides outputs into the model's own and the flags.
func (s Signature) CutFlags() (own, flags Signature) {
	for _, info := range s {
		if _, _, ok := ParseFlag(info.Name); ok {
			flags = append(flags, info)
		} else {
			own = append(own, info)
		}
	}
	return slices.Clip(own), flags
}
