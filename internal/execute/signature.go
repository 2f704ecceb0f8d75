package execute

import (
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/internal/program"
	"github.com/puretrt/puretrt/tensor"
)

// checkSignature compares an engine's inputs and outputs with those that its model declares.
// An engine may lack inputs, since the parser can drop the unused ones.
func checkSignature(declaredIn, declaredOut, engineIn, engineOut program.Signature) error {
	static := !slices.ContainsFunc(declaredIn, func(in tensor.Info) bool { return in.Shape == nil || in.Shape.Len() < 0 })
	for _, got := range engineIn {
		i := declaredIn.Index(got.Name)
		if i < 0 {
			return fmt.Errorf("the engine needs an input %q, which the model does not have", got.Name)
		}
		if want := declaredIn[i]; !convertible(want.DataType, got.DataType) {
			return fmt.Errorf("input %q is %s in the model and %s in the engine", got.Name, want.DataType, got.DataType)
		}
	}
	for _, want := range declaredOut {
		i := engineOut.Index(want.Name)
		if i < 0 {
			return fmt.Errorf("the engine lacks the output %q", want.Name)
		}
		switch got := engineOut[i]; {
		case !convertible(want.DataType, got.DataType):
			return fmt.Errorf("output %q is %s in the model and %s in the engine", got.Name, want.DataType, got.DataType)
		case !sameShape(want.Shape, got.Shape, static):
			return fmt.Errorf("output %q has the shape %v in the model and %v in the engine", got.Name, want.Shape, got.Shape)
		}
	}
	return nil
}

// typeFamilies group the types between which an engine's tensor is converted to the declared one.
var typeFamilies = [][]tensor.DataType{
	{tensor.TypeFloat16, tensor.TypeBFloat16, tensor.TypeFloat32, tensor.TypeFloat64},
	{tensor.TypeInt8, tensor.TypeUint8, tensor.TypeInt16, tensor.TypeUint16, tensor.TypeInt32, tensor.TypeUint32, tensor.TypeInt64, tensor.TypeUint64},
}

func convertible(declared, actual tensor.DataType) bool {
	return declared == actual || declared == tensor.TypeUndefined || slices.ContainsFunc(typeFamilies, func(f []tensor.DataType) bool {
		return slices.Contains(f, declared) && slices.Contains(f, actual)
	})
}

// sameShape compares sizes only for a static model: in others they are often left
// over from before a dimension was made dynamic.
func sameShape(declared, actual tensor.Shape, static bool) bool {
	// Hand-written models also declare a scalar where they mean to say nothing.
	if declared == nil || actual == nil || len(declared) == 0 && actual.Len() != 1 {
		return true
	}
	return slices.EqualFunc(declared, actual, func(d, a int64) bool { return d == a || d < 0 || a < 0 || !static })
}
