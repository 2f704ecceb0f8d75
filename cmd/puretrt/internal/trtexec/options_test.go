package trtexec

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tensor"
)

func parse(t *testing.T, line string) *Options {
	t.Helper()
	o, err := Parse(strings.Fields("--onnx=m " + line))
	require.NoError(t, err)
	return o
}

func TestShapesAndFiles(t *testing.T) {
	o := parse(t, `--shapes=input:0:1x3,'a:b':2,s:scalar,e:,v:-1x0,in*:4,i*:5 --loadInputs='data':C:\x=1.bin,a:0:b`)
	assert.Equal(t, shapes{"input:0": {1, 3}, "a:b": {2}, "s": {}, "e": {}, "v": {-1, 0}, "in*": {4}, "i*": {5}}, o.shapes)
	assert.Equal(t, named[string]{"data": `C:\x=1.bin`, "a:0": "b"}, o.files)
	for name, want := range map[string]tensor.Shape{"input:0": {1, 3}, "inner": {4}, "ids": {5}, "other": nil} {
		got, _ := o.shapes.find(name)
		assert.Equal(t, want, got, name)
	}
}

func TestMissingBounds(t *testing.T) {
	o := parse(t, "--minShapes=a:1,d:1,e:1 --optShapes=b:2,e:2,f:2 --maxShapes=c:3,d:3,f:3")
	for name, want := range map[string][3]int64{"a": {1, 1, 1}, "b": {2, 2, 2}, "c": {3, 3, 3}, "d": {1, 3, 3}, "e": {1, 2, 2}, "f": {2, 2, 3}} {
		p := o.profiles[0]
		assert.Equal(t, want, [3]int64{p[0][name][0], p[1][name][0], p[2][name][0]}, name)
	}
	assert.Len(t, o.warnings, 3)
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{"2": 2 << 20, "0.5k": 512, "4096M": 4 << 30, "1.5G": 3 << 29, "100B": 100, "3MiB": 3 << 20, "1gb": 1 << 30, "0": 1} {
		assert.Equal(t, want, parse(t, "--memPoolSize=workspace:"+text).config.Workspace, text)
	}
}

var mistakes = map[string]string{
	"--saveEngine p":                     "--saveEngine=FILE",
	"p":                                  "not a flag",
	"--FP16":                             "write --fp16",
	"--min-shapes=x:1":                   "write --minShapes",
	"--nonsense":                         "unknown option",
	"--onnx=other":                       "given already",
	"--shapes=x:1X3":                     "small x",
	"--shapes=1x3":                       "colon",
	"--shapes=x:1,x:2":                   "twice",
	"--shapes=**:1":                      "more than one",
	"--memPoolSize=workspace:NaN":        "not a size",
	"--memPoolSize=workspace:1e30":       "not a size",
	"--memPoolSize=tacticSharedMem:1K":   "use workspace",
	"--duration=-2":                      "from 0",
	"--percentile=101":                   "to 100",
	"--avgRuns=0":                        "from 1",
	"--builderOptimizationLevel=6":       "to 5",
	"--useProfile=1":                     "last profile",
	"--useCudaGraph --noCudaGraph":       "exclude",
	"--loadEngine=a --saveEngine=b":      "exclude",
	"--weightStreamingBudget=1G":         "--allowWeightStreaming",
	"--layerPrecisions=a:fp64x":          "not a type",
	"--memPoolSize=workspace:1iB":        "not a size",
	"--workspace 512":                    "--workspace=MIB",
	"--useRuntime=lean":                  "PURETRT_LIB_PATH",
	"--preview=-fasterDynamicShapes0805": "not supported",
	"--sparsity=force":                   "use disable or enable",
	"--profilingVerbosity=none":          "use layer_names_only or detailed",
	"--loadRefOutputs=y:f":               "puretrt compare",

	"--profile=1 --minShapes=x:1":             "no gap",
	"--profile=0 --fp16 --minShapes=x:1":      "directly follow",
	"--minShapes=x:1 --profile=0":             "before the first",
	"--minShapes=x:1 --minShapes=y:1":         "given already",
	"--profile=0 --minShapes=x:1 --profile=0": "given already",
}

func TestMistakesNameTheCure(t *testing.T) {
	for line, want := range mistakes {
		_, err := Parse(strings.Fields("--onnx=m " + line))
		assert.ErrorContains(t, err, want, line)
	}
}

func TestOldFlagsAreTheirReplacements(t *testing.T) {
	for old, now := range map[string]string{
		"--workspace=512": "--memPoolSize=workspace:512M", "--buildOnly": "--skipInference", "--heuristic": "--builderOptimizationLevel=2",
		"--heuristic --builderOptimizationLevel=4": "--builderOptimizationLevel=4", "--stripAllWeights": "--stripWeights --refit",
		"--nvtxMode=verbose": "--profilingVerbosity=detailed", "--explicitBatch": "", "--minTiming=1": "",
	} {
		got, want := parse(t, old), parse(t, now)
		assert.Equal(t, sortedKeys(want.given), sortedKeys(got.given), old)
		assert.Equal(t, want.given["profilingVerbosity"], got.given["profilingVerbosity"], old)
		assert.Equal(t, want.config, got.config, old)
		assert.Len(t, got.notes, 1, old)
	}
}

func TestEachFlagHasOneMeaning(t *testing.T) {
	seen := map[string]bool{}
	for _, f := range new(Options).flags() {
		assert.False(t, seen[f.name], f.name)
		seen[f.name] = true
	}
	for _, n := range featureFlags {
		assert.True(t, seen[n.flag], n.flag)
	}
	for _, names := range slices.Concat(sortedKeys(replacements), sortedKeys(obsolete)) {
		for _, name := range strings.Fields(names) {
			assert.False(t, seen[name], name)
			seen[name] = true
		}
	}
}

func TestValuesAreExact(t *testing.T) {
	floats, err := formatValues(tensor.Of([]float32{0.1, float32(math.Inf(-1)), float32(math.NaN())}, 3))
	require.NoError(t, err)
	assert.Equal(t, []string{"0.1", "-Infinity", "NaN"}, floats)
	integers, err := formatValues(tensor.Of([]int64{math.MaxInt64}))
	require.NoError(t, err)
	assert.Equal(t, []string{"9223372036854775807"}, integers)
}

func FuzzParse(f *testing.F) {
	for line := range mistakes {
		f.Add(line)
	}
	f.Add("--profile=0 --optShapes='a':1x2 --profile=1 --maxShapes=*:scalar --useProfile=1 --duration=1e3 --memPoolSize=workspace:2G --percentile=1,2")
	f.Fuzz(func(t *testing.T, line string) {
		o, err := Parse(strings.Split("--onnx=m "+line, " "))
		if err != nil || o.Help {
			return
		}
		require.NotEmpty(t, o.profiles)
		for _, p := range o.profiles {
			assert.Equal(t, sortedKeys(p[1]), sortedKeys(p[0]))
			assert.Equal(t, sortedKeys(p[1]), sortedKeys(p[2]))
		}
		assert.True(t, o.limits.WarmUp >= 0 && o.idle >= 0 && o.limits.Duration >= -1 && o.config.Workspace >= 0 && o.averaged > 0 && o.budget >= -2)
		for _, p := range o.percentiles {
			assert.True(t, p >= 0 && p <= 100)
		}
	})
}
