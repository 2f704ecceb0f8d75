package native

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"
)

// registerCreator is the overload for the newest kind of creator. On line 10 the first takes only those of an IPluginV2.
var registerCreator = func() Fn2[bool, Ptr, string] {
	f := Method2[bool, Ptr, string]("IPluginRegistry", "registerCreator")
	f.last = true
	return f
}()

// GoPlugin is a plugin of package trt/plugin, as the packages that do not import it know it.
type GoPlugin struct {
	Name, Version, Namespace string
	// Signature is what a cached engine with the plugin depends on.
	Signature  string
	NewCreator func(*Library) (*Object, error)
}

var goPlugins struct {
	sync.Mutex
	all       []GoPlugin
	libraries []*Library // those that have them
}

// GoPlugins lists the plugins that have been registered.
func GoPlugins() []GoPlugin {
	goPlugins.Lock()
	defer goPlugins.Unlock()
	return slices.Clone(goPlugins.all)
}

// RegisterGoPlugin adds a plugin to each library whose registry is in use, and to the others once theirs is.
func RegisterGoPlugin(p GoPlugin) (err error) {
	goPlugins.Lock()
	defer goPlugins.Unlock()
	if slices.ContainsFunc(goPlugins.all, func(q GoPlugin) bool { return q.Name == p.Name && q.Version == p.Version && q.Namespace == p.Namespace }) {
		return errors.New("it is registered already")
	}
	goPlugins.all = append(goPlugins.all, p)
	for _, l := range goPlugins.libraries {
		err = errors.Join(err, l.install(p))
	}
	return err
}

// InstallGoPlugins gives the library's registry the plugins so far, and all later ones. It is called once.
// A failure is only logged, since it matters to no model or plan but those that then name the plugin as missing.
func (l *Library) InstallGoPlugins() {
	goPlugins.Lock()
	defer goPlugins.Unlock()
	goPlugins.libraries = append(goPlugins.libraries, l)
	for _, p := range goPlugins.all {
		if err := l.install(p); err != nil {
			l.Scope.Logger().Warn("puretrt: a plugin could not be registered", "plugin", p.Name, "error", err)
		}
	}
}

func (l *Library) install(p GoPlugin) error {
	c := l.Scope.Begin("add it to " + Describe(l.Version)).Quiet()
	defer c.End()
	creator, err := p.NewCreator(l)
	if err != nil {
		return c.Fail(err)
	}
	if !registerCreator.Call(c, c.Create(l.Library, "getPluginRegistry"), creator.Ptr(), p.Namespace) {
		return c.Fail(fmt.Errorf("the registry refused it: another plugin may be named %s", p.Name))
	}
	return nil
}

// TensorDesc is TensorRT's PluginTensorDesc, in the layout of line 10 and later.
type TensorDesc struct {
	Dims         Dims
	Type, Format int32
	_            float32 // an INT8 scale
}

// TensorDesc reads an entry of an array of PluginTensorDesc or, on line 10 and later, of DynamicPluginTensorDesc.
func (l *Library) TensorDesc(array Ptr, i int, dynamic bool) TensorDesc {
	if l.dims32 {
		narrow := &Slice[struct {
			dims             dims32
			dataType, format int32
			_                float32
		}](array, i+1)[i]
		return TensorDesc{Dims: narrow.dims.widen(), Type: narrow.dataType, Format: narrow.format}
	}
	size := unsafe.Sizeof(TensorDesc{})
	if dynamic {
		size += 3 * unsafe.Sizeof(Dims{})
	}
	desc := At[TensorDesc](array + uintptr(i)*size)
	// The entries beyond the rank are undefined.
	return TensorDesc{Dims: DimsOf(desc.Dims.Shape()), Type: desc.Type, Format: desc.Format}
}

// pluginInterfaces has, for each interface of a plugin, the kind that getInterfaceInfo gives and the names of
// the class and its bases. TensorRT checks the first, and needs the others for dynamic_cast.
var pluginInterfaces = map[string]struct {
	kind  InterfaceKind
	bases []string
}{
	"IPluginCreator":      {CreatorV1, []string{"nvinfer1::IPluginCreator"}},
	"IPluginV2DynamicExt": {"", []string{"nvinfer1::IPluginV2DynamicExt", "nvinfer1::IPluginV2Ext", "nvinfer1::IPluginV2"}},
	"IPluginCreatorV3One": {CreatorV3, []string{"nvinfer1::v_1_0::IPluginCreatorV3One", "nvinfer1::v_1_0::IPluginCreatorInterface", versioned}},
	"IPluginV3":           {"PLUGIN", []string{"nvinfer1::v_1_0::IPluginV3", versioned}},
	"IPluginV3OneCore":    {"PLUGIN_V3ONE_CORE", []string{"nvinfer1::v_1_0::IPluginV3OneCore", capability, versioned}},
	"IPluginV3OneBuild":   {"PLUGIN_V3ONE_BUILD", []string{"nvinfer1::v_1_0::IPluginV3OneBuild", capability, versioned}},
	"IPluginV3OneRuntime": {"PLUGIN_V3ONE_RUNTIME", []string{"nvinfer1::v_1_0::IPluginV3OneRuntime", capability, versioned}},
}

const (
	versioned  = "nvinfer1::IVersionedInterface"
	capability = "nvinfer1::v_1_0::IPluginCapability"
)
