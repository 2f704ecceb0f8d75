package cache

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Cipher encrypts cached plans. The .engine.encrypted file holds only the
// cipher's output, as in ONNX Runtime. The header goes in a .meta file beside it.
//
// Its functions do their own file I/O, as ONNX Runtime's decryption libraries do. They get
// the entry's final name, under its lock. Decrypt is required. With a nil Encrypt nothing is stored.
type Cipher struct {
	Encrypt func(path string, plan []byte) error
	Decrypt func(path string) ([]byte, error)
}

// read decrypts an entry. It checks the ciphertext first, to tell damage (a miss) from a wrong key (an error).
func (c *Cipher) read(path, digest string) (*Entry, error) {
	h, err := verifyEncrypted(path, digest)
	if err != nil {
		return nil, err
	}
	if c.Decrypt == nil {
		return nil, fmt.Errorf("%w %s: there is no decrypt function", ErrDecrypt, path)
	}
	plan, err := c.Decrypt(path)
	if err == nil && checksumOf(plan) != h.plan {
		err = errors.New("the result is not the plan that was stored")
	}
	if err != nil {
		return nil, fmt.Errorf("%w %s: %w; use the key that encrypted it, or delete the file to build again", ErrDecrypt, path, err)
	}
	return &Entry{Plan: plan, Meta: h.Meta, Path: path, release: func() error { clear(plan); return nil }}, nil
}

func verifyEncrypted(path, digest string) (*header, error) {
	f, h, err := openEntry(path+metaExt, digest)
	if err != nil {
		return nil, err
	}
	closeRead(f)
	sum, err := checksumFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged("its encrypted plan is missing")
	} else if err != nil {
		return nil, err
	}
	return h, sum.verify(*h.Encrypted)
}

func checksumFile(path string) (sum checksum, err error) {
	f, _, err := openRegular(path)
	if err != nil {
		return sum, err
	}
	defer closeRead(f)
	_, err = io.Copy(&sum, f)
	return sum, err
}

// write encrypts and stores a plan. The entry is marked as unfinished meanwhile, since encrypt need not be atomic.
func (c *Cipher) write(path string, h *header, plan []byte) error {
	if c.Encrypt == nil {
		return ErrNoEncrypt
	}
	plan = bytes.Clone(plan) // Encrypt may work in place.
	defer clear(plan)
	h.Encrypted = &checksum{}
	if err := h.write(path+metaExt, path, nil); err != nil {
		return err
	}
	if err := c.encryptTo(path, h, plan); err != nil {
		_ = removeEntry(path)
		return err
	}
	return h.write(path+metaExt, path, nil)
}

func (c *Cipher) encryptTo(path string, h *header, plan []byte) error {
	// The old plan must not pass for the new one if encrypt writes nothing.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &WriteError{filepath.Dir(path), err}
	}
	if err := c.Encrypt(path, plan); err != nil {
		return fmt.Errorf("encrypting the engine to %s: %w", path, err)
	}
	sum, err := checksumFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && sum.Size == 0:
		return fmt.Errorf("encrypt reported success but wrote nothing to %s", path)
	case err != nil:
		return fmt.Errorf("reading back the encrypted engine: %w", err)
	case sum == h.plan:
		return fmt.Errorf("encrypt wrote the plan to %s unchanged, so it was removed: fix the function or turn encryption off", path)
	}
	// A library that ignores a full disk reports success over half a file. Stored
	// as intact, that would fail every later open.
	if c.Decrypt != nil {
		back, err := c.Decrypt(path)
		defer clear(back)
		if err != nil {
			return fmt.Errorf("%w %s that was just written: %w", ErrDecrypt, path, err)
		}
		if checksumOf(back) != h.plan {
			return fmt.Errorf("%w %s that was just written: decrypt does not undo encrypt, or the disk is full", ErrDecrypt, path)
		}
	}
	// If this fails, the checksum still catches what a power cut loses.
	if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = errors.Join(f.Sync(), f.Close())
	}
	h.Encrypted = &sum
	return nil
}
