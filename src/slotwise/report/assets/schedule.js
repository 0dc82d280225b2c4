// The schedule: boxes where few enough jobs are in view, and the cpus that they held where not.

const BAND_COLOURS = ["#c4dbf4", "#74a9e0", "#f3cd68", "#e8853a", "#b8321f"];
const MOST_BOXES = 2500, PIXELS_A_STEP = 4, SHORTEST_VIEW = 4, SCHEDULE_HEIGHT = 460;
// A view of fewer steps says too little from afar, so it shows its heaviest jobs however many there are.
const FEWEST_STEPS = 40;

class Schedule {
  constructor(plot, data) {
    Object.assign(this, data, { plot, scale: timeScale(data.clock), span: data.clock.span, sought: "" });
    const { jobs } = this;
    const bands = this.bands.map((band, number) => ({ ...band, colour: BAND_COLOURS[number] }));
    this.layers = this.lost.length ? [...bands, { name: "preempted", cpus: this.lost, colour: colour("lost") }] : bands;
    let time = 0;
    jobs.start = jobs.gap.map((gap) => (time += gap));
    jobs.end = jobs.start.map((start, job) => start + Math.max(jobs.run[job], 0.5));
  }

  async start() {
    this.plot.dataset.ownZoom = true;
    await this.show(0, this.span);
    this.plot.on("plotly_relayout", (change) => {
      if ("xaxis.range[0]" in change) this.show(...this.plot.layout.xaxis.range.map(this.scale.seconds));
    });
    this.plot.on("plotly_doubleclick", () => this.show(0, this.span));
    const controls = this.plot.parentNode.querySelector(".controls");
    const moves = { in: [0, 1 / 4], out: [0, 4], earlier: [-0.5, 1], later: [0.5, 1], all: [0, Infinity] };
    for (const button of controls.querySelectorAll("button")) button.onclick = () => this.move(...moves[button.name]);
    controls.querySelector("input").onchange = (event) => this.find(event.target.value.trim());
    controls.hidden = false;
  }

  move(shift, factor) {
    const width = this.to - this.from, half = Math.min(width * factor, this.span) / 2;
    const middle = this.from + width * (0.5 + shift);
    return this.show(middle - half, middle + half);
  }

  find(sought) {
    this.sought = sought;
    const { start, end } = this.jobs;
    const found = sought ? [...start.keys()].filter((job) => this.isSought(job)) : [];
    if (!found.length) return this.show(this.from, this.to);
    const from = start[found[0]], to = found.reduce((last, job) => Math.max(last, end[job]), 0);
    return this.show(from - (to - from) / 2, to + (to - from) / 2);
  }

  isSought(job) {
    const { id, user, users } = this.jobs;
    return id[job] === this.sought || users[user[job]] === this.sought || id[job].startsWith(`${this.sought}_`);
  }

  show(from, to) {
    const width = Math.min(Math.max(to - from, SHORTEST_VIEW), this.span);
    this.from = Math.min(Math.max(from, 0), this.span - width);
    this.to = this.from + width;
    const { start, end } = this.jobs;
    const inView = [...start.keys()].filter((job) => start[job] < this.to && end[job] > this.from);
    const isFar = inView.length > MOST_BOXES && width > FEWEST_STEPS * this.step && !this.sought;
    const [traces, caption] = isFar ? this.fromAfar() : this.fromNear(inView);
    tell(this.plot, caption);
    return draw(this.plot, "", traces, {
      height: SCHEDULE_HEIGHT,
      barmode: "overlay",
      hovermode: isFar ? "x unified" : "closest",
      xaxis: this.scale.axis(this.from, this.to),
      yaxis: axis({ title: { text: "cpus" }, rangemode: "tozero", autorangeoptions: { include: this.cpus } }),
    });
  }

  // Each layer's mean cpus over the view, in steps that are few enough to draw.
  held() {
    const first = Math.floor(this.from / this.step), steps = Math.ceil(this.to / this.step) - first;
    const merged = Math.ceil((steps * PIXELS_A_STEP) / this.plot.clientWidth);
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
    return [traces, `The cpus held by all jobs, as means over ${duration(step)}. ${how} to see single jobs.`];
  }

  fromNear(inView) {
    const shown = this.heaviest(inView);
    const pieces = pack(this.jobs, shown, this.cpus);
    const bandOf = (job) => this.bands.findIndex(({ most }) => this.jobs.wait[job] <= (most ?? Infinity));
    const traces = this.bands.map((_, band) => this.boxes(pieces.filter(([job]) => bandOf(job) === band), band));
    const isAll = this.complete && shown.length === inView.length;
    const jobs = `${count(shown.length)} job${shown.length === 1 ? "" : "s"}`;
    const caption = isAll ? `Every job in view: ${jobs}.` : `The heaviest in view: ${jobs}. Grey is what all jobs held.`;
    const lost = isAll && this.lost.length ? " Grey is what all jobs held, with preempted attempts." : "";
    return [isAll && !lost ? traces : [this.backdrop(), ...traces], caption + lost + this.findings(inView)];
  }

  findings(inView) {
    if (!this.sought) return "";
    const found = inView.filter((job) => this.isSought(job)).length;
    const among = this.complete ? "" : ", among the jobs in this file";
    return ` Found for “${this.sought}”${among}: ${found ? count(found) : "none"}.`;
  }

  // Those that are sought go first.
  heaviest(inView) {
    const { start, end, cpus } = this.jobs;
    const work = (job) => cpus[job] * (Math.min(end[job], this.to) - Math.max(start[job], this.from));
    const ranked = inView.map((job) => ({ job, sought: !!this.sought && this.isSought(job), work: work(job) }));
    ranked.sort((a, b) => b.sought - a.sought || b.work - a.work);
    return ranked.slice(0, MOST_BOXES).map(({ job }) => job).sort((a, b) => a - b);
  }

  backdrop() {
    const { means, line } = this.held();
    const total = means[0].map((_, index) => means.reduce((sum, band) => sum + band[index], 0));
    const look = { fill: "tozeroy", fillcolor: colour("line"), line: { width: 0, shape: "hv" }, zorder: -1 };
    return { ...line(total), ...look, showlegend: false, hoverinfo: "skip" };
  }

  boxes(pieces, band) {
    const { id, start, end } = this.jobs;
    const from = (job) => Math.max(start[job], this.from), length = (job) => Math.min(end[job], this.to) - from(job);
    const isAtLeast = (wide, tall, [job, ...range]) =>
      (length(job) / (this.to - this.from)) * this.plot.clientWidth >= wide
      && (height(range) / this.cpus) * SCHEDULE_HEIGHT >= tall;
    const opacity = pieces.map(([job]) => (!this.sought || this.isSought(job) ? 1 : 0.15));
    // A white edge would wash out a thin box.
    const line = { color: colour("paper"), width: pieces.map((piece) => (isAtLeast(4, 4, piece) ? 0.8 : 0)) };
    return {
      type: "bar",
      orientation: "h",
      key: { name: this.bands[band].name, colour: BAND_COLOURS[band] },
      legendgroup: this.bands[band].name,
      base: pieces.map(([job]) => this.scale.place(from(job))),
      x: pieces.map(([job]) => this.scale.length(length(job))),
      y: pieces.map(([, bottom, top]) => (bottom + top) / 2),
      width: pieces.map(([, ...range]) => height(range)),
      marker: { color: BAND_COLOURS[band], opacity, line },
      text: pieces.map((piece) => (isAtLeast(9 * id[piece[0]].length + 12, 20, piece) ? plain(id[piece[0]]) : "")),
      textposition: "inside",
      insidetextanchor: "middle",
      textangle: 0,
      hovertext: pieces.map(([job]) => this.describe(job)),
      hoverinfo: "text",
    };
  }

  describe(job) {
    const { id, user, users, cpus, run, wait } = this.jobs;
    const whose = users[user[job]] && ` of ${plain(users[user[job]])}`;
    return `<b>Job ${plain(id[job])}</b>${whose}<br>cpus: ${count(cpus[job])}`
      + `<br>waited ${duration(wait[job])}, ran ${duration(run[job])}`;
  }
}

function schedule(plot, data) {
  if (plot.schedule) return plot.schedule.show(plot.schedule.from, plot.schedule.to);
  return (plot.schedule = new Schedule(plot, data)).start();
}
