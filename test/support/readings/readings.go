// Package readings makes the messages by which a metered link is measured.
package readings

import (
	"fmt"
	"math/rand/v2"
)

const (
	// Bytes is the size of each body.
	Bytes       = 38
	ContentType = "application/json"
	sensors     = 50
)

// Site is 50 sensors that report in random order, each with a temperature and a humidity that wander.
type Site struct {
	random               *rand.Rand
	hundredths, humidity [sensors]int
}

// NewSite returns the same site for the same seed.
func NewSite(seed uint64) *Site {
	s := &Site{random: rand.New(rand.NewPCG(seed, 0))}
	for i := range sensors {
		s.hundredths[i], s.humidity[i] = 1500+s.random.IntN(2000), 30+s.random.IntN(40)
	}
	return s
}

// Next returns a reading, and its sensor's routing key.
func (s *Site) Next() (key string, body []byte) {
	i := s.random.IntN(sensors)
	s.hundredths[i] = min(max(s.hundredths[i]+s.random.IntN(21)-10, 1000), 9999)
	s.humidity[i] = min(max(s.humidity[i]+s.random.IntN(3)-1, 10), 99)
	body = fmt.Appendf(nil, `{"sensor":"s%03d","temp":%d.%02d,"rh":%d}`, i, s.hundredths[i]/100, s.hundredths[i]%100, s.humidity[i])
	return fmt.Sprintf("plant.s%03d", i), body
}
