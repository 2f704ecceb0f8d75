package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print puretrt's version",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return linePage("puretrt version %s", version()).print() },
	}
}

func version() string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s", module, runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
}
