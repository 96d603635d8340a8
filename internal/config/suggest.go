package config

import (
	"slices"
	"strings"
)

// Nearest returns the candidate that word most likely misspells, shortens or
// lengthens, ignoring case. ok is false if even the nearest is a poor guess.
func Nearest(word string, candidates []string) (nearest string, ok bool) {
	const longest = 100 // bounds the work; no name is half as long
	word = strings.ToLower(word[:min(len(word), longest)])
	var bestDistance int
	for i, candidate := range candidates {
		lower := strings.ToLower(candidate)
		distance := editDistance(word, lower)
		isPart := min(len(word), len(lower)) >= 3 && (strings.Contains(lower, word) || strings.Contains(word, lower))
		likely := isPart || distance <= max(1, len(word)/3)
		if i == 0 || likely && !ok || likely == ok && distance < bestDistance {
			nearest, bestDistance, ok = candidate, distance, likely
		}
	}
	return nearest, ok
}

// editDistance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func editDistance(a, b string) int {
	var twoBack, previous []int
	for i := 0; i <= len(a); i++ {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = previous[j-1]
			default:
				row[j] = 1 + min(previous[j], row[j-1], previous[j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					row[j] = min(row[j], twoBack[j-2]+1)
				}
			}
		}
		twoBack, previous = previous, row
	}
	return previous[len(b)]
}

func sectionNames() []string {
	var sections []string
	for _, s := range allSettings() {
		section, _ := splitKey(s.key)
		if section != "" && !slices.Contains(sections, section) {
			sections = append(sections, section)
		}
	}
	return sections
}

func sectionHeader(section string) string {
	if isListSection(section) {
		return "[[" + section + "]]"
	}
	return "[" + section + "]"
}

func sectionFix(section string) string {
	if strings.HasPrefix(section, filterKey) {
		return filterInBraces
	}
	if near, ok := Nearest(section, sectionNames()); ok {
		return "did you mean " + sectionHeader(near) + "?"
	}
	return "the sections are " + strings.Join(sectionNames(), ", ")
}

// keyFix guesses what an unknown key, met under the header of section, was meant to be.
func keyFix(key, section string) string {
	var keys, names, namesHere []string
	for _, s := range allSettings() {
		home, name := splitKey(s.key)
		keys, names = append(keys, s.key), append(names, name)
		if home == section {
			namesHere = append(namesHere, name)
		}
	}
	_, name := splitKey(key)
	name = strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(name), "-", "_"), "x_")
	if slices.Contains(namesHere, name) || !slices.Contains(names, name) {
		if near, ok := Nearest(name, namesHere); ok {
			return "did you mean " + near + "?"
		}
	}
	if near, ok := Nearest(name, names); ok {
		var places []string
		for i := range keys {
			if names[i] == near {
				places = append(places, placeOf(keys[i]))
			}
		}
		return near + " belongs " + strings.Join(places, " or ")
	}
	if section == "" {
		return "most settings go under a section: " + strings.Join(sectionNames(), ", ")
	}
	return sectionHeader(section) + " has " + strings.Join(namesHere, ", ")
}

func placeOf(key string) string {
	section, _ := splitKey(key)
	if section == "" {
		return "at the top of the file, above the first section"
	}
	return "under " + sectionHeader(section)
}

func variableFix(name string) string {
	for _, section := range []string{defaultsKey, forwardKey} {
		if strings.HasPrefix(name, variableName(section)) {
			return sectionHeader(section) + " can be set only in the config file"
		}
	}
	// The shared prefix is left out, or it would make every name look near.
	known := []string{strings.TrimPrefix(fileVariable, variablePrefix)}
	for _, s := range new(Config).settings() {
		known = append(known, strings.TrimPrefix(variableName(s.key), variablePrefix))
	}
	near, ok := Nearest(strings.TrimPrefix(name, variablePrefix), known)
	if ok {
		return "did you mean " + variablePrefix + near + "?"
	}
	return "the nearest known one is " + variablePrefix + near
}
