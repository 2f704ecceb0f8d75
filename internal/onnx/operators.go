package onnx

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:embed operators.txt
var operatorsText string

// signature is one line of operators.txt, which explains the letters.
type signature struct {
	since           int64
	inputs, outputs string
	attributes      []string
}

// operators returns each standard operator's signatures, oldest first, and the
// latest opset that they cover.
var operators = sync.OnceValues(func() (table map[string][]signature, latest int64) {
	table = map[string][]signature{}
	for line := range strings.Lines(operatorsText) {
		f := strings.Fields(line)
		if len(f) < 2 || f[0] == "#" {
			continue
		}
		version, _ := strconv.ParseInt(f[1], 10, 64)
		if f[0] == "opset" {
			latest = version
			continue
		}
		table[f[0]] = append(table[f[0]], signature{version, strings.Trim(f[2], "-"), strings.Trim(f[3], "-"), f[4:]})
	}
	return table, latest
})

// Introduced returns the first opset that has a standard operator of this name, or 0 if none has.
func Introduced(op string) int64 {
	table, _ := operators()
	if len(table[op]) == 0 {
		return 0
	}
	return table[op][0].since
}

// OpSet is a set of operator names.
type OpSet map[string]bool

// Ops makes a set from lists of names that are separated by white space.
func Ops(lists ...string) OpSet {
	set := OpSet{}
	for op := range strings.FieldsSeq(strings.Join(lists, " ")) {
		set[op] = true
	}
	return set
}

// FitsLatestSignature reports whether a node has the operands, results and required attributes of its operator's latest version.
func (n *NodeProto) FitsLatestSignature() bool {
	_, latest := operators()
	return checkSignature(n, latest) == nil
}

// checkSignature compares a node with its operator's signature. An operator that
// is not in the table may be a plugin, and passes.
func checkSignature(n *NodeProto, opset int64) error {
	table, latest := operators()
	versions := table[n.GetOpType()]
	if len(versions) == 0 {
		return nil
	}
	sig := versions[0]
	for _, v := range versions {
		if v.since <= opset {
			sig = v
		}
	}
	if !n.IsStandard() || opset < sig.since {
		// Another operator of the same name, with a signature of its own. NVIDIA's parser
		// goes by the name alone, though, and would read the first input regardless.
		sig = signature{inputs: sig.inputs[:min(len(sig.inputs), 1)]}
		return checkArity("input", n.Input, sig.inputs, false)
	}
	exact := opset <= latest // a later opset may have added to the signature
	if err := checkArity("input", n.Input, sig.inputs, exact); err != nil {
		return fmt.Errorf("%w at opset %d", err, opset)
	}
	if err := checkArity("output", n.Output, sig.outputs, exact); err != nil {
		return fmt.Errorf("%w at opset %d", err, opset)
	}
	if len(n.Output) == 0 {
		return errors.New("it has no outputs")
	}
	for _, name := range sig.attributes {
		if exact && n.Attr(name) == nil {
			return fmt.Errorf("it lacks the attribute %q, which is required at opset %d", name, opset)
		}
	}
	return checkSpecial(n, opset)
}

func checkArity(kind string, names []string, pattern string, exact bool) error {
	least := strings.LastIndexAny(pattern, "r+") + 1
	if strings.HasSuffix(pattern, "*") {
		least = len(pattern) - 1
	}
	if len(names) < least {
		return fmt.Errorf("it has %d %ss, but needs at least %d", len(names), kind, least)
	}
	variadic := strings.ContainsAny(pattern, "+*")
	for i, name := range names {
		letter := byte('o')
		if i < len(pattern) || variadic {
			letter = pattern[min(i, len(pattern)-1)]
		} else if exact && name != "" {
			return fmt.Errorf("it has %d %ss, but takes at most %d", len(names), kind, len(pattern))
		}
		if name == "" && (letter == 'r' || letter != 'o' && kind == "input") {
			return fmt.Errorf("its %s %d is left empty, but is required", kind, i)
		}
	}
	return nil
}

// checkSpecial has the rules that a signature cannot express.
func checkSpecial(n *NodeProto, opset int64) error {
	switch n.GetOpType() {
	case "Constant":
		if !slices.ContainsFunc(n.Attribute, func(a *AttributeProto) bool { return strings.Contains(a.GetName(), "value") }) {
			return errors.New("it has no value")
		}
	case "GatherND":
		if batch := n.AttrInt("batch_dims", 0); batch < 0 {
			return fmt.Errorf("its batch_dims is %d", batch)
		}
	case "Split":
		if count := n.Attr("num_outputs"); count != nil && count.GetRefAttrName() == "" && count.GetI() < int64(len(n.Output)) {
			return fmt.Errorf("its num_outputs is %d, but it has %d outputs", count.GetI(), len(n.Output))
		}
	case "If":
		if err := checkBody(n, "then_branch", 0, len(n.Output)); err != nil {
			return err
		}
		return checkBody(n, "else_branch", 0, len(n.Output))
	case "Loop":
		if len(n.Output) < len(n.Input)-2 {
			return fmt.Errorf("it carries %d values, but has only %d outputs", len(n.Input)-2, len(n.Output))
		}
		return checkBody(n, "body", len(n.Input), len(n.Output)+1)
	case "Scan":
		inputs := len(n.Input)
		if opset < 9 {
			inputs-- // the sequence lengths
		}
		if scanned := n.Attr("num_scan_inputs"); scanned.GetRefAttrName() == "" && (scanned.GetI() < 1 || scanned.GetI() > int64(inputs)) {
			return fmt.Errorf("its num_scan_inputs is %d, but it has %d inputs", scanned.GetI(), inputs)
		}
		return checkBody(n, "body", inputs, len(n.Output))
	}
	return nil
}

func checkBody(n *NodeProto, name string, inputs, outputs int) error {
	if n.Attr(name).GetRefAttrName() != "" {
		return nil // a function's caller supplies it
	}
	g := n.Attr(name).GetG()
	if g == nil {
		return fmt.Errorf("its attribute %q is not a graph", name)
	}
	// Old IR versions list initializers among the inputs.
	weights := g.initializerNames()
	fed := len(slices.DeleteFunc(each(g.Input, (*ValueInfoProto).GetName), func(name string) bool { return weights[name] }))
	if len(g.Input) != inputs && fed != inputs || len(g.Output) != outputs {
		return fmt.Errorf("its %s has %d inputs and %d outputs, but needs %d and %d", name, len(g.Input), len(g.Output), inputs, outputs)
	}
	return nil
}
