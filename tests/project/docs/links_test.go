package docs_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchors returns those that GitHub gives a page's headings.
func (p page) anchors() (all []string) {
	for _, heading := range p.headings {
		base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading.text), ""), " ", "-")
		anchor := base
		for i := 1; slices.Contains(all, anchor); i++ {
			anchor = fmt.Sprintf("%s-%d", base, i)
		}
		all = append(all, anchor)
	}
	return all
}

// follow checks a link, unless it is to another site.
func follow(link piece) error {
	target, err := url.Parse(link.text)
	if err != nil || target.IsAbs() {
		return err
	}
	file := link.file
	if target.Path != "" {
		file = path.Join(path.Dir(file), target.Path)
	}
	if _, err := fs.Stat(os.DirFS(root), file); err != nil || target.Fragment == "" {
		return err
	}
	source, err := fs.ReadFile(os.DirFS(root), file)
	if anchors := parse(file, source).anchors(); err == nil && !slices.Contains(anchors, target.Fragment) {
		return fmt.Errorf("%s has no #%s, only %q", file, target.Fragment, anchors)
	}
	return err
}

func TestLinksResolve(t *testing.T) {
	var links []piece
	for _, p := range manual(t) {
		links = append(links, p.links...)
	}
	require.NotEmpty(t, links)
	for _, link := range links {
		assert.NoError(t, follow(link), link.String())
	}
}

func TestBrokenLinksAreCaught(t *testing.T) {
	p := parse("docs/examples.md", []byte("# `a.b`, c_d!\n## x\n## x\n\n[1](none.md) [2](#none)\n\n| h |\n|---|\n| [3](../README.md#none) ![4](../../x.png) |\n"))
	assert.Equal(t, []string{"ab-c_d", "x", "x-1"}, p.anchors())
	require.Len(t, p.links, 4)
	assert.Equal(t, "docs/examples.md:9", p.links[3].String())
	for _, link := range p.links {
		assert.Error(t, follow(link), link.text)
	}
}
