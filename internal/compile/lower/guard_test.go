package lower_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/puretrt/puretrt/internal/compile/lower"
	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/internal/onnx/onnxtest"
	"github.com/puretrt/puretrt/internal/ort"
	"github.com/puretrt/puretrt/internal/ort/orttest"
	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness"
)

// guardedRun is what the checks of a guarded model say of a sample, and every value that ONNX Runtime computes for it.
type guardedRun struct {
	lower.Result
	failed map[program.CheckKind]bool
	values tensor.Map // nil if ONNX Runtime fails
}

// tryAll runs a model with each value of its main graph as an output. It returns nil if the run fails.
func (s *sample) tryAll(m *onnx.Model) tensor.Map {
	m = m.Clone()
	for _, n := range m.Index().Nodes {
		for _, v := range n.Out {
			if !v.IsOutput {
				m.Graph.Output = append(m.Graph.Output, &onnx.ValueInfoProto{Name: new(v.Name)})
			}
		}
	}
	session, err := ort.NewSession(context.Background(), m)
	require.NoError(s.t, err)
	defer func() { assert.NoError(s.t, session.Close()) }()
	values, err := session.Run(context.Background(), s.inputs)
	if err != nil {
		return nil
	}
	for name, x := range s.inputs {
		values[name] = x
	}
	return values
}

func (s *sample) facts(m *onnx.Model) (facts []onnx.InputFacts) {
	for _, in := range m.Inputs() {
		x := s.inputs[in.Name]
		facts = append(facts, onnx.InputFacts{Shape: x.Shape(), Least: slices.Min(s.values(x)), Greatest: slices.Max(s.values(x))})
	}
	return facts
}

// checkGuard checks on random samples that a check fails just if ONNX Runtime does, that the guarded
// model otherwise gives the same results, and that no node of it meets what TensorRT gets wrong.
func checkGuard(t *testing.T, target lower.Target, draw func(s *sample), more func(s *sample, r guardedRun)) {
	t.Helper()
	orttest.Require(t)
	harness.Property(t, 60, func(rt *rapid.T) {
		s := &sample{Graph: onnxtest.New(), t: rt, inputs: tensor.Map{}}
		draw(s)
		original := s.Model()
		lowered, _, err := lowerModel(original, target)
		require.NoError(rt, err)
		r := guardedRun{Result: lower.Guard(lowered, target), failed: map[program.CheckKind]bool{}}
		require.NoError(rt, r.Model.CheckStructure())
		require.Empty(rt, lower.Refusals(r.Model, target))
		for _, c := range r.Checks {
			if c.Failure(original.Inputs(), s.facts(original)) != "" {
				r.failed[c.Kind] = true
			}
		}
		want := s.tryAll(original)
		if r.failed[program.CheckIndex] || r.failed[program.CheckSizes] {
			require.Nil(rt, want, "a check on the host fails a valid run")
			return
		}
		r.values = s.tryAll(zerosOutside(r.Model, original))
		require.NotNil(rt, r.values)
		for name, x := range r.values {
			if kind, _, ok := program.ParseFlag(name); ok && s.values(x)[0] > 0 {
				r.failed[kind] = true
			}
		}
		require.Equal(rt, want == nil, r.failed[program.CheckIndex], "whether an index is outside its axis")
		if want == nil {
			return
		}
		for _, out := range original.Outputs() {
			s.requireClose(out.Name, want[out.Name], r.values[out.Name])
		}
		if len(r.failed) == 0 {
			s.requireDefined(r, target.Version == line8.Version)
		}
		if more != nil {
			more(s, r)
		}
	})
}

// zerosOutside makes each Gather of the table "x" survive an index outside it, as on TensorRT. What it then gives does not matter.
func zerosOutside(m, original *onnx.Model) *onnx.Model {
	m = m.Clone()
	isSizes := func(t *onnx.TensorProto) bool { return t.GetName() == "sizes" }
	if i := slices.IndexFunc(original.Graph.Initializer, isSizes); i >= 0 { // Lowering drops it, since nothing uses it.
		m.Graph.Initializer = append(slices.DeleteFunc(m.Graph.Initializer, isSizes), original.Graph.Initializer[i])
	}
	for g := range m.GetGraph().AllGraphs() {
		var nodes []*onnx.NodeProto
		for _, n := range g.Node {
			if strings.HasPrefix(n.GetName(), "lookup") && strings.HasPrefix(n.GetOpType(), "Gather") && n.Input[0] == "x" {
				wrapped := n.GetName() + " wrapped"
				nodes = append(nodes, onnx.NewNode("Mod", wrapped, []string{n.Input[1], "sizes"}, []string{wrapped}))
				n.Input[1] = wrapped
			}
			nodes = append(nodes, n)
		}
		g.Node = nodes
	}
	return m
}

// requireDefined checks that the run has none of the values that TensorRT leaves undefined or, on line 8, rounds.
func (s *sample) requireDefined(r guardedRun, narrow bool) {
	within := func(v *onnx.Value, least, most float64) {
		for _, value := range s.values(r.values[v.Name]) {
			require.True(s.t, least <= value && value <= most, "%s holds %.0f", v.Name, value)
		}
	}
	for _, n := range r.Model.Index().Nodes {
		op, computed := n.Op(), func(i int) bool { return n.Operand(i).Producer != nil || n.Operand(i).IsInput }
		_, fixed := n.Operand(0).Dim(int(n.AttrInt("axis", 0))).Int()
		switch {
		case op == "OneHot":
			within(n.In[0], 0, math.Inf(1))
		case (strings.HasPrefix(op, "Scatter") || strings.HasPrefix(op, "Gather") && !fixed && n.In[0].From() != "Shape") && computed(1):
			within(n.In[1], 0, math.Inf(1))
		case narrow && op == "ReduceProd" && n.In[0].From() == "Concat": // of sizes
			within(n.Out[0], math.MinInt32, math.MaxInt32)
		case narrow && onnx.Ops("ArgMax ArgMin ReduceMax ReduceMin ReduceProd ReduceSum TopK")[op] && computed(0) && n.OperandType(0).Elem != tensor.TypeFloat32:
			within(n.In[0], -1<<24, 1<<24)
			within(n.Out[0], -1<<24, 1<<24)
		case narrow && r.values[n.Output[0]].DataType() == tensor.TypeInt64:
			within(n.Out[0], math.MinInt32, math.MaxInt32)
		}
	}
}

// indices defines the value "i" with the given elements: as a constant, as an input, or computed from one.
func (s *sample) indices(values tensor.Tensor) {
	switch s.between(0, 3) {
	case 0:
		s.Init("i", values)
	case 1:
		s.feed("i", values, 0)
	case 2:
		s.feed("given", values)
		s.Node("Neg", "given", "negated").Node("Neg", "negated", "i")
	case 3:
		s.feed("given", values)
		s.Node("Cast", "given", "float", onnxtest.Attr("to", int(tensor.TypeFloat32))).Node("Cast", "float", "i", onnxtest.Attr("to", int(tensor.TypeInt64)))
	}
}

// mostlyInside draws indices for an axis, which in some samples reach one beyond either end.
func (s *sample) mostlyInside(size int64, shape ...int64) tensor.Tensor {
	beyond := pick[int64](s, 0, 0, 1)
	return s.random(tensor.TypeInt64, float64(pick(s, 0, -size-beyond)), float64(size-1+beyond), shape...)
}

func TestGuardIndices(t *testing.T) {
	for _, op := range []string{"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"} {
		t.Run(op, func(t *testing.T) {
			checkGuard(t, line8, func(s *sample) {
				shape := s.shape(1, 3)
				s.feed("x", s.floats(shape...), anyAxis...)
				along := s.axis(len(shape))
				k := (along + int64(len(shape))) % int64(len(shape))
				attrs, sizes := []*onnx.AttributeProto{onnxtest.Attr("axis", along)}, shape[k:k+1]
				indices, updates := s.shape(0, 2), []int64(nil)
				switch {
				case strings.HasSuffix(op, "Elements"):
					indices = slices.Clone(shape)
					indices[k] = s.between(1, shape[k])
					updates = indices
				case strings.HasSuffix(op, "ND"):
					attrs, sizes = nil, shape[:k+1]
					indices, updates = append(slices.Clip(indices), k+1), slices.Concat(indices, shape[k+1:])
				}
				s.Init("sizes", tensor.Of(sizes, int64(len(sizes))))
				if op == "Gather" {
					s.Graph = onnxtest.New()
					s.feed("x", s.inputs["x"], anyAxis...)
					s.Init("sizes", tensor.Of(sizes))
				}
				s.indices(s.mostlyInside(slices.Min(sizes), indices...))
				operands := "x i"
				if strings.HasPrefix(op, "Scatter") {
					s.feed("u", s.floats(updates...))
					operands += " u"
				}
				s.Node(op, operands, "y", attrs...).Named("lookup")
				s.result(tensor.TypeFloat32, "y")
			}, func(s *sample, r guardedRun) {
				if scatter := r.Model.Index().Lookup("y").Producer; strings.HasPrefix(op, "Scatter") {
					// The updates start all different, so one is lost just if the order of two matters.
					written := s.values(r.values["y"])
					lost := slices.ContainsFunc(s.values(r.values[scatter.Input[2]]), func(u float64) bool { return !slices.Contains(written, u) })
					require.Equal(s.t, lost, r.failed[program.CheckLimit])
				}
			})
		})
	}
}

func TestGuardPositionsInACache(t *testing.T) {
	guard := func(g *onnxtest.Graph) lower.Result {
		m, _, err := lowerModel(g.Opset("", 24).Output("y", tensor.TypeFloat32, nil).Model(), rtx17)
		require.NoError(t, err)
		return lower.Guard(m, rtx17)
	}
	failure := func(g lower.Result, facts ...onnx.InputFacts) string {
		require.Len(t, g.Model.Outputs(), 1, "no check is in the graph")
		require.Len(t, g.Checks, 1)
		return g.Checks[0].Failure(g.Model.Inputs(), facts)
	}
	write := guard(onnxtest.New().Input("at", tensor.TypeInt64, 1).Input("rows", tensor.TypeFloat32, 1, "new", 4).
		Input("cache", tensor.TypeFloat32, 1, 8, 4).Node("TensorScatter", "cache rows at", "y"))
	three := onnx.InputFacts{Shape: tensor.Shape{1, 3, 4}}
	assert.Empty(t, failure(write, onnx.InputFacts{Least: 5, Greatest: 5}, three, onnx.InputFacts{}))
	assert.Contains(t, failure(write, onnx.InputFacts{Least: 6, Greatest: 6}, three, onnx.InputFacts{}), "index 8 for an axis of 8")

	inPlace := guard(onnxtest.New().Input("at", tensor.TypeInt64, 1).Input("rows", tensor.TypeFloat32, 1, 1, 3, 4).
		Input("cache", tensor.TypeFloat32, 1, 1, 8, 4).Node("TensorScatter", "cache rows at", "y"))
	assert.Empty(t, inPlace.Counts)
	assert.Empty(t, failure(inPlace, onnx.InputFacts{Least: 0, Greatest: 5}))
	assert.Contains(t, failure(inPlace, onnx.InputFacts{Least: 0, Greatest: 6}), "index 8 for an axis of 8")
	assert.Contains(t, failure(inPlace, onnx.InputFacts{Least: -1, Greatest: 5}), "index -1 for an axis of 8")

	rotate := func(op string) lower.Result {
		return guard(onnxtest.New().Input("at", tensor.TypeInt64, 1, 1).Init("x", tensor.Zeros(tensor.TypeFloat32, 1, 2, 1, 4)).
			Init("cache", tensor.Zeros(tensor.TypeFloat32, 8, 2)).Node(op, "at", "positions").Node("RotaryEmbedding", "x cache cache positions", "y"))
	}
	assert.Contains(t, failure(rotate("Identity"), onnx.InputFacts{Least: 8, Greatest: 8}), "index 8 for an axis of 8")
	assert.Contains(t, rotate("Abs").Model.Outputs()[1].Name, `outside its cache, computed from "at"`)
}

func TestGuardSharesAnOutputAmongManyChecks(t *testing.T) {
	checkGuard(t, line8, func(s *sample) {
		const count = 12
		s.feed("x", s.floats(3))
		s.Init("sizes", tensor.Of([]int64{3}))
		bad := s.between(0, count)
		for k := range int64(count) {
			name := fmt.Sprint(k)
			s.feed("at"+name, tensor.Of([]float32{map[bool]float32{false: 2, true: 3}[k == bad]}, 1))
			s.Node("Cast", "at"+name, "i"+name, onnxtest.Attr("to", int(tensor.TypeInt32))).Node("Cast", "i"+name, "wide"+name, onnxtest.Attr("to", int(tensor.TypeInt64)))
			s.Node("Gather", "x wide"+name, "y"+name).Named("lookup" + name)
			s.result(tensor.TypeFloat32, "y"+name)
		}
	}, func(s *sample, r guardedRun) { require.Len(s.t, r.Model.Outputs(), 12+9) })
}

func TestGuardGivesEachOutputItsOwnIf(t *testing.T) {
	branch := func(op string, outputs int) (g *onnxtest.Graph, names string) {
		g = onnxtest.New().Init(op, tensor.Of([]float32{2}, 1)).Node(op, "x "+op, "v0")
		for i := range outputs {
			g.Node(op, fmt.Sprint("v", i, " x"), fmt.Sprint("v", i+1)).Output(fmt.Sprint("v", outputs-i), tensor.TypeFloat32, 3)
			names += fmt.Sprint(" y", i)
		}
		return g, names
	}
	addIf := func(g *onnxtest.Graph, outputs int) *onnxtest.Graph {
		sums, names := branch("Add", outputs)
		products, _ := branch("Mul", outputs)
		for name := range strings.FieldsSeq(names) {
			g.Output(name, tensor.TypeFloat32, 3)
		}
		return g.Node("If", "taken", names, onnxtest.Attr("then_branch", sums), onnxtest.Attr("else_branch", products))
	}
	checkGuard(t, line8, func(s *sample) {
		s.feed("x", s.floats(3))
		s.feed("taken", tensor.Of([]bool{s.flip()}))
		addIf(s.Graph, int(s.between(2, 8)))
	}, func(s *sample, r guardedRun) { require.Len(s.t, r.Model.GetGraph().GetNode(), len(r.Model.Outputs())) })
	refusesLast(t, refusal{addIf(onnxtest.New().Input("x", tensor.TypeFloat32, 3).Input("taken", tensor.TypeBool), 9), "mixes up"}, line8)
}

func TestGuardOneHot(t *testing.T) {
	checkGuard(t, line8, func(s *sample) {
		depth, shape := s.between(1, 5), s.shape(1, 2)
		s.feed("i", s.random(tensor.TypeInt64, float64(-depth-2), float64(depth+2), shape...), anyAxis...)
		s.Init("depth", tensor.Of([]int64{depth}, pick(s, nil, []int64{1})...)).Init("values", tensor.Of([]float32{-1, 3}, 2))
		s.Node("OneHot", "i depth values", "y", onnxtest.Attr("axis", s.axis(len(shape)+1)))
		s.result(tensor.TypeFloat32, "y")
	}, nil)
}

func TestGuardBodies(t *testing.T) {
	guardBodies(t, line8)
	guardBodies(t, rtx17)
}

func guardBodies(t *testing.T, target lower.Target) {
	checkGuard(t, target, func(s *sample) {
		s.feed("x", s.floats(3), 0)
		s.feed("i", s.mostlyInside(3, 2))
		s.Init("sizes", tensor.Of([]int64{3})).Init("start", s.floats(2))
		lookup := func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("Gather", "x i", "row").Named("lookup") }
		sum := func(g *onnxtest.Graph) *onnxtest.Graph {
			return lookup(g).Node("Add", "total row", "next").Output("next", tensor.TypeFloat32, 2).
				Node("Neg", "row", "each").Output("each", tensor.TypeFloat32, 2)
		}
		switch s.between(0, 2) {
		case 0:
			s.feed("taken", tensor.Of([]bool{s.flip()}))
			other := onnxtest.New().Node("Neg", "start", "other").Output("other", tensor.TypeFloat32, 2)
			s.Node("If", "taken", "y", onnxtest.Attr("then_branch", other), onnxtest.Attr("else_branch", lookup(onnxtest.New()).Output("row", tensor.TypeFloat32, 2)))
		case 1:
			s.feed("trips", tensor.Of([]int64{s.between(1, 3)}))
			body := onnxtest.New().Input("trip", tensor.TypeInt64).Input("on", tensor.TypeBool).Input("total", tensor.TypeFloat32, 2).
				Node("Identity", "on", "still").Output("still", tensor.TypeBool)
			s.Node("Loop", "trips _ start", "y all", onnxtest.Attr("body", sum(body))).Output("all", tensor.TypeFloat32, nil)
		case 2:
			body := onnxtest.New().Input("total", tensor.TypeFloat32, 2).Input("item", tensor.TypeFloat32)
			s.Node("Scan", "start x", "y all", onnxtest.Attr("body", sum(body)), onnxtest.Attr("num_scan_inputs", 1)).Output("all", tensor.TypeFloat32, nil)
		}
		s.result(tensor.TypeFloat32, "y")
	}, nil)
}

// integers defines an int64 value with elements of some magnitude, whose range the host knows in half of the samples.
func (s *sample) integers(name string, shape ...int64) {
	most := pick[float64](s, 3, 50000, 1<<24+9, 1<<29, math.MaxInt32)
	values := s.random(tensor.TypeInt64, pick(s, -most, most-3), most, shape...)
	if s.flip() {
		s.feed(name, values, anyAxis...)
		return
	}
	s.feed(name+"0", values, anyAxis...)
	s.Node("Cast", name+"0", name+"1", onnxtest.Attr("to", int(tensor.TypeUint64))).Node("Cast", name+"1", name+"2", onnxtest.Attr("to", int(tensor.TypeInt32)))
	s.Node("Cast", name+"2", name, onnxtest.Attr("to", int(tensor.TypeInt64)))
}

func TestGuardIntegers(t *testing.T) {
	for op := range strings.FieldsSeq("Add Sub Mul Neg Pow CumSum ArgMax ArgMin TopK ReduceMax ReduceMin ReduceSum ReduceL1 ReduceMean") {
		t.Run(op, func(t *testing.T) {
			checkGuard(t, line8, func(s *sample) {
				shape := s.shape(1, 3)
				s.integers("x", shape...)
				along, keep := s.axis(len(shape)), onnxtest.Attr("keepdims", s.between(0, 1))
				switch op {
				case "Add", "Sub", "Mul":
					s.integers("z", shape...)
					s.Node(op, "x z", "y")
				case "Neg":
					s.Node(op, "x", "y")
				case "Pow":
					s.Init("small", tensor.Of([]int64{9000})).Node("Mod", "x small", "base")
					s.Init("exponent", tensor.Of([]int64{s.between(0, 4)})).Node(op, "base exponent", "y")
				case "CumSum":
					s.Init("axis", tensor.Of([]int64{along})).Node(op, "x axis", "y")
				case "ArgMax", "ArgMin":
					s.Node(op, "x", "y", keep, onnxtest.Attr("axis", along), onnxtest.Attr("select_last_index", s.between(0, 1)))
				case "TopK":
					s.Init("k", tensor.Of([]int64{1}, 1)).Node(op, "x k", "y at", onnxtest.Attr("axis", along))
				case "ReduceSum":
					s.Init("axes", tensor.Of([]int64{along}, 1)).Node(op, pick(s, "x", "x axes"), "y", keep)
				default:
					s.Node(op, "x", "y", pick(s, []*onnx.AttributeProto{keep}, []*onnx.AttributeProto{keep, onnxtest.Attr("axes", []int64{along})})...)
				}
				s.result(tensor.TypeInt64, "y")
			}, func(s *sample, r guardedRun) {
				small := !slices.ContainsFunc(s.facts(s.Model()), func(f onnx.InputFacts) bool { return max(-f.Least, f.Greatest) > 3 })
				if small && op != "Pow" || slices.Contains([]string{"ArgMax", "ArgMin", "ReduceMax", "ReduceMin"}, op) {
					require.Empty(s.t, r.failed)
				}
			})
		})
	}
}

func TestGuardFindsAClampedConstantInAResult(t *testing.T) {
	orttest.Require(t)
	harness.Property(t, 30, func(rt *rapid.T) {
		s := &sample{Graph: onnxtest.New(), t: rt, inputs: tensor.Map{}}
		s.feed("x", s.random(tensor.TypeInt64, -9, 9, 2))
		s.feed("mask", tensor.Of([]bool{s.flip(), s.flip()}, 2))
		s.Init("filler", tensor.Of([]int64{1 << 62})).Node("Where", "mask x filler", "kept").Node("ReduceMin", "kept", "y")
		s.result(tensor.TypeInt64, "y")
		m := lower.Guard(s.Model(), line8).Model
		values := s.run(m)
		require.Equal(rt, s.values(values["y"])[0] > 9, s.values(values[m.Outputs()[1].Name])[0] > 0)
	})
}

func TestIntegerPow(t *testing.T) {
	checkRewrite(t, rtx17, "integer Pow", func(s *sample) {
		dt, shape, bounds := pick(s, tensor.TypeInt32, tensor.TypeInt64), s.shape(1, 2), pick(s, [2]float64{1, 999}, [2]float64{2, 30}, [2]float64{1200, 3})
		s.feed("x", s.random(dt, pick(s, -bounds[0], 1), bounds[0], shape...), anyAxis...)
		least := 0.0
		if !slices.Contains(s.values(s.inputs["x"]), 0) {
			least = -bounds[1]
		}
		s.feed("exponent", s.random(pick(s, tensor.TypeInt32, tensor.TypeInt64), least, bounds[1], pick(s, shape, nil)...))
		s.Node("Pow", "x exponent", "y")
		s.result(dt, "y")
	})
}

// TestRangesHold checks the ranges of a random chain of integer operators against the values that it computes.
func TestRangesHold(t *testing.T) {
	orttest.Require(t)
	harness.Property(t, 300, func(rt *rapid.T) {
		s := &sample{Graph: onnxtest.New(), t: rt, inputs: tensor.Map{}}
		rows, columns := s.between(1, 4), s.between(1, 4)
		s.feed("a", s.random(tensor.TypeInt64, pick[float64](s, -9, 2), 9, rows, columns), anyAxis...)
		s.feed("b", s.random(tensor.TypeInt64, -9, pick[float64](s, -2, 9), rows, 1), 0)
		for name, value := range map[string]int64{"zero": 0, "one": 1, "three": 3, "minus": -3} {
			s.Init(name, tensor.Of([]int64{value}))
		}
		s.Node("Shape", "a", "shape").Node("Gather", "shape one", "columns").Node("Range", "zero columns one", "up").Node("Range", "columns zero minus", "down")
		s.Node("ReduceMin", "down", "last")
		values := []string{"a", "b", "columns", "up", "three", "minus", "last"}
		for i := range s.between(1, 5) {
			x, z, y := pick(s, values...), pick(s, values...), fmt.Sprint("v", i)
			switch op := pick(s, strings.Fields("Add Sub Mul Min Max Div Mod Neg Abs Sign Clip Where ReduceSum")...); op {
			case "Neg", "Abs", "Sign", "ReduceSum":
				s.Node(op, x, y)
			case "Div":
				s.Node(op, x+" "+pick(s, "three", "minus", "columns"), y)
			case "Mod":
				s.Node(op, x+" "+pick(s, "three", "minus", "columns"), y, onnxtest.Attr("fmod", s.between(0, 1)))
			case "Clip":
				s.Node(op, x+" "+pick(s, "minus three", "zero", "_ columns"), y)
			case "Where":
				s.Node(pick(s, "Less", "Greater", "LessOrEqual", "GreaterOrEqual"), x+" "+z, y+"c").Node(op, y+"c "+pick(s, x+" "+z, z+" "+x), y)
			default:
				s.Node(op, x+" "+z, y)
			}
			values = append(values, y)
		}
		s.result(tensor.TypeInt64, values[len(values)-1])
		m := s.Model()
		computed, g, facts := s.tryAll(m), m.Index(), s.facts(m)
		ranges := g.Ranges()
		for name, x := range computed {
			r := ranges.Of(g.Lookup(name))
			for sign, bound := range map[float64]onnx.Dim{-1: r.Low, 1: r.High} {
				if f, ok := bound.Formula(map[string]int{"a": 0, "b": 1}); ok {
					extreme := map[float64]float64{-1: slices.Min(s.values(x)), 1: slices.Max(s.values(x))}[sign]
					slack := sign * (f.Eval(facts) - extreme)
					require.True(rt, slack == 0 || slack > 0 && !r.Tight, "%s reaches %v, and its range is %v", name, extreme, r)
				}
			}
		}
	})
}

func TestGuardLeavesEmbeddingsAlone(t *testing.T) {
	positions := make([]int64, 8)
	for i := range positions {
		positions[i] = int64(i)
	}
	m := onnxtest.New().Input("ids", tensor.TypeInt64, "batch", "length").
		Init("words", tensor.Zeros(tensor.TypeFloat32, 100, 4)).Init("places", tensor.Zeros(tensor.TypeFloat32, 8, 4)).
		Init("positions", tensor.Of(positions, 1, 8)).Init("zero", tensor.Of([]int64{0}, 1)).Init("one", tensor.Of([]int64{1}, 1)).
		Node("Shape", "ids", "shape").Node("Gather", "shape one", "length").Node("Slice", "positions zero length one", "used").
		Node("Gather", "words ids", "word").Named("embed").Node("Gather", "places used", "place").Node("Add", "word place", "y").Named("sum").
		Node("ArgMax", "ids", "end", onnxtest.Attr("axis", 1)).
		Output("y", tensor.TypeFloat32, nil).Output("end", tensor.TypeInt64, nil).Model()
	guarded := lower.Guard(m, line8)
	assert.Same(t, m, guarded.Model)
	failures := func(length int64, least, greatest float64) (all string) {
		for _, c := range guarded.Checks {
			all += c.Failure(m.Inputs(), []onnx.InputFacts{{Shape: tensor.Shape{1, length}, Least: least, Greatest: greatest}})
		}
		return all
	}
	assert.Empty(t, failures(8, -100, 99))
	assert.Empty(t, failures(0, math.NaN(), math.NaN()))
	assert.Equal(t, `"ids" holds 0 to 100: node "embed" (Gather) gets the index 100 for an axis of 100`, failures(8, 0, 100))
	assert.Equal(t, `"ids" has the shape [1 9]: node "sum" (Add) has 8 positions for a length of 9`, failures(9, 0, 99))
}

func TestGuardDivisors(t *testing.T) {
	for _, target := range []lower.Target{line8, rtx17} {
		orttest.Require(t)
		harness.Property(t, 60, func(rt *rapid.T) {
			s := &sample{Graph: onnxtest.New(), t: rt, inputs: tensor.Map{}}
			length := s.between(1, 3)
			s.feed("a", s.random(tensor.TypeInt64, -9, 9, length), anyAxis...)
			s.feed("b", s.random(tensor.TypeInt64, -1, 2, pick(s, 1, length)), pick(s, nil, anyAxis)...)
			s.Init("zero", ints(0)).Init("one", ints(1)).Node("Shape", "a", "length")
			switch pick(s, "input", "size", "count") {
			case "input":
				s.Node("Identity", "b", "divisor")
			case "size":
				s.Node("Sub", "length one", "divisor")
			case "count":
				s.Node("NonZero", "b", "found").Node("Size", "found", "divisor")
			}
			s.Node(pick(s, "Div", "Mod"), "a divisor", "y")
			s.result(tensor.TypeInt64, "y")
			m, _, err := lowerModel(s.Model(), target)
			require.NoError(rt, err)
			guarded := lower.Guard(m, target)
			require.Equal(rt, s.tryAll(s.Model()) == nil, s.failures(guarded)[program.CheckDivisor])
		})
	}
}

// failures evaluates a guarded model's checks. The flags are computed alone, since ONNX Runtime may fail at the rest.
func (s *sample) failures(g lower.Result) map[program.CheckKind]bool {
	failed := map[program.CheckKind]bool{}
	for _, c := range g.Checks {
		failed[c.Kind] = failed[c.Kind] || c.Failure(g.Model.Inputs(), s.facts(g.Model)) != ""
	}
	for _, out := range g.Model.GetGraph().GetOutput() {
		if kind, _, ok := program.ParseFlag(out.GetName()); ok {
			m := g.Model.Clone()
			m.Graph.Output = []*onnx.ValueInfoProto{out}
			flag := s.tryAll(m.Index().Pruned())[out.GetName()]
			failed[kind] = failed[kind] || flag.Shape().Len() == 1 && len(flag.Bytes()) > 0 && s.values(flag)[0] > 0
		}
	}
	return failed
}

func TestGuardLeavesSafeArithmeticAlone(t *testing.T) {
	toFloat, toInt := attr("to", int(tensor.TypeFloat32)), attr("to", int(tensor.TypeInt64))
	for name, g := range map[string]func(*onnxtest.Graph) *onnxtest.Graph{
		"by a size":          func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("Div", "a length", "y") },
		"by constants":       func(g *onnxtest.Graph) *onnxtest.Graph { return g.Init("c", ints(-2, 3)).Node("Mod", "length c", "y") },
		"by a clamped value": func(g *onnxtest.Graph) *onnxtest.Graph { return g.Node("Max", "a one", "b").Node("Div", "a b", "y") },
		"by a replaced zero": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("Equal", "a zero", "none").Node("Where", "none one a", "b").Node("Div", "a b", "y")
		},
		"a count less one": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("NonZero", "a", "found").Node("Size", "found", "count").Node("Sub", "count one", "y")
		},
		"buckets of a logarithm": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Init("c", floats(2.5)).Node("Cast", "length", "f", toFloat).Node("Log", "f", "log").Node("Mul", "log c", "scaled").
				Node("Cast", "scaled", "bucket", toInt).Node("Add", "bucket one", "y")
		},
		"a shape from a root": func(g *onnxtest.Graph) *onnxtest.Graph {
			return g.Node("Cast", "length", "f", toFloat).Node("Sqrt", "f", "root").Node("Cast", "root", "side", toInt).
				Node("Mul", "side side", "area").Node("Reshape", "a area", "y")
		},
	} {
		m := g(onnxtest.New().Input("a", tensor.TypeInt64, "N").Init("zero", ints(0)).Init("one", ints(1)).Node("Shape", "a", "length")).
			Output("y", tensor.TypeInt64, nil).Model()
		assert.Empty(t, lower.Guard(m, line8).Counts, name)
	}
}

func TestGuardSizesWithNoFormula(t *testing.T) {
	toFloat, toInt := attr("to", int(tensor.TypeFloat32)), attr("to", int(tensor.TypeInt64))
	checkGuard(t, line8, func(s *sample) {
		s.feed("x", s.random(tensor.TypeInt64, 0, 3, s.between(1, 9)), anyAxis...)
		s.Init("factor", ints(pick[int64](s, 3, 1<<29)))
		switch pick(s, "count", "scaled", "root") {
		case "count":
			s.Node("NonZero", "x", "found").Node("Shape", "found", "size")
		case "scaled":
			s.Init("scale", floats(pick[float32](s, 0.3, 1.5, 1e9))).Node("Shape", "x", "length").Node("Cast", "length", "f", toFloat).
				Node("Mul", "f scale", "scaled").Node("Cast", "scaled", "size", toInt)
		case "root":
			s.Node("Shape", "x", "length").Node("Cast", "length", "f", toFloat).Node("Sqrt", "f", "root").Node("Cast", "root", "side", toInt).
				Node("Mul", "side side", "size")
		}
		if s.flip() {
			s.Node("Mul", "size factor", "y")
		} else {
			s.Node("Concat", "size factor", "both", attr("axis", 0)).Node("ReduceProd", "both", "y")
		}
		s.result(tensor.TypeInt64, "y")
	}, nil)
}

func TestGuardTakesTheProfilesAsProof(t *testing.T) {
	// RoBERTa numbers the tokens that are no padding.
	m := onnxtest.New().Input("ids", tensor.TypeInt64, "batch", "length").Init("places", tensor.Zeros(tensor.TypeFloat32, 10, 4)).Init("one", tensor.Of([]int64{1})).
		Node("Equal", "ids one", "padding").Node("Not", "padding", "word").Node("Cast", "word", "mask", attr("to", int(tensor.TypeInt64))).
		Node("CumSum", "mask one", "count").Node("Mul", "count mask", "kept").Node("Add", "kept one", "at").
		Node("Gather", "places at", "y").Output("y", tensor.TypeFloat32, nil).Model()
	for length, outputs := range map[int64]int{8: 1, 9: 2} {
		target := rtx17
		target.Largest = map[string][]int64{"ids": {4, length}}
		assert.Len(t, lower.Guard(m, target).Model.Outputs(), outputs)
	}
	assert.Len(t, lower.Guard(m, rtx17).Model.Outputs(), 2)
}

func TestGuardProvesBucketsOfRelativePositions(t *testing.T) {
	for exact, outputs := range map[float32]int{8: 1, 800: 2} {
		m := onnxtest.New().Input("x", tensor.TypeFloat32, "length").Init("table", tensor.Zeros(tensor.TypeFloat32, 16)).
			Init("zero", tensor.Of([]int64{0})).Init("one", tensor.Of([]int64{1})).Init("near", ints(8)).Init("last", ints(15)).
			Init("exact", floats(exact)).Init("rate", floats(9)).
			Node("Size", "x", "length").Node("Range", "zero length one", "n").Node("Less", "n near", "small").
			Node("Cast", "n", "f", attr("to", int(tensor.TypeFloat32))).Node("Div", "f exact", "ratio").Node("Log", "ratio", "log").Node("Mul", "log rate", "scaled").
			Node("Cast", "scaled", "steps", attr("to", int(tensor.TypeInt64))).Node("Add", "near steps", "far").Node("Min", "far last", "clamped").
			Node("Where", "small n clamped", "bucket").Node("Gather", "table bucket", "y").Output("y", tensor.TypeFloat32, nil).Model()
		assert.Len(t, lower.Guard(m, line8).Model.Outputs(), outputs)
	}
}

func TestGuardDivisorsForTheCUDAProvider(t *testing.T) {
	m := onnxtest.New().Input("a", tensor.TypeInt64, 2).Node("Div", "a a", "y").Output("y", tensor.TypeInt64, 2).Model()
	assert.Contains(t, harness.Must(lower.GuardIndices(m))(t).Model.Outputs()[1].Name, `gets the divisor 0, computed from "a"`)
}
