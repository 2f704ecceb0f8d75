package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/puretrt/puretrt/session"
)

type cacheFlags struct {
	dir    string
	asJSON bool
}

func newCache() *cobra.Command {
	var f cacheFlags
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "List, verify and prune cached engines",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("cache needs a subcommand: list, verify or prune")
		},
	}
	cmd.PersistentFlags().StringVar(&f.dir, "dir", "", "the engine cache's `folder` (default: the one that a session uses)")
	cmd.PersistentFlags().BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.AddCommand(
		f.subcommand("list", "List the entries, most recently used first", f.list),
		f.subcommand("verify", "Check every entry's checksum, and fail if one is bad", f.verify),
		f.newPrune(),
	)
	return cmd
}

// subcommand returns a subcommand that opens the cache for run.
func (f *cacheFlags) subcommand(name, short string, run func(context.Context, *session.Cache) error) *cobra.Command {
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		// A mistyped folder would pass verification.
		if f.dir != "" && !exists(f.dir) {
			return fmt.Errorf("--dir %s: there is no such folder", f.dir)
		}
		cache, err := session.OpenCache(f.dir)
		if err != nil {
			return err
		}
		return run(cmd.Context(), cache)
	}}
}

func (f *cacheFlags) list(_ context.Context, cache *session.Cache) error {
	entries, err := cache.List()
	if err != nil {
		return err
	}
	return f.printEntries(cache, entries)
}

func (f *cacheFlags) verify(ctx context.Context, cache *session.Cache) error {
	entries, err := cache.Verify(ctx)
	if err != nil {
		return err
	}
	if bad := slices.DeleteFunc(slices.Clone(entries), func(e session.CacheEntry) bool { return e.Problem == "" }); len(bad) > 0 {
		err = fmt.Errorf("%s cannot be used: `puretrt cache prune` removes those that are damaged", count(len(bad), "entry", "entries"))
	}
	return errors.Join(f.printEntries(cache, entries), err)
}

func (f *cacheFlags) printEntries(cache *session.Cache, entries []session.CacheEntry) error {
	var p page
	var total int64
	for i, e := range entries {
		if i == 0 {
			p.row("FILE", "MODEL", "SIZE", "LAST USED", "PROBLEM")
		}
		p.row(filepath.Base(e.Path), cmp.Or(e.Model, "-"), formatSize(e.Size), e.LastUsed.Local().Format(time.DateTime), cmp.Or(e.Problem, "-"))
		total += e.Size
	}
	p.linef("%s, %s, in %s", count(len(entries), "entry", "entries"), formatSize(total), cache.Dir())
	return printResult(&p, f.asJSON, entries)
}

func (f *cacheFlags) newPrune() *cobra.Command {
	var opts session.PruneOptions
	cmd := f.subcommand("prune", "Remove damaged entries, and on request old ones", func(ctx context.Context, cache *session.Cache) error {
		removed, err := cache.Prune(ctx, &opts)
		var p page
		var total int64
		for _, r := range removed {
			p.row(filepath.Base(r.Path), formatSize(r.Size), r.Reason)
			total += r.Size
		}
		verb := "Removed"
		if opts.DryRun {
			verb = "Would remove"
		}
		p.linef("%s %s, %s, from %s", verb, count(len(removed), "file", "files"), formatSize(total), cache.Dir())
		return errors.Join(printResult(&p, f.asJSON, removed), err)
	})
	cmd.Example = "  puretrt cache prune --older-than 30d --max-size 20GiB"
	cmd.Flags().Func("older-than", "remove entries not used for this `time`, such as 12h or 30d", func(text string) error {
		age, err := parseQuantity(text, timeUnits, "12h or 30d")
		opts.MaxAge = time.Duration(age)
		return err
	})
	cmd.Flags().Func("max-size", "remove the least recently used entries beyond this `size`, such as 20GiB", func(text string) (err error) {
		opts.MaxSize, err = parseQuantity(text, sizeUnits, "500MB or 20GiB")
		return err
	})
	cmd.Flags().BoolVar(&opts.All, "all", false, "remove every entry")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "only say what would be removed")
	return cmd
}

// A quantity needs a unit: "--max-size 20" would empty the cache of somebody who meant gigabytes.
var (
	quantity  = regexp.MustCompile(`^(\d+(?:\.\d+)?)\p{Zs}*([a-z]+)$`)
	timeUnits = map[string]float64{"s": 1e9, "min": 60e9, "h": 3600e9, "d": 86400e9, "w": 7 * 86400e9}
	sizeUnits = map[string]float64{
		"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
)

func parseQuantity(text string, units map[string]float64, example string) (int64, error) {
	if parts := quantity.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); parts != nil {
		number, _ := strconv.ParseFloat(parts[1], 64)
		if value := number * units[parts[2]]; value >= 1 && value < math.MaxInt64 {
			return int64(value), nil
		}
	}
	return 0, fmt.Errorf("want a positive number with a unit, such as %s", example)
}
