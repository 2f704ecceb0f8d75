package install

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A request is one parsed name.
type request struct {
	entry
	given   string // the name as the caller wrote it
	version string // a version or the start of one; empty for the newest
	cudas   []int  // the CUDA major versions to try, in order
}

var versionForm = regexp.MustCompile(`^\d{1,9}(\.\d{1,9})*(\.post\d+)?$`)

func parse(name string, cuda int, p platform) (request, error) {
	base, version, pinned := strings.Cut(name, "==")
	i := slices.IndexFunc(catalog, func(e entry) bool { return e.Name == base })
	if i < 0 {
		var known []string
		for _, e := range catalog {
			known = append(known, e.Name)
		}
		return request{}, fmt.Errorf("%w %q: the names are %s, each with an optional ==VERSION", ErrBadName, name, strings.Join(known, ", "))
	}
	r := request{entry: catalog[i], given: name, version: version}
	if p == windows {
		r.library = r.dll
	}
	if r.library == "" {
		return request{}, fmt.Errorf("%w %q: it has no wheels for %s; get the libraries from their maker, and set PURETRT_LIB_PATH", ErrBadName, name, p)
	}
	if pinned {
		if !versionForm.MatchString(version) {
			return request{}, fmt.Errorf("%w %q: a version is numbers and dots, as in rtx==1.4", ErrBadName, name)
		}
		if r.open && os.Getenv("PURETRT_ALLOW_UNTESTED") == "1" {
			r.below = strconv.Itoa(numbers(r.below)[0] + 1)
		}
		if !r.inBounds(version) && !hasVersionPrefix(r.from, version) {
			err := fmt.Errorf("%w %q: %s must be at least %s and below %s", ErrBadName, name, base, r.from, r.below)
			if r.open && compareVersions(version, r.below) >= 0 {
				err = fmt.Errorf("%w; PURETRT_ALLOW_UNTESTED=1 accepts a later minor release, which may crash", err)
			}
			return request{}, err
		}
	}
	const firstDriverFor13 = 580
	switch driver := p.driver(); {
	case r.anyCUDA:
		r.cudas = []int{0}
	case (base == "cuda" || base == "nvjpeg") && pinned:
		r.cudas = numbers(version)[:1]
	case cuda != 0:
		r.cudas = []int{cuda}
	case driver > 0 && driver < firstDriverFor13:
		r.cudas = []int{12}
	default:
		r.cudas = []int{13, 12} // older releases exist only for 12, which later drivers run too
	}
	return r, nil
}

// everyCUDA holds the CUDA major versions that there are wheels for.
var everyCUDA = []int{13, 12, 11}

// withEveryCUDA returns r, accepting the builds for other CUDA versions as a last choice.
func (r request) withEveryCUDA() request {
	if r.anyCUDA {
		return r
	}
	others := slices.DeleteFunc(slices.Clone(everyCUDA), func(cuda int) bool { return slices.Contains(r.cudas, cuda) })
	r.cudas = slices.Concat(r.cudas, others)
	return r
}

func (e entry) inBounds(version string) bool {
	return requirement{from: e.from, below: e.below}.accepts(version)
}

func (r request) accepts(version string) bool { return r.requirement(0).accepts(version) }

// requirement returns what the main wheel of r must meet.
func (r request) requirement(cuda int) requirement {
	req := requirement{dist: distFor(r.dist, cuda), from: r.from, below: r.below, version: r.version}
	switch {
	case r.first13 == "" || cuda == 0:
	case cuda >= 13:
		req.from = r.first13
	default:
		req.below = r.first13
	}
	return req
}

// A requirement is a distribution and the versions of it that will do.
type requirement struct {
	dist        string
	from, below string // both or neither
	version     string // a version or the start of one; empty for any
}

func (r requirement) accepts(version string) bool {
	return (r.from == "" || compareVersions(version, r.from) >= 0 && compareVersions(version, r.below) < 0) &&
		(r.version == "" || hasVersionPrefix(version, r.version))
}

// String returns the requirement in pip's language.
func (r requirement) String() string {
	var clauses []string
	if r.from != "" {
		clauses = append(clauses, ">="+r.from, "<"+r.below)
	}
	switch {
	case strings.Contains(r.version, "post"):
		clauses = append(clauses, "=="+r.version)
	case r.version != "":
		clauses = append(clauses, "=="+r.version+".*")
	}
	return r.dist + strings.Join(clauses, ",")
}

func distFor(dist string, cuda int) string {
	if cuda >= 13 && strings.HasPrefix(dist, "nvidia-") && !strings.HasPrefix(dist, "nvidia-cudnn") { // these dropped the suffix with CUDA 13
		return strings.TrimSuffix(dist, "-cu{cu}")
	}
	return withCUDA(dist, cuda)
}

func withCUDA(text string, cuda int) string {
	return strings.NewReplacer("{cu}", strconv.Itoa(cuda), "{cu-1}", strconv.Itoa(cuda-1)).Replace(text)
}

func compareVersions(a, b string) int { return slices.Compare(numbers(a), numbers(b)) }

func hasVersionPrefix(version, prefix string) bool { return strings.HasPrefix(version+".", prefix+".") }

func numbers(version string) []int {
	var list []int
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(strings.TrimPrefix(part, "post"))
		list = append(list, n)
	}
	return list
}
