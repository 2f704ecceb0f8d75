package main

import (
	"bufio"
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/puretrt/puretrt/abi"
	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/tensor"
	"github.com/puretrt/puretrt/tests/harness/ctable"
	"github.com/puretrt/puretrt/trt"
)

var (
	//go:embed baseline/native.c
	nativeSource []byte
	//go:embed baseline/decoder.h
	decoderSource []byte
	//go:embed baseline/python_api.py
	pythonSource string
)

// child is a program in another process, which idles until it is asked for something.
// baseline/native.c describes the commands.
type child struct {
	name   string
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	stderr bytes.Buffer
	// greeting is the line that it printed on opening its plan.
	greeting []int64
}

func startChild(name string, cmd *exec.Cmd) (*child, error) {
	c := &child{name: name, cmd: cmd}
	cmd.Stderr = &c.stderr
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.out = bufio.NewReader(out)
	c.in, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	c.greeting, err = c.answer()
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *child) answer() (numbers []int64, err error) {
	line, err := c.out.ReadString('\n')
	if err != nil {
		return nil, cmp.Or(c.Close(), fmt.Errorf("%s ended without an answer", c.name))
	}
	for word := range strings.FieldsSeq(line) {
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s answered %q", c.name, line), c.Close())
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}

func (c *child) ask(words ...any) ([]int64, error) {
	_, _ = fmt.Fprintln(c.in, words...) // If the child has ended, answer says why.
	return c.answer()
}

// Close ends the child. It is repeatable.
func (c *child) Close() error {
	if c.cmd.ProcessState != nil {
		return nil
	}
	_ = c.in.Close()
	if err := c.cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w: %s", c.name, err, bytes.TrimSpace(c.stderr.Bytes()))
	}
	_, _ = os.Stderr.Write(c.stderr.Bytes())
	return nil
}

// setup gives the child lanes that each hold the sample's inputs, in the engine's types.
func (c *child) setup(lanes int, s sample, inputs []tensor.Info) error {
	words := []any{"setup", lanes, s.output, 4 * len(s.want), len(inputs)}
	for i, info := range inputs {
		t, err := s.input(info)
		if err != nil {
			return err
		}
		file := fmt.Sprint("input", i)
		if err := os.WriteFile(filepath.Join(c.cmd.Dir, file), t.Bytes(), 0o600); err != nil {
			return err
		}
		words = append(words, info.Name, file, len(t.Shape()))
		for _, n := range t.Shape() {
			words = append(words, n)
		}
	}
	_, err := c.ask(words...)
	return err
}

// outputs returns what the lanes have computed since the last call, one after another.
func (c *child) outputs() ([]float32, error) {
	if _, err := c.ask("save", "output"); err != nil {
		return nil, err
	}
	return c.readOutput()
}

func (c *child) readOutput() ([]float32, error) {
	data, err := os.ReadFile(filepath.Join(c.cmd.Dir, "output"))
	if err != nil {
		return nil, err
	}
	return tensor.Data[float32](tensor.FromBytes(tensor.TypeFloat32, data, int64(len(data)/4)))
}

// verify checks the output of each of the lanes.
func (c *child) verify(lanes int, s sample) error {
	all, err := c.outputs()
	if err != nil {
		return err
	}
	if len(all) != lanes*len(s.want) {
		return fmt.Errorf("%s gave %d values, not %d", c.name, len(all), lanes*len(s.want))
	}
	for got := range slices.Chunk(all, len(s.want)) {
		if err := s.check(got); err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
	}
	return nil
}

// caller times one of the child's loops.
func (c *child) caller(loop string, s sample) *caller {
	return &caller{name: c.name + ", " + loop, turn: func(warm, runs int) ([]time.Duration, error) {
		numbers, err := c.ask(loop, warm, runs)
		if err != nil {
			return nil, err
		}
		return durations(numbers), c.verify(1, s)
	}}
}

func durations(nanoseconds []int64) []time.Duration {
	times := make([]time.Duration, len(nanoseconds))
	for i, n := range nanoseconds {
		times[i] = time.Duration(n)
	}
	return times
}

// compileNative compiles the native baseline for a release, once.
func (b *bench) compileNative(v abi.Version) (string, error) {
	dir := filepath.Join(b.scratch, "native-"+v.String())
	program := filepath.Join(dir, "native")
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	table, err := abi.Resolve(v, true)
	if err != nil {
		return "", err
	}
	if err := errors.Join(os.MkdirAll(dir, 0o700),
		os.WriteFile(filepath.Join(dir, "table.h"), ctable.Header(table), 0o600),
		os.WriteFile(filepath.Join(dir, "decoder.h"), decoderSource, 0o600),
		os.WriteFile(program+".c", nativeSource, 0o600)); err != nil {
		return "", err
	}
	args := append(strings.Fields(cmp.Or(os.Getenv("CC"), "cc")), "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, program+".c", "-ldl")
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling the native baseline (set CC to choose the compiler): %w\n%s", err, out)
	}
	return program, nil
}

func (b *bench) startNative(lib *trt.Library, p *plan) (*child, error) {
	program, err := b.compileNative(lib.Version())
	if err != nil {
		return nil, err
	}
	return b.startBaseline("native", lib.File(), p, program)
}

func (b *bench) startPython(p *plan) (*child, error) {
	found := loader.Find(loader.TensorRT).Found
	i := slices.IndexFunc(found, func(f loader.File) bool { return f.Line == string(abi.Line10) && f.Flavor == loader.Lean })
	if i < 0 {
		return nil, errors.New("the lean runtime of line 10 is not installed")
	}
	return b.startBaseline("Python API", found[i], p, b.python, "-c", pythonSource)
}

func (b *bench) startBaseline(name string, lib loader.File, p *plan, command ...string) (*child, error) {
	library, err := filepath.Abs(lib.Path)
	if err != nil {
		return nil, err
	}
	cudart, err := filepath.Abs(b.report.CUDA.Path)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(command[0], append(command[1:], cudart, library, p.path, strconv.FormatBool(p.portable))...)
	cmd.Dir = b.scratch
	// TensorRT opens some of its neighbours by name.
	folders := append([]string{filepath.Dir(library)}, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+strings.Join(folders, string(os.PathListSeparator)))
	return startChild(name, cmd)
}
