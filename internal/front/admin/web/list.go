package web

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/front/admin/convert"
	"runnel/internal/order"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
	maxPatternBytes = 1024
)

// object is any JSON object, for the options that name fields.
type object = map[string]any

// ReplyList answers with items, after RabbitMQ's options for lists: name,
// use_regex, sort, sort_reverse, page, page_size and columns.
func ReplyList[T, Described any](r *Request, items []T, nameOf func(*T) string, describe func(*T) Described) error {
	return replyList(r, len(items), func(i int) string { return nameOf(&items[i]) }, func(i int) any { return describe(&items[i]) })
}

// replyList works on indexes, so that the binary has one copy of it and not one for each type.
func replyList(r *Request, count int, nameOf func(int) string, describe func(int) any) error {
	items := make([]int, count)
	for i := range items {
		items[i] = i
	}
	q := r.Query()
	reverse, useRegex := q.Flag("sort_reverse"), q.Flag("use_regex")
	page := api.Page[json.RawMessage]{
		Page:       q.Number("page", 0, math.MaxInt32),
		PageSize:   q.Number("page_size", defaultPageSize, maxPageSize),
		TotalCount: len(items),
	}
	if q.Err != nil {
		return q.Err
	}
	if name := q.Get("name"); name != "" {
		wanted, err := NameFilter(name, useRegex)
		if err != nil {
			return err
		}
		items = slices.DeleteFunc(items, func(item int) bool { return !wanted(nameOf(item)) })
	}
	if field := q.Get("sort"); field != "" {
		items = sortedBy(items, strings.Split(field, "."), describe)
	}
	if reverse {
		slices.Reverse(items)
	}
	encode := func(item *int) json.RawMessage { return onlyColumns(describe(*item), q.Get("columns")) }
	if page.Page == 0 {
		return StreamList(r, items, encode)
	}
	page.FilteredCount, page.PageCount = len(items), (len(items)+page.PageSize-1)/page.PageSize
	if page.Page > max(page.PageCount, 1) {
		return BadRequest("page is %d, but there are only %d pages", page.Page, page.PageCount)
	}
	items = items[(page.Page-1)*page.PageSize : min(page.Page*page.PageSize, len(items))]
	page.ItemCount, page.Items = len(items), make([]json.RawMessage, len(items))
	for i := range items {
		page.Items[i] = encode(&items[i])
	}
	return r.Reply(page)
}

// StreamList never holds the whole of a long list's text.
func StreamList[T any](r *Request, items []T, encode func(*T) json.RawMessage) error {
	r.Writer.Header().Set("Content-Type", contentTypeJSON)
	text := []byte("[")
	for i := range items {
		if i > 0 {
			text = append(text, ',')
		}
		item := encode(&items[i])
		if len(text)+len(item) < ChunkBytes {
			text = append(text, item...)
			continue
		}
		for _, part := range [...][]byte{text, item} {
			if _, err := r.Writer.Write(part); err != nil {
				return err
			}
		}
		text = text[:0]
	}
	_, err := r.Writer.Write(append(text, "]\n"...))
	return err
}

func NameFilter(pattern string, useRegex bool) (func(string) bool, error) {
	if len(pattern) > maxPatternBytes {
		return nil, BadRequest("name has %d bytes; the limit is %d", len(pattern), maxPatternBytes)
	}
	if !useRegex {
		pattern = strings.ToLower(pattern)
		return func(name string) bool { return strings.Contains(strings.ToLower(name), pattern) }, nil
	}
	compiled, err := regexp.Compile("(?i)" + pattern)
	if err != nil {
		return nil, BadRequest("name is not a regular expression: %v", err)
	}
	return compiled.MatchString, nil
}

func sortedBy(items []int, path []string, describe func(int) any) []int {
	type key struct {
		index  int
		number float64
		text   string
	}
	keys := make([]key, len(items))
	for i := range items {
		keys[i].index = i
		value, _ := fieldAt(asObject(describe(items[i])), path)
		switch value := value.(type) {
		case json.Number:
			keys[i].number, _ = value.Float64()
		case string:
			keys[i].text = value
		case bool:
			if value {
				keys[i].number = 1
			}
		}
	}
	order.Stable(keys, func(a, b key) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text)) })
	sorted := make([]int, len(items))
	for i, key := range keys {
		sorted[i] = items[key.index]
	}
	return sorted
}

// onlyColumns encodes the fields named in a list such as "name,message_stats.publish", or all.
func onlyColumns(item any, columns string) json.RawMessage {
	if columns == "" {
		return convert.MustMarshal(item)
	}
	whole, kept := asObject(item), object{}
	for column := range strings.SplitSeq(columns, ",") {
		path := strings.Split(strings.TrimSpace(column), ".")
		value, present := fieldAt(whole, path)
		if !present {
			continue
		}
		parent := kept
		for _, name := range path[:len(path)-1] {
			if parent[name] == nil {
				parent[name] = object{}
			}
			parent = parent[name].(object)
		}
		parent[path[len(path)-1]] = value
	}
	return convert.MustMarshal(kept)
}

func fieldAt(from object, path []string) (value any, present bool) {
	for _, name := range path {
		if value, present = from[name]; !present {
			return nil, false
		}
		from, _ = value.(object)
	}
	return value, true
}

func asObject(item any) (fields object) {
	decoder := json.NewDecoder(bytes.NewReader(convert.MustMarshal(item)))
	decoder.UseNumber()
	_ = decoder.Decode(&fields) // it is our own JSON
	return fields
}
