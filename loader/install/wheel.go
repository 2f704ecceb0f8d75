package install

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto"
	_ "crypto/sha256" // for crypto.Hash.New
	_ "crypto/sha512"
	"encoding/base64"
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ErrDamaged means that a wheel does not hold what its RECORD says.
var ErrDamaged = errors.New("the wheel is damaged")

// A wheel is a Python package's file, with what its name says.
type wheel struct {
	path     string
	dist     string // as pip writes it, in lower case with hyphens
	version  string
	platform platform
}

// wheelName is DIST-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl.
var wheelName = regexp.MustCompile(`^([\w.]+)-(\d[\w.+]*)(?:-[^-]+){2,3}-([^-]+)\.whl$`)

func parseWheel(file string) (wheel, error) {
	m := wheelName.FindStringSubmatch(filepath.Base(file))
	if m == nil {
		return wheel{}, fmt.Errorf("%s is not named as a wheel is, NAME-VERSION-PYTHON-ABI-PLATFORM.whl", file)
	}
	return wheel{file, strings.ReplaceAll(strings.ToLower(m[1]), "_", "-"), m[2], platformOf(m[3])}, nil
}

// A member is a file in a wheel.
type member struct {
	*zip.File
	record
	wheel string // the file's name
}

// A record is what RECORD says of a file.
type record struct {
	digest string // ALGORITHM=BASE64
	size   int64
}

var (
	recordName = regexp.MustCompile(`^[^/]+\.dist-info/RECORD(\.jws|\.p7s)?$`)
	algorithms = map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}
)

// members returns the files of a wheel, which must be those that its RECORD lists.
func members(z *zip.Reader, wheel string) ([]member, error) {
	records, err := readRecord(z)
	if err != nil {
		return nil, err
	}
	var list []member
	for _, f := range z.File {
		name := slashes(f.Name)
		r, listed := records[name]
		delete(records, name)
		switch {
		case strings.HasSuffix(name, "/") || recordName.MatchString(name):
		case !listed:
			return nil, fmt.Errorf("RECORD has no hash for %q", f.Name)
		default:
			list = append(list, member{f, r, wheel})
		}
	}
	if len(records) > 0 {
		return nil, fmt.Errorf("it lacks %q, which RECORD lists", slices.Min(slices.Collect(maps.Keys(records))))
	}
	return list, nil
}

// readRecord returns the files that RECORD gives a hash for.
func readRecord(z *zip.Reader) (map[string]record, error) {
	i := slices.IndexFunc(z.File, func(f *zip.File) bool {
		return recordName.MatchString(slashes(f.Name)) && strings.HasSuffix(f.Name, "RECORD")
	})
	if i < 0 {
		return nil, errors.New("it has no RECORD")
	}
	f, err := z.File[i].Open()
	if err != nil {
		return nil, fmt.Errorf("RECORD: %w", err)
	}
	defer func() { _ = f.Close() }()
	table := csv.NewReader(io.LimitReader(f, 64<<20))
	table.FieldsPerRecord = 3 // the name, the digest and the size
	rows, err := table.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("RECORD: %w", err)
	}
	records := map[string]record{}
	for _, row := range rows {
		if row[1] != "" {
			size, _ := strconv.ParseInt(row[2], 10, 64) // It may be left out.
			records[slashes(row[0])] = record{row[1], size}
		}
	}
	return records, nil
}

// slashes undoes what some tools on Windows do to the names in a wheel.
func slashes(name string) string { return strings.ReplaceAll(name, `\`, "/") }

// plainName matches the names that mean a file in the folder on every system.
var plainName = regexp.MustCompile(`^\w[\w.+-]*$`)

// installedName returns the name that m gets in a package's folder, or nothing if it is neither a library
// nor a licence. The folders in a wheel are dropped, so that the libraries find each other.
func (m member) installedName(p platform) string {
	name := path.Base(slashes(m.Name))
	switch upper := strings.ToUpper(name); {
	case !m.Mode().IsRegular() || !plainName.MatchString(name):
	case strings.HasPrefix(upper, "LICENSE"), strings.HasPrefix(upper, "THIRDPARTYNOTICES"):
		dist, _, _ := strings.Cut(m.wheel, "-")
		return dist + "-" + name
	case p.isLibrary(name):
		return name
	}
	return ""
}

// copyTo writes m's content to w, and fails if that is not what RECORD says.
func (m member) copyTo(w io.Writer, progress *meter) error {
	name, want, _ := strings.Cut(m.digest, "=")
	algorithm, ok := algorithms[name]
	if !ok {
		return fmt.Errorf("%w: RECORD hashes it with %q, which wheels may not use", ErrDamaged, name)
	}
	r, err := m.Open()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	defer func() { _ = r.Close() }()
	hash := algorithm.New()
	content := io.TeeReader(r, w)
	var header bytes.Buffer
	if err := progress.copy(&header, io.LimitReader(content, 4096)); err != nil {
		return err
	}
	recorded := content
	if unsign(header.Bytes(), int64(m.UncompressedSize64), m.size) {
		recorded = io.LimitReader(content, m.size-int64(header.Len()))
	}
	hash.Write(header.Bytes())
	if err := progress.copy(hash, recorded); err != nil {
		return err
	}
	if err := progress.copy(io.Discard, content); err != nil { // the signature
		return err
	}
	if base64.RawURLEncoding.EncodeToString(hash.Sum(nil)) != strings.TrimRight(want, "=") {
		return fmt.Errorf("%w: the file differs from RECORD", ErrDamaged)
	}
	return nil
}

// unsign reports whether a file is a DLL that has grown from its recorded size by an Authenticode signature alone,
// and if so restores its header. NVIDIA signs TensorRT's DLLs after it has written RECORD. Signing appends the
// signature, padded to 8 bytes, and fills in two fields: the checksum, and the signature's offset and length.
func unsign(header []byte, size, recorded int64) bool {
	const (
		peOffset  = 0x3c
		checksum  = 88 // from the start of the PE header, in a 64-bit file
		signature = 168
	)
	if len(header) < peOffset+4 || recorded < int64(len(header)) || !bytes.HasPrefix(header, []byte("MZ")) {
		return false
	}
	field := func(b []byte) int64 { return int64(binary.LittleEndian.Uint32(b)) }
	pe := header[min(field(header[peOffset:]), int64(len(header))):]
	if len(pe) < signature+8 {
		return false
	}
	offset, length := field(pe[signature:]), field(pe[signature+4:])
	if offset != (recorded+7)&^7 || offset+length != size {
		return false
	}
	clear(pe[checksum : checksum+4])
	clear(pe[signature : signature+8])
	return true
}

// unpack checks every file of the wheels, puts their libraries and licences in dir, and returns the sizes of those.
func (in *installer) unpack(ctx context.Context, wheels []wheel, dir string) (map[string]int64, error) {
	var all []member
	for _, w := range wheels {
		name := filepath.Base(w.path)
		z, err := zip.OpenReader(w.path)
		if errors.Is(err, zip.ErrFormat) {
			return nil, fmt.Errorf("%s: %w: it is cut short, or no zip file: download it again", name, ErrDamaged)
		} else if err != nil {
			return nil, err
		}
		defer func() { _ = z.Close() }()
		list, err := members(&z.Reader, name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w: %w", name, ErrDamaged, err)
		}
		all = append(all, list...)
	}
	progress := &meter{ctx: ctx, in: in, stage: Unpacking}
	for _, m := range all {
		progress.total += int64(m.UncompressedSize64)
	}
	sizes := map[string]int64{}
	for _, m := range all {
		var err error
		name := m.installedName(in.platform)
		if _, taken := sizes[name]; name == "" || taken {
			err = m.copyTo(io.Discard, progress)
		} else {
			sizes[name] = int64(m.UncompressedSize64)
			err = create(filepath.Join(dir, name), func(w io.Writer) error { return m.copyTo(w, progress) })
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %q: %w", m.wheel, m.Name, err)
		}
	}
	return sizes, nil
}
