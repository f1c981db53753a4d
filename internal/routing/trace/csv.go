package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
)

const (
	maxLineBytes  = 4 << 20
	maxTitleLines = 32
)

// csvFile reads counts as a table: a row for each layer, or a row for each layer and expert.
type csvFile struct {
	*collector
	// separator is a space when any run of blanks separates cells.
	separator byte
	columns   *columns
	rows      int
	titles    int
	// line is the number of the line being read.
	line int
	// above is the header or, until one is found, the latest title or comment.
	above struct {
		line int
		text string
	}
	// firstCells holds the first column of a table that has no header, to spot layer numbers.
	firstCells []float64
	counts     []float64
}

func (c *collector) readCSV(r io.Reader) error {
	if err := c.setFormat("CSV counts"); err != nil {
		return err
	}
	f := &csvFile{collector: c, line: 1}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLineBytes)
	lines.Split(new(recordSplitter).split)
	for ; lines.Scan(); f.line += 1 + bytes.Count(lines.Bytes(), []byte("\n")) {
		if err := f.readLine(lines.Text()); err != nil {
			return fmt.Errorf("line %d: %w", f.line, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is longer than the limit of %d bytes, or opens a quote that never closes", f.line, maxLineBytes)
	case err != nil:
		return err
	case f.rows == 0:
		return fmt.Errorf("holds no counts; give %s", formats)
	case len(f.firstCells) > 2 && c.want.Experts != c.experts && countsUp(f.firstCells):
		return errors.New(`the first column looks like layer numbers; add a header row such as "layer,0,1,2,...", or if they are counts, give --num-experts`)
	}
	return nil
}

// recordSplitter splits at LF, CRLF or CR, but not within a quoted cell. It remembers how far it
// has looked, since a long line arrives in many pieces.
type recordSplitter struct {
	next   int
	quoted bool
}

func (s *recordSplitter) split(data []byte, atEOF bool) (int, []byte, error) {
	for ; s.next < len(data); s.next++ {
		switch i, b := s.next, data[s.next]; {
		case b == '"' && (s.quoted || i == 0 || strings.IndexByte(",;\t|\" ", data[i-1]) >= 0):
			s.quoted = !s.quoted
		case s.quoted || b != '\n' && b != '\r':
		case b == '\r' && i+1 == len(data) && !atEOF:
			return 0, nil, nil
		case hasPrefix(data[i:], "\r\n"):
			s.next = 0
			return i + 2, data[:i], nil
		default:
			s.next = 0
			return i + 1, data[:i], nil
		}
	}
	if atEOF && len(data) > 0 {
		s.next = 0
		return len(data), data, nil
	}
	return 0, nil, nil
}

var (
	spreadsheetError = regexp.MustCompile(`^#([A-Z/0]+[!?]|N/A|#+[,;|\t])`)
	jsonStart        = regexp.MustCompile(`^(\{\s*("|$)|\[\s*([\[{]|$))`)
)

func (f *csvFile) readLine(line string) error {
	line = strings.TrimLeft(line, " \ufeff")
	comment := strings.HasPrefix(line, "#") && !spreadsheetError.MatchString(line)
	if comment {
		line = line[1:] // NumPy writes its header as a comment
	}
	if strings.Trim(line, ",;|\t \"`\x1a") == "" || comment && f.rows > 0 {
		return nil
	}
	if f.rows == 0 && !comment && jsonStart.MatchString(line) {
		return errors.New("JSON starts here, after other text; remove the lines above it")
	}
	if f.rows == 0 {
		// Until the counts start, each line may be a title with other punctuation.
		separator := separatorOf(line)
		cells := split(line, separator)
		if header := parseHeader(cells, separator); header != nil && (f.columns == nil || !looksLikeCounts(cells) || header.layer >= 0) {
			f.columns, f.separator = header, separator
			f.above.line, f.above.text = f.line, line
			return nil
		}
		if f.columns == nil && (comment || !looksLikeCounts(cells)) {
			f.above.line, f.above.text = f.line, line
		}
		if comment {
			return nil
		}
		if f.columns == nil && !looksLikeCounts(cells) {
			if f.titles++; f.titles > maxTitleLines {
				return fmt.Errorf("no counts in the first %d lines; give %s", maxTitleLines, formats)
			}
			return nil
		}
		if f.columns == nil {
			f.columns, f.separator = withoutHeader(cells), separator
		}
		if err := f.checkHeader(split(line, f.separator)); err != nil {
			f.line = f.above.line
			return err
		}
		f.start()
	}
	return f.readRow(split(line, f.separator))
}

// checkHeader refuses a header that leaves in doubt which cells of the first row are counts, or
// which layer they are of.
func (f *csvFile) checkHeader(row []string) error {
	cols := f.columns
	switch {
	case cols.err != nil:
		return cols.err
	case cols.header == nil && f.above.line > 0 && len(split(f.above.text, f.separator)) == len(row):
		return fmt.Errorf("%.60q has a cell for each column, and is not a known header; %s", f.above.text, headerForms)
	case cols.layer >= 0:
		return nil
	}
	for _, column := range cols.unread {
		name := cols.header[column]
		if column >= len(row) || isTotal(name) || name == "" && cols.expert >= 0 { // pandas writes its index with no name
			continue
		}
		if _, err := f.id(layerLabel, row, column, "a layer"); err == nil || column < cols.counts[0] && row[column] != "" {
			return fmt.Errorf(`no column is named "layer", and column %d, %.40q, could hold layers; rename it, or remove it`, column+1, name)
		}
	}
	return nil
}

// start is called at the first row of counts.
func (f *csvFile) start() {
	if f.titles > 0 {
		f.note("text above the counts is taken as a title (lines: %d)", f.titles)
	}
	var ignored []string
	for _, column := range f.columns.unread {
		if name := f.columns.header[column]; name != "" {
			ignored = append(ignored, name)
		}
	}
	if ignored != nil {
		f.note("the columns %.80q are not read", strings.Join(ignored, ", "))
	}
	f.positional = f.columns.layer < 0 && f.columns.expert < 0
}

func (f *csvFile) readRow(cells []string) error {
	cols := f.columns
	if slices.EqualFunc(cells, cols.header, strings.EqualFold) && (!f.positional || !looksLikeCounts(cells)) {
		return nil // files were joined, each with its header
	}
	if isTotal(cells[0]) {
		f.note("the row %q is left out", cells[0])
		return nil
	}
	if len(cells) < cols.needed || len(cells) > cols.width {
		return fmt.Errorf("has %d cells, and the table has %d columns; fill every cell, with 0 for no load", len(cells), cols.width)
	}
	layer := 0
	if cols.layer >= 0 {
		var err error
		if layer, err = f.id(layerLabel, cells, cols.layer, "a layer"); err != nil {
			return err
		}
	} else if cols.expert < 0 {
		layer = f.rows
	}
	f.rows++
	f.counts = f.counts[:0]
	for _, column := range cols.counts {
		count, err := parseCount(cells[column], f.separator)
		if err != nil {
			return fmt.Errorf("column %d: %w", column+1, err)
		}
		f.counts = append(f.counts, count)
	}
	if cols.expert >= 0 {
		expert, err := f.id(expertLabel, cells, cols.expert, "an expert")
		if err != nil {
			return err
		}
		return f.addCount(layer, expert, f.counts[0])
	}
	if cols.header == nil && cols.layer < 0 {
		f.firstCells = append(f.firstCells, f.counts[0])
	}
	return f.addCounts(layer, f.counts)
}

// id reads a cell that holds the number of a layer or an expert.
func (f *csvFile) id(label *regexp.Regexp, cells []string, column int, of string) (int, error) {
	if value, err := parseCount(cells[column], f.separator); err == nil && value == math.Trunc(value) && math.Abs(value) <= math.MaxInt32 {
		return int(value), nil
	}
	if n, ok := labelled(label, cells[column]); ok {
		return n, nil
	}
	return 0, fmt.Errorf("column %d: %.40q is not the number of %s", column+1, cells[column], of)
}

// countsUp reports whether each value is one more than the last.
func countsUp[T int | float64](values []T) bool {
	for i, value := range values {
		if value != values[0]+T(i) {
			return false
		}
	}
	return true
}
