package vision

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/puretrt/puretrt/tests/harness"
)

func simpleJPEGs(t *testing.T) map[string][]byte {
	files := map[string][]byte{"noise": harness.NoisyJPEG(t, 160, 96), "many blocks of threads": harness.NoisyJPEG(t, 1280, 720)}
	for _, name := range []string{"422.jpg", "444.jpg", "grey.jpg", "restarts.jpg"} {
		files[name] = harness.Bytes(t, "pictures/"+name)
	}
	return files
}

func newTestGPU(t *testing.T) *gpu {
	g := harness.Must(newGPU(0))(t)
	t.Cleanup(func() { assert.NoError(t, g.close()) })
	return g
}

// simpleJob returns nil unless the file is one that the GPU checks.
func simpleJob(file []byte) *job {
	j := &job{unchecked: true}
	if j.open(&Picture{file: file}, 1<<24) != nil || !j.jpeg.simple {
		return nil
	}
	return j
}

func TestTheGPULeavesLittleOfASoundJPEGToTheCPU(t *testing.T) {
	g := newTestGPU(t)
	for name, file := range simpleJPEGs(t) {
		j := simpleJob(file)
		require.NoError(t, g.startCheck([]*job{j}))
		require.NoError(t, g.checking.stream.Synchronize())
		counted, end := 0, uint32(0)
		for _, s := range g.scans[0].sections {
			if s.first == s.start || s.from == end {
				counted += int(s.units)
			}
			end = s.to
		}
		assert.InEpsilon(t, j.jpeg.scans[0].units, counted, 0.05, name)
		require.NoError(t, g.finishCheck())
		assert.NoError(t, j.damage, name)
	}
}

func TestTheGPUFindsTheDamageThatTheCPUFinds(t *testing.T) {
	g, places := newTestGPU(t), 20
	if harness.Real() {
		places = 300
	}
	for name, file := range simpleJPEGs(t) {
		var jobs []*job
		for at := 2; at < len(file); at += 1 + len(file)/places {
			for _, flipped := range []byte{0xa5, 1, ^file[at]} {
				damaged := slices.Clone(file)
				damaged[at] ^= flipped
				if j := simpleJob(damaged); j != nil {
					jobs = append(jobs, j)
				}
			}
		}
		for batch := range slices.Chunk(jobs, 64) {
			require.NoError(t, g.startCheck(batch))
			require.NoError(t, g.finishCheck())
		}
		for i, j := range jobs {
			require.False(t, j.unchecked)
			require.Equal(t, j.jpeg.check(), j.damage, "%s, case %d", name, i)
		}
		assert.True(t, slices.ContainsFunc(jobs, func(j *job) bool { return j.damage != nil }), name)
	}
}
