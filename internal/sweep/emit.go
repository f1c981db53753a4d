package sweep

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"epbench/internal/atomicfile"
	"epbench/internal/ep"
	"epbench/internal/wideep"
)

// placementsDir is below the configs, where "submit.py -d" does not take its files for configs.
const placementsDir = "eplb"

// Emitted says what Emit wrote.
type Emitted struct {
	Configs, Placements int
	Notices             []string
}

// choice is one config to write.
type choice struct {
	point       *foundPoint
	config      *wideep.Config
	stem        string
	concurrency []int
}

// Emit writes a config into dir for each point that is not ruled out, with only the concurrencies
// that are left. It overwrites nothing.
func (r *Report) Emit(dir string) (Emitted, error) {
	var out Emitted
	dir, err := filepath.Abs(dir)
	if err != nil {
		return out, err
	}
	choices, err := r.choose()
	if err != nil {
		return out, err
	}
	files, sharing := map[string][]byte{}, map[string]int{}
	for _, c := range choices {
		sharing[c.resultKey()]++
	}
	for _, c := range choices {
		changes := wideep.Changes{Concurrency: c.concurrency, BalancerFiles: map[wideep.Role]string{}}
		if sharing[c.resultKey()] > 1 {
			changes.LogDir = c.ownLogDir()
			out.notice("some points share a result folder, which submit.py would wipe, so each has its own log_dir; " +
				"with a submit.py too old for that key, submit each alone with its own --log-dir")
		}
		for _, role := range roles {
			text, err := out.placement(c, role)
			if err != nil {
				return out, err
			}
			if path := filepath.Join(dir, placementsDir, c.stem+"_"+string(role)+".yaml"); text != nil {
				files[path], changes.BalancerFiles[role] = text, path
				out.Placements++
			}
		}
		if slices.Contains(c.point.dirs, c.config.ResultDir(c.config.Environment.WorkDir, time.Now())) {
			out.notice("a submit.py that names its folders <date>/<isl>-<osl>/<name> would delete today's timings; " +
				"give each config its own --log-dir, or use epbench submit")
		}
		if len(c.config.Unfilled()) > 0 {
			out.notice("some configs still hold placeholders such as <dataset_file>; fill them before submitting")
		}
		if files[filepath.Join(dir, c.stem+".yaml")], err = c.config.Export(changes); err != nil {
			return out, err
		}
		out.Configs++
	}
	return out, writeAll(dir, files)
}

func (e *Emitted) notice(text string) {
	if !slices.Contains(e.Notices, text) {
		e.Notices = append(e.Notices, text)
	}
}

func (r *Report) choose() (choices []choice, err error) {
	taken := map[string]bool{}
	for _, point := range r.points {
		var kept []int
		for _, row := range point.rows {
			if row.Budget == nil || row.Budget.Verdict != RuledOut {
				kept = append(kept, row.Concurrency)
			}
		}
		if len(kept) == 0 {
			continue
		}
		c := choice{point: point}
		if c.config, err = wideep.Load(filepath.Join(point.dirs[0], configFile), wideep.Site{}); err != nil {
			return nil, err
		}
		perConfig := len(kept)
		if c.config.Benchmark.Mode == wideep.GenOnly {
			perConfig = 1 // submit.py starts these workers for one concurrency
		}
		for c.concurrency = range slices.Chunk(kept, perConfig) {
			name := c.config.Lengths() + "_" + c.config.Name()
			if len(c.concurrency) == 1 {
				name += fmt.Sprintf("_con%d", c.concurrency[0])
			}
			for c.stem = range wideep.Alternatives(name) {
				if !taken[c.stem] {
					break
				}
			}
			taken[c.stem], choices = true, append(choices, c)
		}
	}
	return choices, nil
}

// resultKey is equal for configs that submit.py could give one folder. Its newest version leaves
// the MTP depth out of the name unless max_draft_len gives it.
func (c choice) resultKey() string {
	unnamed := *c.config
	if !c.config.Has(wideep.Gen.Key("speculative_config.max_draft_len")) {
		unnamed.Gen.MTP = wideep.UnknownMTP
	}
	return cmp.Or(c.config.Environment.LogDir, filepath.Join(c.config.Environment.WorkDir, c.config.Lengths(), unnamed.Name()))
}

func (c choice) ownLogDir() string {
	env := c.config.Environment
	name := c.stem[len(c.config.Lengths())+1:]
	return filepath.Join(cmp.Or(env.LogDir, filepath.Join(env.WorkDir, "logs")), c.config.Lengths(), name)
}

// placement is the balancer file of a role, or nil if the sweep made no placement for it.
func (e *Emitted) placement(c choice, role wideep.Role) ([]byte, error) {
	path := filepath.Join(c.point.dirs[0], placementFile(role))
	if _, err := os.Stat(path); err == nil {
		return c.config.BalancerWith(role, path)
	}
	if b := c.config.Worker(role).Balancer; b.Slots > 0 && !b.HasAssignments {
		e.notice("a sweep without --routing-trace knows no load to place experts by, so its balancers stay as they were")
	}
	return nil, nil
}

// writeAll refuses a folder with other configs, which would be submitted along with these.
func writeAll(dir string, files map[string][]byte) error {
	paths := slices.Sorted(maps.Keys(files))
	present, _ := wideep.Files(dir) // none, if the folder is new
	for _, path := range slices.Concat(present, paths) {
		if old, err := os.ReadFile(path); err == nil && (files[path] == nil || !bytes.Equal(old, files[path])) {
			return ep.Inputf("--emit: %s is not what this report would write; name a new folder, or remove the old configs", path)
		}
	}
	for _, path := range paths {
		err := os.MkdirAll(filepath.Dir(path), 0o777)
		if err == nil {
			err = atomicfile.Write(path, files[path])
		}
		if err != nil {
			return ep.Inputf("--emit: %w", err)
		}
	}
	return nil
}
