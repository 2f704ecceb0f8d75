package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// envChild marks the process that builds a model.
const envChild = "PURETRT_SERVER_BUILD"

var buildMainCalled atomic.Bool

// BuildMain lets a server build each model in a child process, where a crash of TensorRT harms
// nothing else. Call it first in main, or in TestMain. The child is this same program: there
// BuildMain builds the model and exits. Anywhere else it returns at once.
func BuildMain() {
	buildMainCalled.Store(true)
	if os.Getenv(envChild) == "" {
		return
	}
	var r recipe
	err := json.NewDecoder(os.Stdin).Decode(&r)
	if err == nil {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // It ends when the server does, however that comes about.
			os.Exit(1)
		}()
		err = r.complete(context.Background(), true, slog.New(slog.NewJSONHandler(os.Stdout, nil)))
	}
	v := verdict{Recipe: &r}
	if err != nil {
		v.Failure = err.Error()
	}
	fmt.Println() // Native code may have left a line open.
	if json.NewEncoder(os.Stdout).Encode(v) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// verdict is the child's last line.
type verdict struct {
	Recipe  *recipe `json:"puretrt_recipe"`
	Failure string  `json:"puretrt_failure"`
}

// build returns the recipe completed, with its engines in the cache.
func (s *Server) build(r *recipe, log *slog.Logger) (_ *recipe, err error) {
	select {
	case s.builds <- struct{}{}:
		defer func() { <-s.builds }()
	case <-s.life.Done():
		return nil, errStopping
	}
	ctx, cancel := context.WithTimeout(s.life, s.options.BuildTimeout)
	defer cancel()
	if s.options.BuildInProcess {
		err = r.complete(ctx, false, log)
	} else {
		r, err = buildInChild(ctx, r, log)
	}
	switch {
	case err != nil && s.life.Err() != nil:
		return nil, errStopping
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("the build was stopped after %v: raise --build-timeout", s.options.BuildTimeout)
	}
	return r, err
}

func buildInChild(ctx context.Context, r *recipe, log *slog.Logger) (*recipe, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program, to build in a child process: %w", err)
	}
	cmd := exec.CommandContext(ctx, self)
	output, sink := io.Pipe()
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), envChild+"=1"), sink, sink, time.Second
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a child process to build in: %w", err)
	}
	log.Debug("building in a child process", "pid", cmd.Process.Pid)
	ended := make(chan error, 1)
	go func() {
		_ = json.NewEncoder(stdin).Encode(r) // A child that is gone shows in Wait.
		ended <- cmd.Wait()
		_ = sink.Close()
	}()
	v, stray := relay(ctx, output, log)
	switch err := <-ended; {
	case v.Recipe == nil:
		return nil, fmt.Errorf("the process that was building it crashed (%v): %s", err, strings.Join(stray, "; "))
	case v.Failure != "":
		return nil, errors.New(v.Failure)
	}
	return v.Recipe, nil
}

// relay logs what a child logs, and returns its verdict and the start of whatever else it printed.
func relay(ctx context.Context, output io.Reader, log *slog.Logger) (v verdict, stray []string) {
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		line := bytes.TrimSpace(lines.Bytes())
		var record map[string]any
		switch err := json.Unmarshal(line, &record); {
		case len(line) == 0:
		case err != nil:
			log.Debug("the building process printed a line", "line", string(line))
			if len(stray) < 4 {
				stray = append(stray, fmt.Sprintf("%.200s", line))
			}
		case record["puretrt_recipe"] != nil:
			if err := json.Unmarshal(line, &v); err != nil {
				v = verdict{new(recipe), "read the building process's result: " + err.Error()}
			}
		default:
			var level slog.Level
			_ = level.UnmarshalText(fmt.Append(nil, record[slog.LevelKey])) // Otherwise it is Info.
			var attrs []any
			for _, key := range slices.Sorted(maps.Keys(record)) {
				if key != slog.TimeKey && key != slog.LevelKey && key != slog.MessageKey {
					attrs = append(attrs, key, record[key])
				}
			}
			log.Log(ctx, level, fmt.Sprint(record[slog.MessageKey]), attrs...)
		}
	}
	_, _ = io.Copy(io.Discard, output) // An overlong line must not block the child.
	return v, stray
}
