package lower

import (
	"slices"
	"strings"

	"github.com/puretrt/puretrt/internal/onnx"
	"github.com/puretrt/puretrt/tensor"
)

// spatialRewrites write out the padding that an attribute implies, and spell out operators on images.
var spatialRewrites = []rewrite{
	{"ceil_mode", onnx.Ops("AveragePool LpPool MaxPool"), everyTarget, padForCeilMode},
	{"LpPool of one axis", onnx.Ops("LpPool"), everyTarget, poolAsImage},
	{"ConvTranspose padding", onnx.Ops("ConvTranspose"), everyTarget, spellOutTransposedPadding},
	{"GlobalLpPool", onnx.Ops("GlobalLpPool"), everyTarget, poolMagnitudes},
	{"AffineGrid", onnx.Ops("AffineGrid"), everyTarget, expandAffineGrid},
	{"Col2Im", onnx.Ops("Col2Im"), everyTarget, gatherCol2Im},
}

func countsPadding(n node) bool {
	return n.AttrInt("ceil_mode", 0) != 0 && n.AttrInt("count_include_pad", 0) != 0
}

// padForCeilMode gets the windows of ceil_mode from more padding at the end, whatever the size: a stride less
// one rounds up, and no more than the kernel less one keeps a window from starting beyond the input.
func padForCeilMode(n node) []*onnx.NodeProto {
	ignored := n.Op() == "LpPool" && n.target.hasOlderParser() && n.AttrInt("ceil_mode", 0) != 0
	if !ignored && !countsPadding(n) && !windowBeyondInput(n) || dilated(n) || len(n.Output) > 1 {
		return nil
	}
	c, kernel := n.Copy(), n.AttrInts("kernel_shape")
	c.DeleteAttr("ceil_mode")
	if strings.HasPrefix(n.AttrString("auto_pad", ""), "SAME") {
		return []*onnx.NodeProto{c}
	}
	c.DeleteAttr("auto_pad")
	rank := len(kernel)
	pads, zeros := make([]int64, 2*rank), make([]int64, 2*rank+4)
	for i, k := range kernel {
		before, after := at(n.AttrInts("pads"), i, 0), at(n.AttrInts("pads"), rank+i, 0)
		if after >= k {
			return nil
		}
		pads[i], pads[rank+i] = before, min(after+at(n.AttrInts("strides"), i, 1)-1, k-1)
		// An average counts the padding that was asked for, and not what is added here.
		if countsPadding(n) {
			zeros[2+i], zeros[rank+4+i] = before, after
			pads[i], pads[rank+i] = 0, pads[rank+i]-after
		}
	}
	c.DeleteAttr("count_include_pad")
	c.SetAttr(onnx.IntsAttr("pads", pads...))
	e, x := n.emit(), n.input(0)
	switch {
	case slices.Max(zeros) == 0:
	case n.opset() < 11:
		x = e.with(onnx.IntsAttr("pads", zeros...)).op("Pad", x)
	default:
		x = e.op("Pad", x, e.ints(zeros...))
	}
	return e.finish(e.with(c.Attribute...).op(n.GetOpType(), x))
}

// poolAsImage adds an axis to an LpPool over one. The parser rejects that, or on line 8 crashes.
func poolAsImage(n node) []*onnx.NodeProto {
	if len(n.AttrInts("kernel_shape")) != 1 || dilated(n) {
		return nil
	}
	e, pads := n.emit(), n.AttrInts("pads")
	c := n.Copy()
	c.DeleteAttr("dilations")
	c.SetAttr(onnx.IntsAttr("kernel_shape", n.AttrInts("kernel_shape")[0], 1))
	c.SetAttr(onnx.IntsAttr("strides", at(n.AttrInts("strides"), 0, 1), 1))
	if pads != nil {
		c.SetAttr(onnx.IntsAttr("pads", at(pads, 0, 0), 0, at(pads, 1, 0), 0))
	}
	return e.finish(e.squeeze(e.with(c.Attribute...).op("LpPool", e.unsqueeze(n.input(0), 3)), 3))
}

// spellOutTransposedPadding turns auto_pad and output_shape into pads, and adds a bias that is no constant afterwards.
func spellOutTransposedPadding(n node) []*onnx.NodeProto {
	rank, shape, mode := n.rank(1)-2, n.AttrInts("output_shape"), n.AttrString("auto_pad", "NOTSET")
	if rank < 1 || transposedPadding(n) == "" || !slices.Contains([]string{"NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"}, mode) {
		return nil
	}
	pads, extra := make([]int64, 2*rank), make([]int64, rank)
	copy(pads, n.AttrInts("pads"))
	copy(extra, n.AttrInts("output_padding"))
	for i := range rank {
		if shape == nil && !strings.HasPrefix(mode, "SAME") {
			break
		}
		kernel, size, stride := at(n.AttrInts("kernel_shape"), i, n.dim(1, int64(2+i))), n.dim(0, int64(2+i)), at(n.AttrInts("strides"), i, 1)
		total := extra[i] + (kernel-1)*at(n.AttrInts("dilations"), i, 1) + 1 - stride
		if shape != nil {
			total += stride*size - at(shape, len(shape)-rank+i, 0)
		}
		if kernel < 0 || shape != nil && size < 0 || total < 0 && (shape == nil || extra[i]-total >= stride) {
			return nil
		}
		extra[i], total = extra[i]+max(-total, 0), max(total, 0)
		pads[i], pads[rank+i] = total-total/2, total/2
		if mode == "SAME_UPPER" {
			pads[i], pads[rank+i] = pads[rank+i], pads[i]
		}
	}
	e, c := n.emit(), n.Copy()
	c.DeleteAttr("auto_pad")
	c.DeleteAttr("output_shape")
	c.SetAttr(onnx.IntsAttr("pads", pads...))
	c.SetAttr(onnx.IntsAttr("output_padding", extra...))
	if !n.given(2) || n.Operand(2).Constant != nil {
		return []*onnx.NodeProto{c}
	}
	y := e.with(c.Attribute...).op("ConvTranspose", n.input(0), n.input(1))
	return e.finish(e.add(y, e.layAlong(n.input(2), 1, rank+2)))
}

func poolsSignedValues(n node) bool { return n.AttrInt("p", 2)%2 != 0 && n.Operand(0).From() != "Abs" }

func poolMagnitudes(n node) []*onnx.NodeProto {
	if !poolsSignedValues(n) {
		return nil
	}
	e := n.emit()
	return e.finish(e.with(n.Attribute...).op("GlobalLpPool", e.op("Abs", n.input(0))))
}

// expandAffineGrid adds to the translation each column of the matrix times the coordinates along one axis.
func expandAffineGrid(n node) []*onnx.NodeProto {
	rank := n.dim(0, 1)
	if rank != 2 && rank != 3 || !n.isFloat(0) {
		return nil
	}
	e := n.emit()
	ones := slices.Repeat([]int64{1}, int(rank))
	column := func(i int64) string {
		return e.reshape(e.gather(n.input(0), e.int(i), 2), slices.Concat([]int64{-1}, ones, []int64{rank})...)
	}
	one, grid := e.float32(1), column(rank)
	for i := range rank { // the first column is for the last axis
		count := e.gather(n.input(1), e.int(rank+1-i), 0)
		twice, size := e.mul(e.cast(e.iota(count), tensor.TypeFloat32), e.float32(2)), e.cast(count, tensor.TypeFloat32)
		from0 := e.div(e.add(twice, one), size)
		if n.AttrInt("align_corners", 0) != 0 {
			from0 = e.div(twice, e.op("Max", e.sub(size, one), one))
		}
		coordinates := e.convert(e.sub(from0, one), tensor.TypeFloat32, n.dataType(0))
		grid = e.add(grid, e.mul(column(i), e.layAlong(coordinates, rank-i, int(rank)+2)))
	}
	return e.finish(grid)
}
