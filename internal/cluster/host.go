package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"epbench/internal/ep"
)

const (
	// linger is how long a doomed rendezvous stays open, so that late ranks learn why.
	linger = 2 * time.Second
	// probeTimeout bounds the question to whoever holds a port: are you this run's rank 0?
	probeTimeout = 500 * time.Millisecond
)

// host is rank 0's side of the rendezvous.
func (m *meeting) host(ctx context.Context) error {
	listener, twin, err := m.openPort(ctx)
	if err != nil {
		return m.ownOr(err)
	}
	if twin != nil {
		return m.enter(ctx, twin) // the other rank 0 ends everyone with the reason
	}
	defer listener.Close()
	open, cancel := context.WithCancel(context.Background())
	defer cancel()

	h := newHub(m.run, m.launch.Size)
	m.exchange = h
	list := &guestList{meeting: m, hub: h, hellos: []hello{m.hello()}, table: make([]place, m.launch.Size)}
	list.table[0].Host = hostname()
	if f := list.await(ctx, m.credentials.admit(open, listener, handshakeTimeout)); f != nil {
		h.decide(f)
		return m.outcome(nil)
	}
	m.setPlaces(list.table, loopback)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.broadcast(jsonFrame(kindWelcome, list.table))
	return nil
}

// openPort listens on the first free port, or finds that this run has a rank 0 already.
func (m *meeting) openPort(ctx context.Context) (listener *net.TCPListener, twin *net.TCPConn, err error) {
	// A host's own name often resolves to a loopback address, so it cannot choose the interface.
	bind, self := "", loopback
	if m.launch.oneHost() {
		bind, self = m.launch.hosts[0], m.launch.hosts[0]
	}
	for _, port := range m.launch.ports() {
		if listener, err = listen(net.JoinHostPort(bind, strconv.Itoa(port))); err == nil {
			return listener, nil, nil
		}
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		twin, _ = m.credentials.dial(probe, net.JoinHostPort(self, strconv.Itoa(port)))
		cancel()
		if twin != nil {
			return nil, twin, nil
		}
	}
	return nil, nil, ep.Machinef("rank 0 on %s cannot listen on %s: %w; set EPBENCH_ADDR=HOST:PORT to a free port",
		hostname(), plural("port", m.launch.ports()), err)
}

// guestList is rank 0's record of who has come.
type guestList struct {
	*meeting
	hub    *hub
	hellos []hello
	table  []place
	// conflict is the first sign that the processes do not form one job.
	conflict error
	// refused is the address of a caller that named this run but held another secret.
	refused string
}

// await admits ranks until all have come, and returns nil if the run can begin.
func (g *guestList) await(ctx context.Context, arrivals <-chan arrival) *fault {
	slow := time.After(slowStart)
	lost := g.settled
	for len(g.hellos) < g.launch.Size {
		select {
		case a := <-arrivals:
			g.add(a)
		case <-slow:
			g.notice("waiting for %s", g.missing())
		case <-lost:
			lost = nil
			g.hurry(linger)
		case <-ctx.Done():
			return &fault{Code: ep.ExitInterrupted, Text: errInterrupted.Error(), Origin: g.hub.name(0), local: errInterrupted}
		case <-time.After(time.Until(g.deadline)):
			return g.judge()
		}
	}
	return g.judge()
}

func (g *guestList) hurry(patience time.Duration) {
	if sooner := time.Now().Add(patience); sooner.Before(g.deadline) {
		g.deadline = sooner
	}
}

func (g *guestList) add(a arrival) {
	remote, local := addressOf(a.conn.RemoteAddr()), addressOf(a.conn.LocalAddr())
	if errors.Is(a.err, errOtherSecret) {
		g.refused = remote.String()
	}
	h, err := decodeHello(a.first)
	if a.err != nil || err != nil {
		a.conn.Close()
		return
	}
	g.hurry(time.Duration(min(h.PatienceMS, g.SetupTimeout.Milliseconds())) * time.Millisecond)
	if err := g.conflictWith(h); err != nil {
		if g.conflict == nil {
			g.conflict = err
		}
		g.hurry(linger)
		turnAway(a.conn, faultOf(g.conflict))
		return
	}
	g.hellos = append(g.hellos, h)
	g.table[h.Task].Host = h.Host
	if !remote.IsLoopback() && remote != local {
		g.table[h.Task].Address = remote.String()
	}
	g.mu.Lock()
	g.places[h.Task].Host = h.Host
	g.mu.Unlock()
	g.hub.attach(h.Task, newLink(g.run, a.conn))
}

// turnAway tells a process why it has no place in the run.
func turnAway(conn *net.TCPConn, f *fault) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(closeWait))
	_ = writeFrame(conn, jsonFrame(kindFault, f)) // if this fails, it learns that rank 0 is gone
}

func (g *guestList) conflictWith(h hello) error {
	if h.Size != g.launch.Size {
		return ep.Inputf("ranks disagree on the number of ranks: %d on %s, but %d on rank %d on %s; start all with the same number",
			g.launch.Size, g.hub.name(0), h.Size, h.Task, h.Host)
	}
	if i := slices.IndexFunc(g.hellos, func(other hello) bool { return other.Task == h.Task }); i >= 0 {
		return ep.Inputf("two processes claim to be rank %d, on %s and on %s; give each its own rank, or if they belong to two jobs, "+
			"give each job its own EPBENCH_RUN_ID", h.Task, g.hellos[i].Host, h.Host)
	}
	return nil
}

// judge puts mistakes on the command line before missing ranks, which they may have caused.
func (g *guestList) judge() *fault {
	slices.SortFunc(g.hellos, func(a, b hello) int { return a.Task - b.Task })
	if g.conflict != nil {
		return faultOf(g.conflict)
	}
	if f := findRejection(g.hellos); f != nil {
		return f
	}
	if err := compareSettings(g.hellos); err != nil {
		return faultOf(err)
	}
	if len(g.hellos) < g.launch.Size {
		return faultOf(ep.Machinef("gave up after --setup-timeout %v (phase: %s); missing: %s", g.SetupTimeout, phaseMeeting, g.missing()))
	}
	if isClosed(g.settled) {
		return faultOf(g.outcome(nil))
	}
	return nil
}

// missing words the ranks that have not come, with their hosts where Slurm gives them away.
func (g *guestList) missing() string {
	var tasks []int
	for task, p := range g.table {
		if p.Host == "" {
			tasks = append(tasks, task)
		}
	}
	came := map[string]int{}
	for _, h := range g.hellos {
		came[h.Node]++
	}
	var nodes []string
	for _, s := range g.launch.shares {
		if came[s.node] < s.tasks && came[""] == 0 {
			nodes = append(nodes, s.node)
		}
	}
	text := plural("rank", tasks)
	if len(nodes) > 0 {
		text += " on " + abridge(nodes)
	}
	parts := []string{text}
	if g.refused != "" {
		parts = append(parts, fmt.Sprintf("a process at %s holds a secret other than rank 0's, which is from %s", g.refused, g.secretSource), secretAdvice)
	}
	return strings.Join(parts, "; ")
}
