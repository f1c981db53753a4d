package setup

import (
	"fmt"
	"slices"

	"epbench/internal/ep"
)

const ginNeeds = "GIN needs ConnectX-4 or later NICs with GPUDirect RDMA, and NCCL_DEBUG=INFO shows what NCCL found"

// GINWithoutOrder names the kind of GIN that lacks strong signals.
const GINWithoutOrder = "EFA GDA"

// lacking returns the first rank's reason, and names the rank unless all have the same one.
func (m Machine) lacking(reason func(Rank) string) error {
	first := slices.IndexFunc(m.Ranks, func(r Rank) bool { return reason(r) != "" })
	if first < 0 {
		return nil
	}
	text := reason(m.Ranks[first])
	if slices.ContainsFunc(m.Ranks, func(r Rank) bool { return reason(r) != text }) {
		return ep.Unsupportedf("on rank %d (%s), %s", first, m.Ranks[first].Device.Host, text)
	}
	return ep.Unsupportedf("%s", text)
}

func (m Machine) checkHostAPI() error {
	if most := m.mostSharers(); most > 1 {
		return ep.Unsupportedf("NCCL needs a GPU for each rank, and %d ranks share one: run no more ranks than GPUs", most)
	}
	return m.lacking(func(r Rank) string { return r.NoHostAPI })
}

func (m Machine) startNCCL() (NCCL, error) {
	if err := m.checkHostAPI(); err != nil {
		return NCCL{}, err
	}
	return m.StartNCCL()
}

// useWindows checks that NCCL's windows can serve the case, and adds what is known of them.
func (m Machine) useWindows(c ep.Case, p paths, choice *Choice) error {
	if err := m.checkHostAPI(); err != nil {
		return err
	}
	if err := m.lacking(func(r Rank) string { return r.NoDeviceAPI }); err != nil {
		return err
	}
	nccl, err := m.StartNCCL()
	if err != nil {
		return err
	}
	if !nccl.DeviceAPI {
		return m.noDeviceAPI()
	}
	groups := mapped(c, p)
	for group, size := range groups {
		if first := groups.First(group); first/nccl.Team != (first+size-1)/nccl.Team {
			return ep.Unsupportedf("NCCL's LSA teams have %s each, so ranks %d to %d cannot all map each other's windows: put as many ranks on every node, or give --ranks-per-node %d",
				countRanks(nccl.Team), first, first+size-1, nccl.Team)
		}
	}
	if domain := m.largestDomain(); nccl.Team < domain {
		choice.Notes = append(choice.Notes, fmt.Sprintf("NCCL's LSA team has %s, of an NVLink domain's %d", countRanks(nccl.Team), domain))
	}
	if p.network == ep.GIN {
		return useGIN(c, nccl, choice)
	}
	return nil
}

func (m Machine) noDeviceAPI() error {
	if m.largestDomain() == len(m.Ranks) {
		return ep.Unsupportedf("NCCL offers no device API on these GPUs: it needs peer access and NCCL_CUMEM_ENABLE=1, and NCCL_DEBUG=INFO shows what NCCL found")
	}
	reason := "NCCL offers no device API between these nodes: " + ginNeeds
	for _, rank := range m.Ranks {
		if slices.ContainsFunc(m.Ranks, func(r Rank) bool { return r.Device.Domain == rank.Device.Domain && r.HostID != rank.HostID }) {
			return ep.Unsupportedf("%s; with NCCL_MNNVL_ENABLE=0, each host is a node and needs none within it", reason)
		}
	}
	return ep.Unsupportedf("%s", reason)
}

func useGIN(c ep.Case, nccl NCCL, choice *Choice) error {
	// A forwarder has its origin's place in its node, which is a rail only if the nodes are the teams.
	choice.RailOnly = c.KernelType.TwoHop() && c.NodeSizes.Even() && c.NodeSizes[0] == nccl.Team && nccl.RailGIN != ""
	switch {
	case nccl.GIN == GINWithoutOrder || nccl.RailGIN == GINWithoutOrder:
		return ep.Unsupportedf("GIN type %s has no signal that follows earlier puts: set NCCL_GIN_TYPE=2 for the proxy", GINWithoutOrder)
	case choice.RailOnly:
		choice.Notes = append(choice.Notes, fmt.Sprintf("GIN type %s, rail connections", nccl.RailGIN))
	case nccl.GIN != "":
		choice.Notes = append(choice.Notes, fmt.Sprintf("GIN type %s, full connections", nccl.GIN))
	case nccl.RailGIN != "":
		return ep.Unsupportedf("GIN connects only GPUs on the same rail here: use InterNodeV1 or InterNodeV1LL, on nodes of %s", countRanks(nccl.Team))
	default:
		return ep.Unsupportedf("NCCL has no GIN here: %s", ginNeeds)
	}
	return nil
}

func countRanks(n int) string {
	if n == 1 {
		return "1 rank"
	}
	return fmt.Sprintf("%d ranks", n)
}
