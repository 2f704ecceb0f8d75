package cuda

import (
	"cmp"
	"regexp"
	"strconv"
)

// parameter is a kernel's parameter. The driver takes arguments on trust, and only tells their sizes
// from 12.4 on, so they are read from the PTX.
type parameter struct {
	ptxType string // such as "u32" or "f32"; a struct is an array of "b8"
	size    int
}

var (
	ptxComment   = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)`)
	ptxEntry     = regexp.MustCompile(`\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?`)
	ptxParameter = regexp.MustCompile(`\.([busf](8|16|32|64|128))\b[^,\[]*(?:\[\s*(\d+)\s*\])?`)
)

// ptxEntries returns a match for each kernel, whose groups are its name and its parameter list.
func ptxEntries(ptx string) [][]string {
	return ptxEntry.FindAllStringSubmatch(ptxComment.ReplaceAllString(ptx, ""), -1)
}

func ptxParameters(list string) (parameters []parameter) {
	for _, m := range ptxParameter.FindAllStringSubmatch(list, -1) {
		bits, _ := strconv.Atoi(m[2])
		count, _ := strconv.Atoi(cmp.Or(m[3], "1"))
		parameters = append(parameters, parameter{m[1], bits / 8 * count})
	}
	return parameters
}
