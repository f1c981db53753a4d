package cluster

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	maxHosts         = 1 << 16
	maxHostNameBytes = 255
)

var errTooManyHosts = fmt.Errorf("it names more than %d hosts", maxHosts)

// expandHostlist expands a Slurm host list, such as "a[1,3-4],r[1-2]n[01-02]", in Slurm's order.
func expandHostlist(list string) ([]string, error) {
	var hosts []string
	inBrackets := false
	patterns := strings.FieldsFunc(list, func(c rune) bool {
		inBrackets = c == '[' || (inBrackets && c != ']')
		return !inBrackets && (c == ',' || c == ' ')
	})
	for _, pattern := range patterns {
		names, err := expandPattern(pattern)
		if err != nil {
			return nil, err
		}
		if hosts = append(hosts, names...); len(hosts) > maxHosts {
			return nil, errTooManyHosts
		}
	}
	return hosts, nil
}

// expandPattern varies the last group fastest, and then the others from the left, as Slurm does.
func expandPattern(pattern string) ([]string, error) {
	names := []string{""}
	for pattern != "" {
		text, rest, opened := strings.Cut(pattern, "[")
		ranges, rest, closed := strings.Cut(rest, "]")
		if opened != closed || strings.Contains(text, "]") {
			return nil, errors.New("its brackets do not match")
		}
		numbers := []string{""}
		if opened {
			var err error
			if numbers, err = expandRanges(ranges); err != nil {
				return nil, err
			}
		}
		if len(names)*len(numbers) > maxHosts {
			return nil, errTooManyHosts
		}
		longer := make([]string, len(names)*len(numbers))
		lastGroup := !strings.Contains(rest, "[")
		for i := range longer {
			name, number := i%len(names), i/len(names)
			if lastGroup {
				name, number = i/len(numbers), i%len(numbers)
			}
			if longer[i] = names[name] + text + numbers[number]; len(longer[i]) > maxHostNameBytes {
				return nil, fmt.Errorf("a name is longer than %d bytes", maxHostNameBytes)
			}
		}
		names, pattern = longer, rest
	}
	return names, nil
}

// expandRanges expands "1,08-10". The low bound of a range sets its width.
func expandRanges(ranges string) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(ranges, ",") {
		lowText, highText, isRange := strings.Cut(item, "-")
		if !isRange {
			highText = lowText
		}
		low, lowErr := strconv.ParseUint(lowText, 10, 63)
		high, highErr := strconv.ParseUint(highText, 10, 63)
		if lowErr != nil || highErr != nil || low > high || len(lowText) > maxHostNameBytes {
			return nil, fmt.Errorf("%.40q is not a number or a rising range", item)
		}
		if high-low >= uint64(maxHosts-len(numbers)) {
			return nil, errTooManyHosts
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(lowText), n))
		}
	}
	return numbers, nil
}
