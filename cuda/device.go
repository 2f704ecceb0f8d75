package cuda

import (
	"bytes"
	"fmt"

	"github.com/puretrt/puretrt/internal/native"
)

var (
	deviceGetAttribute  = native.DeclareCUDA("cudaDeviceGetAttribute")
	getDeviceProperties = native.DeclareCUDA("cudaGetDeviceProperties_v2", "cudaGetDeviceProperties")
	memGetInfo          = native.DeclareCUDA("cudaMemGetInfo")
	runtimeGetVersion   = native.DeclareCUDA("cudaRuntimeGetVersion")
	driverGetVersion    = native.DeclareCUDA("cudaDriverGetVersion")
)

// Device is a GPU, by its number among those that the process sees.
type Device int

// Devices lists the GPUs. Where there is none, the error matches [ErrNoGPU] and says why.
func Devices() ([]Device, error) {
	_, n, err := native.CUDA()
	if err != nil {
		return nil, err
	}
	devices := make([]Device, n)
	for i := range devices {
		devices[i] = Device(i)
	}
	return devices, nil
}

// Installation describes the CUDA runtime in use.
type Installation struct {
	Path    string `json:"path"`
	Version string `json:"version"` // such as "13.0"
	Driver  string `json:"driver"`  // the newest CUDA version that the driver supports
}

// Installed loads the first CUDA runtime that sees a GPU, and describes it.
func Installed() (Installation, error) {
	path, _, err := native.CUDA()
	if err != nil {
		return Installation{}, err
	}
	found := Installation{Path: path}
	err = Device(0).query("read CUDA's version", func(c *native.Call) {
		version := func(n int32) string { return fmt.Sprintf("%d.%d", n/1000, n%1000/10) }
		found.Version, found.Driver = version(int32(runtimeGetVersion.Make(c))), version(int32(driverGetVersion.Make(c)))
	})
	return found, err
}

// Properties are the fixed facts about a GPU.
type Properties struct {
	Name            string `json:"name"`
	UUID            string `json:"uuid"`  // as nvidia-smi prints it
	Major           int    `json:"major"` // of the compute capability
	Minor           int    `json:"minor"`
	Multiprocessors int    `json:"multiprocessors"`
	Memory          int64  `json:"memory"`     // in bytes
	Integrated      bool   `json:"integrated"` // it shares the host's memory, as on a Jetson
}

// Properties describes the device.
func (d Device) Properties() (p Properties, err error) {
	err = d.query("read the GPU's properties", func(c *native.Call) {
		// cudaDeviceProp changes with each release but starts alike in 11, 12 and
		// 13: name, UUID, LUID, node mask, memory. The rest is read as attributes.
		const room, uuidAt, memoryAt = 4096, 256, 288
		const multiprocessors, integrated, major, minor = 16, 18, 75, 76
		words := make([]int64, room/8)
		getDeviceProperties.Into(c, native.Data(words), uintptr(d))
		raw := (*[room]byte)(native.Data(words))
		name, _, _ := bytes.Cut(raw[:uuidAt], []byte{0})
		id := raw[uuidAt:]
		attribute := func(which uintptr) int { return int(int32(deviceGetAttribute.Make(c, which, uintptr(d)))) }
		p = Properties{
			Name:  string(name),
			UUID:  fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:16]),
			Major: attribute(major), Minor: attribute(minor),
			Multiprocessors: attribute(multiprocessors),
			Memory:          words[memoryAt/8],
			Integrated:      attribute(integrated) != 0,
		}
	})
	return p, err
}

// FreeMemory returns how many bytes of the device's memory no process is using.
func (d Device) FreeMemory() (free int64, err error) {
	_, err = d.do("read the GPU's free memory", func(c *native.Call) {
		total := c.Result() + 8 // the word after the one that Make reads
		free = int64(memGetInfo.Make(c, total))
	})
	return free, err
}

// do runs an operation with the device selected.
func (d Device) do(op string, fn func(*native.Call)) (*native.Scope, error) {
	s, err := native.DeviceScope(int(d))
	if err != nil {
		return nil, err
	}
	return s, s.Do(op, fn)
}

// query runs an operation that only asks about the device. It selects none, since that would create a context on it.
func (d Device) query(op string, fn func(*native.Call)) error {
	if _, err := native.DeviceScope(int(d)); err != nil {
		return err
	}
	return (&native.Scope{Device: native.NoDevice}).Do(op, fn)
}

// create makes an object whose handle comes from one function, given arg, and goes back to another.
func (d Device) create(kind string, newObject native.CUDAFunc, arg uintptr, destroy native.CUDAFunc) (*native.Handle, error) {
	var ptr native.Ptr
	s, err := d.do("create "+kind, func(c *native.Call) { ptr = newObject.Make(c, arg) })
	if err != nil {
		return nil, err
	}
	return native.NewHandle(kind, ptr, s, destructor(s, kind, destroy, ptr)), nil
}

func destructor(s *native.Scope, kind string, destroy native.CUDAFunc, ptr native.Ptr) func() error {
	return func() error { return s.Do("free "+kind, func(c *native.Call) { destroy.Call(c, ptr) }) }
}

func deviceOf(h *native.Handle) Device { return Device(h.Scope.Device) }
