// The schedule: boxes where few enough jobs are in view, and the cpus that they held where not.

const BAND_COLOURS = ["#c4dbf4", "#74a9e0", "#f3cd68", "#e8853a", "#b8321f"];
const MOST_BOXES = 2500, PIXELS_A_STEP = 4, SHORTEST_VIEW = 4, SCHEDULE_HEIGHT = 440;
// How many pixels from a box a click may be.
const REACH = CAN_DRAG ? 8 : 24;
// A view of fewer steps says too little from afar, so it shows its heaviest jobs however many there are.
const FEWEST_STEPS = 40;

class Schedule {
  constructor(plot, data) {
    Object.assign(this, data, { plot, scale: timeScale(data.clock), span: data.clock.span });
    // `found` are the jobs that a search chose, and `picked` is the one whose details show.
    Object.assign(this, { found: new Set(), picked: -1, pieces: [] });
    const { jobs } = this;
    let time = 0;
    jobs.start = jobs.gap.map((gap) => (time += gap));
    jobs.end = jobs.start.map((start, job) => start + Math.max(jobs.run[job], 0.5));
  }

  get layers() {
    const bands = this.bands.map((band, number) => ({ ...band, colour: BAND_COLOURS[number] }));
    return this.lost.length ? [...bands, { name: "preempted", cpus: this.lost, colour: colour("lost") }] : bands;
  }

  async start() {
    const { plot } = this, figure = plot.parentNode;
    await this.show(0, this.span);
    plot.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change) this.show(...plot.layout.xaxis.range.map(this.scale.seconds));
    });
    onDoubleClick(plot, () => this.show(0, this.span));
    plot.onclick = (event) => this.pick(this.nearest(event));
    const moves = { in: [0, 1 / 4], out: [0, 4], earlier: [-0.5, 1], later: [0.5, 1], all: [0, Infinity] };
    const move = (name) => () => this.move(...moves[name]);
    for (const button of figure.querySelectorAll(".controls button")) button.onclick = move(button.name);
    onKeys(plot, {
      ArrowLeft: () => (this.isFar ? move("earlier")() : this.pickNext(-1)),
      ArrowRight: () => (this.isFar ? move("later")() : this.pickNext(1)),
      "+": move("in"), "=": move("in"), "-": move("out"), Home: move("all"),
    });
    onSearch(figure, this.jobs, this.complete, (found) => this.mark(found), () => this.zoomToFound());
    figure.querySelector(".controls").hidden = false;
  }

  // Zooming keeps to the picked job while that is in view.
  move(shift, factor) {
    const width = this.to - this.from, half = Math.min(width * factor, this.span) / 2;
    const follows = !shift && this.picked >= 0 && this.isInView(this.picked);
    const [from, to] = follows ? this.extent(this.picked) : [this.from, this.to];
    const middle = (from + to) / 2 + width * shift;
    return this.show(middle - half, middle + half);
  }

  isInView(job) {
    return this.jobs.start[job] < this.to && this.jobs.end[job] > this.from;
  }

  extent(job) {
    return [Math.max(this.jobs.start[job], this.from), Math.min(this.jobs.end[job], this.to)];
  }

  // The zoom stays. The view moves only if it has none of the jobs.
  mark(found) {
    this.found = new Set(found);
    this.picked = found.length === 1 ? found[0] : -1;
    return found.length && !found.some((job) => this.isInView(job)) ? this.moveTo(found[0]) : this.show(this.from, this.to);
  }

  moveTo(job) {
    const width = this.to - this.from, from = this.jobs.start[job] - width / 2;
    return this.show(from, from + width);
  }

  zoomToFound() {
    const found = [...this.found], from = this.jobs.start[found[0]];
    const to = found.reduce((last, job) => Math.max(last, this.jobs.end[job]), from);
    return this.show(from - (to - from) / 2, to + (to - from) / 2);
  }

  pick(job) {
    if (job < 0 || job === this.picked) return;
    this.picked = job;
    if (this.isInView(job)) this.show(this.from, this.to);
    else this.moveTo(job);
  }

  // In order of start, among the jobs that were found if any were.
  pickNext(way) {
    const jobs = this.found.size > 1 ? [...this.found] : [...this.jobs.start.keys()];
    const at = this.picked >= 0 && this.isInView(this.picked) ? jobs.indexOf(this.picked) : -1;
    this.pick((at < 0 ? jobs.find((job) => this.isInView(job)) : jobs[at + way]) ?? -1);
  }

  // The job whose box is nearest to a click, since a box may be far smaller than a finger. Marked and tiny ones win.
  nearest({ clientX, clientY }) {
    const area = this.plot.querySelector(".nsewdrag").getBoundingClientRect();
    const across = (time) => area.left + ((time - this.from) / (this.to - this.from)) * area.width;
    const up = (cpus) => area.bottom - (cpus / this.plot.layout.yaxis.range[1]) * area.height;
    const outside = (place, from, to) => Math.max(from - place, place - to, 0);
    let [best, least] = [-1, REACH];
    for (const piece of this.pieces) {
      const [job, bottom, top] = piece;
      const pixels = Math.hypot(outside(clientX, ...this.extent(job).map(across)), outside(clientY, up(top), up(bottom)));
      const distance = pixels - (this.found.has(job) || !this.isAtLeast(2, 2, piece) ? REACH / 2 : 0);
      if (distance < least) [best, least] = [job, distance];
    }
    return best;
  }

  show(from, to) {
    const width = Math.min(Math.max(to - from, SHORTEST_VIEW), this.span);
    this.from = Math.min(Math.max(from, 0), this.span - width);
    this.to = this.from + width;
    const inView = [...this.jobs.start.keys()].filter((job) => this.isInView(job));
    this.isFar = inView.length > MOST_BOXES && width > FEWEST_STEPS * this.step && !this.found.size;
    const shown = this.isFar ? [] : this.heaviest(inView);
    this.pieces = pack(this.jobs, shown, this.cpus);
    const [traces, caption] = this.isFar ? this.fromAfar() : this.fromNear(shown, inView);
    tell(this.plot, caption);
    this.plot.parentNode.querySelector(".details").textContent = this.picked < 0 ? "" : `${this.describe(this.picked).join(", ")}.`;
    return draw(this.plot, "Cpus of jobs that waited…", traces, {
      height: SCHEDULE_HEIGHT,
      barmode: "overlay",
      annotations: this.flag(),
      hovermode: this.isFar ? "x unified" : CAN_DRAG && "closest",
      xaxis: this.scale.axis(this.from, this.to),
      yaxis: axis({ rangemode: "tozero", autorangeoptions: { include: this.cpus } }),
    });
  }

  // Each layer's mean cpus over the view, in steps that are few enough to draw.
  held() {
    const first = Math.floor(this.from / this.step), steps = Math.ceil(this.to / this.step) - first;
    const merged = Math.ceil((steps * PIXELS_A_STEP) / widthOf(this.plot));
    const means = this.layers.map(({ cpus }) => Array.from({ length: Math.ceil(steps / merged) }, (_, index) => {
      const part = cpus.slice(first + index * merged, first + (index + 1) * merged);
      return part.reduce((a, b) => a + b) / part.length;
    }));
    const step = merged * this.step;
    return { step, means, line: (values) => stairs(this.scale, values, step, first * this.step, this.span) };
  }

  fromAfar() {
    const { step, means, line } = this.held();
    const traces = this.layers.map(({ name, colour }, layer) => ({
      ...line(means[layer]),
      name,
      key: { name, colour },
      legendgroup: name,
      stackgroup: "cpus",
      line: { width: 0, shape: "hv", color: colour },
      fillcolor: colour,
      hovertemplate: "%{y:,.0f} cpus",
    }));
    const how = CAN_DRAG ? "Drag across the chart" : "Zoom in";
    return [traces, `The cpus held by all jobs, as means over ${roundDuration(step)}. ${how} to see single jobs.`];
  }

  fromNear(shown, inView) {
    const bandOf = (job) => this.bands.findIndex(({ most }) => this.jobs.wait[job] <= (most ?? Infinity));
    const boxes = this.bands.map((_, band) => this.boxes(this.pieces.filter(([job]) => bandOf(job) === band), band));
    const isAll = this.complete && shown.length === inView.length;
    const caption = isAll
      ? `Every job in view: ${counted(shown.length, "job")}.`
      : `The heaviest in view: ${counted(shown.length, "job")}. Grey is what all jobs held.`;
    const lost = isAll && this.lost.length ? " Grey is what all jobs held, with preempted attempts." : "";
    const how = ` ${CAN_DRAG ? "Click" : "Tap"} a job for its details.`;
    return [[...(isAll && !lost ? [] : [this.backdrop()]), ...boxes, ...this.rings()], caption + lost + how];
  }

  // Those that were picked or found go first.
  heaviest(inView) {
    const work = (job) => this.jobs.cpus[job] * height(this.extent(job));
    const ranked = inView.map((job) => ({ job, rank: (job === this.picked) + this.found.has(job), work: work(job) }));
    ranked.sort((a, b) => b.rank - a.rank || b.work - a.work);
    return ranked.slice(0, MOST_BOXES).map(({ job }) => job).sort((a, b) => a - b);
  }

  isAtLeast(wide, tall, [job, ...range]) {
    return (height(this.extent(job)) / (this.to - this.from)) * widthOf(this.plot) >= wide
      && (height(range) / this.cpus) * SCHEDULE_HEIGHT >= tall;
  }

  middleOf([job, bottom, top]) {
    const [from, to] = this.extent(job);
    return { x: this.scale.place((from + to) / 2), y: (bottom + top) / 2 };
  }

  // The picked job's id, on a line that leads to it.
  flag() {
    const piece = this.pieces.find(([job]) => job === this.picked);
    if (!piece) return [];
    const [ink, paper] = [colour("ink"), colour("paper")], isHigh = piece[1] + piece[2] > 1.5 * this.cpus;
    const look = { font: { color: paper }, bgcolor: ink, borderpad: 3, arrowcolor: ink, arrowwidth: 1.5, arrowhead: 0, standoff: 10 };
    return [{ ...this.middleOf(piece), ...look, text: label(this.jobs.id[this.picked]), ax: 0, ay: isHigh ? 38 : -38 }];
  }

  // A ring marks the picked job, and each found one whose box is too small to see.
  rings() {
    const isMarked = (piece) => piece[0] === this.picked || (this.found.has(piece[0]) && !this.isAtLeast(4, 4, piece));
    const marked = [...new Map(this.pieces.filter(isMarked).map((piece) => [piece[0], piece])).values()];
    const isPicked = marked.map(([job]) => job === this.picked);
    const rings = {
      name: "rings",
      mode: "markers",
      x: marked.map((piece) => this.middleOf(piece).x),
      y: marked.map((piece) => this.middleOf(piece).y),
      marker: {
        symbol: isPicked.map((is) => (is ? "circle-open-dot" : "circle-open")),
        size: isPicked.map((is) => (is ? 20 : 7)),
        color: colour("ink"),
        opacity: 1,
        line: { width: isPicked.map((is) => (is ? 2.5 : 1)) },
      },
      cliponaxis: false,
      ...this.hovers(marked),
    };
    return marked.length ? [rings] : [];
  }

  backdrop() {
    const { means, line } = this.held();
    const total = means[0].map((_, index) => means.reduce((sum, band) => sum + band[index], 0));
    const look = { fill: "tozeroy", fillcolor: colour("line"), line: { width: 0, shape: "hv" }, zorder: -1 };
    return { ...line(total), ...look, showlegend: false, hoverinfo: "skip" };
  }

  boxes(pieces, band) {
    const { id } = this.jobs, { name } = this.bands[band];
    const opacity = pieces.map(([job]) => (!this.found.size || this.found.has(job) ? 1 : 0.2));
    // An edge would wash out a thin box.
    const line = { color: colour("paper"), width: pieces.map((piece) => (this.isAtLeast(4, 4, piece) ? 0.8 : 0)) };
    return {
      type: "bar",
      orientation: "h",
      key: { name, colour: BAND_COLOURS[band] },
      legendgroup: name,
      base: pieces.map(([job]) => this.scale.place(this.extent(job)[0])),
      x: pieces.map(([job]) => this.scale.length(height(this.extent(job)))),
      y: pieces.map(([, bottom, top]) => (bottom + top) / 2),
      width: pieces.map(([, ...range]) => height(range)),
      marker: { color: BAND_COLOURS[band], opacity, line },
      text: pieces.map((piece) => (this.isAtLeast(9 * id[piece[0]].length + 12, 20, piece) ? plain(id[piece[0]]) : "")),
      textposition: "inside",
      insidetextanchor: "middle",
      textangle: 0,
      ...this.hovers(pieces),
    };
  }

  hovers(pieces) {
    return { hovertext: pieces.map(([job]) => this.describe(job).map(plain).join("<br>")), hoverinfo: "text" };
  }

  describe(job) {
    const { id, user, users, cpus, start, run, wait } = this.jobs;
    const whose = users[user[job]] && ` of user ${users[user[job]]}`;
    const times = [`waited ${duration(wait[job])}`, `started ${this.scale.words(start[job])}`, `ran ${duration(run[job])}`];
    return [`Job ${id[job]}${whose}`, counted(cpus[job], "cpu"), ...times];
  }
}

function schedule(plot, data) {
  if (plot.schedule) return plot.schedule.show(plot.schedule.from, plot.schedule.to);
  return (plot.schedule = new Schedule(plot, data)).start();
}
