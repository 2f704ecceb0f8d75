package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/loader"
	"github.com/puretrt/puretrt/loader/install"
)

func newInstall() *cobra.Command {
	var opts install.Options
	cmd := &cobra.Command{
		Use:   "install [NAME[==VERSION]...]",
		Short: "Get NVIDIA's libraries, and the fallback's, through pip or from wheels",
		Long:  installHelp(),
		Example: `  puretrt install
  puretrt install 10-lean cuda
  puretrt install rtx==1.4
  puretrt install --from wheels`,
		RunE: func(cmd *cobra.Command, names []string) error {
			return runInstaller(cmd, &opts, "installed", func() ([]install.Package, error) {
				return install.Install(cmd.Context(), names, &opts)
			})
		},
	}
	addInstallFlags(cmd, &opts)
	return cmd
}

func newBundle() *cobra.Command {
	var opts install.BundleOptions
	cmd := &cobra.Command{
		Use:   "bundle DIR [NAME[==VERSION]...]",
		Short: "Copy libraries to a program's folder, to ship with it",
		Long: `Copy libraries and their licences to DIR/` + loader.BundleFolder + `, where a program in DIR finds them with no
variable set. DIR can then be moved, or copied to another machine.

The names are those of puretrt install, and what is not installed yet is installed first.
With no name: the newest installed version of each.`,
		Example: `  puretrt bundle dist
  puretrt bundle dist rtx cuda onnxruntime --platform windows/amd64
  puretrt bundle dist 10 cuda --run-only`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "" {
				return usagef("bundle needs the program's folder")
			}
			return runInstaller(cmd, &opts.Options, "bundled", func() ([]install.Package, error) {
				return install.Bundle(cmd.Context(), args[0], args[1:], &opts)
			})
		},
	}
	addInstallFlags(cmd, &opts.Options)
	cmd.Flags().BoolVar(&opts.RunOnly, "run-only", false, "leave out what only building needs")
	return cmd
}

func addInstallFlags(cmd *cobra.Command, opts *install.Options) {
	f := cmd.Flags()
	f.StringArrayVar(&opts.From, "from", nil, "take the libraries from this `wheel` or folder of wheels, without Python; may be repeated")
	f.StringVar(&opts.Platform, "platform", "", "the `os/cpu` to get libraries for: linux/amd64, linux/arm64 or windows/amd64 (default: this machine's)")
	f.StringVar(&opts.Python, "python", "", "the `interpreter` whose pip to use (default: the first pip in PATH)")
	f.IntVar(&opts.CUDA, "cuda", 0, "the CUDA `major` version to get packages for, 12 or 13 (default: the driver's)")
}

// runInstaller shows the progress of work, which uses opts, and lists its packages with the word done.
func runInstaller(cmd *cobra.Command, opts *install.Options, done string, work func() ([]install.Package, error)) error {
	opts.Progress = installProgress()
	var packages []install.Package
	err := uninterrupted(cmd.Context(), func() (err error) {
		packages, err = work()
		return err
	})
	if errors.Is(err, install.ErrBadName) {
		return usageError{err}
	}
	var p page
	for _, pkg := range packages {
		state := done
		if pkg.Existed {
			state = "already installed"
		}
		p.row(pkg.Name, pkg.Version, state, pkg.Dir)
	}
	return errors.Join(err, p.print())
}

func installHelp() string {
	var b strings.Builder
	b.WriteString("Get libraries from their makers' Python packages, through your pip, into the cache folder.\n\nNames:\n")
	for _, item := range install.Items() {
		fmt.Fprintf(&b, "  %-12s %s\n", item.Name, item.Summary)
	}
	return b.String() + "\nWith no name: " + strings.Join(install.Defaults(), ", ") + "; with --from, all that is there."
}

func installProgress() func(install.Event) {
	var current string
	return func(e install.Event) {
		name := fmt.Sprintf("%s: %s", e.Name, e.Stage)
		if name != current {
			display.finish(current)
			current = name
		}
		if e.Stage != install.Finished {
			display.update(name, "", e.Done, e.Total, true)
		}
	}
}
