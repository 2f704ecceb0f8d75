package builder

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/puretrt/puretrt/internal/native"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt"
)

var (
	builderCreateProfile = native.Method0[native.Ptr]("VBuilder", "createOptimizationProfile")
	configAddProfile     = native.Method1[int32, native.Ptr]("VBuilderConfig", "addOptimizationProfile")

	profileSetShape    = native.Method3[bool, string, int32, native.Dims]("VOptimizationProfile", "setDimensions")
	profileShape       = native.Method2[native.Dims, string, int32]("VOptimizationProfile", "getDimensions")
	profileSetValues32 = native.Method4[bool, string, int32, unsafe.Pointer, int32]("VOptimizationProfile", "setShapeValues")
	profileSetValues64 = native.Method4[bool, string, int32, unsafe.Pointer, int32]("VOptimizationProfile", "setShapeValuesV2")
	profileValues32    = native.Method2[native.Ptr, string, int32]("VOptimizationProfile", "getShapeValues")
	profileValues64    = native.Method2[native.Ptr, string, int32]("VOptimizationProfile", "getShapeValuesV2")
)

// ErrNoProfile matches the error for a dynamic input that a profile does not cover.
var ErrNoProfile = errors.New("no profile for a dynamic input")

// bounds pairs the parts of a range with TensorRT's selectors. Some releases take them only in this order.
func bounds(r *trt.Range) iter.Seq2[string, *[]int64] {
	return func(yield func(string, *[]int64) bool) {
		_ = yield("kMIN", &r.Min) && yield("kOPT", &r.Opt) && yield("kMAX", &r.Max)
	}
}

func (j *job) setProfiles() {
	if len(j.cfg.Profiles) == 0 {
		j.c.Abort(checkCovers(nil, j.n.inputs))
		// Line 8 builds an unusable plan if shapes depend on the data and there is no profile, even with fixed inputs.
		j.accepted(configAddProfile.Call(j.c, j.config, j.newProfile(nil)) == 0, "a profile for the fixed shapes")
	}
	for i, p := range j.cfg.Profiles {
		if err := checkProfile(p, j.n.inputs); err != nil {
			j.fail("profile %d: %w", i, err)
			return
		}
		ptr := j.newProfile(p)
		j.accepted(configAddProfile.Call(j.c, j.config, ptr) == int32(i), "profile "+strconv.Itoa(i))
		j.profiles = append(j.profiles, ptr)
	}
}

// checkCovers lists the dynamic inputs that p lacks. Guessing their shapes would give a plan that takes only the guess.
func checkCovers(p trt.Profile, inputs []TensorInfo) error {
	var missing, example []string
	for _, in := range inputs {
		if _, ok := p[in.Name]; ok || !in.needsProfile() {
			continue
		}
		what, numbers := in.Shape.String(), in.Shape
		if in.ShapeTensor {
			what, numbers = "(a shape tensor: give its values)", slices.Repeat([]int64{-1}, int(max(in.Shape.Len(), 1)))
		}
		dims := make([]string, len(numbers))
		for i, n := range numbers {
			dims[i] = "N"
			if n >= 0 {
				dims[i] = strconv.FormatInt(n, 10)
			}
		}
		missing = append(missing, fmt.Sprintf("%q %s", in.Name, what))
		example = append(example, in.Name+":"+strings.Join(dims, "x"))
	}
	if missing == nil {
		return nil
	}
	return fmt.Errorf("%w: %s: give the smallest, usual and largest shapes in Config.Profiles or, to the command, "+
		"as --set trt_profile_min_shapes=%s and the same for opt and max", ErrNoProfile, strings.Join(missing, ", "), strings.Join(example, ","))
}

func checkProfile(p trt.Profile, inputs []TensorInfo) error {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		i := slices.IndexFunc(inputs, func(in TensorInfo) bool { return in.Name == name })
		if i < 0 {
			return fmt.Errorf("there is no input named %q, only %s", name, quotedNames(inputs))
		}
		if err := checkRange(inputs[i], p[name]); err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
	}
	return checkCovers(p, inputs)
}

func quotedNames(infos []TensorInfo) string {
	names := make([]string, len(infos))
	for i, info := range infos {
		names[i] = strconv.Quote(info.Name)
	}
	return strings.Join(names, ", ")
}

func checkRange(in TensorInfo, r trt.Range) error {
	if err := r.Validate(); err != nil {
		return err
	}
	if !in.ShapeTensor {
		return cmp.Or(in.CheckShape(r.Min), in.CheckShape(r.Max))
	}
	count := in.Shape.Len()
	if count < 0 {
		return fmt.Errorf("it is a shape tensor, whose own shape must be fixed, and has the shape %v", in.Shape)
	}
	if int64(len(r.Min)) != count {
		return fmt.Errorf("it has %d values, but min is %v, opt %v and max %v", count, r.Min, r.Opt, r.Max)
	}
	return nil
}

// newProfile returns a profile that has been checked. It belongs to the builder.
func (j *job) newProfile(p trt.Profile) native.Ptr {
	c := j.c
	ptr := builderCreateProfile.Call(c, j.ptr)
	for _, in := range j.n.inputs {
		r := p[in.Name]
		if !in.needsProfile() {
			r = trt.Range{Min: in.Shape, Opt: in.Shape, Max: in.Shape}
		}
		for name, numbers := range bounds(&r) {
			selector, option := c.Enum("OptProfileSelector", name), fmt.Sprintf("%v for input %q", *numbers, in.Name)
			if in.ShapeTensor {
				j.accepted(j.setValues(ptr, in.Name, selector, *numbers), option)
			} else {
				j.accepted(profileSetShape.Call(c, ptr, in.Name, selector, native.DimsOf(*numbers)), option)
			}
		}
	}
	return ptr
}

func (j *job) setValues(profile native.Ptr, name string, selector int32, values []int64) bool {
	count := int32(len(values))
	if profileSetValues64.In(j.lib) {
		return profileSetValues64.Call(j.c, profile, name, selector, native.Data(values), count)
	}
	narrow := tensor.Zeros(tensor.TypeInt32, int64(count))
	if err := tensor.Convert(narrow, tensor.Of(values, int64(count))); err != nil {
		j.fail("input %q: %s takes 32-bit shape values: %w", name, native.Describe(j.lib.Version), err)
	}
	return profileSetValues32.Call(j.c, profile, name, selector, native.Data(narrow.Bytes()), count)
}

func (j *job) readProfile(ptr native.Ptr) trt.Profile {
	p := trt.Profile{}
	for _, in := range j.n.inputs {
		if !in.needsProfile() {
			continue
		}
		var r trt.Range
		for name, to := range bounds(&r) {
			*to = j.readBound(ptr, in, j.c.Enum("OptProfileSelector", name))
		}
		p[in.Name] = r
	}
	return p
}

func (j *job) readBound(profile native.Ptr, in TensorInfo, selector int32) []int64 {
	count := int(in.Shape.Len())
	switch {
	case !in.ShapeTensor:
		dims := profileShape.Call(j.c, profile, in.Name, selector)
		return slices.Clone(dims.Shape())
	case profileValues64.In(j.lib):
		return slices.Clone(native.Slice[int64](profileValues64.Call(j.c, profile, in.Name, selector), count))
	}
	return native.Widen(profileValues32.Call(j.c, profile, in.Name, selector), count)
}
