package compare

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
)

func TestNotes(t *testing.T) {
	type parts = []session.Partition
	var (
		cpu    = session.Partition{Backend: session.BackendFallback}
		built  = session.Partition{Backend: session.BackendTensorRT, CachePath: "a", Builds: 1}
		cached = session.Partition{Backend: session.BackendTensorRT, CachePath: "a"}
		other  = session.Partition{Backend: session.BackendTensorRT, CachePath: "b"}
		failed = session.Partition{Backend: session.BackendTensorRT, FallbackRuns: 1}
		four   = Summary{Shape: tensor.Shape{4}}
	)
	for name, c := range map[string]struct {
		got, want parts
		output    Summary
		notes     []string
	}{
		"against ONNX Runtime": {parts{built}, nil, four, nil},
		"two engines":          {parts{built}, parts{other}, four, nil},
		"built again":          {parts{built}, parts{built}, four, nil},
		"one engine":           {parts{built}, parts{cached}, four, []string{"the same engine"}},
		"one engine, in part":  {parts{built, cpu}, parts{cached, cpu}, four, []string{"1 of 2", "the reference: the fallback ran 1 of 2", "the same engine"}},
		"no engine":            {parts{failed}, parts{cpu}, four, []string{"nothing about TensorRT", "the reference: the fallback ran the whole"}},
		"NaN":                  {parts{built}, nil, Summary{Shape: tensor.Shape{}, NaNs: 1}, []string{"NaNs itself"}},
		"empty":                {parts{built}, nil, Summary{Shape: tensor.Shape{0, 2}}, []string{"no value was compared"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := notes(result{partitions: c.got}, result{partitions: c.want}, []Difference{{Session: c.output, Reference: c.output}})
			require.Len(t, got, len(c.notes))
			for i, want := range c.notes {
				assert.Contains(t, got[i], want)
			}
		})
	}
}
