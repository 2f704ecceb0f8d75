package lower

import (
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// matrixRewrites are for the products and matrices that the parser takes only in simpler forms.
var matrixRewrites = []rewrite{
	{"Einsum", onnx.Ops("Einsum"), Target.hasOlderParser, simplifyEinsum},
	{"MatMul of a vector", onnx.Ops("MatMul"), everyTarget, multiplyAsRow},
	{"EyeLike", onnx.Ops("EyeLike"), everyTarget, dynamicEye},
}

// multiplyAsRow multiplies a vector by a batch of matrices. The parser would drop the batch's axis from the result, and not the vector's.
func multiplyAsRow(n node) []*onnx.NodeProto {
	if n.rank(0) != 1 || n.rank(1) < 3 || n.dim(1, 0) == 1 && n.rank(1) == 3 {
		return nil
	}
	e := n.emit()
	return e.finish(e.squeeze(e.op("MatMul", e.unsqueeze(n.input(0), 0), n.input(1)), int64(n.rank(1)-2)))
}

// dynamicEye compares positions, since the parser makes a constant of an EyeLike.
func dynamicEye(n node) []*onnx.NodeProto {
	dt := tensor.DataType(n.AttrInt("dtype", int64(n.dataType(0))))
	if n.rank(0) != 2 || n.OperandType(0).Shape.Len() >= 0 || dt == tensor.TypeUndefined || n.opset() < 11 {
		return nil
	}
	e, x := n.emit(), n.input(0)
	diagonal := e.sub(e.iota(e.dim(x, 1)), e.unsqueeze(e.iota(e.dim(x, 0)), 1))
	return e.finish(e.cast(e.op("Equal", diagonal, e.int(n.AttrInt("k", 0))), dt))
}

// simplifyEinsum writes an equation with small letters, no ellipsis, and two operands at a time.
func simplifyEinsum(n node) []*onnx.NodeProto {
	equation := strings.ReplaceAll(n.AttrString("equation", ""), " ", "")
	if len(n.In) <= 2 && equation == strings.ToLower(equation) && !strings.Contains(equation, "...") {
		return nil
	}
	terms, result, ok := n.einsumTerms(equation)
	if !ok {
		return nil
	}
	e, x := n.emit(), n.input(0)
	einsum := func(equation string, operands ...string) string {
		return e.with(onnx.StringAttr("equation", equation)).op("Einsum", operands...)
	}
	if len(terms) == 1 {
		return e.finish(einsum(terms[0]+"->"+result, x))
	}
	held := terms[0]
	for i := 1; i < len(terms); i++ {
		kept := result
		if later := strings.Join(terms[i+1:], ""); i+1 < len(terms) {
			letters := slices.DeleteFunc([]rune(held+terms[i]), func(c rune) bool { return !strings.ContainsRune(later+result, c) })
			kept = string(slices.Compact(slices.Sorted(slices.Values(letters))))
		}
		x, held = einsum(held+","+terms[i]+"->"+kept, x, n.input(i)), kept
	}
	return e.finish(x)
}

// einsumTerms returns the small letters for the axes of each operand, and of the result.
func (n node) einsumTerms(equation string) (terms []string, result string, ok bool) {
	operands, result, explicit := strings.Cut(equation, "->")
	terms = strings.Split(operands, ",")
	if !explicit {
		once := slices.DeleteFunc([]rune(operands), func(c rune) bool { return c == ',' || strings.Count(operands, string(c)) > 1 })
		result = "..." + string(slices.Sorted(slices.Values(once)))
	}
	// Digits stand for the axes of an ellipsis, which line up at their ends.
	const digits = "76543210"
	widest := 0
	for i, term := range terms {
		width := n.rank(i) - len(strings.Replace(term, "...", "", 1))
		if n.rank(i) < 0 || width < 0 || width > len(digits) {
			return nil, "", false
		}
		terms[i], widest = strings.Replace(term, "...", digits[len(digits)-width:], 1), max(widest, width)
	}
	result = strings.Replace(result, "...", digits[len(digits)-widest:], 1)
	labels := slices.Compact(slices.Sorted(slices.Values([]rune(strings.Join(terms, "") + result))))
	small := func(c rune) rune { return 'a' + rune(slices.Index(labels, c)) }
	for i := range terms {
		terms[i] = strings.Map(small, terms[i])
	}
	return terms, strings.Map(small, result), len(terms) == len(n.In) && len(labels) <= 26
}
