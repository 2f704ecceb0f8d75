package lower

import (
	"math"
	"slices"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// TensorRT fuses a Relu with the Conv before it, and then turns a NaN into 0. To keep that NaN would undo the
// fusion, so it is caught at its source: the host checks the inputs, and the graph the results of Log, Div and the like.

// FloatChecks returns the checks of [Model], and spares the rewrites.
func FloatChecks(m *onnx.Model, t Target) ([]program.Check, error) {
	m, err := inline(m, t, map[string]int{})
	if err != nil {
		return nil, err
	}
	return newPass(t).checkFloatInputs(m.Index()), nil
}

// checkFloatInputs finds what may overflow, and returns the host's checks for the float inputs.
func (p *pass) checkFloatInputs(g *onnx.Graph) (checks []program.Check) {
	b := p.newBounds(g)
	p.overflowed = b.overflowed()
	lost := p.findLosses(g, lostOfInputs)
	limits := b.inputLimits(lost)
	for i, in := range g.Model.Inputs() {
		v := g.Lookup(in.Name)
		l := lost[v]
		if in.DataType == tensor.TypeFloat16 {
			l.classes &^= program.Subnormal // They are normal in float32.
		}
		if l.classes == 0 {
			continue
		}
		check := program.Check{Kind: program.CheckFloats, Node: l.at.Describe(), Refused: l.classes, Limit: limits[v]}
		k := slices.IndexFunc(checks, func(c program.Check) bool {
			return c.Node == check.Node && c.Refused == check.Refused && c.Limit == check.Limit
		})
		if k < 0 {
			k, checks = len(checks), append(checks, check)
		}
		checks[k].Inputs = append(checks[k].Inputs, i)
	}
	return checks
}

// checkResults puts a check in the graph after each node that can make, or let through, what a later one would lose.
// A NaN that is kept through the layers is checked before the node that would lose it.
func (p *pass) checkResults(g *onnx.Graph) map[*onnx.Node][]*onnx.NodeProto {
	lost, replacements := p.findLosses(g, lostOfResults), map[*onnx.Node][]*onnx.NodeProto{}
	for _, indexed := range g.AllNodes() {
		n := node{indexed, p}
		if n.opset() < 9 || n.Result(0) == nil {
			continue
		}
		l := lost[n.Result(0)]
		c, before := n.checkOperands()
		if l.classes != 0 && holdsFloats(n.Result(0)) && (l.classes&n.makes() != 0 || n.filters() != 0) {
			replacements[indexed] = append(before, n.checkResult(c, l)...)
		} else if before != nil {
			replacements[indexed] = append(before, c)
		}
	}
	return replacements
}

// checkOperands returns a copy of the node, and before it the checks of those operands in which it would lose the NaN of an overflow or a mask.
func (n node) checkOperands() (c *onnx.NodeProto, before []*onnx.NodeProto) {
	e, c := n.emit(), n.Copy()
	// For a row of NaNs, [finiteArgMax] gives 0 as ONNX Runtime does.
	findsFirst := (n.Op() == "ArgMax" || n.Op() == "ArgMin") && n.searchesExtremes()
	for i, v := range n.In {
		if v != nil && holdsFloats(v) && !v.MayFold() && lostOfResults(n, i) != 0 && (n.overflowed[n.Output[0]] || n.mayHold(i, maskedOut) && !findsFirst) {
			c.Input[i] = e.failIfAny(v.Name, e.trusted(e.op("IsNaN", v.Name)), "finds a NaN that TensorRT may turn into a number in "+n.Describe())
		}
	}
	return c, e.nodes
}

// toLayer is the way of a result that is not scaled down before a layer takes it.
var toLayer = &path{onnx.Ops(rearrangeList, "Abs Add Cast Max Min Mul Neg Relu Sub Sum"), products}

// huge is the magnitude from which on [node.checksHuge] has a result count as infinite.
const huge = 0x1p64

// checksHuge reports whether a layer could overflow on the node's result, although that is finite. A mask, such as -1e30, is meant to be huge.
func (n node) checksHuge() bool {
	y, isHuge := n.Result(0), func(x float64) bool { return math.Abs(x) >= huge }
	if y == nil || y.Type.DataType() != tensor.TypeFloat32 || n.target.allowsOverflow() || n.Op() == "Log" || !n.reaches(y, toLayer) {
		return false
	}
	return n.makes()&program.Infinite != 0 || n.filters() == program.NonFinite && !n.holds(1, isHuge) && !n.holds(2, isHuge)
}

// checkResult fails a run in which c, the node's copy, gives one of the classes that would be lost.
func (n node) checkResult(c *onnx.NodeProto, l loss) []*onnx.NodeProto {
	e := n.emit()
	c.Output[0] = e.fresh("unchecked")
	n.inheritOverflow(n.Node, []*onnx.NodeProto{c})
	y, zero, fails := c.Output[0], e.scalar(n.Result(0).Type.DataType(), 0), ""
	scaled := y
	if n.checksHuge() {
		scaled = e.mul(y, e.float32(0x1p128/huge))
	}
	nonFinite := e.trusted(e.op("IsNaN", e.sub(scaled, scaled)))
	for i, found := range []string{
		e.trusted(e.op("IsNaN", y)), e.op("And", nonFinite, e.op("Greater", y, zero)), e.op("And", nonFinite, e.op("Less", y, zero)),
	} { // in the order of the classes
		if l.classes&(program.NaN<<i) != 0 {
			fails = e.combine("Or", fails, found)
		}
	}
	problem := "gives a NaN, an infinity or a huge number, of which TensorRT may make an ordinary one in " + l.at.Describe()
	return append([]*onnx.NodeProto{c}, e.finish(e.failIfAny(y, fails, problem))...)
}

var (
	// dropsNaN are the operators for which ONNX keeps a NaN and TensorRT may not. Those of keepsNaN have a rewrite for that.
	dropsNaN = onnx.Ops(keepsNaNList, "Celu RNN Sign com.microsoft.FusedConv com.microsoft.FusedGemm")
	keepsNaN = onnx.Ops(keepsNaNList)
	// For these, ONNX does not say what becomes of a NaN.
	passesOverNaN    = onnx.Ops("ArgMax ArgMin GlobalMaxPool Hardmax MaxPool MaxRoiPool NonMaxSuppression RoiAlign TopK")
	quantizesByRange = onnx.Ops("DynamicQuantizeLinear com.microsoft.DynamicQuantizeMatMul")
	products         = onnx.Ops("Conv ConvTranspose Gemm MatMul")
	// amplifies are the operators that tell a subnormal from 0, and compares those that may.
	amplifies = onnx.Ops("Ceil Floor Log NonZero Reciprocal Sign")
	compares  = onnx.Ops("Equal Greater GreaterOrEqual Less LessOrEqual")
)

const keepsNaNList = " Clip HardSigmoid Max Min ReduceMax ReduceMin Relu "

// lostOfResults is [losses.own] for what the graph computes.
func lostOfResults(n node, i int) program.FloatClass {
	switch {
	case i < 2 && (n.clamps(toSaturation) && !n.keepsOverflow() || fusesActivation[n.Op()] && !n.passesNaNOn(i)): // A bias may be a mask.
		return program.NonFinite
	case passesOverNaN[n.Op()] && !n.poolsNaN(), dropsNaN[n.Op()] && !n.passesNaNOn(i) && staysFloat(n.Result(0)):
		return program.NaN
	}
	return 0
}

// staysFloat reports whether v has a use besides becoming an integer, for which a NaN has no result in ONNX. v may be nil.
func staysFloat(v *onnx.Value) bool {
	return v != nil && (v.IsOutput || slices.ContainsFunc(v.Users, func(user *onnx.Node) bool {
		switch to := tensor.DataType(user.AttrInt("to", 0)); user.Op() {
		case "Round":
			return staysFloat(user.Result(0))
		case "Cast":
			return !isInteger(to) && !isNarrow(to)
		}
		return !isQuantize(user)
	}))
}

// lostOfInputs is [losses.own] for the model's inputs. Their check costs the GPU nothing, so it also covers what ONNX leaves open.
func lostOfInputs(n node, i int) (lost program.FloatClass) {
	op := n.Op()
	switch {
	case quantizesByRange[op], (convolutions[op] || fusesActivation[op] || i < 2 && n.clamps(toSaturation)) && !n.overflowed[n.Output[0]]:
		lost = program.NonFinite
	case passesOverNaN[op], isQuantize(n.Node), products[op] && n.target.CalibratedInt8, dropsNaN[op] && !n.passesNaNOn(i):
		lost = program.NaN
	}
	if n.target.simplifiesFloats() && n.dataType(i) == tensor.TypeFloat32 && n.showsSubnormals(i) {
		lost |= program.Subnormal
	}
	return lost
}

// passesNaNOn reports whether a rewrite will keep a NaN in operand i.
func (n node) passesNaNOn(i int) bool {
	switch op := n.Op(); {
	case fusesActivation[op]: // Its parts inherit the overflow.
		return n.overflowed[n.Output[0]] && n.opset() >= 9
	case !keepsNaN[op] || op == "Clip" && i > 0 || !n.losesNaN(i):
		return false
	case op == "ReduceMax" || op == "ReduceMin":
		name, _ := n.rewriteNode(n.Node) // One that another rewrite takes first loses it.
		return name == nanKept
	}
	return true
}

// showsSubnormals reports whether taking a subnormal in operand i for 0 is more than rounding.
func (n node) showsSubnormals(i int) bool {
	switch op := n.Op(); {
	case op == "Log" && n.opset() >= 9 && n.mayHold(0, extreme): // It is scaled.
		return false
	case op == "Pow":
		return i == 0 && (!n.Operand(1).MayFold() || n.holds(1, func(x float64) bool { return x < 0.5 }))
	case op == "Div" || op == "Mod":
		return i == 1 || n.signOf(n.Operand(1)) != positive && !n.Operand(1).MayFold()
	case op == "Cast":
		return n.AttrInt("to", 0) == int64(tensor.TypeBool)
	case compares[op]:
		return !n.Operand(1-i).MayFold() || n.holds(1-i, func(x float64) bool { return -leastNormal < x && x < leastNormal })
	}
	return amplifies[n.Op()]
}
