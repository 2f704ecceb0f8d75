// Command puretrt builds, runs and inspects models with NVIDIA TensorRT.
//
// Results go to standard output, and progress and logs to standard error. The exit
// status is 0, 1 for a failure, or 2 for wrong usage. See docs/command.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/outputs"
	"github.com/puretrt/puretrt/session"
)

func main() {
	session.BuildMain()
	os.Exit(execute(interruptible(), os.Args[1:]))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "puretrt",
		Short:         "Build and run models with NVIDIA TensorRT",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newInstall(),
		newBundle(),
		newDoctor(),
		newBuild(),
		newRun(),
		newInspect(),
		newBench(),
		newTrtexec(),
		newCalibrate(),
		newCompare(),
		newCache(),
		newVersion(),
		newKeysHelp(),
	)
	return root
}

// execute runs a command line, and returns the exit status.
func execute(ctx context.Context, args []string) int {
	root := newRoot()
	root.SetArgs(args)
	// Whatever fails before a subcommand starts is about flags or arguments.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }

	cmd, err := root.ExecuteContextC(ctx)
	display.close()
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, interruptedMessage)
		return 1
	}
	fmt.Fprintln(os.Stderr, "puretrt:", escapeLines(strings.TrimSpace(err.Error())))
	if !started || errors.As(err, new(usageError)) || errors.As(err, new(*outputs.PathError)) {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	return 1
}

// usageError is a mistake in the command line, which gives exit status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// oneArg accepts exactly one argument, and otherwise says what is wanted.
func oneArg(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one argument, %s, and got %d", cmd.Name(), what, len(args))
		}
		return nil
	}
}
