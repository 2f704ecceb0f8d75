package trt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/internal/sharedlib"
	"github.com/puretrt/puretrt/loader"
)

var (
	registryCreators         = native.Method1[native.Ptr, native.Ptr]("IPluginRegistry", "getAllCreators")
	registryV1Creators       = native.Method1[native.Ptr, native.Ptr]("IPluginRegistry", "getPluginCreatorList")
	registryLoadLibrary      = native.Method1[native.Ptr, string]("IPluginRegistry", "loadLibrary")
	registrySetErrorRecorder = native.Method1[native.Void, native.Ptr]("IPluginRegistry", "setErrorRecorder")

	creatorKind = native.Method0[native.InterfaceKind]("IPluginCreatorInterface", "getInterfaceInfo")
	// creatorClasses has the interface of each kind of creator. They order their methods differently.
	creatorClasses = map[native.InterfaceKind]creatorClass{
		native.CreatorV1: declareCreator("IPluginCreator"),
		native.CreatorV3: declareCreator("IPluginCreatorV3One"),
	}
)

type creatorClass struct{ name, version, namespace native.Fn0[string] }

func declareCreator(class string) creatorClass {
	return creatorClass{
		native.Method0[string](class, "getPluginName"),
		native.Method0[string](class, "getPluginVersion"),
		native.Method0[string](class, "getPluginNamespace"),
	}
}

// Plugin identifies a kind of plugin layer.
type Plugin struct {
	Name      string `json:"name"`
	Version   string `json:"version"`
	Namespace string `json:"namespace,omitempty"`
}

// String gives the name, the version and any namespace.
func (p Plugin) String() string {
	text := p.Name + " version " + p.Version
	if p.Namespace != "" {
		text += " in namespace " + p.Namespace
	}
	return text
}

// registry is what has been added to a library's one plugin registry.
type registry struct {
	lib *native.Library

	mu       sync.Mutex
	tried    bool  // the stock plugins
	stockErr error // why they are missing
	loaded   map[*loader.Library]bool
}

// registries has a *registry for each *native.Library, which several Library values can share.
var registries sync.Map

// withRegistry runs one operation on the registry, which has the stock plugins if they can be had.
func (l *Library) withRegistry(op string, fn func(c *native.Call, r *registry) error) error {
	shared, _ := registries.LoadOrStore(l.native, &registry{lib: l.native, loaded: map[*loader.Library]bool{}})
	r := shared.(*registry)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.tried {
		r.tried, r.stockErr = true, r.loadStock()
		l.native.InstallGoPlugins()
	}
	return native.HandleOf(l).Do(op, func(c *native.Call) error { return fn(c, r) })
}

// LoadPlugins registers NVIDIA's stock plugins, and then the plugins of each shared library
// in paths, with every runtime and builder of this library. It needs no GPU.
//
// Runtimes and builders load the stock plugins by themselves, and their absence is an error only
// once a plan or model needs one. A library may register its plugins as it is loaded, or export
// them through getCreators or getPluginCreators. It is loaded once, runs with all the rights of
// the process, and is never unloaded.
func (l *Library) LoadPlugins(paths ...string) error {
	return l.withRegistry("load plugins", func(c *native.Call, r *registry) error {
		for _, path := range paths {
			if err := r.load(c, path); err != nil {
				return c.Fail(fmt.Errorf("%s: %w", path, err))
			}
		}
		return nil
	})
}

// Plugins lists the registered plugins, the stock ones included, in order of name. It needs no GPU.
// Plugins written in Python are left out.
func (l *Library) Plugins() (plugins []Plugin, err error) {
	err = l.withRegistry("list plugins", func(c *native.Call, r *registry) error {
		plugins = r.list(c)
		return nil
	})
	return plugins, err
}

func (r *registry) ptr(c *native.Call) native.Ptr {
	return c.Create(r.lib.Library, "getPluginRegistry")
}

func (r *registry) creators(c *native.Call) []native.Ptr {
	all := registryCreators
	if !all.In(r.lib) {
		all = registryV1Creators
	}
	array := all.Call(c, r.ptr(c), c.Result())
	return slices.Clone(native.Slice[native.Ptr](array, int(int32(c.Written()))))
}

func (r *registry) list(c *native.Call) (plugins []Plugin) {
	for _, creator := range r.creators(c) {
		kind := native.CreatorV1
		if creatorKind.In(r.lib) {
			kind = creatorKind.Call(c, creator)
		}
		if class, ok := creatorClasses[kind]; ok {
			plugins = append(plugins, Plugin{class.name.Call(c, creator), class.version.Call(c, creator), class.namespace.Call(c, creator)})
		}
	}
	slices.SortFunc(plugins, func(a, b Plugin) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Namespace, b.Namespace))
	})
	return plugins
}

func (r *registry) loadStock() error {
	stock, err := r.lib.File.OpenPlugins()
	if err != nil {
		return err
	}
	c := r.lib.Scope.Begin("register " + stock.Path()).Quiet()
	defer c.End()
	if init, missing := stock.Symbol("initLibNvInferPlugins"); missing == nil {
		noNamespace := native.ConstantString("")
		err = c.Check(uint8(c.Func(init, r.lib.Logger(), noNamespace)) != 0)
	} else if cause := r.loadExported(c, stock); cause != nil { // the lean runtime's are an ordinary plugin library
		err = c.Fail(cause)
	}
	r.loaded[stock] = err == nil
	return err
}

func (r *registry) load(c *native.Call, path string) error {
	if err := r.checkLine(path); err != nil {
		return err
	}
	before := len(r.creators(c))
	lib, err := loader.Open(path)
	if err != nil || r.loaded[lib] {
		return err
	}
	switch {
	case len(r.creators(c)) > before:
		// It has registered itself, and a second time would fail.
	case exports(lib, "getCreators") || exports(lib, "getPluginCreators"):
		if err := r.loadExported(c, lib); err != nil {
			return err
		}
	default:
		// No error: it may be what the next library depends on, or have been loaded some other way before.
		r.lib.Scope.Logger().Warn("puretrt: a plugin library added no plugin: is it linked with the TensorRT in use?",
			"path", path, "tensorrt", r.lib.File.Path)
	}
	r.loaded[lib] = true
	return nil
}

func exports(lib *loader.Library, symbol string) bool {
	_, err := lib.Symbol(symbol)
	return err == nil
}

// loadExported has the registry take the creators that a library exports.
func (r *registry) loadExported(c *native.Call, lib *loader.Library) error {
	if err := r.lib.Require(abi.FeaturePluginLibraries); err != nil {
		return err
	}
	// Until there is a runtime or a builder the registry has no logger, and only a recorder hears its reasons.
	scope, err := r.lib.NewScope(native.NoDevice, native.LogOptions{})
	if err != nil {
		return err
	}
	defer scope.Close()
	ptr := r.ptr(c)
	registrySetErrorRecorder.Call(c, ptr, scope.Recorder())
	handle := registryLoadLibrary.Call(c, ptr, c.Path(lib.Path()))
	_ = c.Try(func() { registrySetErrorRecorder.Call(c, ptr, 0) })
	if handle == 0 {
		return errors.New("TensorRT did not take its plugins: it must export setLoggerFinder too, and none of them may be registered already")
	}
	return nil
}

// checkLine refuses a library that was built for another line, whose plugins would crash this one.
func (r *registry) checkLine(path string) error {
	needed, _ := sharedlib.Imports(path) // Opening it says what is wrong.
	for _, name := range needed {
		var line abi.Line
		switch stem, version, _ := sharedlib.ParseName(name); {
		case stem == "tensorrt_rtx":
			line = abi.LineRTX
		case slices.Contains([]string{"nvinfer", "nvinfer_lean", "nvinfer_dispatch"}, stem) && version != nil:
			line = abi.Line(strconv.Itoa(version[0]))
		}
		if line != "" && line != r.lib.Version.Line {
			return fmt.Errorf("it is linked with %s, and %s is loaded: rebuild it, or set PURETRT_LINE=%s",
				name, native.Describe(r.lib.Version), line)
		}
	}
	return nil
}

// isStockPlugin reports whether NVIDIA's plugin library has had a plugin of this name on some line.
func isStockPlugin(name string) bool { return slices.Contains(strings.Fields(stockPlugins), name) }

// stockPlugins is what [Library.Plugins] lists on 8.6.0, 10.15.1 and 11.2.1, less the core library's own. It only words an error.
const stockPlugins = `
BatchTilePlugin_TRT BatchedNMSDynamic_TRT BatchedNMS_TRT Clip_TRT CoordConvAC CropAndResize CropAndResizeDynamic
CustomEmbLayerNormPluginDynamic CustomFCPluginDynamic CustomGeluPluginDynamic CustomQKVToContextPluginDynamic
CustomSkipLayerNormPluginDynamic DecodeBbox3DPlugin DetectionLayer_TRT DisentangledAttention_TRT
EfficientNMS_Explicit_TF_TRT EfficientNMS_Implicit_TF_TRT EfficientNMS_ONNX_TRT EfficientNMS_TRT FFTPlugin
FlattenConcat_TRT GenerateDetection_TRT GridAnchorRect_TRT GridAnchor_TRT GroupNorm GroupNormalizationPlugin
InstanceNormalization_TRT LReLU_TRT LayerNorm ModulatedDeformConv2d MultilevelCropAndResize_TRT
MultilevelProposeROI_TRT MultiscaleDeformableAttnPlugin_TRT NMSDynamic_TRT NMS_TRT Normalize_TRT PillarScatterPlugin
PriorBox_TRT Proposal ProposalDynamic ProposalLayer_TRT PyramidROIAlign_TRT ROIAlign_TRT RPROI_TRT Region_TRT Reorg_TRT
ResizeNearest_TRT ScatterElements ScatterND SeqLen2Spatial SpecialSlice_TRT Split SplitGeLU TopkLastDim
VoxelGeneratorPlugin fMHA_V2 fMHCA
`
