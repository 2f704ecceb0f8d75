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
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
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
	headers, _ := fs.Glob(os.DirFS(root), "*/NvInfer.h") // Only a bad pattern fails.
	if len(headers) == 0 {
		return nil, fmt.Errorf("no folder under %s has an NvInfer.h: put each release's headers in a folder of its own", root)
	}
	if _, err := exec.LookPath(clang); err != nil {
		return nil, fmt.Errorf("install clang or name it with -clang: %w", err)
	}
	tmp, err := os.MkdirTemp("", "abigen")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(tmp) }()
	if err := os.CopyFS(tmp, sysinclude); err != nil {
		return nil, err
	}

	releases := make([]*release, len(headers))
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for i, header := range headers {
		group.Go(func() (err error) {
			dir := filepath.Join(root, filepath.Dir(header))
			releases[i], err = readRelease(&compiler{clang, tmp}, dir)
			if err != nil {
				return fmt.Errorf("%s: %w", dir, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(releases, func(a, b *release) int { return a.version.compare(b.version) })
	return releases, nil
}
