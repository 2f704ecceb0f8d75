// Command conformance runs a folder of ONNX's test cases through package session.
//
//	conformance [-jobs N] [-build] [-set KEY=VALUE]... [-only REGEXP] [-skip NAME,...] [-json FILE] DIR
//
// A case is a folder with model.onnx and test_data_set_N/{input,output}_N.pb. The
// fallback is on, unless -set fallback=0 is given, TF32 is off and the optimization level
// is 0. Integers must match exactly. With -build nothing is run, and a case passes if it
// builds as one engine, for which TensorRT for RTX needs no GPU.
//
// Cases are shared among child processes, so that a native crash costs one case. An interrupt
// ends the run and keeps the results so far. The exit status is 1 if any case gives a wrong
// result or crashes, or too few pass.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/puretrt/puretrt/session"
)

// outcome is how a case ended.
type outcome string

const (
	onTensorRT outcome = "passed wholly on TensorRT"
	mixed      outcome = "passed on TensorRT and the fallback"
	onFallback outcome = "passed on the fallback"
	built      outcome = "built as one engine"
	notWhole   outcome = "needs the fallback"
	notReached outcome = "not reached"
	refused    outcome = "failed with an error"
	unreadable outcome = "has data that is no numeric tensor"
	setAside   outcome = "set aside"
	wrong      outcome = "gave a wrong result"
	crashed    outcome = "crashed or hung"
)

type result struct {
	Name    string  `json:"name"`
	Outcome outcome `json:"outcome"`
	Detail  string  `json:"detail,omitempty"`
	Seconds float64 `json:"seconds"`
	// Partitions has each one's backend and number of nodes, and Fallback the nodes that TensorRT did not get.
	Partitions []string       `json:"partitions,omitempty"`
	Fallback   []session.Node `json:"fallback,omitempty"`
	Lowered    map[string]int `json:"lowered,omitempty"`
	Notes      []string       `json:"notes,omitempty"`
	// Fatal says that the GPU is of no more use to the worker.
	Fatal bool `json:"fatal,omitempty"`
}

type settings struct {
	jobs    int
	timeout time.Duration
	build   bool
	options []string
	skip    []string
}

func main() {
	var s settings
	flag.IntVar(&s.jobs, "jobs", min(runtime.NumCPU(), 12), "processes side by side")
	flag.DurationVar(&s.timeout, "timeout", 10*time.Minute, "the most that one case may take")
	flag.Func("set", "a session option, as KEY=VALUE", func(v string) error { s.options = append(s.options, v); return nil })
	flag.Func("skip", "cases to set aside, separated by commas", func(v string) error { s.skip = strings.Split(v, ","); return nil })
	flag.BoolVar(&s.build, "build", false, "only build each case, as one engine")
	only := regexp.MustCompile("")
	flag.TextVar(only, "only", only, "a regular expression for the names of the cases to take")
	report := flag.String("json", "", "a file for every case's result")
	least := flag.Float64("least", 0.97, "the share of cases that must pass")
	flag.Parse()
	if os.Getenv(envWorker) != "" {
		os.Exit(work(s))
	}
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	cases, err := findCases(flag.Arg(0))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	cases = slices.DeleteFunc(cases, func(dir string) bool { return !only.MatchString(filepath.Base(dir)) })
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	results := supervise(ctx, cases, s)
	stop()
	ok := summarize(results, *least)
	if *report != "" {
		if err := save(*report, results); err != nil {
			fmt.Fprintln(os.Stderr, err)
			ok = false
		}
	}
	if !ok {
		os.Exit(1)
	}
}

func findCases(root string) (cases []string, err error) {
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "model.onnx" {
			cases = append(cases, filepath.Dir(path))
		}
		return err
	})
	if err == nil && cases == nil {
		err = fmt.Errorf("no folder under %s has a model.onnx", root)
	}
	return cases, err
}

func summarize(results []result, least float64) bool {
	counts := map[outcome]int{}
	for _, r := range results {
		counts[r.Outcome]++
		if slices.Contains([]outcome{notWhole, refused, wrong, crashed}, r.Outcome) {
			fmt.Printf("%s %s: %s\n", r.Name, r.Outcome, r.Detail)
		}
	}
	for _, o := range []outcome{onTensorRT, mixed, onFallback, built, notWhole, refused, wrong, crashed, notReached, setAside, unreadable} {
		fmt.Printf("%5d %s\n", counts[o], o)
	}
	passed, tried := counts[onTensorRT]+counts[mixed]+counts[onFallback]+counts[built], len(results)-counts[setAside]-counts[unreadable]
	fmt.Printf("%d of %d cases passed\n", passed, tried)
	return counts[wrong]+counts[crashed] == 0 && passed > 0 && float64(passed) >= least*float64(tried)
}

func save(path string, results []result) error {
	data, err := json.MarshalIndent(results, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o666)
}
