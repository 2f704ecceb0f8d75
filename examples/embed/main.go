// Embed compares sentences by meaning with all-MiniLM-L6-v2: on TensorRT where there is
// a GPU, and otherwise on the CPU.
//
//	embed DIR [SENTENCE SENTENCE...]
//
// DIR holds onnx/model.onnx and tokenizer.json of the Hugging Face model
// Xenova/all-MiniLM-L6-v2, as model.onnx and tokenizer.json. The task demo fetches them.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"

	"github.com/puretrt/puretrt/session"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/trt/builder"
)

var defaultSentences = []string{
	"The cat is asleep on the sofa.",
	"A kitten dozes on the couch.",
	"The dog is barking in the garden.",
	"Interest rates rose again this year.",
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 || len(os.Args) == 3 {
		log.Print("usage: embed DIR [SENTENCE SENTENCE...]")
		os.Exit(2)
	}
	sentences := os.Args[2:]
	if len(sentences) == 0 {
		sentences = defaultSentences
	}
	vectors, where, err := embed(context.Background(), os.Args[1], sentences)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Similarity to %q:\n", sentences[0])
	for i, sentence := range sentences[1:] {
		fmt.Printf("  %6.3f  %q\n", cosine(vectors[0], vectors[i+1]), sentence)
	}
	fmt.Println("Ran on", where)
}

// embed returns a vector for each sentence, and where the model ran.
func embed(ctx context.Context, dir string, sentences []string) (vectors [][]float64, where string, err error) {
	ids, mask, length, err := tokenize(filepath.Join(dir, "tokenizer.json"), sentences)
	if err != nil {
		return nil, "", err
	}
	s, err := session.Open(ctx, filepath.Join(dir, "model.onnx"), &session.Options{
		Fallback: true,
		Progress: func(e builder.ProgressEvent) {
			if e.Parent == "" && e.Step == 0 && !e.Done {
				log.Print("Building an engine, which later runs take from the cache")
			}
		},
	})
	if err != nil {
		return nil, "", err
	}
	defer s.Close() //nolint:errcheck // The results are in Go memory by then.

	shape := tensor.Shape{int64(len(sentences)), int64(length)}
	out, err := s.Run(ctx, tensor.Map{
		"input_ids":      tensor.Of(ids, shape...),
		"attention_mask": tensor.Of(mask, shape...),
		"token_type_ids": tensor.Zeros(tensor.TypeInt64, shape...),
	})
	if err != nil {
		return nil, "", err
	}
	states, err := tensor.Data[float32](out["last_hidden_state"])
	if err != nil {
		return nil, "", err
	}

	// A sentence's vector is the sum of its tokens' vectors, padding left out.
	width := len(states) / len(ids)
	for range sentences {
		vectors = append(vectors, make([]float64, width))
	}
	for i, value := range states {
		token := i / width
		vectors[token/length][i%width] += float64(value) * float64(mask[token])
	}
	return vectors, s.Report().Where(), nil
}

func cosine(a, b []float64) float64 {
	var ab, aa, bb float64
	for i := range a {
		ab, aa, bb = ab+a[i]*b[i], aa+a[i]*a[i], bb+b[i]*b[i]
	}
	return ab / math.Sqrt(aa*bb)
}
