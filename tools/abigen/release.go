package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// release is what one folder of headers says.
type release struct {
	dir       string
	version   version
	rtx       bool
	hasParser bool
	hash      string
	dimsBits  int
	vtables   map[string][]slot
	*decls
}

// factsSource has clang evaluate what the syntax tree does not show.
const factsSource = `
enum AbigenFacts : int {
	abigenMajor = NV_TENSORRT_MAJOR, abigenMinor = NV_TENSORRT_MINOR, abigenPatch = NV_TENSORRT_PATCH,
#ifdef TRT_MAJOR_RTX
	abigenRTX = 1,
#else
	abigenRTX = 0,
#endif
	abigenDimsBits = 8 * sizeof(nvinfer1::Dims{}.d[0]),
};
`

func readRelease(c *compiler, dir string) (*release, error) {
	headers, _ := fs.Glob(os.DirFS(dir), "Nv*.h") // Only a bad pattern fails.
	r := &release{dir: dir, hasParser: slices.Contains(headers, "NvOnnxParser.h"), vtables: map[string][]slot{}}
	includes := "#include \"NvInfer.h\"\n"
	if r.hasParser {
		includes += "#include \"NvOnnxParser.h\"\n"
	}
	// Preprocessing first drops the comments, which are most of the tree.
	source, err := c.run(itanium, dir, includes+factsSource, "-E", "-P")
	if err != nil {
		return nil, err
	}
	tree, err := c.run(itanium, dir, string(source), "-fsyntax-only", "-Xclang", "-ast-dump=json")
	if err != nil {
		return nil, err
	}
	r.decls, err = readDecls(tree)
	if err != nil {
		return nil, err
	}
	facts := r.enums["AbigenFacts"]
	delete(r.enums, "AbigenFacts")
	r.version = version{facts[0].value, facts[1].value, facts[2].value}
	r.rtx, r.dimsBits = facts[3].value == 1, facts[4].value
	r.hash, err = hashHeaders(dir, headers)
	if err != nil {
		return nil, err
	}
	return r, r.readVtables(c, includes)
}

// hashHeaders equals `LC_ALL=C sh -c 'sha256sum Nv*.h' | sha256sum`.
func hashHeaders(dir string, headers []string) (string, error) {
	var sums []byte
	for _, name := range headers {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return "", err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(text), name)
	}
	return fmt.Sprintf("%x", sha256.Sum256(sums)), nil
}

// A slot is one entry of an Itanium vtable.
type slot struct {
	signature string // name(kind,kind) kind
	msvc      int    // the same method's slot under MSVC, or -1
}

// readVtables has clang lay out a subclass of each class. That flattens
// inherited slots, and works for classes that the headers never instantiate.
func (r *release) readVtables(c *compiler, includes string) error {
	var source strings.Builder
	source.WriteString(includes)
	probe := func(name, class string) {
		fmt.Fprintf(&source, "struct Probe%[1]s : %[2]s { virtual void probeEnd(); };\nvoid Probe%[1]s::probeEnd() {}\n", name, class)
	}
	names := slices.Sorted(maps.Keys(r.classes))
	for _, name := range names {
		probe(name, r.classes[name])
		if o, ok := r.owners[name]; ok {
			probe("Owner"+name, o.class)
			fmt.Fprintf(&source, "static_assert(__builtin_offsetof(%[1]s, %[2]s) == %[3]d, \"%[1]s::%[2]s is not at offset %[3]d\");\n",
				o.class, o.field, implOffset(name))
		}
	}
	layouts := map[string]map[string][]entry{}
	for _, target := range []string{itanium, msvc} {
		dump, err := c.run(target, r.dir, source.String(), "-S", "-emit-llvm", "-o", os.DevNull, "-Xclang", "-fdump-vtable-layouts")
		if err != nil {
			return err
		}
		layouts[target], err = parseLayouts(string(dump))
		if err != nil {
			return err
		}
	}
	for _, name := range names {
		entries, ok := layouts[itanium][name]
		if !ok {
			return fmt.Errorf("clang printed no vtable for %s", name)
		}
		for _, e := range entries {
			signature, err := r.signature(e)
			if err != nil {
				return fmt.Errorf("%s::%s: %w", name, e.name, err)
			}
			r.vtables[name] = append(r.vtables[name], slot{signature, slices.Index(layouts[msvc][name], e)})
		}
		if o, ok := r.owners[name]; ok {
			if v := layouts[itanium]["Owner"+name]; len(v) < 2 || v[1].name != "~delete" {
				return fmt.Errorf("the deleting destructor of %s is not in slot 1, where internal/native calls it", o.class)
			}
		}
	}
	return nil
}

func (r *release) signature(e entry) (string, error) {
	var params []string
	for _, p := range splitParams(e.params) {
		k, err := r.kind(p)
		if err != nil {
			return "", err
		}
		params = append(params, k)
	}
	result, err := r.kind(e.result)
	return fmt.Sprintf("%s(%s) %s", e.name, strings.Join(params, ","), result), err
}

// An entry is a method as clang's vtable dump spells it.
type entry struct {
	name, params, result string
	constant             bool
}

var (
	layoutHead = regexp.MustCompile(`^(?:Vtable|VFTable) for (?:'.*' in )*'Probe(\w+)' \(`)
	layoutRow  = regexp.MustCompile(`^\s*(\d+) \| (.*)$`)
	methodText = regexp.MustCompile(`^(.*?)(?:\w+::)+(~?\w+|operator\S+?)\((.*)\)( const)?(?: &+)?(?: \[[a-z ]+\])*$`)
)

// parseLayouts returns the methods of each probe class in slot order.
func parseLayouts(dump string) (map[string][]entry, error) {
	layouts := map[string][]entry{}
	class := ""
	for line := range strings.SplitSeq(dump, "\n") {
		if m := layoutHead.FindStringSubmatch(line); m != nil {
			class = m[1]
			if _, seen := layouts[class]; seen {
				return nil, fmt.Errorf("%s has more than one vtable", class)
			}
			layouts[class] = []entry{}
			continue
		}
		if line == "" {
			class = ""
		}
		if class == "" {
			continue
		}
		row := layoutRow.FindStringSubmatch(line)
		switch {
		case strings.Contains(line, "adjustment"), row != nil && row[1] != "0" && strings.Contains(line, "_offset"),
			row != nil && row[1] != "0" && strings.HasPrefix(row[2], "offset_to_top"):
			return nil, fmt.Errorf("%s has multiple or virtual inheritance, which the tables cannot describe", class)
		case row == nil, strings.HasPrefix(row[2], "offset_to_top"), strings.HasSuffix(row[2], " RTTI"),
			strings.HasSuffix(row[2], "::probeEnd()"):
			continue
		}
		e, err := parseEntry(row[2])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", class, err)
		}
		layouts[class] = append(layouts[class], e)
	}
	return layouts, nil
}

func parseEntry(text string) (entry, error) {
	m := methodText.FindStringSubmatch(text)
	switch {
	case m == nil:
		return entry{}, fmt.Errorf("cannot read the vtable entry %q", text)
	case !strings.HasPrefix(m[2], "~"):
		return entry{name: m[2], params: m[3], result: strings.TrimSpace(m[1]), constant: m[4] != ""}, nil
	case strings.Contains(text, "[complete]"):
		return entry{name: "~complete", result: "void"}, nil
	default:
		return entry{name: "~delete", result: "void"}, nil
	}
}

// splitParams splits at the commas that are outside brackets.
func splitParams(list string) []string {
	if list == "" {
		return nil
	}
	var params []string
	depth, start := 0, 0
	for i, c := range list {
		switch {
		case c == '<' || c == '(':
			depth++
		case c == '>' || c == ')':
			depth--
		case c == ',' && depth == 0:
			params, start = append(params, strings.TrimSpace(list[start:i])), i+1
		}
	}
	return append(params, strings.TrimSpace(list[start:]))
}
