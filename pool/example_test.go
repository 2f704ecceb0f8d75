package pool_test

import (
	"context"
	"fmt"

	"github.com/puretrt/puretrt/pool"
	"github.com/puretrt/puretrt/tensor"
)

// Sentences of different lengths share batches, and each gets back its own length.
func Example() {
	ctx := context.Background()
	p, err := pool.Open(ctx, "minilm.onnx", &pool.Options{MaxBatch: 64, Buckets: pool.Buckets{
		Lengths: []int{32, 64, 96, 128},
		Inputs:  map[string]pool.Padding{"input_ids": {}, "attention_mask": {}, "token_type_ids": {}},
		Outputs: map[string]int{"last_hidden_state": 1},
	}})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer p.Close() //nolint:errcheck // An example.

	out, err := p.Run(ctx, tensor.Map{
		"input_ids":      tensor.Of([]int64{101, 7592, 102}, 1, 3),
		"attention_mask": tensor.Of([]int64{1, 1, 1}, 1, 3),
		"token_type_ids": tensor.Of([]int64{0, 0, 0}, 1, 3),
	})
	fmt.Println(out["last_hidden_state"], err)
}
