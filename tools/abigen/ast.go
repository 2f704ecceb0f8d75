package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// node is the part of clang's JSON syntax tree that we read.
type node struct {
	Kind, Name          string
	Type                typeName
	FixedUnderlyingType typeName
	CompleteDefinition  bool
	Value               any
	Inner               []node
}

type typeName struct{ QualType, DesugaredQualType string }

func (t typeName) String() string { return cmp.Or(t.DesugaredQualType, t.QualType) }

type enumValue struct {
	name       string
	value      int
	deprecated bool
}

// An owner is a public class that forwards to an apiv class through a pointer.
type owner struct{ class, field string }

// decls is what one release declares.
type decls struct {
	types   map[string][]string // unqualified typedef or enum name to what it stands for
	records map[string]bool     // unqualified class names
	classes map[string]string   // table name to C++ name
	owners  map[string]owner    // by apiv class
	enums   map[string][]enumValue
	parser  map[string]bool // classes and enums that come from the parser's header
}

func readDecls(tree []byte) (*decls, error) {
	var root node
	if err := json.Unmarshal(tree, &root); err != nil {
		return nil, fmt.Errorf("reading clang's syntax tree: %w", err)
	}
	d := &decls{
		types: map[string][]string{}, records: map[string]bool{}, classes: map[string]string{},
		owners: map[string]owner{}, enums: map[string][]enumValue{}, parser: map[string]bool{},
	}
	return d, d.walk("", root.Inner)
}

func (d *decls) walk(scope string, nodes []node) error {
	for _, n := range nodes {
		var err error
		switch n.Kind {
		case "NamespaceDecl":
			err = d.walk(scope+n.Name+"::", n.Inner)
		case "CXXRecordDecl":
			d.records[n.Name] = true
			if n.CompleteDefinition {
				d.addClass(scope, n.Name)
				err = d.walk(scope+n.Name+"::", n.Inner)
			}
		case "TypedefDecl", "TypeAliasDecl":
			d.addClass(scope, n.Name) // Versioned interfaces get their public names from aliases.
			if target := n.Type.String(); unqualified(target) != n.Name {
				d.types[n.Name] = append(d.types[n.Name], target)
			}
		case "FieldDecl":
			if t := n.Type.String(); strings.Contains(t, "apiv::V") {
				d.owners[unqualified(strings.TrimSuffix(t, " *"))] = owner{strings.TrimSuffix(scope, "::"), n.Name}
			}
		case "EnumDecl":
			err = d.addEnum(scope, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func inParser(scope string) bool { return strings.HasPrefix(scope, "nvonnxparser::") }

func (d *decls) addClass(scope, name string) {
	if scope == "nvinfer1::apiv::" && wantImpl(name) ||
		(scope == "nvinfer1::" || scope == "nvonnxparser::") && wantInterface.MatchString(name) {
		d.classes[name] = scope + name
		d.parser[name] = inParser(scope)
	}
}

func (d *decls) addEnum(scope string, n node) error {
	if n.Name == "" {
		return nil
	}
	d.types[n.Name] = append(d.types[n.Name], cmp.Or(n.FixedUnderlyingType.String(), "int"))

	var values []enumValue
	next := 0
	for _, c := range n.Inner {
		if c.Kind != "EnumConstantDecl" {
			continue
		}
		v := enumValue{name: c.Name, value: next}
		for _, part := range c.Inner {
			switch {
			case part.Kind == "DeprecatedAttr":
				v.deprecated = true
			case strings.HasSuffix(part.Kind, "Attr"), strings.HasSuffix(part.Kind, "Comment"):
			default:
				var err error
				v.value, err = constant(part)
				if err != nil {
					return fmt.Errorf("%s::%s: %w", n.Name, c.Name, err)
				}
			}
		}
		values, next = append(values, v), v.value+1
	}
	if len(values) == 0 {
		return nil
	}
	name := n.Name
	if inParser(scope) && name == "ErrorCode" {
		name = "ParserErrorCode"
	}
	if old, ok := d.enums[name]; ok && !slices.Equal(old, values) {
		return fmt.Errorf("two enums are named %s: rename one in addEnum", name)
	}
	d.enums[name], d.parser[name] = values, inParser(scope)
	return nil
}

// constant returns the value that clang computed for an initializer.
func constant(n node) (int, error) {
	for n.Kind == "ImplicitCastExpr" && len(n.Inner) == 1 {
		n = n.Inner[0]
	}
	if s, ok := n.Value.(string); ok && n.Kind == "ConstantExpr" {
		return strconv.Atoi(s)
	}
	return 0, fmt.Errorf("clang gives no value for this %s", n.Kind)
}

func unqualified(name string) string {
	if strings.Contains(name, "<") {
		return name
	}
	return name[strings.LastIndexAny(name, ": ")+1:]
}

// kinds maps C++ types to the vocabulary of abi.Method, for LP64.
var kinds = map[string]string{
	"void": "void", "bool": "bool", "char": "i8", "signed char": "i8",
	"int": "i32", "unsigned int": "u32", "long": "i64", "unsigned long": "u64",
	"long long": "i64", "unsigned long long": "u64", "float": "f32", "double": "f64",
	"Dims32": "dims", "Dims64": "dims", "Weights": "weights", "InterfaceInfo": "info",
}

// kind says how a value of the C++ type t is passed.
func (d *decls) kind(t string) (string, error) {
	if d.isString(t) {
		return "str", nil
	}
	t = strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(t, "const "), "const"))
	if to, ok := strings.CutSuffix(t, "&"); ok {
		if k, _ := d.kind(to); k == "dims" {
			return "&dims", nil
		}
		return "ptr", nil
	}
	if strings.HasSuffix(t, "*") || strings.Contains(t, "(*)") {
		return "ptr", nil
	}
	if k, ok := kinds[t]; ok {
		return k, nil
	}
	name := unqualified(t)
	if targets := d.types[name]; len(targets) > 0 {
		var kind string
		for _, target := range targets {
			k, err := d.kind(target)
			if err != nil {
				return "", err
			}
			if kind != "" && k != kind {
				return "", fmt.Errorf("type %s is %s in one scope and %s in another", name, kind, k)
			}
			kind = k
		}
		return kind, nil
	}
	if !d.records[name] {
		return "", fmt.Errorf("type %s has no kind: add one to abigen and to abi.Method", t)
	}
	if k, ok := kinds[name]; ok {
		return k, nil
	}
	return "struct:" + name, nil
}

// isString says whether t is a pointer to constant characters.
func (d *decls) isString(t string) bool {
	to, isConst := strings.CutPrefix(t, "const ")
	to, isPointer := strings.CutSuffix(strings.TrimSuffix(to, "const"), " *")
	return isConst && isPointer && (to == "char" || slices.Contains(d.types[unqualified(to)], "char"))
}
