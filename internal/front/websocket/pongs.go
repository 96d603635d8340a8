package websocket

import (
	"context"
	"net"
	"sync"

	"runnel/internal/front/wire"
)

const (
	// wholePong starts the answer to a ping.
	wholePong = 0x8a
	// maxPongBytes bounds the answers that wait. RFC 6455 asks only for that of the latest ping.
	maxPongBytes = 4 << 10
)

// pongs answers pings between messages. The library would do so in the reader,
// and close the socket if a slow client kept that waiting for five seconds.
type pongs struct {
	socket net.Conn
	// writing is held while any frame is written.
	writing sync.Mutex

	mu      sync.Mutex
	waiting []byte
	// sending says that send is running. It ends when nothing waits.
	sending bool
}

// answer is the library's OnPingReceived.
func (p *pongs) answer(_ context.Context, payload []byte) (leftToLibrary bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) > maxPongBytes {
		p.waiting = p.waiting[:0]
	}
	p.waiting = append(append(p.waiting, wholePong, byte(len(payload))), payload...)
	if !p.sending {
		p.sending = true
		go p.send()
	}
	return false
}

func (p *pongs) send() {
	for frames := p.take(); frames != nil; frames = p.take() {
		p.writing.Lock()
		if _, err := p.socket.Write(frames); err != nil {
			wire.CloseNow(p.socket) // nothing may follow half a frame
		}
		p.writing.Unlock()
	}
}

func (p *pongs) take() (frames []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	frames, p.waiting = p.waiting, nil
	p.sending = frames != nil
	return frames
}
