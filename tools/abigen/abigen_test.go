package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// toy is an invented release with just enough in it to exercise the generator.
type toy struct {
	minor                                int
	methods, flags, field, parser, extra string
}

const toyHeader = `#include <cstddef>
#include <cstdint>
#include <cuda_runtime_api.h>
#define NV_TENSORRT_MAJOR 42
#define NV_TENSORRT_MINOR %d
#define NV_TENSORRT_PATCH 0
namespace nvinfer1 {
struct Dims64 { int32_t n; int64_t d[8]; };
using Dims = Dims64;
using Letter = char;
struct Weights { void* p; };
struct Pair { int a, b; };
enum class Colour : int32_t { %s };
namespace apiv {
struct VRoot { virtual ~VRoot(); };
struct VToy : VRoot { %s };
struct VOtherLayer : VRoot {};
}
class IToy { virtual ~IToy(); %s apiv::VToy* mImpl; };
struct Base { virtual void first() = 0; virtual ~Base(); };
namespace v_1_0 { struct IProfiler : Base { void first() override; virtual void second(float) = 0; }; }
using IProfiler = v_1_0::IProfiler;
%s
}
`

var toyFamily = family{name: "toy", line: "42", first: version{42, 0, 0}}

const (
	walk = "virtual void walk() = 0;"
	jump = "virtual bool jump(int32_t) = 0;"
)

// generateToys returns the table in out with its spacing collapsed.
func generateToys(t *testing.T, out string, f family, toys ...toy) (string, error) {
	t.Helper()
	if _, err := exec.LookPath("clang++"); err != nil {
		t.Skip("SKIPPED: the generator is untested because clang++ is not on PATH")
	}
	root := t.TempDir()
	for i, r := range toys {
		files := map[string]string{"NvInfer.h": fmt.Sprintf(toyHeader, r.minor, cmp.Or(r.flags, "kRED"), r.methods, r.field, r.extra)}
		if r.parser != "" {
			files["NvOnnxParser.h"] = "namespace nvonnxparser { enum class ErrorCode { kOK }; struct IParser { " + r.parser + " }; }"
		}
		dir := filepath.Join(root, fmt.Sprint(len(toys)-i)) // Folder names must not decide the order.
		if err := os.Mkdir(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		for name, text := range files {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	if err := generate("clang++", root, out, []family{f}); err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(out, "toy.txt"))
	var lines []string
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n") + "\n", err
}

func wantTable(t *testing.T, f family, toys []toy, parts ...string) string {
	t.Helper()
	got, err := generateToys(t, t.TempDir(), f, toys...)
	if err != nil {
		t.Fatal(err)
	}
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("the table lacks\n%s\nIt is\n%s", part, got)
		}
	}
	return got
}

func TestKindsAndInheritance(t *testing.T) {
	got := wantTable(t, toyFamily, []toy{{methods: `
		virtual Dims a(Dims, Dims const&, Weights, Weights const&, Pair) const noexcept = 0;
		virtual Letter const* b(char const* const, char*, char const* const*, cudaStream_t) = 0;
		virtual Colour c(bool, int8_t, uint32_t, int64_t, std::size_t, float, double) = 0;`}},
		"line 42\ndims 64\n",
		"a(dims,&dims,weights,ptr,struct:Pair) dims\n",
		"b(str,ptr,ptr,ptr) str\n",
		"c(bool,i8,u32,i64,u64,f32,f64) i32\n",
		"class IProfiler\n0 0 42.0.0 first() void\n1 - 42.0.0 ~complete() void\n2 1 42.0.0 ~delete() void\n3 2 42.0.0 second(f32) void\n")
	if !strings.Contains(got, "class VOtherLayer") {
		t.Error("the table lacks a kind of layer")
	}
}

func TestSince(t *testing.T) {
	wantTable(t, toyFamily, []toy{
		{methods: walk + jump, parser: walk},
		{minor: 1, methods: walk + jump + "virtual void walk(bool) = 0;", flags: "kRED [[deprecated]], kBLUE = 1 << 2, kGREEN, kROUGE = kRED"},
		{minor: 2, methods: walk + jump + "virtual void walk(bool) = 0;", flags: "kRED [[deprecated]], kBLUE = 4, kGREEN, kROUGE = 0", parser: walk + jump},
	},
		"2 1,2@42.1.0 42.0.0 walk() void\n3 2,3@42.1.0 42.0.0 jump(i32) bool\n4 1 42.1.0 walk(bool) void\n",
		"enum Colour\n0 42.0.0 kRED deprecated\n4 42.1.0 kBLUE\n5 42.1.0 kGREEN\n0 42.1.0 kROUGE\n",
		" no-parser-header\nrelease 42.2.0 ",
		"class IParser\n0 0 42.0.0 walk() void\n1 1 42.2.0 jump(i32) bool\n",
		"enum ParserErrorCode\n0 42.0.0 kOK\n")
}

func TestVariant(t *testing.T) {
	toys := []toy{{methods: walk}, {minor: 1, methods: jump + walk}, {minor: 2, methods: walk + jump}}
	const head = "class VToy only 42.1.0\n0 - 42.1.0 ~complete() void\n1 0 42.1.0 ~delete() void\n"
	f := toyFamily
	f.variants = []variant{{release: version{42, 1, 0}, class: "VToy"}}
	wantTable(t, f, toys, "2 1 42.0.0 walk() void\n3 2 42.2.0 jump(i32) bool\n",
		head+"2 1 42.1.0 jump(i32) bool\n3 2 42.1.0 walk() void\n")

	f.variants[0].prefix = 3
	wantTable(t, f, toys, head+"2 1 42.1.0 walk() void\n\n")
}

func TestRefusals(t *testing.T) {
	for want, toys := range map[string][]toy{
		"VToy slot 2 was walk() void and is jump(i32) bool": {{methods: walk}, {minor: 1, methods: jump + walk}},
		"was walk() void and is walk() bool":                {{methods: walk}, {minor: 1, methods: "virtual bool walk() = 0;"}},
		"VToy lost slot 3":                                  {{methods: walk + jump}, {minor: 1, methods: walk}},
		"Colour::kRED was 0 and is 1":                       {{}, {minor: 1, flags: "kBLUE, kRED"}},
		"Colour lost kRED":                                  {{}, {minor: 1, flags: "kBLUE"}},
		"are both release 42.0.0":                           {{}, {}},
		"mImpl is not at offset 8":                          {{field: "int before;"}},
		"type short has no kind":                            {{methods: "virtual short odd() = 0;"}},
		"multiple or virtual inheritance":                   {{extra: "struct ILogger : Base, apiv::VRoot {};"}},
		"no folder under":                                   {},
	} {
		t.Run(want, func(t *testing.T) {
			out := t.TempDir()
			if _, err := generateToys(t, out, toyFamily, toys...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got error %v", err)
			}
			if _, err := os.Stat(filepath.Join(out, "toy.txt")); err == nil {
				t.Error("a table was written")
			}
		})
	}
}

func TestUnknownFamily(t *testing.T) {
	if _, err := generateToys(t, t.TempDir(), families[0], toy{}); err == nil || !strings.Contains(err.Error(), "belongs to no family") {
		t.Errorf("got error %v", err)
	}
}

func TestKeepsReleases(t *testing.T) {
	out := t.TempDir()
	if _, err := generateToys(t, out, toyFamily, toy{}, toy{minor: 1}); err != nil {
		t.Fatal(err)
	}
	if _, err := generateToys(t, out, toyFamily, toy{minor: 1}); err == nil || !strings.Contains(err.Error(), "release 42.0.0, whose headers are missing") {
		t.Errorf("got error %v", err)
	}
}
