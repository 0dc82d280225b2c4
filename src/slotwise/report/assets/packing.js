// Gives the jobs of a schedule their places from bottom to top, so that no two overlap.

// `shown` are indexes into the columns of `jobs`, in order of start. Each piece is [job, bottom, top].
function pack(jobs, shown, capacity) {
  const byEnd = shown.toSorted((a, b) => jobs.end[a] - jobs.end[b]);
  const free = [[0, capacity]], held = new Map(), pieces = [];
  let ended = 0, ceiling = capacity;
  for (const job of shown) {
    for (; held.has(byEnd[ended]) && jobs.end[byEnd[ended]] <= jobs.start[job]; ended++) {
      for (const range of held.get(byEnd[ended])) release(free, range);
    }
    // A recorded schedule may hold more cpus than the machine is said to have.
    const short = jobs.cpus[job] - free.reduce((sum, range) => sum + height(range), 0);
    if (short > 0) release(free, [ceiling, (ceiling += short)]);
    held.set(job, take(free, jobs.cpus[job]));
    for (const range of held.get(job)) pieces.push([job, ...range]);
  }
  return pieces;
}

const height = ([bottom, top]) => top - bottom;

// The lowest gap that holds it whole, or else as few gaps as will do.
function take(free, cpus) {
  const taken = [];
  while (cpus > 0) {
    const gap = free.find((range) => height(range) >= cpus)
      ?? free.reduce((a, b) => (height(b) > height(a) ? b : a));
    const amount = Math.min(cpus, height(gap));
    taken.push([gap[0], (gap[0] += amount)]);
    if (!height(gap)) free.splice(free.indexOf(gap), 1);
    cpus -= amount;
  }
  return taken;
}

function release(free, [bottom, top]) {
  const from = free.findLastIndex((range) => range[1] < bottom) + 1;
  const touching = free.slice(from, from + 2).filter((range) => range[0] <= top);
  const ends = [bottom, top, ...touching.flat()];
  free.splice(from, touching.length, [Math.min(...ends), Math.max(...ends)]);
}
