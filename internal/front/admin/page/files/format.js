// Numbers and times, as people read them.

// unit keeps a number and its unit on one line.
const unit = (number, name) => `${number}\u00a0${name}`;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (n) => whole.format(n);

export const counted = (n, noun) => unit(count(n), n === 1 ? noun : `${noun}s`);

export function short(n) {
  if (n >= 10000) return compact.format(n);
  return n >= 10 ? count(n) : String(Math.round(n * 10) / 10);
}

export function bytes(n) {
  const names = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  for (; n >= 1024 && power < names.length - 1; power++) n /= 1024;
  return unit(power === 0 || n >= 100 ? count(n) : rough.format(n), names[power]);
}

export const millis = (n) => (n >= 1000 ? unit(rough.format(n / 1000), "s") : unit(short(n), "ms"));

// perSecond takes null for a rate that is not known yet.
export const perSecond = (rate, format = short) => (rate === null ? "–" : `${format(rate)}/s`);

export function duration(seconds) {
  if (seconds < 90) return unit(count(seconds), "s");
  if (seconds < 90 * 60) return unit(count(seconds / 60), "min");
  if (seconds < 48 * 3600) return unit(count(seconds / 3600), "h");
  return unit(count(seconds / 86400), "days");
}

// ago needs the broker's now, since its clock may be wrong.
export function ago(time, now) {
  const seconds = (new Date(now) - new Date(time)) / 1000;
  if (Number.isNaN(seconds)) return "at an unknown time";
  if (seconds <= -2) return `${duration(-seconds)} from now`;
  return seconds < 2 ? "just now" : `${duration(seconds)} ago`;
}

// moment is in the viewer's time zone.
export function moment(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "an unknown time";
  return new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19).replace("T", " ");
}

// sentence leaves a name such as x-max-age as it is spelt.
export const sentence = (text) => text.replace(/^[a-z](?![a-z]*[_.-]\w)/, (letter) => letter.toUpperCase()) + (/[.?!]$/.test(text) ? "" : ".");
