// Command abigen writes the tables of package abi from TensorRT's public headers.
//
//	abigen -headers DIR -out ../abi/tables
//
// DIR holds one folder of headers per release. The output has names and
// numbers only. See abi/README.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
)

func main() {
	headers := flag.String("headers", "", "`folder` with one folder of TensorRT headers per release")
	out := flag.String("out", "", "`folder` to write the tables to")
	clang := flag.String("clang", "clang++", "the clang `program`")
	flag.Parse()
	if *headers == "" || *out == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := generate(*clang, *headers, *out, families); err != nil {
		fmt.Fprintln(os.Stderr, "abigen:", err)
		os.Exit(1)
	}
}

// generate writes one table per family that has headers, or nothing if any check fails.
func generate(clang, headers, out string, families []family) error {
	releases, err := readReleases(clang, headers)
	if err != nil {
		return err
	}
	members := make([][]*release, len(families))
	for _, r := range releases {
		i := familyOf(families, r)
		if i < 0 {
			return fmt.Errorf("%s: release %s belongs to no family: add one in families.go", r.dir, r.version)
		}
		members[i] = append(members[i], r)
	}
	files := map[string][]byte{}
	var errs []error
	for i, f := range families {
		if len(members[i]) == 0 {
			continue
		}
		path := filepath.Join(out, f.name+".txt")
		t, err := merge(f, members[i])
		if err != nil {
			errs = append(errs, err)
			continue
		}
		errs = append(errs, t.checkKeepsReleases(path))
		files[path] = t.format()
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for path, text := range files {
		if err := os.WriteFile(path, text, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// readReleases reads every folder under root that has an NvInfer.h, and returns the oldest first.
func readReleases(clang, root string) ([]*release, error) {
	entries, err := os.ReadDir(root)
	if err != nil {
		return nil, err
	}
	var dirs []string
	for _, e := range entries {
		if dir := filepath.Join(root, e.Name()); exists(filepath.Join(dir, "NvInfer.h")) {
			dirs = append(dirs, dir)
		}
	}
	if len(dirs) == 0 {
		return nil, fmt.Errorf("no folder under %s has an NvInfer.h: put each release's headers in a folder of its own", root)
	}
	c, err := newCompiler(clang)
	if err != nil {
		return nil, err
	}
	defer c.close()

	releases := make([]*release, len(dirs))
	errs := make([]error, len(dirs))
	running := make(chan struct{}, runtime.NumCPU())
	var wg sync.WaitGroup
	for i, dir := range dirs {
		running <- struct{}{}
		wg.Go(func() {
			defer func() { <-running }()
			releases[i], errs[i] = readRelease(c, dir)
			if errs[i] != nil {
				errs[i] = fmt.Errorf("%s: %w", dir, errs[i])
			}
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	slices.SortFunc(releases, func(a, b *release) int { return a.version.compare(b.version) })
	return releases, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
