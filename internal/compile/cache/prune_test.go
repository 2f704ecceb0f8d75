package cache

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func prune(t *testing.T, s *Store, opts PruneOptions) (paths []string) {
	t.Helper()
	removed, err := s.Prune(t.Context(), opts)
	require.NoError(t, err)
	for _, r := range removed {
		paths = append(paths, r.Path)
	}
	return paths
}

func TestPruneByLastUseAndSize(t *testing.T) {
	s := &Store{Dir: t.TempDir()}
	var keys []Key
	for i, weights := range []string{"a", "b", "c", "d"} {
		keys = append(keys, testKey(t, weights))
		put(t, s, keys[i], strings.Repeat("x", 10_000))
		require.NoError(t, os.Chtimes(s.Path(keys[i]), time.Time{}, time.Now().Add(time.Duration(i-4)*time.Hour)))
	}
	hit(t, s, keys[0])
	assert.Empty(t, prune(t, s, PruneOptions{}))
	assert.Len(t, prune(t, s, PruneOptions{All: true, DryRun: true}), 4)
	assert.Equal(t, []string{s.Path(keys[1])}, prune(t, s, PruneOptions{MaxAge: 150 * time.Minute}))
	assert.Equal(t, []string{s.Path(keys[2])}, prune(t, s, PruneOptions{MaxSize: 25_000}))
	infos, err := s.List()
	require.NoError(t, err)
	require.Len(t, infos, 2)
	assert.Equal(t, keys[0].String(), infos[0].Key)
	assert.Equal(t, "m.onnx", infos[0].Model)
	assert.Equal(t, keys[0].fields, infos[0].Fields)
}

func TestVerifyAndPruneDamage(t *testing.T) {
	s, key, newer := &Store{Dir: t.TempDir()}, testKey(t, "w"), testKey(t, "newer")
	var paths []string
	for _, store := range []*Store{s, {Dir: s.Dir, Cipher: xorBytes(7)}} {
		put(t, store, key, "plan")
		data := read(t, store.Path(key))
		data[len(data)-1]++
		write(t, store.Path(key), data)
		paths = append(paths, store.Path(key))
	}
	paths = append(paths, s.Path(testKey(t, "zeroed")))
	write(t, paths[2], make([]byte, 4096))
	write(t, s.Path(newer), []byte(magic+"\x02\x00\x00\x00"))
	infos, err := s.Verify(t.Context())
	require.NoError(t, err)
	var problems []MissKind
	for _, info := range infos {
		problems = append(problems, info.Problem)
	}
	assert.ElementsMatch(t, []MissKind{Damaged, Damaged, Damaged, Newer}, problems)
	assert.ElementsMatch(t, paths, prune(t, s, PruneOptions{}))
	assert.Equal(t, []string{newer.file}, names(t, s.Dir))
}

func TestPruneSparesOthersFilesAndLockedEntries(t *testing.T) {
	s, key := &Store{Dir: t.TempDir()}, testKey(t, "w")
	put(t, s, key, "plan")
	write(t, filepath.Join(s.Dir, "backup.engine"), read(t, s.Path(key)))
	lookalike := testKey(t, "other").file
	for _, name := range []string{"notes.tmp", ".x.lock", TimingName("90"), lookalike, lookalike + encryptedExt} {
		write(t, filepath.Join(s.Dir, name), []byte("ftrt and so on"))
	}
	writer, err := s.Lock(t.Context(), key)
	require.NoError(t, err)
	write(t, scratchPath(s.Path(key), "tmp-AAAAAAAAAA"), nil)
	before := names(t, s.Dir)
	assert.Empty(t, prune(t, s, PruneOptions{All: true, DryRun: true}))
	assert.Empty(t, prune(t, s, PruneOptions{All: true}))
	assert.Equal(t, before, names(t, s.Dir))
	writer.Unlock()
	assert.Len(t, prune(t, s, PruneOptions{All: true}), 2)
	assert.Len(t, names(t, s.Dir), 6)
	assert.Empty(t, prune(t, &Store{Dir: filepath.Join(s.Dir, "absent")}, PruneOptions{All: true}))
}

func TestPruneTakesPartitionsAndKernels(t *testing.T) {
	s, sum := &Store{Dir: t.TempDir()}, strings.Repeat("0a", 16)
	var paths []string
	for _, name := range []string{"p_" + sum + ".partitions", "puretrt_" + sum + "_sm89.kernels", "mine.partitions", "mine.kernels"} {
		path := filepath.Join(s.Dir, name)
		write(t, path, []byte("content"))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
		paths = append(paths, path)
	}
	assert.Empty(t, prune(t, s, PruneOptions{}))
	assert.ElementsMatch(t, paths[:2], prune(t, s, PruneOptions{All: true, DryRun: true}))
	_, err := ReadShared(paths[0])
	require.NoError(t, err)
	assert.Equal(t, paths[1:2], prune(t, s, PruneOptions{MaxAge: time.Hour}), "reading is a use")
	assert.Equal(t, paths[:1], prune(t, s, PruneOptions{MaxSize: 1}))
	assert.ElementsMatch(t, []string{"mine.partitions", "mine.kernels"}, names(t, s.Dir))
}

// age makes a file look as if it was last used so many hours ago.
func age(t *testing.T, path string, hours int) {
	t.Helper()
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(hours)*time.Hour)))
}

func TestPutDropsTheLeastRecentlyUsed(t *testing.T) {
	s, plan := &Store{Dir: t.TempDir(), MaxSize: 35_000}, strings.Repeat("x", 10_000)
	a, b, c, d := testKey(t, "a"), testKey(t, "b"), testKey(t, "c"), testKey(t, "d")
	kernels := "puretrt_" + strings.Repeat("0a", 16) + "_sm89.kernels"
	for i, name := range []string{"mine.engine", TimingName("90"), kernels} {
		write(t, filepath.Join(s.Dir, name), make([]byte, 3000))
		age(t, filepath.Join(s.Dir, name), 20-i)
	}
	for i, key := range []Key{a, b, c} {
		put(t, s, key, plan)
		age(t, s.Path(key), 10-i)
	}
	assert.Len(t, names(t, s.Dir), 6, "they fit")
	hit(t, s, a)
	put(t, s, d, plan)
	assert.ElementsMatch(t, []string{"mine.engine", TimingName("90"), a.file, c.file, d.file}, names(t, s.Dir))

	put(t, s, b, strings.Repeat(plan, 4))
	assert.ElementsMatch(t, []string{"mine.engine", TimingName("90"), b.file}, names(t, s.Dir), "a new entry stays, even if it alone is too large")

	s.MaxSize = 0
	put(t, s, a, plan)
	assert.Len(t, names(t, s.Dir), 4, "no bound")
}

func TestConcurrentPutsKeepTheBound(t *testing.T) {
	dir := t.TempDir()
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			for j := range 10 {
				plan := strings.Repeat("x", 10_000)
				assert.NoError(t, tryPut(t, &Store{Dir: dir, MaxSize: 65_000}, testKey(t, fmt.Sprint(i, j)), plan))
			}
		})
	}
	wg.Wait()
	assert.Len(t, names(t, dir), 6, "as many as fit")
}

func TestPutClearsWhatKilledWritersLeft(t *testing.T) {
	s, key := &Store{Dir: t.TempDir()}, testKey(t, "w")
	other := s.Path(testKey(t, "other"))
	write(t, scratchPath(other, "lock"), nil)
	write(t, scratchPath(other, "tmp-AAAAAAAAAA"), []byte("half"))
	put(t, s, key, "plan")
	assert.Equal(t, []string{key.file}, names(t, s.Dir))
}
