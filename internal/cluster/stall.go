package cluster

import "time"

// longestStall bounds how long a garbage collection may wait for a rank that is in a C call.
const longestStall = 50 * time.Millisecond

// preventStalls keeps a timer pending until stop is called.
//
// Go 1.26 can overlook a thread that enters C just as a collection stops the world, and looks
// again only when a timer is due. If that call waits for a rank of the same process, which is
// stopped, all stand still until --timeout.
func preventStalls() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		ticker := time.NewTicker(longestStall)
		defer ticker.Stop()
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
			}
		}
	}()
	return func() { close(stopped) }
}
