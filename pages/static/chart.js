// Draws a Plotly figure without losing the zoom. Given a query, it fetches the figure itself: on
// zoom, and when data arrives.

const POLL_MS = 1000;
const [NARROW, TOOLBAR, LEGEND_ROW] = [760, 26, 20]; // pixels
const CONFIG = {
  displaylogo: false,
  showTips: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "zoomOut2d", "autoScale2d", "toImage"]],
  toImageButtonOptions: { filename: "runsitter", scale: 2 },
};

function loadPlotly() {
  return (window.runsitterPlotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "./_runsitter/plotly.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      window.runsitterPlotly = undefined;
      reject(new Error("plotly.js did not load"));
    };
    document.head.append(script);
  }));
}

// On a phone the toolbar gets a row of its own above the legend, which takes two.
function makeRoom(layout, shared) {
  const top = layout.margin?.t ?? shared.margin.t;
  layout.margin = { ...layout.margin, t: top + TOOLBAR + LEGEND_ROW };
  layout.height += TOOLBAR + LEGEND_ROW;
  if (layout.legend?.yref === "container") layout.legend.y = 1 - TOOLBAR / layout.height;
}

class Chart {
  constructor(parent) {
    this.plot = parent.appendChild(Object.assign(document.createElement("div"), { className: "rs-chart" }));
    this.plot.chart = this;
    this.request = this.rested = 0;
    loadPlotly().catch(() => {}); // while the figure is on its way; drawing tries again
    this.plot.addEventListener("pointerdown", () => {
      this.held = true;
      const release = new AbortController();
      for (const end of ["pointerup", "pointercancel"]) {
        addEventListener(end, () => (release.abort(), (this.held = false)), { signal: release.signal });
      }
    });
    this.resizer = new ResizeObserver(() => this.drawn && this.plot.clientWidth !== this.width && this.draw());
    this.resizer.observe(this.plot);
    this.timer = setInterval(() => this.tick(), POLL_MS);
  }

  update(component) {
    const [before, data] = [this.data, component.data];
    Object.assign(this, { component, data });
    if (data.figure) {
      if (data.figure !== before?.figure) this.show(data.figure);
      return;
    }
    this.plot.style.minHeight = `${data.height}px`;
    // The server's zoom wins only when it is news, and not the echo of one made here.
    const given = JSON.stringify(data.zoom);
    const moved = given !== JSON.stringify(before?.zoom) && !this.reported?.delete(given);
    if (!moved && data.query === before?.query) return;
    this.zoom = data.zoom;
    this.reported = new Set();
    this.fetch();
  }

  tick() {
    if (!this.plot.isConnected) {
      clearInterval(this.timer);
      this.resizer.disconnect();
      return this.drawn && window.Plotly.purge(this.plot);
    }
    if (document.hidden || this.held || !this.plot.clientWidth) return;
    if (this.stale || (this.drawn && this.ink !== getComputedStyle(this.plot).color)) this.draw();
    const box = this.plot.getBoundingClientRect();
    const due = !this.fetching && performance.now() >= this.rested;
    if (this.data.query && due && box.bottom > 0 && box.top < innerHeight) this.fetch();
  }

  async fetch() {
    const request = ++this.request;
    const url = `./_runsitter/figure?${this.data.query}${this.zoom ? `&zoom=${encodeURIComponent(this.zoom)}` : ""}`;
    const headers = url === this.url ? { "If-None-Match": this.etag } : {};
    const began = performance.now();
    this.fetching = true;
    try {
      const response = await fetch(url, { headers, cache: "no-store", signal: AbortSignal.timeout(60_000) });
      const text = await response.text();
      if (request !== this.request) return;
      this.plot.dataset.trouble = response.status === 400 ? text : response.status > 400 ? "This chart is not updating." : "";
      if (response.status !== 200) return;
      Object.assign(this, { url, etag: response.headers.get("ETag") });
      await this.show(text);
    } catch {
      this.plot.dataset.trouble = "This chart is not updating.";
    } finally {
      if (request === this.request) this.fetching = false;
      // A figure that is slow to make or to draw is asked for less often.
      this.rested = performance.now() + Math.min(4 * (performance.now() - began), 10_000);
    }
  }

  show(figure) {
    this.figure = figure;
    this.stale = true;
    return this.held ? undefined : this.draw();
  }

  async draw() {
    const Plotly = await loadPlotly();
    if (!this.plot.isConnected || !this.plot.clientWidth) return;
    const { data, layout } = JSON.parse(this.figure);
    const shared = layout.template.layout;
    const app = this.plot.closest(".stApp") ?? document.querySelector(".stApp");
    this.ink = shared.font.color = getComputedStyle(this.plot).color;
    Object.assign(shared.hoverlabel, {
      bgcolor: getComputedStyle(app).backgroundColor,
      bordercolor: "rgba(139,147,161,0.5)",
      font: { color: this.ink, family: shared.font.family, size: 13 },
    });
    shared.modebar = { bgcolor: "rgba(0,0,0,0)", color: "#8b93a1", activecolor: this.ink };
    // On a touch screen a drag scrolls the page, until the zoom button is pressed.
    if (matchMedia("(pointer: coarse)").matches) shared.dragmode = false;
    layout.width = this.width = this.plot.clientWidth;
    layout.height ??= shared.height;
    if (this.width < NARROW && layout.showlegend !== false) makeRoom(layout, shared);
    layout.uirevision ??= true;
    if (this.data.query) {
      // The zoom is kept here, since it also decides what is fetched.
      // In time it counts from UTC, so that a link shows the same moments in any zone.
      this.shift = layout.meta?.shift ?? 0;
      const onClock = (end) => new Date(end + this.shift).toJSON()?.slice(0, -1);
      for (const axis of [layout.xaxis, layout.xaxis2].filter(Boolean)) {
        const range = this.zoom?.map((end) => (axis.type === "date" ? onClock(end) : end));
        Object.assign(axis, { uirevision: String(this.zoom), range, autorange: !range });
      }
    }
    this.stale = false;
    await Plotly.react(this.plot, data, layout, CONFIG);
    this.plot.dataset.draws = Number(this.plot.dataset.draws ?? 0) + 1;
    if (this.drawn) return;
    this.drawn = true;
    this.plot.on("plotly_relayout", (change) => this.zoomed(change));
    this.plot.on("plotly_click", (event) => this.clicked(event));
  }

  zoomed(change) {
    if (!this.data.query || !Object.keys(change).some((key) => key.startsWith("xaxis."))) return;
    clearTimeout(this.pending);
    const axis = this.plot._fullLayout.xaxis;
    const ends = axis.range.map((end) => Number((axis.r2l(end) - this.shift).toPrecision(14)));
    this.zoom = change["xaxis.autorange"] ? null : ends;
    this.fetch();
    if (!this.data.reports) return;
    if (String(this.zoom) !== String(this.data.zoom)) this.reported.add(JSON.stringify(this.zoom));
    this.component.setTriggerValue("zoom", { range: this.zoom });
  }

  clicked({ points, event }) {
    if (!this.data.clickable) return;
    // One cursor crosses every panel, so take the point that lies nearest to the pointer.
    const y = event.clientY - this.plot.getBoundingClientRect().top;
    const away = (point) => Math.abs(point.yaxis._offset + point.yaxis.d2p(point.y) - y) || 0;
    const clickable = points.filter((each) => each.customdata != null && each.data.type !== "heatmap");
    const point = clickable.sort((a, b) => away(a) - away(b))[0];
    if (!point) return;
    const value = this.data.query ? { ...point.data.meta, attempt: point.customdata[0], step: point.customdata[1] } : point.customdata;
    // A double click resets the zoom, and must open nothing.
    clearTimeout(this.pending);
    if (event.detail < 2) this.pending = setTimeout(() => this.component.setTriggerValue("point", value), 320);
  }
}

export default function (component) {
  const chart = component.parentElement.querySelector(":scope > .rs-chart")?.chart ?? new Chart(component.parentElement);
  chart.update(component);
}
