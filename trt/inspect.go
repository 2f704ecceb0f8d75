package trt

import (
	"errors"
	"fmt"
	"strings"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	engineCreateInspector = native.Method0[native.Ptr]("VCudaEngine", "createEngineInspector")
	inspectorSetContext   = native.Method1[bool, native.Ptr]("VEngineInspector", "setExecutionContext")
	inspectorEngine       = native.Method1[string, int32]("VEngineInspector", "getEngineInformation")
	inspectorLayer        = native.Method2[string, int32, int32]("VEngineInspector", "getLayerInformation")
)

// InspectFormat is the form of an [Inspection]'s texts.
type InspectFormat int

// The formats.
const (
	// InspectText gives one line for each layer.
	InspectText InspectFormat = iota
	// InspectJSON makes each text a JSON value.
	InspectJSON
)

// Inspection is TensorRT's own account of an engine's layers, after fusion. It has only
// their names unless the plan was built with detailed profiling verbosity. Its wording
// and its JSON keys differ between releases.
type Inspection struct {
	// Engine describes all the layers, and the inputs and outputs.
	Engine string
	// Layers describes each layer, in the order in which they run.
	Layers []string
}

// Inspect describes the engine's layers. Dynamic dimensions are -1.
func (e *Engine) Inspect(format InspectFormat) (Inspection, error) {
	return native.Get(native.HandleOf(e), "inspect an engine", func(c *native.Call) (Inspection, error) { return e.inspect(c, 0, format) })
}

// Inspect is like [Engine.Inspect], at the input shapes that the context's bindings have set.
func (x *ExecutionContext) Inspect(format InspectFormat) (found Inspection, err error) {
	err = x.do("inspect an engine", func(c *native.Call) (err error) {
		found, err = x.engine.inspect(c, native.HandleOf(x).Ptr, format)
		return err
	})
	return found, err
}

func (e *Engine) inspect(c *native.Call, context native.Ptr, format InspectFormat) (Inspection, error) {
	name, ok := map[InspectFormat]string{InspectText: "kONELINE", InspectJSON: "kJSON"}[format]
	if !ok {
		return Inspection{}, c.Fail(fmt.Errorf("there is no format %d: use InspectText or InspectJSON", format))
	}
	e.state.Mu.Lock()
	defer e.state.Mu.Unlock()
	h := native.HandleOf(e)
	inspector := engineCreateInspector.Call(c, h.Ptr)
	if !native.Valid(inspector) {
		return Inspection{}, c.Fail(nil)
	}
	if context != 0 && !inspectorSetContext.Call(c, inspector, context) {
		c.Abort(errors.New("the inspector does not take the execution context"))
	}
	form := c.Enum("LayerInformationFormat", name)
	tidy := strings.TrimSpace
	if format == InspectJSON {
		tidy = escapeControls
	}
	found := Inspection{Engine: tidy(inspectorEngine.Call(c, inspector, form))}
	if found.Engine == "" {
		c.Abort(errors.New("the inspector gave no description"))
	}
	for i := range engineLayers.Call(c, h.Ptr) {
		found.Layers = append(found.Layers, tidy(inspectorLayer.Call(c, inspector, i, form)))
	}
	if err := errors.Join(c.Err(), h.Scope.Destroy(inspector)); err != nil {
		return Inspection{}, err
	}
	return found, nil
}

// escapeControls repairs line 8's JSON, whose strings hold raw control characters between the names of fused layers.
func escapeControls(text string) string {
	var out strings.Builder
	quoted, escaped := false, false
	for _, b := range []byte(strings.TrimSpace(text)) {
		if quoted && b < ' ' {
			fmt.Fprintf(&out, `\u%04x`, b)
		} else {
			out.WriteByte(b)
		}
		quoted, escaped = quoted != (b == '"' && !escaped), b == '\\' && !escaped
	}
	return out.String()
}
