package cluster

import (
	"fmt"

	"epbench/internal/ep"
)

// spoke is the exchange of every process but the hub's.
type spoke struct {
	run      *run
	link     *link
	welcomed chan struct{}
	results  chan [][]byte
}

func (s *spoke) submit(_ int, part contribution) <-chan [][]byte {
	if part.last {
		s.link.send(frame{kind: kindLastPart})
	} else {
		s.link.send(frame{kindPart, part.message})
	}
	return s.results
}

func (s *spoke) report(f *fault) { s.link.send(jsonFrame(kindFault, f)) }

func (s *spoke) close() { closeLinks(s.link) }

func (s *spoke) lose(loss error) {
	s.run.settle(faultOf(ep.Machinef("lost %s: %w", s.run.members[0].nameOfTask(0), loss)))
}

func (s *spoke) receive(f frame) error {
	switch size := s.run.launch.Size; {
	case f.kind == kindFault:
		verdict, err := decodeFault(f.payload)
		if err == nil {
			s.run.settle(verdict)
		}
		return err
	case f.kind == kindWelcome && !isClosed(s.welcomed):
		places, err := decodePlaces(f.payload, size)
		if err == nil {
			s.run.setPlaces(places, addressOf(s.link.conn.RemoteAddr()).String())
			close(s.welcomed)
		}
		return err
	case f.kind == kindResult && len(s.results) == 0:
		messages, err := unpackMessages(f.payload, size)
		if err == nil {
			s.results <- messages
		}
		return err
	default:
		return fmt.Errorf("a frame of kind %d is out of place", f.kind)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
