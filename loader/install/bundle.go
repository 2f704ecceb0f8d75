package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/puretrt/puretrt/loader"
)

// BundleOptions adjusts [Bundle]. The zero value, or nil, is the default.
type BundleOptions struct {
	Options

	// RunOnly leaves out what only building needs: the ONNX parser, the builder resources, and the lean
	// runtime that comes with a full line. The program can then load plans, but not build them.
	RunOnly bool
}

// Bundle copies the named [Items], with their licences, to the folder [loader.BundleFolder] in dir. A program in
// dir finds them there with no variable set, wherever dir is moved. Names are as for [Install], and those that
// are not installed yet are installed first. No names means the newest installed version of each item or, with
// [Options.From], the items there.
//
// An item replaces its other versions in the bundle, and the rest of dir stays as it is. Nothing is copied
// unless every item is at hand.
func Bundle(ctx context.Context, dir string, names []string, opts *BundleOptions) ([]Package, error) {
	if opts == nil {
		opts = new(BundleOptions)
	}
	in, err := newInstaller(&opts.Options)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 && in.local == nil {
		names = in.installedNames()
		if len(names) == 0 {
			return nil, fmt.Errorf("bundle: nothing is installed for %s; name what the program needs, such as rtx cuda onnxruntime", in.platform)
		}
	}
	requests, err := in.requests(names)
	if err != nil {
		return nil, err
	}
	for i, r := range requests {
		// The program will run elsewhere, so a build that this machine's driver cannot run serves too.
		if _, ok := installed(in.root, r); !ok && in.CUDA == 0 {
			if _, ok := installed(in.root, r.withEveryCUDA()); ok {
				requests[i] = r.withEveryCUDA()
			}
		}
	}
	packages, err := in.installAll(ctx, requests)
	if err != nil {
		return nil, err
	}

	root := filepath.Join(dir, loader.BundleFolder)
	var copies []Package
	for i, p := range packages {
		in.name = requests[i].given
		if slices.ContainsFunc(packages[:i], func(earlier Package) bool { return earlier.Dir == p.Dir }) {
			continue
		}
		leaveOut := func(file string) bool { return opts.RunOnly && requests[i].onlyBuilds(file) }
		c, err := publish(root, p.Name, func(_, staged string) (manifest, error) { return in.copyPackage(ctx, p.Dir, staged, leaveOut) })
		if err != nil {
			return copies, fmt.Errorf("bundle %s: %w", in.name, err)
		}
		in.report(Finished, 0, 0)
		copies = append(copies, c)
	}
	return copies, removeOtherVersions(root, copies)
}

// installedNames returns NAME==VERSION for the newest version of each installed item.
func (in *installer) installedNames() []string {
	all := manifests(in.root)
	var names []string
	for _, e := range catalog {
		var versions []string
		for _, m := range all {
			if m.Name == e.Name && (in.CUDA == 0 || m.CUDA == 0 || m.CUDA == in.CUDA) {
				versions = append(versions, m.Version)
			}
		}
		if len(versions) > 0 {
			names = append(names, e.Name+"=="+slices.MaxFunc(versions, compareVersions))
		}
	}
	return names
}

var builderFile = regexp.MustCompile(`^(lib)?(nvonnxparser|tensorrt_onnxparser_rtx|nvinfer_builder_resource)`)

// onlyBuilds reports whether a file of the item is of no use for running plans.
func (e entry) onlyBuilds(file string) bool {
	return builderFile.MatchString(file) || e.lean != "" && strings.Contains(file, "nvinfer_lean")
}

// copyPackage copies the files of the package in the folder from to the folder to, and returns their manifest.
func (in *installer) copyPackage(ctx context.Context, from, to string, leaveOut func(file string) bool) (manifest, error) {
	m, err := readManifest(from)
	if err != nil {
		return m, err
	}
	maps.DeleteFunc(m.Files, func(file string, _ int64) bool { return leaveOut(file) })
	progress := &meter{ctx: ctx, in: in, stage: Copying}
	for _, size := range m.Files {
		progress.total += size
	}
	for file := range m.Files {
		err := create(filepath.Join(to, file), func(w io.Writer) error {
			r, err := os.Open(filepath.Join(from, file))
			if err != nil {
				return err
			}
			defer func() { _ = r.Close() }()
			return progress.copy(w, r)
		})
		if err != nil {
			return m, err
		}
	}
	return m, nil
}

// removeOtherVersions removes what an earlier bundle holds of the same items, since the loader would take the newest.
func removeOtherVersions(root string, keep []Package) error {
	var errs []error
	for _, m := range manifests(root) {
		if slices.ContainsFunc(keep, func(p Package) bool { return p.Name == m.Name }) &&
			!slices.ContainsFunc(keep, func(p Package) bool { return p.Dir == m.dir }) {
			errs = append(errs, os.RemoveAll(m.dir))
		}
	}
	return errors.Join(errs...)
}
