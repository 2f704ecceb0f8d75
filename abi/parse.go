package abi

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync"
)

//go:embed tables/*.txt
var tableFiles embed.FS

// A family is one table file: releases between which slots and enum values
// were only appended. Its body is parsed only if a table of it is used.
type family struct {
	line     Line
	dimsBits int
	releases []Version
	body     func() *body
}

type body struct {
	classes map[classKey][]slot
	enums   map[string][]enumerator
}

// classKey has a release in only if that release alone has this layout.
type classKey struct {
	name string
	only Version
}

type slot struct {
	Method
	since     Version
	msvcMoves []slotMove
}

// slotMove is a method's new slot from some release on. MSVC puts a new overload beside the old ones.
type slotMove struct {
	slot  int
	since Version
}

type enumerator struct {
	name       string
	value      int
	since      Version
	deprecated bool
}

var families = sync.OnceValue(func() []*family {
	var all []*family
	for _, name := range must(fs.Glob(tableFiles, "tables/*.txt")) {
		all = append(all, must(parseFamily(string(must(tableFiles.ReadFile(name))))))
	}
	slices.SortFunc(all, func(a, b *family) int {
		return cmp.Or(slices.Index(lines, a.line)-slices.Index(lines, b.line), a.releases[0].compare(b.releases[0]))
	})
	return all
})

// must is for the embedded tables only, all of which the tests parse.
func must[T any](v T, err error) T {
	if err != nil {
		panic("abi: an embedded table is damaged; regenerate it with tools/abigen: " + err.Error())
	}
	return v
}

// eachRow calls row with the fields of each line that is not blank or a comment.
func eachRow(text string, row func(fields []string) error) error {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "#" {
			if err := row(fields); err != nil {
				return fmt.Errorf("%q: %w", strings.TrimSpace(line), err)
			}
		}
	}
	return nil
}

var errRow = errors.New("unexpected row")

func parseFamily(text string) (*family, error) {
	head, _, _ := strings.Cut(text, "\nclass ")
	f := &family{}
	f.body = sync.OnceValue(func() *body { return must(f.parseBody(text[len(head):])) })
	err := eachRow(head, func(w []string) (err error) {
		switch {
		case len(w) == 2 && w[0] == "line":
			f.line, err = ParseLine(w[1])
		case len(w) == 2 && w[0] == "dims":
			f.dimsBits, err = strconv.Atoi(w[1])
		case len(w) >= 3 && w[0] == "release":
			v := Version{Line: f.line}
			_, err = fmt.Sscanf(w[1], "%d.%d.%d", &v.Major, &v.Minor, &v.Patch)
			f.releases = append(f.releases, v)
		default:
			err = errRow
		}
		return err
	})
	if err == nil && len(f.releases) == 0 {
		err = errors.New("no releases")
	}
	return f, err
}

func (f *family) parseBody(text string) (*body, error) {
	b := &body{classes: map[classKey][]slot{}, enums: map[string][]enumerator{}}
	releases := map[string]Version{}
	for _, r := range f.releases {
		releases[r.String()] = r
	}
	known := func(version string) bool { return releases[version] != Version{} }
	var class classKey
	var enum string
	return b, eachRow(text, func(w []string) error {
		n, notNumber := strconv.Atoi(w[0])
		switch {
		case w[0] == "class" && len(w) == 2:
			class, enum = classKey{name: w[1]}, ""
		case w[0] == "class" && len(w) == 4 && w[2] == "only" && known(w[3]):
			class, enum = classKey{w[1], releases[w[3]]}, ""
		case w[0] == "enum" && len(w) == 2:
			enum = w[1]
		case notNumber != nil:
			return errRow
		case enum != "" && len(w) >= 3 && known(w[1]):
			b.enums[enum] = append(b.enums[enum], enumerator{w[2], n, releases[w[1]], w[len(w)-1] == "deprecated"})
		case enum == "" && len(w) == 5 && known(w[2]) && n == len(b.classes[class]):
			name, params, _ := strings.Cut(strings.TrimSuffix(w[3], ")"), "(")
			s := slot{Method: Method{Name: name, Slot: n, Result: w[4]}, since: releases[w[2]]}
			if params != "" {
				s.Params = strings.Split(params, ",")
			}
			if err := s.parseMSVC(w[1], releases); err != nil {
				return err
			}
			b.classes[class] = append(b.classes[class], s)
		default:
			return errRow
		}
		return nil
	})
}

// parseMSVC reads the column of MSVC's slots: "-", "3" or "3,4@10.7.0".
func (s *slot) parseMSVC(column string, releases map[string]Version) error {
	if column == "-" {
		s.MSVCSlot = -1
		return nil
	}
	for part := range strings.SplitSeq(column, ",") {
		number, since, moved := strings.Cut(part, "@")
		n, err := strconv.Atoi(number)
		switch {
		case err != nil, moved && releases[since] == Version{}:
			return errRow
		case moved:
			s.msvcMoves = append(s.msvcMoves, slotMove{n, releases[since]})
		default:
			s.MSVCSlot = n
		}
	}
	return nil
}
