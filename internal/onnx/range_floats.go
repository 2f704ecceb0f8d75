package onnx

import (
	"math"

	"github.com/puretrt/puretrt/tensor"
)

// logLimit bounds the magnitude of the logarithm of every positive float32.
const logLimit = 104

// keepMagnitude are the operators whose results a whole bound on the magnitudes of their first operand bounds too.
var keepMagnitude = Ops("Abs Cast Ceil Expand Flatten Floor Gather Identity Neg Relu Reshape Round Slice Squeeze Tile Transpose Unsqueeze")

// magnitude bounds the finite elements of a float tensor that is computed from integers and constants, such as a scaled size.
func (r *Ranges) magnitude(v *Value) Dim {
	if v == nil || !IsFloat(v.Type.DataType()) {
		return r.Of(v).Magnitude()
	}
	most, ok := r.magnitudes[v]
	if !ok {
		most = r.findMagnitude(v)
		r.magnitudes[v] = most
	}
	return most
}

func (r *Ranges) findMagnitude(v *Value) Dim {
	if _, most, ok := v.foldedMagnitudes(); ok {
		return roundedUp(most)
	}
	n := v.Producer
	of := func(i int) Dim { return r.magnitude(n.Operand(i)) }
	switch op := v.From(); {
	case keepMagnitude[op]:
		return of(0)
	case op == "Log":
		return Fixed(logLimit)
	case op == "Sqrt": // The mean of x/a and a is at least the root.
		return of(0).ceilDiv(Fixed(1 << 16)).Add(Fixed(1 << 14))
	case op == "Sign":
		return Fixed(1)
	case op == "Add" || op == "Sub":
		return of(0).Add(of(1))
	case op == "Mul":
		if _, most, ok := n.Operand(1).foldedMagnitudes(); ok {
			return scaledBound(of(0), most)
		}
		return of(0).Mul(of(1))
	case op == "Div":
		if least, _, ok := n.Operand(1).foldedMagnitudes(); ok {
			return scaledBound(of(0), 1/least)
		}
	case op == "Where":
		return of(1).Max(of(2))
	case op == "Clip" && len(n.Attribute) == 0 || op == "Concat" || op == "Max" || op == "Min":
		most := Fixed(0)
		for _, operand := range n.In {
			if operand != nil {
				most = most.Max(r.magnitude(operand))
			}
		}
		return most
	}
	return Dim{}
}

// foldedMagnitudes returns the least and the greatest magnitude in a small constant.
func (v *Value) foldedMagnitudes() (least, most float64, ok bool) {
	if v.Rank() < 0 || v.Type.Shape.Len() > MaxElements {
		return 0, 0, false
	}
	data, ok := v.Folded()
	if !ok {
		return 0, 0, false
	}
	values, ok := widen[float64](data)
	least = math.Inf(1)
	for _, x := range values {
		least, most = min(least, math.Abs(x)), max(most, math.Abs(x))
	}
	return least, most, ok
}

// scaledBound bounds the product of a bound and a factor.
func scaledBound(bound Dim, factor float64) Dim {
	if factor < 0.5 {
		return bound.ceilDiv(roundedUp(math.Floor(1 / factor)))
	}
	return bound.Mul(roundedUp(factor))
}

// roundedUp is unknown for an x that is too large, or no number.
func roundedUp(x float64) Dim {
	if x < 1<<62 {
		return Fixed(int64(math.Ceil(x)))
	}
	return Dim{}
}

// leastGiven bounds v from below where the integers of x are at least low, if v rises with x. Otherwise it is -Inf or NaN.
// It is for the logarithmic buckets of relative positions, which a Where takes only for the far ones.
func (r *Ranges) leastGiven(v, x *Value, low float64, depth int) float64 {
	n := v.Producer
	of := func(i int) float64 { return r.leastGiven(n.Operand(i), x, low, depth-1) }
	switch op := v.From(); {
	case v == x:
		return low
	case depth == 0:
	case op == "Cast" && v.Type.Elem == tensor.TypeFloat32:
		return of(0)
	case op == "Cast" && v.Type.Elem == tensor.TypeInt64:
		return math.Floor(of(0)) - 1 // for rounding
	case op == "Log":
		return math.Log(of(0))
	case op == "Add":
		return of(0) + of(1)
	case op == "Min" && len(n.In) == 2:
		return min(of(0), of(1))
	case (op == "Mul" || op == "Div") && IsFloat(v.Type.Elem) && n.Operand(1).Type.Shape.Len() == 1:
		data, folded := n.Operand(1).Folded()
		factor, ok := widen[float64](data)
		if !folded || !ok || factor[0] <= 0 {
			break
		}
		if op == "Div" {
			return of(0) / factor[0]
		}
		return of(0) * factor[0]
	}
	if least, _ := r.Of(v).Low.Bounds(nil); least != math.MinInt64 {
		return float64(least)
	}
	return math.Inf(-1)
}
