package abi

import "fmt"

// newestTestedRTX is the last minor release of TensorRT for RTX whose real
// library has passed the tests. RTX has broken its layout between minor
// releases, so a newer one cannot be trusted as on the other lines.
var newestTestedRTX = Version{Line: LineRTX, Major: 1, Minor: 7}

// Releases returns every release whose headers the tables were made from:
// lines 8, 10, 11 and RTX in turn, oldest first within a line.
func Releases() []Version {
	var all []Version
	for _, f := range families() {
		all = append(all, f.releases...)
	}
	return all
}

// Resolve returns the table for a library that reports version v.
//
// A newer minor release of line 10 or 11 gets the line's newest table, as does
// RTX up to the last release tested, and [Table.Note] says so. Anything else
// that the tables do not cover is an error, because a wrong table kills the
// process. With allowUntested such a release gets the nearest table instead.
func Resolve(v Version, allowUntested bool) (*Table, error) {
	rtx := v.Line == LineRTX
	if v.Major < 1 || v.Minor < 0 || v.Patch < 0 || !rtx && v.Line != Line(fmt.Sprint(v.Major)) {
		return nil, fmt.Errorf("%s on line %q is not a TensorRT version: check that the library is NVIDIA's", v, v.Line)
	}
	f, base := nearest(v)
	t := &Table{version: v, base: base, family: f}
	objection := objectTo(v, base)
	switch {
	case objection != "" && !allowUntested:
		return nil, fmt.Errorf("%s %s, and calling it through the wrong table would crash the process: "+
			"install a supported release, or set PURETRT_ALLOW_UNTESTED=1 to try the table of %s", v.product(), objection, base)
	case objection != "":
		t.note = fmt.Sprintf("%s %s: trying the table of %s, which may crash the process", v.product(), objection, base)
	case v.compareMinor(base) > 0:
		t.note = fmt.Sprintf("%s is newer than puretrt's tables: using the table of %s", v.product(), base)
	}
	return t, nil
}

// objectTo says why v should not run on the table of base, or returns "".
func objectTo(v, base Version) string {
	switch {
	case v.compareMinor(base) < 0:
		return fmt.Sprintf("is older than %d.%d, the first supported release", base.Major, base.Minor)
	case v.Major != base.Major:
		return "has a major version that puretrt does not know"
	case v.Line == LineRTX && v.compareMinor(newestTestedRTX) > 0 && v.compareMinor(base) > 0:
		return fmt.Sprintf("is newer than %d.%d, the last release tested", newestTestedRTX.Major, newestTestedRTX.Minor)
	case v.Line == Line8 && v.compareMinor(base) > 0:
		return fmt.Sprintf("is newer than %d.%d, the last known release of line 8", base.Major, base.Minor)
	}
	return ""
}

// nearest returns the newest known release that is not after v. The first
// known patch of a minor release also stands for the patches before it, and a
// product's first release for everything older.
func nearest(v Version) (*family, Version) {
	var best *family
	var base Version
	for _, f := range families() {
		if (f.line == LineRTX) != (v.Line == LineRTX) {
			continue
		}
		for _, r := range f.releases {
			if best == nil || r.compare(v) <= 0 || r.compareMinor(v) == 0 && base.compareMinor(v) != 0 {
				best, base = f, r
			}
		}
	}
	return best, base
}
