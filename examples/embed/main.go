// Embed compares sentences by meaning with all-MiniLM-L6-v2: on TensorRT where there is
// a GPU, and otherwise on the CPU.
//
//	embed DIR [SENTENCE SENTENCE...]
//
// DIR holds onnx/model.onnx and tokenizer.json of the Hugging Face model
// Xenova/all-MiniLM-L6-v2, as model.onnx and tokenizer.json. The task models fetches them.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/puretrt/puretrt/examples/internal/minilm"
	"github.com/puretrt/puretrt/session"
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
		fmt.Printf("  %6.3f  %q\n", vectors[0].Similarity(vectors[i+1]), sentence)
	}
	fmt.Println("Ran on", where)
}

// embed returns a vector for each sentence, and where the model ran.
func embed(ctx context.Context, dir string, sentences []string) (vectors []minilm.Vector, where string, err error) {
	tokenizer, err := minilm.OpenTokenizer(filepath.Join(dir, "tokenizer.json"))
	if err != nil {
		return nil, "", err
	}
	in, err := tokenizer.Inputs(sentences...)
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

	out, err := s.Run(ctx, in)
	if err != nil {
		return nil, "", err
	}
	vectors, err = minilm.Vectors(in, out)
	return vectors, s.Report().Where(), err
}
