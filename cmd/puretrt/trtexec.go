package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/cmd/puretrt/internal/trtexec"
)

func newTrtexec() *cobra.Command {
	cmd := &cobra.Command{
		Use:                "trtexec",
		Short:              "Build and time an engine with the flags and files of NVIDIA's trtexec",
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			options, err := trtexec.Parse(args)
			if err != nil {
				return usageError{trtexec.Explain(err)}
			}
			if options.Help {
				return cmd.Help()
			}
			// There are no progress bars: TensorRT's log goes to standard output, as in trtexec, and would break them up.
			return trtexec.Run(cmd.Context(), options, trtexec.Env{
				Stdout:        escapingWriter{cmd.OutOrStdout()},
				Stderr:        escapingWriter{cmd.ErrOrStderr()},
				BuildInChild:  true,
				Uninterrupted: func(write func() error) error { return uninterrupted(cmd.Context(), write) },
			})
		},
	}
	cmd.SetHelpTemplate(trtexec.Usage())
	return cmd
}

// escapingWriter applies escapeLines to each write, which must be of whole lines.
type escapingWriter struct{ w io.Writer }

func (e escapingWriter) Write(text []byte) (int, error) {
	if _, err := io.WriteString(e.w, escapeLines(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}
