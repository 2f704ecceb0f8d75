package plugin

import (
	"cmp"
	"strconv"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	exprIsConstant = native.Method0[bool]("VDimensionExpr", "isConstant")
	exprValue      = native.Method0[native.Int]("VDimensionExpr", "getConstantValue")
	exprConstant   = native.Method1[native.Ptr, native.Int]("VExprBuilder", "constant")
	exprOperation  = native.Method3[native.Ptr, int32, native.Ptr, native.Ptr]("VExprBuilder", "operation")
)

// Shape is a tensor's dimensions, as [Plugin.OutputShapes] sees them.
type Shape []Dim

// Dim is a dimension: a number or, during a build, an expression in the dynamic dimensions of the inputs.
// One that is not from [Size] is valid only until OutputShapes returns.
type Dim struct {
	size    int64
	expr    native.Ptr
	builder *exprBuilder // nil for a number
}

// Size returns a fixed dimension.
func Size(n int64) Dim { return Dim{size: n} }

// Value returns the dimension, and whether it is known yet.
func (d Dim) Value() (n int64, known bool) { return d.size, d.builder == nil }

// String gives the number, or a question mark.
func (d Dim) String() string {
	if d.builder != nil {
		return "?"
	}
	return strconv.FormatInt(d.size, 10)
}

// Add returns d + other.
func (d Dim) Add(other Dim) Dim {
	return d.apply("kSUM", other, func(a, b int64) int64 { return a + b })
}

// Sub returns d - other.
func (d Dim) Sub(other Dim) Dim {
	return d.apply("kSUB", other, func(a, b int64) int64 { return a - b })
}

// Mul returns d * other.
func (d Dim) Mul(other Dim) Dim {
	return d.apply("kPROD", other, func(a, b int64) int64 { return a * b })
}

// FloorDiv returns d / other, rounded down.
func (d Dim) FloorDiv(other Dim) Dim { return d.apply("kFLOOR_DIV", other, floorDiv) }

// CeilDiv returns d / other, rounded up.
func (d Dim) CeilDiv(other Dim) Dim {
	return d.apply("kCEIL_DIV", other, func(a, b int64) int64 { return -floorDiv(-a, b) })
}

// Min returns the lesser of the two.
func (d Dim) Min(other Dim) Dim {
	return d.apply("kMIN", other, func(a, b int64) int64 { return min(a, b) })
}

// Max returns the greater of the two.
func (d Dim) Max(other Dim) Dim {
	return d.apply("kMAX", other, func(a, b int64) int64 { return max(a, b) })
}

func floorDiv(a, b int64) int64 {
	if a%b != 0 && (a < 0) != (b < 0) {
		return a/b - 1
	}
	return a / b
}

func (d Dim) apply(operation string, other Dim, fold func(a, b int64) int64) Dim {
	b := cmp.Or(d.builder, other.builder)
	if b == nil {
		return Size(fold(d.size, other.size))
	}
	left, right := b.expr(d), b.expr(other)
	return Dim{builder: b, expr: exprOperation.Call(b.c, b.ptr, b.c.Enum("DimensionOperation", operation), left, right)}
}

// exprBuilder is TensorRT's IExprBuilder, during one call. c is nil afterwards.
type exprBuilder struct {
	c   *native.Call
	ptr native.Ptr
}

// expr returns TensorRT's form of a dimension.
func (b *exprBuilder) expr(d Dim) native.Ptr {
	switch {
	case b.c == nil || d.builder != nil && d.builder != b:
		panic("a Dim was kept from an earlier call of OutputShapes")
	case d.builder == nil:
		return exprConstant.Call(b.c, b.ptr, native.Int(d.size))
	}
	return d.expr
}

// shape reads a DimsExprs, which is laid out as Dims of addresses.
func (b *exprBuilder) shape(exprs native.Dims) Shape {
	shape := make(Shape, len(exprs.Shape()))
	for i, address := range exprs.Shape() {
		expr := native.Ptr(address)
		shape[i] = Dim{builder: b, expr: expr}
		if exprIsConstant.Call(b.c, expr) {
			shape[i] = Size(int64(exprValue.Call(b.c, expr)))
		}
	}
	return shape
}

// exprs is the reverse of shape.
func (b *exprBuilder) exprs(shape Shape) native.Dims {
	exprs := native.Dims{Rank: int32(len(shape))}
	for i, d := range shape {
		exprs.D[i] = int64(b.expr(d))
	}
	return exprs
}
