package onnx

import "math"

// logLimit bounds the magnitude of the logarithm of every positive float32.
const logLimit = 104

// keepMagnitude are the operators whose results a whole bound on the magnitudes of their first operand bounds too.
var keepMagnitude = Ops("Abs Cast Ceil Expand Flatten Floor Gather Identity Neg Relu Reshape Round Slice Squeeze Tile Transpose Unsqueeze")

// magnitude bounds the finite elements of a float tensor that is computed from integers and constants, such as a scaled size.
func (r *Ranges) magnitude(v *Value) Dim {
	if v == nil || !isFloat(v.Type.DataType()) {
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
