package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseNamesWhatItDoesNotSupport(t *testing.T) {
	m, unused, err := Parse([]byte(`max_batch_size: 8 # a comment
		dynamic_batching { preferred_batch_size: [4, 8] preserve_ordering: true }
		model_warmup [{ name: "a" inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 zero_data: true } } }]`))
	require.NoError(t, err)
	assert.EqualValues(t, 8, m.GetMaxBatchSize())
	assert.Equal(t, []string{"model_warmup", "dynamic_batching.preserve_ordering"}, unused)

	_, _, err = Parse([]byte(`sequence_batching { oldest {} } input [{ name: "a" }, { allow_ragged_batch: true }]`))
	assert.ErrorContains(t, err, "sequence_batching, input.allow_ragged_batch")
	_, _, err = Parse([]byte(`max_batch_size: 2 input { is_shape_tensor: true }`))
	assert.ErrorContains(t, err, "input.is_shape_tensor with a max_batch_size")
	_, _, err = Parse([]byte(`max_bach_size: 8`))
	assert.ErrorContains(t, err, "max_bach_size")
}

func TestVersions(t *testing.T) {
	for policy, want := range map[string][]int64{"": {5}, "latest { num_versions: 9 }": {1, 2, 5}, "all {}": {1, 2, 5}, "specific { versions: [2, 1] }": {1, 2}} {
		m, _, err := Parse([]byte("version_policy {" + policy + "}"))
		require.NoError(t, err)
		assert.Equal(t, want, m.Versions([]int64{1, 2, 5}), policy)
	}
}
