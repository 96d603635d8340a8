// Package filter decides which of a stream's messages a consumer receives.
//
// A filter is a set of conditions on a message's headers:
//
//   - a list of values, met when x-stream-filter-value holds any of them. The
//     bare strings of x-stream-filter make one list, and each x-stream-filter
//     entry of a table makes another;
//   - a header with a value. Strings, numbers and booleans compare as text, so
//     7 equals "7", and whole numbers are equal whatever their type;
//   - a header with a table of operators, all of which it must satisfy: in, gt,
//     gte, lt, lte and not. A missing header satisfies only not;
//   - not, with a table or an array: a filter that the message must fail;
//   - a place that x-geo-lat and x-geo-lon lie in. A message whose coordinates
//     are missing, out of range or not numbers is in no place.
//
// Every condition must be met. An x-filter-match-type of "any" asks for just
// one, and "all" asks also for every value of every list. Conditions that
// plainly contradict each other are refused.
//
// With x-stream-match-unfiltered, a message whose x-stream-filter-value is
// absent or null matches whatever the conditions are.
//
// An x-stream-filter that holds no conditions is no filter. The one exception
// keeps an idiom of other brokers: a blank string with
// x-stream-match-unfiltered selects only the unfiltered messages.
package filter
