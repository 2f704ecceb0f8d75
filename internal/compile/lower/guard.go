package lower

import (
	"fmt"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// The names under which [Guard] counts what it does.
const (
	checkedInGraph = "check in the graph"
	negativeIndex  = "negative index"
	repeatedIndex  = "repeated index"
	exactIntegers  = "exact integer reduction"
)

// Guard is the last pass over a lowered model. It tries to prove from ranges that each index is within its axis, and
// each integer within what the target computes exactly. What it cannot prove gets an exact form, a check on
// the host where the inputs decide it, or else a check in the graph. Its model has an extra output for each
// check in the graph: see [program.FlagName]. It runs once, since it would not recognize its own work.
func Guard(m *onnx.Model, t Target) Result {
	g := newGuard(m, t)
	graph, flags := g.graph(g.main)
	for i, group := range groupFlags(flags) {
		message, op, values := group[0].message, "Identity", make([]string, len(group))
		if len(group) > 1 {
			message, op = fmt.Sprintf("%s, or one of %d later nodes fails such a check", message, len(group)-1), "Sum"
		}
		for k, f := range group {
			values[k] = f.value
		}
		name := program.FlagName(i, group[0].kind, message)
		graph.Node = append(graph.Node, onnx.NewNode(op, g.names.Fresh("check"), values, []string{name}))
		graph.Output = append(graph.Output, flagInfo(name))
	}
	if len(g.counts) > 0 {
		m = g.main.Replace(nil)
		m.Graph = graph
	}
	return Result{m, g.counts, g.checks}
}

// ownOutputs is how many flags of a kind get an output each. The rest share one, since every output costs each run time.
const ownOutputs = 8

// groupFlags returns the flags of each output.
func groupFlags(flags []flag) (groups [][]flag) {
	count, last := map[program.CheckKind]int{}, map[program.CheckKind]int{}
	for _, f := range flags {
		if count[f.kind] <= ownOutputs {
			last[f.kind], groups = len(groups), append(groups, nil)
		}
		count[f.kind]++
		groups[last[f.kind]] = append(groups[last[f.kind]], f)
	}
	return groups
}

// InputChecks returns the host's checks for a model that runs on the fallback alone, whose own errors name no input.
func InputChecks(m *onnx.Model) []program.Check {
	g := newGuard(m, Target{})
	for _, n := range g.main.Nodes {
		s := guarded{node: node{n, g.pass}, guard: g}
		s.e = s.emit()
		s.checkSizes()
		s.checkIndices()
	}
	return g.checks
}

// trustedMark is the doc string of a node that [Guard] leaves alone.
const trustedMark = "puretrt: in range"

// trusted marks the node that was emitted last, whose result x is, as right by construction: its indices are
// distinct, not negative and within their axes, and its integers do not overflow.
func (e *emitter) trusted(x string) string {
	e.mark(trustedMark)
	return x
}

// failureMark starts the doc string of a node that [Guard] turns into a check.
const failureMark = "puretrt: fails if it "

// failIf returns x, and makes a run in which the bool scalar condition holds one that is beyond TensorRT's
// limits. problem continues a sentence about the node. The check is lost unless the result is used.
func (e *emitter) failIf(x, condition, problem string) string {
	same := e.where(condition, x, x)
	e.mark(failureMark + problem)
	return same
}

// failIfAny is [emitter.failIf] for a bool tensor, of which one element is enough.
func (e *emitter) failIfAny(x, conditions, problem string) string {
	most := e.reduceAway("ReduceMax", e.reshape(e.cast(conditions, tensor.TypeFloat32), -1))
	return e.failIf(x, e.op("Greater", most, e.float32(0)), problem)
}

// guard is the state of one run of [Guard].
type guard struct {
	*pass
	main   *onnx.Graph
	ranges *onnx.Ranges
	inputs map[string]int
	counts map[string]int
	checks []program.Check
	// clamped has the values that may hold a constant which line 8 has clamped to 32 bits.
	clamped map[*onnx.Value]bool
	// sources caches inputsOf.
	sources map[*onnx.Value][]string

	shapeTensors, reshapeFactors sizeUse
}

func newGuard(m *onnx.Model, t Target) *guard {
	main := m.Index()
	g := &guard{
		pass: newPass(t), main: main, ranges: main.Ranges(),
		inputs: map[string]int{}, counts: map[string]int{}, clamped: map[*onnx.Value]bool{}, sources: map[*onnx.Value][]string{},
	}
	g.shapeTensors, g.reshapeFactors = shapeTensors(g.ranges), reshapeFactors(g.ranges)
	for i, in := range m.Inputs() {
		g.inputs[in.Name] = i
	}
	return g
}

// flag is a check in the graph. Its value is one float32, which is above 0 if the check fails.
type flag struct {
	value   string
	kind    program.CheckKind
	message string
}

func flagInfo(name string) *onnx.ValueInfoProto {
	return onnx.NewValueInfo(tensor.Info{Name: name, DataType: tensor.TypeFloat32, Shape: tensor.Shape{1}})
}

// guarded is a node that is being guarded. Its emitter collects all that will stand in its place.
type guarded struct {
	node
	guard *guard
	e     *emitter
	flags []flag
}

// graph returns a guarded copy of a graph, and the flags that it computes.
func (g *guard) graph(indexed *onnx.Graph) (guardedGraph *onnx.GraphProto, flags []flag) {
	p := indexed.Proto
	guardedGraph = &onnx.GraphProto{
		Name: p.Name, Initializer: p.Initializer, SparseInitializer: p.SparseInitializer, ValueInfo: p.ValueInfo,
		Input: slices.Clone(p.Input), Output: slices.Clone(p.Output),
	}
	for _, n := range indexed.Nodes {
		s := &guarded{node: node{n, g.pass}, guard: g}
		s.e = s.emit()
		switch {
		case n.GetDocString() == trustedMark:
			s.keep()
		case g.target.indicesOnly || slices.Contains(g.target.ExcludeOps, n.GetOpType()):
			s.guardForProvider()
		case n.Op() == "Where" && len(n.In) == 3 && strings.HasPrefix(n.GetDocString(), failureMark):
			s.e.nodes = s.become("Identity", n.Input[1])
			s.checkInGraph(program.CheckLimit, n.Input[0], 0, strings.TrimPrefix(n.GetDocString(), failureMark))
		case len(n.Bodies) > 0:
			s.guardBodies()
		case indexers[n.Op()]:
			s.guardIndices()
		default:
			s.checkSizes()
			s.checkPositions()
			s.guardIntegers()
		}
		s.checkClamped()
		guardedGraph.Node, flags = append(guardedGraph.Node, s.e.nodes...), append(flags, s.flags...)
	}
	return guardedGraph, flags
}

// keep emits the node as it is.
func (s *guarded) keep() { s.e.nodes = append(s.e.nodes, s.NodeProto) }

// guardBodies guards the bodies of an If, Loop or Scan, and passes their flags out through it.
func (s *guarded) guardBodies() {
	if op := s.Op(); op != "If" && op != "Loop" && op != "Scan" || op == "Scan" && s.opset() < 9 {
		s.keep()
		return
	}
	c, bodies := s.Copy(), make([]*onnx.GraphProto, len(s.Bodies))
	var inner [][]flag
	for i, body := range s.Bodies {
		var flags []flag
		bodies[i], flags = s.guard.graph(body)
		inner = append(inner, flags)
		for k, a := range c.Attribute {
			if a.GetG() == body.Proto {
				c.Attribute[k] = onnx.GraphAttr(a.GetName(), bodies[i])
			}
		}
	}
	for owner, flags := range inner {
		for _, f := range flags {
			passed := flag{s.e.fresh("check"), f.kind, f.message}
			if s.Op() == "If" {
				s.passThroughIf(c, bodies, owner, f.value, passed.value)
			} else {
				s.carry(c, bodies[owner], f.value, passed.value)
			}
			s.flags = append(s.flags, passed)
		}
	}
	if s.mixesOutputs() && len(c.Output) > 1 && len(s.Out) <= mostSplit {
		s.e.splitIf(c)
		s.guard.counts[oneIfPerOutput]++
		return
	}
	s.e.nodes = append(s.e.nodes, c)
}

func (e *emitter) clearFlag() string { return e.tensor(tensor.Of([]float32{0}, 1)) }

// passThroughIf gives an If a further output, which is a flag of one branch, and 0 in the other.
func (s *guarded) passThroughIf(c *onnx.NodeProto, branches []*onnx.GraphProto, owner int, inner, outer string) {
	for i, branch := range branches {
		e, result := s.emit(), inner
		if i != owner {
			result = e.op("Identity", e.clearFlag())
		}
		branch.Node, branch.Output = append(branch.Node, e.nodes...), append(branch.Output, flagInfo(result))
	}
	c.Output = append(c.Output, outer)
}

// carry gives a Loop or Scan a further variable, before the others, which adds up a flag of its body.
func (s *guarded) carry(c *onnx.NodeProto, body *onnx.GraphProto, inner, outer string) {
	firstInput, firstResult := 0, 0
	if s.Op() == "Loop" {
		firstInput, firstResult = 2, 1 // after the trip count and the condition
	}
	for len(c.Input) < firstInput {
		c.Input = append(c.Input, "")
	}
	e, before := s.emit(), s.e.fresh("check")
	after := e.add(before, inner)
	body.Node = append(body.Node, e.nodes...)
	body.Input = slices.Insert(body.Input, min(firstInput, len(body.Input)), flagInfo(before))
	body.Output = slices.Insert(body.Output, min(firstResult, len(body.Output)), flagInfo(after))
	c.Input, c.Output = slices.Insert(c.Input, firstInput, s.e.clearFlag()), slices.Insert(c.Output, 0, outer)
}

// checkOnHost adds a check for the host, and reports whether the inputs decide it.
func (s *guarded) checkOnHost(kind program.CheckKind, low, high, size onnx.Dim) bool {
	g, c := s.guard, program.Check{Kind: kind, Node: s.Describe()}
	var known [3]bool
	c.Low, known[0] = low.Formula(g.inputs)
	c.High, known[1] = high.Formula(g.inputs)
	c.Size, known[2] = size.Formula(g.inputs)
	if slices.Contains(known[:], false) {
		return false
	}
	g.checks = append(g.checks, c)
	return true
}

// checkInGraph makes the run fail if any element of the bool tensor fails is true. The message names
// the inputs that the node's given operand is computed from. The flag is a float, which every line can reduce.
func (s *guarded) checkInGraph(kind program.CheckKind, fails string, operand int, problem string) {
	e := s.e
	count := e.reduce("ReduceSum", e.reshape(e.cast(fails, tensor.TypeFloat32), -1))
	message := s.Describe() + " " + problem
	if sources := s.guard.inputsOf(s.Operand(operand)); len(sources) > 0 {
		message += `, computed from "` + strings.Join(sources, `", "`) + `"`
	}
	s.flags = append(s.flags, flag{count, kind, message})
	s.guard.counts[checkedInGraph]++
}

// maxNamed bounds the inputs that a message names.
const maxNamed = 4

// inputsOf returns the first of the model's inputs that v is computed from. v may be nil.
func (g *guard) inputsOf(v *onnx.Value) []string {
	names, done := g.sources[v]
	switch {
	case done || v == nil:
		return names
	case v.IsInput:
		names = []string{v.Name}
	case v.Producer != nil:
		for _, name := range v.Producer.Uses() {
			for _, input := range g.inputsOf(v.Producer.Graph.Lookup(name)) {
				if len(names) < maxNamed && !slices.Contains(names, input) {
					names = append(names, input)
				}
			}
		}
	}
	g.sources[v] = names
	return names
}

// outside emits whether x is outside [low, high].
func (e *emitter) outside(x, low, high string) string {
	return e.op("Or", e.op("Less", x, low), e.op("Greater", x, high))
}
