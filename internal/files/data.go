package files

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// These checks are for the readers of weights, tensors and tables.
// A head is a file's first HeadSize bytes, or all there are.

// CheckFetched refuses what a failed or skipped download leaves, such as a Git LFS pointer or an error page.
func CheckFetched(head []byte) error {
	if what := placeholder(head); what != "" {
		return errors.New("it is " + what)
	}
	return nil
}

// IsCacheEntry reports whether path is a regular file that starts as the entries of an engine cache do.
func IsCacheEntry(path string) bool {
	if IsStream(path) {
		return false
	}
	f, err := Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	head, _ := readAt(f, 0, int64(len(cacheEntryMagic)))
	return string(head) == cacheEntryMagic
}

// Recognize names a binary format, as in "a gzip archive", or returns "".
func Recognize(head []byte) string {
	if isText(head) {
		return ""
	}
	switch f := binaryFormat(head); {
	case f.what != "":
		return f.what
	case len(head) >= planHeaderSize && hasPlanMagic(head), metadataEnd(head) > 0 && bytes.HasPrefix(head[4:], []byte(`{"`)):
		return "a TensorRT plan"
	case len(head) > 2 && head[0] == 0x08 && head[1] >= 3 && head[1] < 32 && head[2] == 0x12: // ir_version and producer_name
		return "an ONNX model"
	}
	return ""
}

var numberText = regexp.MustCompile(`^\x{feff}?[-+.,;\[\]0-9eE \t\r\n]*[0-9][,;\] \t\r\n][-+.,;\[\]0-9eE \t\r\n]*$`)

// CheckRaw refuses a file that would be misread as a tensor's raw data. Such data can start
// like anything, so a .bin or .raw file is refused only by [CheckFetched].
func CheckRaw(name string, head []byte) error {
	if err := CheckFetched(head); err != nil || slices.Contains([]string{".bin", ".raw"}, strings.ToLower(filepath.Ext(name))) {
		return err
	}
	what := Recognize(head)
	if len(head) >= 8 && numberText.Match(head) {
		what = "numbers written as text"
	}
	if what == "" {
		return nil
	}
	return fmt.Errorf("it is %s, not raw data: save the array with numpy.save or tofile, or name the file .bin if it is raw after all", what)
}
