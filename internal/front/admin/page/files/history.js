// Remembers recent values, to make rates and plots. The broker keeps no history.

export const keptMillis = 5 * 60 * 1000;

// A longer pause, as when the tab was hidden, is a gap.
const maxStepMillis = 30000;
// A shorter step, as when the view changes, would make a spike.
const minStepMillis = 500;

const samples = new Map();
let now = { at: 0, clock: 0, run: "", stretch: 0 };

// advance begins a snapshot's samples. Rates use the broker's clock, so a slow network does not bend them.
export function advance(snapshot) {
  const at = Date.now();
  const run = `${snapshot.run} ${snapshot.leading} ${snapshot.status.replication?.epoch}`;
  now = { at, clock: snapshot.clock_millis, run, stretch: now.stretch + (run === now.run ? 0 : 1) };
  for (const [key, kept] of samples) {
    while (kept.length > 0 && at - kept[0].at > keptMillis) kept.shift();
    if (kept.length === 0) samples.delete(key);
  }
}

// interrupt notes that the broker did not answer.
export function interrupt() {
  now = { ...now, run: "" };
}

export const forget = () => samples.clear();

export const latestTime = () => now.at;

function record(key, value) {
  if (!samples.has(key)) samples.set(key, []);
  const kept = samples.get(key);
  const last = kept.at(-1);
  if (last?.stretch !== now.stretch || now.clock - last.clock >= minStepMillis) kept.push({ ...now, value });
  return kept;
}

const follows = (earlier, later) =>
  earlier?.stretch === later.stretch && later.clock > earlier.clock && later.clock - earlier.clock <= maxStepMillis;

const slope = (earlier, later) => ((later.value - earlier.value) * 1000) / (later.clock - earlier.clock);

// rates records a counter, and returns its rise each second as [{at, value}], with null for a gap.
export function rates(key, value) {
  return record(key, value).map((sample, i, kept) => {
    const known = follows(kept[i - 1], sample) && sample.value >= kept[i - 1].value;
    return { at: sample.at, value: known ? slope(kept[i - 1], sample) : null };
  });
}

export const rate = (key, value) => rates(key, value).at(-1).value;

// levels records a gauge, and returns it in the same form.
export function levels(key, value) {
  return record(key, value).map((sample, i, kept) => ({ at: sample.at, value: i === 0 || follows(kept[i - 1], sample) ? sample.value : null }));
}

// trend records a value, and returns its change each second of late, or null if it has been seen too briefly.
export function trend(key, value) {
  const [minMillis, maxMillis] = [3000, 15000];
  const kept = record(key, value);
  const last = kept.at(-1);
  let first = kept.length - 1;
  while (last.clock - kept[first].clock < maxMillis && follows(kept[first - 1], kept[first])) first--;
  return last.clock - kept[first].clock >= minMillis ? slope(kept[first], last) : null;
}

// steadyMillis records a value, and returns for how long it has been seen to stay the same.
export function steadyMillis(key, value) {
  const kept = record(key, value);
  let first = kept.length - 1;
  while (follows(kept[first - 1], kept[first]) && kept[first - 1].value === value && kept[first].value === value) first--;
  return kept.at(-1).clock - kept[first].clock;
}
