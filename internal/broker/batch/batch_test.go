package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/test/support/readings"
)

// pipe is both ends of a link. It checks that each record comes out as it went in.
type pipe struct {
	t           testing.TB
	encoder     Encoder
	decoder     Decoder
	pending     []Record
	packedBytes int
}

func (p *pipe) add(r Record) {
	p.t.Helper()
	if !p.encoder.Add(&r) {
		if p.flush(); !p.encoder.Add(&r) {
			p.t.Fatalf("an empty batch has no room for %d bytes", r.size())
		}
	}
	p.pending = append(p.pending, r)
}

func (p *pipe) flush() {
	p.t.Helper()
	if p.encoder.Len() == 0 {
		return
	}
	packed := p.encoder.Pack([]byte("before"))[len("before"):]
	p.packedBytes += len(packed)
	got, err := unpack(&p.decoder, packed)
	defer p.decoder.Release()
	if err != nil || len(got) != len(p.pending) || len(packed) > MaxPackedBytes {
		p.t.Fatalf("got %d of %d records from %d bytes: %v", len(got), len(p.pending), len(packed), err)
	}
	for i, want := range p.pending {
		if g := got[i]; g.Offset != want.Offset || !bytes.Equal(g.Exchange, want.Exchange) || !bytes.Equal(g.Key, want.Key) ||
			!bytes.Equal(g.Properties, want.Properties) || !bytes.Equal(g.Body, want.Body) {
			p.t.Fatalf("record %d is\n%.200q, want\n%.200q", i, fmt.Sprint(g), fmt.Sprint(want))
		}
	}
	p.pending = nil
}

func unpack(d *Decoder, packed []byte) (records []Record, err error) {
	if err := d.Unpack(packed); err != nil {
		return nil, err
	}
	for {
		r, err := d.Next()
		if r == nil {
			return records, err
		}
		records = append(records, *r)
	}
}

// forwarded returns properties as a link sends them.
func forwarded(offset, millis int64) []byte {
	hop := message.Hop{Name: []byte("QN5LMR2XKD"), ID: offset, InStream: true}
	headers := amqp.Table(nil).With("x-origin", amqp.String("site7")).With("x-origin-time", amqp.Int64(millis)).
		With(message.PathHeader, amqp.String(string(hop.AppendTo(nil)))).
		With("x-producer-id", amqp.String("centre/JW3H6TQZ4VYB7AEC")).With("x-producer-seq", amqp.Int64(offset))
	return amqp.BasicProperties{ContentType: readings.ContentType, DeliveryMode: 2, Headers: headers}.Append(nil)
}

func randomBytes(random *rand.Rand, sizes ...int) []byte {
	data, letters := make([]byte, sizes[random.IntN(len(sizes))]), 1+255*random.IntN(2)
	for i := range data {
		data[i] = byte(random.IntN(letters))
	}
	return data
}

func randomProperties(random *rand.Rand, offset int64) []byte {
	switch random.IntN(8) {
	case 0:
		return randomBytes(random, 0, 1, 2, 40)
	case 1:
		whole := forwarded(offset, 0)
		return whole[:random.IntN(len(whole))]
	case 2:
		var headers amqp.Table
		for range random.IntN(30) {
			values := []amqp.Value{
				amqp.Int64(int64(random.Uint64())), amqp.Timestamp(offset), amqp.Int32(7), amqp.Void(), amqp.Bool(true),
				amqp.String(string(randomBytes(random, 0, 3, 2000))), amqp.TableValue(amqp.Table(nil).With("n", amqp.Int64(1))),
			}
			headers = headers.With("h", values[random.IntN(len(values))])
		}
		headers = headers.With(message.PathHeader, amqp.String("AAAAAAAAAA:00z-5 x BBBBBBBBBB.zzzzzzzzzzzzzzz CCCCCCCCCC:Z "))
		return amqp.BasicProperties{Headers: headers, Priority: 1, MessageID: "m", Timestamp: offset}.Append(nil)
	}
	return forwarded(offset, 200*offset)
}

func TestAnyRecordsComeOutAsTheyWentIn(t *testing.T) {
	for seed := range uint64(20) {
		random, p := rand.New(rand.NewPCG(seed, 0)), pipe{t: t}
		for i := range int64(200) {
			r := Record{Offset: i, Exchange: randomBytes(random, 0, 0, 0, 5, 255), Key: randomBytes(random, 0, 9, 9, 255)}
			if random.IntN(10) == 0 {
				r.Offset = int64(random.Uint64())
			}
			r.Properties, r.Body = randomProperties(random, i), randomBytes(random, 0, 38, 38, 500)
			if random.IntN(50) == 0 {
				r.Body = randomBytes(random, MaxBytes-r.size()+len(r.Body)) // the largest that fits
			}
			if p.add(r); random.IntN(1+int(seed)*5) == 0 {
				p.flush()
			}
		}
		p.flush()
		if kept := cap(p.decoder.history) + cap(p.decoder.template); kept > 10<<10 {
			t.Fatalf("a decoder keeps %d bytes", kept)
		}
	}
}

func TestABatchIsBoundedInRecordsAndInWhatItUnpacksTo(t *testing.T) {
	for properties, want := range map[int]int{2: MaxRecords, 1000: MaxBytes / 1000} {
		p := pipe{t: t}
		for range want {
			p.add(Record{Properties: make([]byte, properties)})
		}
		if p.encoder.Len() != want || p.encoder.Add(&p.pending[0]) {
			t.Errorf("with properties of %d bytes a batch has %d records, want %d", properties, p.encoder.Len(), want)
		}
		p.flush()
	}
	if new(Encoder).Add(&Record{Body: make([]byte, MaxBytes)}) {
		t.Error("a record that does not fit was added")
	}
}

// The bounds leave room for frames, confirms and TLS within the figures of docs/uplink.md.
func TestWhatReadingsCost(t *testing.T) {
	for perBatch, most := range map[int]float64{1: 38, 50: 16, 512: 11} {
		site, random, p := readings.NewSite(1), rand.New(rand.NewPCG(1, 0)), pipe{t: t}
		count := min(300*perBatch, 10_000)
		for i := range int64(count) {
			key, body := site.Next()
			properties := forwarded(1e6+i, 1_767_225_600_000+200*i+random.Int64N(4))
			if p.add(Record{Offset: 1e6 + i, Exchange: []byte("amq.topic"), Key: []byte(key), Properties: properties, Body: body}); p.encoder.Len() == perBatch {
				p.flush()
			}
		}
		p.flush()
		each := float64(p.packedBytes) / float64(count)
		t.Logf("in batches of %d, a reading takes %.2f bytes", perBatch, each)
		if each > most {
			t.Errorf("want at most %v", most)
		}
	}
}

// stored returns a packed batch of one block that is not compressed.
func stored(plain []byte) []byte {
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(plain)<<3|1))[:3]
	return binary.LittleEndian.AppendUint32(append(header, plain...), checksum(plain))
}

func plainOf(numbers, text string) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(numbers))), numbers+text...)
}

// TestTheBytesOfVersion1 is the example in docs/formats.md.
func TestTheBytesOfVersion1(t *testing.T) {
	record := func(offset int64, body string) Record {
		return Record{Offset: offset, Exchange: []byte("x"), Key: []byte("k"), Properties: amqp.BasicProperties{Timestamp: 10 * offset}.Append(nil), Body: []byte(body)}
	}
	p := pipe{t: t}
	p.add(record(1, "a"))
	p.add(record(2, "b"))
	p.flush()
	want := plainOf("\x3f\x01\x0a\x01\x02\x00\x01\x01\x02\x14"+"\x00", "x\x00\x40\x00\x00\x00\x00\x00\x00\x00\x00ka"+"kb")
	if !bytes.Equal(p.decoder.history, want) {
		t.Errorf("got %q, want %q", p.decoder.history, want)
	}
}

var badBatches = map[string][]byte{
	"one zstd frame":         []byte("\x01\x00\x00" + frameHeader + "\x01\x00\x00" + "sum."),
	"checksum is wrong":      []byte("\x09\x00\x00x" + "sum."),
	"more than the limit":    append(bytes.Repeat([]byte{2, 0, 0x10, 'x'}, 1000), "\x01\x00\x00sum."...),
	"no messages":            stored(nil),
	"were not kept":          stored(plainOf("\x00", "")),
	"cut short":              stored(plainOf("\x04\x03\x00", "pp")),
	"belong to no message":   stored(plainOf("\x04\x02\x00", "ppx")),
	"outside its properties": stored(plainOf("\x04\x02\x01\x00\x00", "pp")),
	"step for no number":     stored(plainOf("\x24\x02\x00\x00", "pp")),
	"step is missing":        stored(plainOf("\x14\x02\x00", "pp")),
	"over its limit":         stored(plainOf("\x06\x02\x00\x80\x02", "pp")),
	"too many messages":      stored(plainOf("\x04\x02\x00"+strings.Repeat("\x00", MaxRecords), "pp")),
	"properties are over":    stored(plainOf("\x04\x80\x08\x00"+strings.Repeat("\x00", 200), strings.Repeat("p", 1024))),
}

func TestABadBatchIsRefusedByName(t *testing.T) {
	for want, packed := range badBatches {
		if _, err := unpack(new(Decoder), packed); !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzDecoder gives its bytes to zstd, to the parser behind that, and to the encoder as properties.
func FuzzDecoder(f *testing.F) {
	var e Encoder
	first := Record{Offset: 35, Key: []byte("k"), Properties: forwarded(35, 5), Body: []byte("body")}
	e.Add(&first)
	opening := e.Pack(nil)
	e.Add(&Record{Offset: 36, Properties: forwarded(36, 9), Body: []byte("body, body")})
	f.Add(e.Pack(nil))
	f.Add(e.history)
	f.Add(first.Properties)
	for _, packed := range badBatches {
		f.Add(packed[3 : len(packed)-4])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, packed := range [][]byte{data, stored(data)} {
			var d Decoder
			if _, err := unpack(&d, opening); err != nil {
				t.Fatal(err)
			}
			records, err := unpack(&d, packed)
			size := 0
			for _, r := range records {
				size += len(r.Exchange) + len(r.Key) + len(r.Properties) + len(r.Body)
			}
			if d.Release(); err != nil && !errors.Is(err, ErrMalformed) || size > WorkBytes || len(records) > MaxRecords {
				t.Fatalf("got %d records of %d bytes, and %v", len(records), size, err)
			}
		}
		if r := (Record{Properties: data}); Fits(&r) {
			p := pipe{t: t}
			p.add(r)
			p.add(r)
			p.flush()
		}
	})
}

func BenchmarkPackAndUnpack(b *testing.B) {
	site := readings.NewSite(1)
	records := make([]Record, 4096)
	for i := range records {
		key, body := site.Next()
		records[i] = Record{Offset: int64(i), Key: []byte(key), Properties: forwarded(int64(i), 200*int64(i)), Body: body}
	}
	for _, perBatch := range []int{1, 512} {
		b.Run(fmt.Sprint(perBatch, " a batch"), func(b *testing.B) {
			var e Encoder
			var d Decoder
			var packed []byte
			for i := 0; b.Loop(); i++ {
				if e.Add(&records[i%len(records)]); e.Len() < perBatch {
					continue
				}
				packed = e.Pack(packed[:0])
				if err := d.Unpack(packed); err != nil {
					b.Fatal(err)
				}
				for range perBatch {
					if r, err := d.Next(); r == nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
