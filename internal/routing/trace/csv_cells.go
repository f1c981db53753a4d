package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var quotedCell = regexp.MustCompile(`"[^"]*"`)

// separatorOf tries the comma last, since numbers may hold commas too.
func separatorOf(line string) byte {
	bare := strings.TrimSpace(quotedCell.ReplaceAllString(line, "x"))
	for _, separator := range []byte("\t;|,") {
		if strings.IndexByte(bare, separator) >= 0 {
			return separator
		}
	}
	return ' '
}

// split returns a line's cells, trimmed and without the empty ones at its end. There is at least one.
func split(line string, separator byte) []string {
	var cells []string
	switch {
	case separator == ' ':
		cells = strings.Fields(strings.ReplaceAll(line, `"`, ""))
	case !strings.Contains(line, `"`):
		cells = strings.Split(line, string(separator))
	default:
		r := csv.NewReader(strings.NewReader(line))
		r.Comma, r.LazyQuotes, r.TrimLeadingSpace = rune(separator), true, separator != '\t'
		cells, _ = r.Read() // with lazy quotes, no line is an error
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	for len(cells) > 1 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	if len(cells) == 0 {
		return []string{""}
	}
	return cells
}

var (
	groupedByCommas = regexp.MustCompile(`^[1-9]\d{0,2}(,\d{3})+(\.\d*)?$`)
	groupedByPoints = regexp.MustCompile(`^[1-9]\d{0,2}(\.\d{3})+(,\d*)?$`)
	groupedByBlanks = regexp.MustCompile(`^[1-9]\d{0,2}([ '’\x{a0}\x{202f}]\d{3})+([.,]\d*)?$`)
	blanks          = strings.NewReplacer(" ", "", "'", "", "’", "", "\u00a0", "", "\u202f", "")
)

// parseCount reads a number as spreadsheets write it. Where commas separate cells, a point is the
// decimal mark. Elsewhere 1,234 could be either thing, and so could 1.234 between semicolons.
func parseCount(cell string, separator byte) (float64, error) {
	if value, err := strconv.ParseFloat(cell, 64); err == nil && (separator != ';' || !groupedByPoints.MatchString(cell)) {
		return value, nil
	}
	commas, points := strings.Count(cell, ","), strings.Count(cell, ".")
	text := cell
	switch byCommas, byPoints := groupedByCommas.MatchString(cell), groupedByPoints.MatchString(cell); {
	case (byCommas || byPoints) && commas+points == 1 && separator != ',':
		return 0, fmt.Errorf("%q could hold a decimal mark or a thousands separator; save counts as plain numbers", cell)
	case byCommas:
		text = strings.ReplaceAll(cell, ",", "")
	case byPoints:
		text = strings.ReplaceAll(cell, ".", "")
	case groupedByBlanks.MatchString(cell):
		text = blanks.Replace(cell)
	case cell == "":
		return 0, errors.New("the cell is empty; write 0 for no load")
	}
	value, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a number", cell)
	}
	return value, nil
}
