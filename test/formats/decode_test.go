package formats

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"path"
	"regexp"
	"strings"
	"testing"

	"runnel/amqp"
)

// decoder reads a sound data folder as docs/formats.md describes it, and notes
// the kinds that it meets.
type decoder struct {
	t     *testing.T
	files files
	found kinds
	// name is the file that is being read.
	name string
	// queueNames is by folder.
	queueNames map[string]string
}

var (
	queueFile = `(queues|transient-queues)/\d+/((acks|keys|priority-\d+)/)?`
	knownFile = regexp.MustCompile(`^(FORMAT|definitions\.[ab]|(needs-)?commit-log\.[ab]|elections|followers|clock|.*\.tmp|damaged/.*|` +
		queueFile + `(\d{20}\.(seg|segz|idx)|manifest|bookmarks|damaged/.+\.\d+-\d+))$`)
	markerLine = regexp.MustCompile(`^runnel data format [12]\n`)
	digits     = regexp.MustCompile(`\d+`)
)

func decodeFolder(t *testing.T, all files) kinds {
	d := &decoder{t: t, files: all, found: kinds{}}
	d.findQueueNames()
	for name, contents := range all {
		d.name = name
		d.require(knownFile.MatchString(name), "the name")
		if path.Ext(name) == ".tmp" {
			d.note("name .tmp")
			continue
		}
		for part := range strings.SplitSeq(name, "/") {
			if d.note("name", digits.ReplaceAllString(part, "")); part == "damaged" {
				break
			}
		}
		switch base := path.Base(name); {
		case strings.Contains(name, "damaged/"):
		case base == "FORMAT":
			line := markerLine.Find(contents)
			d.require(line != nil && string(contents) == strings.Repeat(string(line), 2), "the marker")
		case base == "elections", base == "followers":
			d.json(contents)
		case strings.HasPrefix(base, "needs-"):
			d.require(len(contents) == 0, "a commit log's marker")
		case strings.HasPrefix(base, "commit-log"):
			d.commitLog(contents)
		case base == "clock":
			d.clock(contents)
		case base == "manifest":
			d.manifest(contents)
		case base == "bookmarks":
			d.bookmarks(contents)
		case strings.HasPrefix(base, "definitions"):
			d.definitions(contents)
		case strings.HasPrefix(path.Ext(base), ".seg"):
			d.segment(contents) // with its index
		}
	}
	return d.found
}

func (d *decoder) note(words ...any) { d.found[strings.TrimSpace(fmt.Sprintln(words...))] = true }

func (d *decoder) noteIf(met bool, kind string) {
	if met {
		d.note(kind)
	}
}

func (d *decoder) noteFlags(family string, flags uint64) {
	for bit := range 64 {
		if flag := uint64(1) << bit; flags&flag != 0 {
			d.note(family, flag)
		}
	}
}

func (d *decoder) require(holds bool, what string) {
	d.t.Helper()
	if !holds {
		d.t.Fatalf("%s: %s is not as documented", d.name, what)
	}
}

func checksum(from uint32, data []byte) uint32 {
	return crc32.Update(from, crc32.MakeTable(crc32.Castagnoli), data)
}

func isZero(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// fields takes values from the front of some bytes, and panics if they run out.
type fields []byte

func (f *fields) take(n uint64) (taken []byte) {
	taken, *f = (*f)[:n:len(*f)], (*f)[n:]
	return taken
}

func (f *fields) u8() byte      { return f.take(1)[0] }
func (f *fields) u16() uint16   { return binary.LittleEndian.Uint16(f.take(2)) }
func (f *fields) u32() uint32   { return binary.LittleEndian.Uint32(f.take(4)) }
func (f *fields) u64() uint64   { return binary.LittleEndian.Uint64(f.take(8)) }
func (f *fields) sized() []byte { return f.take(f.uvarint()) }

func (f *fields) uvarint() (value uint64) {
	for shift := 0; ; shift += 7 {
		next := f.u8()
		if value |= uint64(next&0x7F) << shift; next < 0x80 {
			return value
		}
	}
}

func (f *fields) varint() int64 {
	zigzag := f.uvarint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

func (f *fields) septets(count uint64) (value uint32) {
	for i, septet := range f.take(count) {
		value |= uint32(septet) << (7 * i)
	}
	return value
}

func (d *decoder) journal(file []byte) (entries []fields) {
	f := fields(file)
	d.require(len(file)%4096 == 0 && string(f.take(4)) == "RNLJ" && f.u32() == 1, "the start")
	salt, snapshotEnd := f.u32(), int(f.u32())
	d.require(f.u32() == checksum(0, file[:16]), "the header's checksum")
	for position := 20; f[0] == 0xF5; position = len(file) - len(f) {
		d.noteIf(position >= snapshotEnd, "an appended journal entry")
		frame := fields(f.take(uint64(bytes.IndexByte(f, 0xF6) + 1))[1:])
		covered := fields(frame.take(uint64(len(frame) - 6)))
		d.require(frame.septets(5) == checksum(uint32(position), covered) && covered.septets(4) == salt, "an entry")
		var payload fields
		for len(covered) > 0 {
			next := covered.u8()
			if next == 0xF7 {
				next = covered.u8() + 0x80
				d.note("an escaped byte")
			}
			payload = append(payload, next)
		}
		entries = append(entries, payload)
	}
	d.require(f.u8() == 0xF6 && isZero(f), "the spare room")
	return entries
}

func (d *decoder) clock(file []byte) {
	for _, f := range d.journal(file) {
		d.noteFlags("clock flag", uint64(f.u8()))
		for range 4 {
			f.varint()
		}
		for range f.varint() {
			f.varint()
			f.varint()
			d.note("an earlier boot")
		}
		d.require(bytes.HasPrefix(f, []byte("boot-")), "the boot ID")
	}
}

func (d *decoder) bookmarks(file []byte) {
	for number := range len(file) / 32 {
		cell := fields(file[32*number:][:32])
		d.require(cell.u32() == checksum(uint32(number), cell), "a cell's checksum")
		kind, tagLength, sixth, seventh, reference := cell.u8(), int(cell.u8()), cell.u8(), cell.u8(), int(cell.u32())
		d.note("bookmark cell", string(kind))
		parts := (tagLength + 19) / 20
		switch place := number - reference; kind {
		case 'H':
			d.require(number == 0 && tagLength == 1 && reference == len(file)/32 && string(cell) == "runnel bookmarks\x00\x00\x00\x00", "the header")
		case 'T':
			d.require(place == int(sixth) || place == parts+3+int(sixth), "the place of a tag")
			d.noteIf(sixth > 0, "a tag of several cells")
		case 'E':
			d.require(place >= parts && place < parts+3, "an entry")
			d.noteIf(seventh > 0 || !isZero(cell[16:]), "a provisional bookmark")
			d.noteFlags("bookmark flag", uint64(sixth))
		}
		d.require(seventh == 0 || kind == 'E', "a cell's padding")
	}
}

func (d *decoder) definitions(file []byte) {
	for _, f := range d.journal(file) {
		kind := f.u8()
		d.note("definitions entry", string(kind))
		if f.uvarint(); kind == 'I' || kind == 'P' {
			d.definition(string(f.sized()), f)
		}
	}
}

func (d *decoder) definition(key string, value []byte) {
	kind, rest, _ := strings.Cut(key, " ")
	if d.note("key", kind); kind == "setting" {
		d.note("setting", strings.Fields(rest)[0])
		d.json(value)
		return
	}
	must(d.t, amqp.Table(value).Validate())
	text := map[string]string{}
	for name, field := range amqp.Table(value).All() {
		d.note("field", string(name))
		contents, _ := field.Bytes()
		text[string(name)] = string(contents)
		arguments, _ := field.Table()
		for name, argument := range arguments.All() {
			d.note("argument", string(name))
			if contents, _ := argument.Bytes(); string(name) == "x-queue-type" {
				d.note("x-queue-type", string(contents))
			}
		}
	}
	d.note("type", text["type"])
	d.note("algorithm", text["algorithm"])
	_, deleted := text["deleted"]
	d.noteIf(kind == "user" && !deleted && text["hash"] == "", "a user without a password")
	sum, inVHost := sha256.Sum256(value), string([]byte{byte(len(text["vhost"]))})+text["vhost"]
	if kind == "topic" {
		return // its names are in the key alone
	}
	id, _ := amqp.Table(value).Lookup("id")
	d.require(deleted || rest == map[string]string{
		"deleted_queue": id.String(),
		"queue":         inVHost + text["name"], "exchange": inVHost + text["name"], "binding": hex.EncodeToString(sum[:16]),
		"vhost": text["name"], "user": text["name"], "permission": inVHost + text["user"],
		"policy": inVHost + text["name"], "operator_policy": inVHost + text["name"],
		"parameter": inVHost + string([]byte{byte(len(text["component"]))}) + text["component"] + text["name"],
	}[kind], "the key "+key)
}

var jsonField = regexp.MustCompile(`"(\w+)":`)

func (d *decoder) json(value []byte) {
	d.require(json.Valid(value), "the JSON")
	for _, match := range jsonField.FindAllSubmatch(value, -1) {
		d.note("JSON field", string(match[1]))
	}
}
