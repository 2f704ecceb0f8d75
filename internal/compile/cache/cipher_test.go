package cache

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func xor(key byte) func([]byte) ([]byte, error) {
	return func(data []byte) ([]byte, error) {
		for i := range data {
			data[i] ^= key
		}
		return data, nil
	}
}

// bytesCipher is a Cipher over functions that work on memory.
func bytesCipher(encrypt, decrypt func([]byte) ([]byte, error)) *Cipher {
	c := &Cipher{}
	if encrypt != nil {
		c.Encrypt = func(path string, plan []byte) error {
			data, err := encrypt(plan)
			if err != nil {
				return err
			}
			return replace(path, path, bytes.NewReader(data))
		}
	}
	if decrypt != nil {
		c.Decrypt = func(path string) ([]byte, error) {
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			return decrypt(data)
		}
	}
	return c
}

func xorBytes(key byte) *Cipher { return bytesCipher(xor(key), xor(key)) }

// xorFile calls seen with each path that it is given.
func xorFile(key byte, seen func(string)) *Cipher {
	return &Cipher{Encrypt: func(path string, plan []byte) error {
		seen(path)
		data, _ := xor(key)(plan)
		return os.WriteFile(path, data, 0o644)
	}, Decrypt: func(path string) ([]byte, error) {
		seen(path)
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		return xor(key)(data)
	}}

}

func TestCipherForms(t *testing.T) {
	dir, key := t.TempDir(), testKey(t, "w")
	forms := []*Store{{Dir: dir, Cipher: xorBytes(7)}, {Dir: dir, Cipher: xorFile(7, func(path string) {
		assert.Equal(t, filepath.Join(dir, key.file+".encrypted"), path)
		l, err := tryLock(path)
		assert.NoError(t, err)
		assert.Nil(t, l, "the lock is held")
	})}}
	for i, s := range forms {
		plan := "secret" + strings.Repeat("!", i)
		put(t, s, key, plan)
		assert.Equal(t, plan, hit(t, s, key))
		assert.Equal(t, plan, hit(t, forms[1-i], key))
		for _, name := range names(t, dir) {
			assert.NotContains(t, string(read(t, filepath.Join(dir, name))), "secret")
		}
	}
	assert.Contains(t, miss(t, &Store{Dir: dir}, key).Reason, "encryption")
}

func TestFailedDecryptIsAnErrorAndDamageIsAMiss(t *testing.T) {
	s, key := &Store{Dir: t.TempDir(), Cipher: xorBytes(7)}, testKey(t, "w")
	put(t, s, key, "secret")
	failing := bytesCipher(nil, func([]byte) ([]byte, error) { return nil, io.EOF })
	for _, c := range []*Cipher{xorBytes(8), failing, bytesCipher(nil, nil)} {
		_, writer, err := (&Store{Dir: s.Dir, Cipher: c}).GetOrLock(t.Context(), key, nil)
		assert.ErrorIs(t, err, ErrDecrypt)
		assert.NotErrorAs(t, err, new(*Miss))
		assert.Nil(t, writer)
	}
	write(t, s.Path(key), bytes.Repeat([]byte{1}, len("secret")))
	assert.Equal(t, Damaged, miss(t, s, key).Kind)
	require.NoError(t, os.Remove(s.Path(key)+metaExt))
	assert.Contains(t, miss(t, s, key).Reason, "lacks the .meta")
}

func TestBadEncryptStoresNothing(t *testing.T) {
	with := func(encrypt func(string, []byte) error) *Cipher {
		return &Cipher{Encrypt: encrypt, Decrypt: xorBytes(7).Decrypt}
	}
	for want, c := range map[string]*Cipher{
		"no encrypt function": bytesCipher(nil, xor(7)),
		"wrote nothing":       with(func(string, []byte) error { return nil }),
		"EOF":                 with(func(string, []byte) error { return io.EOF }),
		"does not undo":       with(func(path string, _ []byte) error { return os.WriteFile(path, []byte("ha"), 0o644) }),
		"unchanged":           xorBytes(0),
	} {
		s := &Store{Dir: t.TempDir(), Cipher: c}
		assert.ErrorContains(t, tryPut(t, s, testKey(t, "w"), "secret"), want)
		assert.Empty(t, names(t, s.Dir))
	}
}
