package cache

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// writeHalf starts to replace an entry, under its lock, and then calls interrupt.
func writeHalf(t testing.TB, s *Store, key Key, interrupt func() error) error {
	writer, err := s.Lock(t.Context(), key)
	require.NoError(t, err)
	defer writer.Unlock()
	rest := readerFunc(func([]byte) (int, error) { return 0, interrupt() })
	return replace(s.Path(key), s.Path(key), io.MultiReader(strings.NewReader("half"), rest))
}

func tryPut(t testing.TB, s *Store, key Key, plan string) error {
	writer, err := s.Lock(t.Context(), key)
	if err != nil {
		return err
	}
	defer writer.Unlock()
	return writer.Put([]byte(plan), []byte("meta"))
}

func put(t testing.TB, s *Store, key Key, plan string) {
	t.Helper()
	require.NoError(t, tryPut(t, s, key, plan))
}

func hit(t testing.TB, s *Store, key Key) string {
	t.Helper()
	e, err := s.Get(t.Context(), key)
	require.NoError(t, err)
	defer func() { require.NoError(t, e.Close()) }()
	assert.Equal(t, "meta", string(e.Meta))
	return string(e.Plan)
}

func miss(t testing.TB, s *Store, key Key) *Miss {
	t.Helper()
	_, err := s.Get(t.Context(), key)
	var m *Miss
	require.ErrorAs(t, err, &m)
	return m
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func write(t testing.TB, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o644))
}

func names(t testing.TB, dir string) (list []string) {
	t.Helper()
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, f := range files {
		list = append(list, f.Name())
	}
	return list
}

func TestReplaceLeavesOpenEntriesAlone(t *testing.T) {
	s, key := &Store{Dir: filepath.Join(t.TempDir(), "模型 é", "cache")}, testKey(t, "w")
	assert.Equal(t, Absent, miss(t, s, key).Kind)
	assert.NoDirExists(t, s.Dir)
	put(t, s, key, "narrow")
	old, err := s.Get(t.Context(), key)
	require.NoError(t, err)

	_, writer, err := s.GetOrLock(t.Context(), key, func(*Entry) error { return errors.New("batch 8 is outside its profile") })
	require.NoError(t, err)
	assert.Equal(t, &Miss{Kind: Rejected, Path: s.Path(key), Reason: "batch 8 is outside its profile"}, writer.Miss)
	assert.Equal(t, "narrow", hit(t, s, key), "a hit does not wait for the lock")
	require.NoError(t, writer.Put([]byte("wide"), []byte("meta")))
	writer.Unlock()
	writer.Unlock()
	assert.ErrorIs(t, writer.Put([]byte("late"), nil), errUnlocked)

	assert.Equal(t, "wide", hit(t, s, key))
	assert.Equal(t, "narrow", string(old.Plan))
	assert.NoError(t, errors.Join(old.Close(), old.Close()))
	assert.Equal(t, []string{key.file}, names(t, s.Dir))
}

func TestMissesAreExplained(t *testing.T) {
	s, n := &Store{Dir: t.TempDir()}, Name{Model: "m.onnx", SM: "90"}
	put(t, s, testKey(t, "2x"), "plan")
	put(t, s, keyOf(t, n, "weights", "9x", "TensorRT version", "8.6.1", "tf32", "0"), "plan")
	assert.Equal(t, "weights differ", miss(t, s, testKey(t, "3x")).Reason)
	assert.Equal(t, `TensorRT version differs (cached "10.16.1", now "11.0.0")`,
		miss(t, s, keyOf(t, n, "weights", "2x", "TensorRT version", "11.0.0")).Reason)
	assert.Equal(t, `tf32 differs (cached "0", now unset)`, miss(t, s, keyOf(t, n, "weights", "9x", "TensorRT version", "8.6.1")).Reason)
	assert.Contains(t, miss(t, s, keyOf(t, Name{Prefix: "p"}, "weights", "2x", "TensorRT version", "10.16.1")).Reason, "another prefix")
	assert.Contains(t, miss(t, s, keyOf(t, Name{Model: "other"}, "weights", "4x")).Reason, "no engine for this model")
}

func TestAnyDamageIsAMiss(t *testing.T) {
	s, key := &Store{Dir: t.TempDir()}, testKey(t, "w")
	put(t, s, key, "the plan")
	good := read(t, s.Path(key))
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1
		write(t, s.Path(key), flipped)
		assert.Contains(t, []MissKind{Damaged, Newer}, miss(t, s, key).Kind, "byte %d", i)
		write(t, s.Path(key), good[:i])
		assert.Equal(t, Damaged, miss(t, s, key).Kind, "%d bytes", i)
	}
	write(t, s.Path(key), append(bytes.Clone(good), 0))
	assert.Equal(t, Damaged, miss(t, s, key).Kind)

	other := testKey(t, "other")
	write(t, s.Path(other), good)
	assert.Contains(t, miss(t, s, other).Reason, "another key")

	good[8] = formatVersion + 1
	write(t, s.Path(key), good)
	assert.Equal(t, Newer, miss(t, s, key).Kind)
	put(t, s, key, "rebuilt")
	assert.Equal(t, "rebuilt", hit(t, s, key))
}

func TestFailedPutKeepsTheOldEntry(t *testing.T) {
	s, key := &Store{Dir: t.TempDir()}, testKey(t, "w")
	put(t, s, key, "old")
	err := writeHalf(t, s, key, func() error { return io.ErrUnexpectedEOF })
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.ErrorIs(t, tryPut(t, s, key, ""), errEmptyPlan)
	assert.Equal(t, "old", hit(t, s, key))
	assert.Len(t, names(t, s.Dir), 1)
	assert.ErrorAs(t, tryPut(t, &Store{Dir: s.Path(key)}, key, "x"), new(*WriteError))
}

func TestWaitingHonoursContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, key := &Store{Dir: t.TempDir(), OnWait: func(string) { cancel() }}, testKey(t, "w")
	writer, err := s.Lock(t.Context(), key)
	require.NoError(t, err)
	defer writer.Unlock()
	put(t, s, testKey(t, "other"), "keys do not wait for each other")
	_, _, err = s.GetOrLock(ctx, key, nil)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestSharedFileLosesNoUpdate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", TimingName("90"))
	data, err := ReadShared(path)
	require.NoError(t, err)
	assert.Nil(t, data)
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			assert.NoError(t, UpdateShared(t.Context(), path, func(old []byte) ([]byte, error) {
				time.Sleep(time.Millisecond)
				return append(old, strconv.Itoa(i)...), nil
			}))
		})
	}
	wg.Wait()
	assert.ErrorIs(t, UpdateShared(t.Context(), path, func([]byte) ([]byte, error) { return []byte("x"), io.EOF }), io.EOF)
	assert.ElementsMatch(t, []byte("01234567"), read(t, path))
}

// format1 is never written again: it stands for users' caches.
const format1 = "../../../tests/formats/testdata/store"

func TestFormat1StillOpens(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(format1)))
	assert.Equal(t, "a plan in format 1", hit(t, &Store{Dir: dir}, testKey(t, "fixture")))
	assert.Equal(t, "a plan in format 1", hit(t, &Store{Dir: dir, Cipher: xorBytes(7)}, testKey(t, "fixture")))
}

func FuzzEntry(f *testing.F) {
	s, key := &Store{Dir: f.TempDir()}, testKey(f, "fixture")
	f.Add(read(f, filepath.Join(format1, key.file)), false)
	f.Add(read(f, filepath.Join(format1, key.file+encryptedExt+metaExt)), true)
	f.Fuzz(func(t *testing.T, data []byte, reseal bool) {
		// A right header checksum lets mutations reach the code behind it.
		data = bytes.Clone(data)
		if reseal && len(data) >= fixedSize {
			if end := int(binary.LittleEndian.Uint32(data[16:])); end >= fixedSize && end <= len(data) {
				binary.LittleEndian.PutUint32(data[12:], crc32.Checksum(data[16:end], castagnoli))
			}
		}
		write(t, s.Path(key), data)
		_, err := s.Verify(t.Context())
		require.NoError(t, err)
		e, err := s.Get(t.Context(), key)
		if err != nil {
			require.ErrorAs(t, err, new(*Miss))
			return
		}
		require.Equal(t, "a plan in format 1", string(e.Plan))
		require.NoError(t, e.Close())
	})
}

func BenchmarkWarm90MB(b *testing.B) {
	s, key := &Store{Dir: b.TempDir()}, testKey(b, "w")
	put(b, s, key, strings.Repeat("plan bytes", 9_000_000))
	b.Run("ReadFile", func(b *testing.B) {
		for b.Loop() {
			read(b, s.Path(key))
		}
	})
	b.Run("Get", func(b *testing.B) {
		for b.Loop() {
			e, err := s.Get(b.Context(), key)
			require.NoError(b, err)
			require.NoError(b, e.Close())
		}
	})
	b.Run("SumFile", func(b *testing.B) {
		for b.Loop() {
			_, err := SumFile(s.Path(key))
			require.NoError(b, err)
		}
	})
}
