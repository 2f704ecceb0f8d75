package cache

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const childDir = "PURETRT_TEST_CACHE_CHILD"

// child runs the calling test again in another process, where childDir holds dir.
func child(t *testing.T, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(os.Environ(), childDir+"="+dir)
	return cmd
}

// start returns the child's further output once it has printed "ready".
func start(t *testing.T, cmd *exec.Cmd) io.Reader {
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	out := bufio.NewReader(pipe)
	line, _ := out.ReadString('\n')
	require.Equal(t, "ready\n", line)
	return out
}

func TestEightGoroutinesInTwoProcessesBuildOnce(t *testing.T) {
	key := testKey(t, "w")
	if dir := os.Getenv(childDir); dir != "" {
		var waiting, done sync.WaitGroup
		waiting.Add(8)
		s := &Store{Dir: dir, OnWait: func(string) { waiting.Done() }}
		for range 8 {
			done.Go(func() {
				e, writer, err := s.GetOrLock(t.Context(), key, nil)
				defer writer.Unlock()
				if writer != nil {
					time.Sleep(5 * lockPoll)
					fmt.Println("built")
					assert.NoError(t, writer.Put([]byte("plan"), nil))
				} else if assert.NoError(t, err) {
					fmt.Printf("got %s\n", e.Plan)
					assert.NoError(t, e.Close())
				}
			})
		}
		waiting.Wait()
		fmt.Println("ready")
		done.Wait()
		return
	}
	// Holding the lock until all sixteen have missed makes them really compete.
	s := &Store{Dir: t.TempDir()}
	gate, err := s.Lock(t.Context(), key)
	require.NoError(t, err)
	a, b := child(t, s.Dir), child(t, s.Dir)
	both := io.MultiReader(start(t, a), start(t, b))
	gate.Unlock()
	out, err := io.ReadAll(both)
	require.NoError(t, errors.Join(err, a.Wait(), b.Wait()), "%s", out)
	assert.Equal(t, 1, strings.Count(string(out), "built"))
	assert.Equal(t, 15, strings.Count(string(out), "got plan"))
	assert.Equal(t, []string{key.file}, names(t, s.Dir))
}

func kill(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Process.Kill())
	require.ErrorContains(t, cmd.Wait(), killedStatus)
}

func TestWriterKilledHalfWay(t *testing.T) {
	s, key := &Store{Dir: os.Getenv(childDir)}, testKey(t, "w")
	if s.Dir != "" {
		t.Fatal(writeHalf(t, s, key, func() error {
			fmt.Println("ready")
			time.Sleep(time.Minute)
			return io.EOF
		}))
	}
	s.Dir = t.TempDir()
	cmd := child(t, s.Dir)
	start(t, cmd)
	assert.Empty(t, prune(t, s, PruneOptions{All: true}), "the writer is alive")
	kill(t, cmd)
	assert.Equal(t, Absent, miss(t, s, key).Kind)
	assert.Len(t, prune(t, s, PruneOptions{}), 1)
	assert.Empty(t, names(t, s.Dir))
}

func TestWriterKilledAtAnyTime(t *testing.T) {
	plans := []string{strings.Repeat("a", 200_000), strings.Repeat("b", 200_000)}
	for name, c := range map[string]*Cipher{"plain": nil, "bytes": xorBytes(7), "file": xorFile(7, func(string) {})} {
		t.Run(name, func(t *testing.T) {
			s, key := &Store{Dir: os.Getenv(childDir), Cipher: c}, testKey(t, "w")
			if s.Dir != "" {
				fmt.Println("ready")
				for i := range 100_000 {
					put(t, s, key, plans[i%2])
				}
				return
			}
			s.Dir = t.TempDir()
			for i := range 15 {
				put(t, s, key, plans[0])
				require.Len(t, names(t, s.Dir), len(entryFiles(s.Path(key))), "a write clears what the last one left")
				cmd := child(t, s.Dir)
				start(t, cmd)
				time.Sleep(time.Duration(i) * 700 * time.Microsecond)
				kill(t, cmd)
				e, err := s.Get(t.Context(), key)
				if c != nil && err != nil {
					require.ErrorAs(t, err, new(*Miss))
					continue
				}
				require.NoError(t, err)
				require.True(t, string(e.Plan) == plans[0] || string(e.Plan) == plans[1])
				require.NoError(t, e.Close())
			}
		})
	}
}

// A reader in another process has the entry open while it is replaced, and then removed.
func TestAnOpenEntryIsReplacedAndPruned(t *testing.T) {
	s, key := &Store{Dir: os.Getenv(childDir)}, testKey(t, "w")
	if s.Dir != "" {
		f, h, err := openEntry(s.Path(key), key.digest)
		require.NoError(t, err)
		defer closeRead(f)
		fmt.Println("ready")
		_, _ = io.ReadAll(os.Stdin)
		plan, err := io.ReadAll(io.NewSectionReader(f, h.offset, h.plan.Size))
		require.NoError(t, err)
		assert.Equal(t, "first", string(plan))
		return
	}
	for _, change := range []func(){
		func() {
			put(t, s, key, "second")
			assert.Equal(t, "second", hit(t, s, key))
		},
		func() { assert.Len(t, prune(t, s, PruneOptions{All: true}), 1) },
	} {
		s.Dir = t.TempDir()
		put(t, s, key, "first")
		cmd := child(t, s.Dir)
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		rest := start(t, cmd)
		change()
		require.NoError(t, stdin.Close())
		out, err := io.ReadAll(rest)
		require.NoError(t, errors.Join(err, cmd.Wait()), "%s", out)
		assert.LessOrEqual(t, len(names(t, s.Dir)), 1)
	}
}

// Each release of a lock removes its file, while others are opening that.
func TestProcessesAddToASharedFile(t *testing.T) {
	const writers, each = 3, 25
	if dir := os.Getenv(childDir); dir != "" {
		fmt.Println("ready")
		path := filepath.Join(dir, "shared")
		var all sync.WaitGroup
		for range writers {
			all.Go(func() {
				for range each {
					assert.NoError(t, UpdateShared(t.Context(), path, func(old []byte) ([]byte, error) { return append(old[:len(old):len(old)], 'x'), nil }))
					_, err := ReadShared(path)
					assert.NoError(t, err)
				}
			})
		}
		all.Wait()
		return
	}
	dir := t.TempDir()
	a, b := child(t, dir), child(t, dir)
	out, err := io.ReadAll(io.MultiReader(start(t, a), start(t, b)))
	require.NoError(t, errors.Join(err, a.Wait(), b.Wait()), "%s", out)
	assert.Len(t, read(t, filepath.Join(dir, "shared")), 2*writers*each)
}
