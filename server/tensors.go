package server

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/puretrt/puretrt/server/internal/config"
	"github.com/puretrt/puretrt/server/internal/wire"
	"github.com/puretrt/puretrt/tensor"
)

// declaration is an input or an output of config.pbtxt. Its shapes leave out the batch axis, if there is one.
type declaration struct {
	name     string
	dataType tensor.DataType // undefined if it is not given
	dims     tensor.Shape    // nil if they are not given
	reshape  tensor.Shape    // nil without one
}

type configTensor interface {
	GetName() string
	GetDataType() config.DataType
	GetDims() []int64
	GetReshape() *config.Reshape
}

func declarations[T configTensor](kind string, tensors []T) (list []declaration, err error) {
	for _, t := range tensors {
		d := declaration{name: t.GetName(), dataType: typeOf(t.GetDataType()), dims: t.GetDims()}
		if t.GetReshape() != nil {
			d.reshape = append(tensor.Shape{}, t.GetReshape().GetShape()...)
		}
		switch {
		case isDeclared(list, d.name):
			err = errors.New("it is listed twice")
		case d.dataType == tensor.TypeUndefined && t.GetDataType() != config.DataType_TYPE_INVALID:
			err = fmt.Errorf("%v is not a data_type", t.GetDataType())
		case slices.ContainsFunc(slices.Concat(d.dims, d.reshape), func(n int64) bool { return n < -1 }):
			err = errors.New("an axis has a size below -1")
		case d.reshape != nil && d.dims == nil:
			err = errors.New("its reshape needs dims")
		case d.reshape != nil:
			err = reshape{served: d.dims, model: d.reshape}.check()
		}
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", kind, d.name, err)
		}
		list = append(list, d)
	}
	return list, nil
}

func isDeclared(list []declaration, name string) bool {
	return slices.ContainsFunc(list, func(d declaration) bool { return d.name == name })
}

// modelDims returns the shape that the declaration gives the tensor in the model.
func (d declaration) modelDims() tensor.Shape {
	if d.reshape != nil {
		return d.reshape
	}
	return d.dims
}

func typeOf(declared config.DataType) tensor.DataType {
	for dt := range tensor.TypeBFloat16 + 1 {
		if configType(dt) == declared {
			return dt
		}
	}
	return tensor.TypeUndefined
}

func configType(dt tensor.DataType) config.DataType {
	if dt == tensor.TypeString {
		return config.DataType_TYPE_STRING
	}
	return config.DataType(config.DataType_value["TYPE_"+wire.TypeName(dt)])
}

// withBatchAxis returns the whole shape for a declaration's dims.
func (spec *modelSpec) withBatchAxis(dims tensor.Shape) tensor.Shape {
	if dims == nil || spec.maxBatchSize == 0 {
		return dims
	}
	return slices.Concat(tensor.Shape{-1}, dims)
}

// resolveTensors checks the declared tensors against the model's, and works out those to serve and whether they have a batch axis.
func (spec *modelSpec) resolveTensors(inputs, outputs []tensor.Info) error {
	// A sequence or a map, such as the output of scikit-learn's ZipMap, has no element type.
	notTensor := func(t tensor.Info) bool { return t.DataType == tensor.TypeUndefined }
	for _, out := range outputs {
		if notTensor(out) && isDeclared(spec.declaredOutputs, out.Name) {
			return fmt.Errorf("config.pbtxt has the output %q, which is not a tensor, and the protocol carries only tensors: leave it out", out.Name)
		}
	}
	outputs = slices.DeleteFunc(slices.Clone(outputs), notTensor)
	if len(outputs) == 0 {
		return errors.New("no output of the model is a tensor, and the protocol carries only tensors")
	}
	if err := errors.Join(checkNames("input", inputs, spec.declaredInputs), checkNames("output", outputs, spec.declaredOutputs)); err != nil {
		return err
	}
	if len(spec.declaredOutputs) > 0 {
		outputs = slices.DeleteFunc(outputs, func(out tensor.Info) bool { return !isDeclared(spec.declaredOutputs, out.Name) })
	}
	if spec.maxBatchSize == 0 {
		spec.completeBatchSize(inputs, outputs)
	}
	var inputErr, outputErr error
	spec.modelInputs, spec.inputs, inputErr = spec.merge("input", inputs, spec.declaredInputs, spec.inputReshapes)
	outputs, spec.outputs, outputErr = spec.merge("output", outputs, spec.declaredOutputs, spec.outputReshapes)
	if err := errors.Join(inputErr, outputErr); err != nil {
		return err
	}
	for _, t := range slices.Concat(spec.modelInputs, outputs) {
		if wire.TypeName(t.DataType) == "" {
			return fmt.Errorf("%q has the type %s, which this server cannot carry", t.Name, t.DataType)
		}
		// A max_batch_size of 1 suits a model that was exported for one row.
		if spec.maxBatchSize > 0 && firstAxisIsFixed(t) && (spec.maxBatchSize != 1 || len(t.Shape) == 0 || t.Shape[0] != 1) {
			return fmt.Errorf("config.pbtxt asks for batches, and %q has the shape %v, whose first axis is not dynamic: set max_batch_size to 0", t.Name, t.Shape)
		}
	}
	return nil
}

func checkNames(kind string, actual []tensor.Info, declared []declaration) error {
	for _, d := range declared {
		if indexOf(actual, d.name) < 0 {
			return fmt.Errorf("config.pbtxt has the %s %q, and the model has %s", kind, d.name, names(actual))
		}
	}
	return nil
}

func firstAxisIsFixed(t tensor.Info) bool {
	return t.Shape != nil && (len(t.Shape) == 0 || t.Shape[0] >= 0)
}

// completeBatchSize gives a model without a max_batch_size the default one, if it has a batch axis.
// As in Triton, declared dims decide that: they leave out a batch axis, and no other.
func (spec *modelSpec) completeBatchSize(inputs, outputs []tensor.Info) {
	hasDims, omitsAxis := false, false
	compare := func(actual []tensor.Info, declared []declaration) {
		for _, d := range declared {
			t := actual[indexOf(actual, d.name)]
			hasDims = hasDims || d.dims != nil
			omitsAxis = omitsAxis || d.dims != nil && len(d.modelDims()) == len(t.Shape)-1 && !firstAxisIsFixed(t)
		}
	}
	compare(inputs, spec.declaredInputs)
	compare(outputs, spec.declaredOutputs)
	canBatch := haveBatchAxis(inputs) && !slices.ContainsFunc(slices.Concat(inputs, outputs), firstAxisIsFixed)
	spec.inferBatchSize = omitsAxis || spec.inferBatchSize && !hasDims && canBatch
	if spec.inferBatchSize {
		spec.maxBatchSize = defaultMaxBatchSize
	}
}

// haveBatchAxis reports whether the first axis of the inputs looks like a batch. Where they are all vectors, it is more likely a length.
func haveBatchAxis(inputs []tensor.Info) bool {
	return slices.ContainsFunc(inputs, func(t tensor.Info) bool { return len(t.Shape) > 1 }) &&
		!slices.ContainsFunc(inputs, func(t tensor.Info) bool { return t.Shape == nil })
}

// merge checks the tensors that config.pbtxt declares against the model's. It returns the model's with the
// dimensions that the config fixes, and the same as they are served. Where those differ, it adds to reshapes.
func (spec *modelSpec) merge(kind string, actual []tensor.Info, declared []declaration, reshapes map[string]reshape) (inModel, served []tensor.Info, err error) {
	for _, t := range actual {
		var d declaration
		if i := slices.IndexFunc(declared, func(d declaration) bool { return d.name == t.Name }); i >= 0 {
			d = declared[i]
		}
		// Triton has no empty dims, so it serves a scalar, or a batch of them, with dims of [1].
		isScalar := t.Shape != nil && len(t.Shape) == min(spec.maxBatchSize, 1)
		implied := spec.hasConfig && isScalar && d.reshape == nil && d.dims.Len() == 1
		if implied {
			d.reshape = tensor.Shape{}
			if d.dims == nil {
				d.dims = tensor.Shape{1}
			}
		}
		shape := spec.withBatchAxis(d.modelDims())
		if cmp.Or(d.dataType, t.DataType) != t.DataType || shape != nil && t.Shape != nil && !agree(shape, t.Shape) {
			return nil, nil, fmt.Errorf("config.pbtxt makes the %s %q %s%v, batch axis included, and in the model it is %s%v", kind, t.Name, cmp.Or(d.dataType, t.DataType), shape, t.DataType, t.Shape)
		}
		t.Shape = slices.Clone(t.Shape)
		if t.Shape == nil {
			t.Shape = slices.Clone(shape)
		}
		for axis, n := range shape {
			t.Shape[axis] = max(t.Shape[axis], n)
		}
		inModel = append(inModel, t)
		if d.reshape != nil {
			r := reshape{served: spec.withBatchAxis(d.dims), model: shape, implied: implied}
			reshapes[t.Name], t.Shape = r, convertShape(t.Shape, r.model, r.served)
		}
		served = append(served, t)
	}
	return inModel, served, nil
}
