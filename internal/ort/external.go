package ort

import (
	"runtime/debug"
	"slices"
	"strconv"

	"github.com/puretrt/puretrt/internal/onnx"
)

// largeTensor is the size in bytes above which a tensor is taken for a weight. Shape
// inference reads the smaller ones, and so needs them inside the model.
const largeTensor = 1024

// readExternal reads all of a model's external data, because ONNX Runtime would map the
// files and so see later changes to them. It changes model. The large initializers stay
// external, so that the model keeps under 2 GiB: the result holds their data, and each one's
// location is its index. All other data moves into the model.
func readExternal(model *onnx.Model) (weights [][]byte, err error) {
	hoistWeights(model.Graph)
	initializers := map[*onnx.TensorProto]bool{}
	for _, t := range model.Graph.Initializer {
		initializers[t] = true
	}
	for _, t := range model.ExternalTensors() {
		value, err := model.Tensor(t)
		if err != nil {
			return nil, err
		}
		data := value.Bytes()
		if initializers[t] && len(data) > largeTensor {
			t.SetExternal(onnx.External{Location: strconv.Itoa(len(weights)), Length: int64(len(data))})
			weights = append(weights, data)
		} else {
			t.DataLocation, t.ExternalData, t.RawData = nil, nil, data
		}
	}
	return weights, nil
}

func isExternalWeight(t *onnx.TensorProto) bool {
	e, err := t.External()
	return t.IsExternal() && err == nil && e.Length > largeTensor
}

// hoistWeights moves the external weights of nested graphs to the main graph, the
// only one for which every release takes external data from memory.
func hoistWeights(main *onnx.GraphProto) {
	for _, g := range slices.Collect(main.AllGraphs())[1:] {
		var aliases []*onnx.NodeProto
		g.Initializer = slices.DeleteFunc(g.Initializer, func(t *onnx.TensorProto) bool {
			if !isExternalWeight(t) || onnx.HasName(g.Input, t.GetName()) {
				return false
			}
			name := "puretrt/weight/" + strconv.Itoa(len(main.Initializer))
			aliases = append(aliases, onnx.NewNode("Identity", name, []string{name}, []string{t.GetName()}))
			t.Name = &name
			main.Initializer = append(main.Initializer, t)
			return true
		})
		g.Node = append(aliases, g.Node...)
	}
}

// addWeights gives the result of readExternal to ONNX Runtime, which copies it into the session.
func (c *calls) addWeights(options uintptr, weights [][]byte) {
	if len(weights) == 0 {
		return
	}
	var names, buffers, sizes []uintptr
	for i, data := range weights {
		names = append(names, c.path(strconv.Itoa(i)))
		buffers = append(buffers, pin(c, data))
		sizes = append(sizes, uintptr(len(data)))
	}
	c.do(addExternalInitializersFromFilesInMemory, options, pin(c, names), pin(c, buffers), pin(c, sizes), uintptr(len(weights)))
}

// freeWeights returns the memory of large weights to the system now. A program that
// only runs its model may not start another garbage collection for minutes.
func freeWeights(weights [][]byte) {
	size := 0
	for _, data := range weights {
		size += len(data)
	}
	clear(weights)
	if size > 64<<20 {
		debug.FreeOSMemory()
	}
}
