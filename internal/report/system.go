package report

import (
	"fmt"
	"slices"
	"strings"

	"epbench/internal/ep"
	"epbench/internal/result"
)

// The header names this many hosts; the JSON has them all.
const maxHostsNamed = 6

// RunFacts says what ran and where, and all that the run's cases share.
func RunFacts(run result.Run) Facts {
	cases := casesOf(run.Results)
	facts := SystemFacts(run.System)
	if run.DryRun {
		facts = Facts{{"Dry run", "a prediction from the routing alone; nothing ran and nothing was measured"}}
	}
	if len(cases) == 0 {
		return facts
	}
	layout := sharedText(run.Results, func(r result.Result) string { return nodesText(run.System, r.Case) })
	if run.DryRun {
		ranks := sharedText(run.Results, func(r result.Result) string { return Count(r.Case.WorldSize, "rank") })
		return append(append(facts, Fact{"Ranks", joinPresent(" on ", ranks, layout)}),
			slices.DeleteFunc(SharedFacts(cases), func(f Fact) bool { return f.Name == "Timing" })...)
	}
	return append(append(facts, Fact{"Links", joinPresent("; ", layout, sharedText(run.Results, transportText))}), SharedFacts(cases)...)
}

// SystemFacts says which backend ran, and on what ranks, hosts and devices.
func SystemFacts(system result.System) Facts {
	return Facts{{"Backend", backendText(system)}, {"Ranks", ranksText(system)}, {"Devices", devicesText(system)}}
}

func backendText(system result.System) string {
	text := string(system.Backend)
	if system.Backend == ep.CPU {
		text += ": these are CPU figures, not a GPU's"
	}
	if system.Runtime != "" {
		text += " (" + system.Runtime + ")"
	}
	if system.BackendReason != "" {
		text += " (" + system.BackendReason + ")"
	}
	return text
}

func ranksText(system result.System) string {
	if len(system.Ranks) == 0 {
		return ""
	}
	how := "started by " + system.Launcher
	switch system.Launcher {
	case "threads":
		how = either(len(system.Ranks) == 1, "a thread", "threads of one process")
	case "env":
		how = "processes placed by environment variables"
	}
	names := hosts(system)
	where := Count(len(names), "host")
	if len(names) > maxHostsNamed {
		names = append(names[:maxHostsNamed-2], "…", names[len(names)-1])
	}
	return fmt.Sprintf("%d, %s, on %s: %s", len(system.Ranks), how, where, strings.Join(names, ", "))
}

func devicesText(system result.System) string {
	text := strings.Join(distinct(system.Ranks, func(r result.Rank) string {
		details := joinPresent(", ", r.ISA, either(r.Units == 0, "", either(system.Backend == ep.CPU,
			Count(r.Units, "core")+" open to a rank", Count(r.Units, "SM"))))
		if r.GPU != nil && r.GPU.Driver != "" {
			details = joinPresent(", ", details, "driver "+r.GPU.Driver)
		}
		return r.Device + either(details == "", "", " ("+details+")")
	}), "; ")
	switch n := gpuCount(system); {
	case n == 0:
		return text
	case n < len(system.Ranks):
		return fmt.Sprintf("%d ranks share %s: %s", len(system.Ranks), Count(n, "GPU"), text)
	default:
		return Count(n, "GPU") + ": " + text
	}
}

// gpuCount is 0 unless every rank's GPU is known by its UUID.
func gpuCount(system result.System) int {
	if slices.ContainsFunc(system.Ranks, func(r result.Rank) bool { return r.GPU == nil || r.GPU.UUID == "" }) {
		return 0
	}
	return len(distinct(system.Ranks, func(r result.Rank) string { return r.GPU.UUID }))
}

// DeviceNames lists the models of GPU or CPU that ran.
func DeviceNames(system result.System) string {
	return strings.Join(distinct(system.Ranks, func(r result.Rank) string { return r.Device }), ", ")
}

func hosts(system result.System) []string {
	return distinct(system.Ranks, func(r result.Rank) string { return r.Host })
}

// emulated reports whether a case has more nodes than there were hosts to hold them.
func emulated(system result.System, c ep.Case) bool {
	return len(system.Ranks) > 0 && c.Nodes > len(hosts(system))
}

func nodesText(system result.System, c ep.Case) string {
	return Count(c.Nodes, either(emulated(system, c), "emulated node", "node"))
}

// Transports names a result's transports, within a node first: "shm+tcp".
func Transports(r result.Result) string {
	if r.PeerTransport == r.Transport {
		return string(r.Transport)
	}
	return joinPresent("+", string(r.PeerTransport), string(r.Transport))
}

func transportText(r result.Result) string {
	switch {
	case r.Case.WorldSize == 1:
		return "one rank has no link, so every row stays where it is"
	case r.Transport == "":
		return ""
	case r.Case.Nodes <= 1:
		return fmt.Sprintf("%s between peers", r.Transport)
	case r.PeerTransport == "":
		return fmt.Sprintf("%s between nodes", r.Transport)
	default:
		return fmt.Sprintf("%s between peers, %s between nodes", r.PeerTransport, r.Transport)
	}
}

// sharedText is the text that all items give, or nothing if they differ.
func sharedText[T any](items []T, text func(T) string) string {
	if texts := distinct(items, text); len(texts) == 1 {
		return texts[0]
	}
	return ""
}

// distinct lists the items' texts in order, each once.
func distinct[T any](items []T, text func(T) string) []string {
	var texts []string
	seen := map[string]bool{}
	for _, item := range items {
		if t := text(item); !seen[t] {
			texts, seen[t] = append(texts, t), true
		}
	}
	return texts
}
