// Draws each .chart from its data-chart: {times, hourly, offsets, unit, series: [{label, values, colour, bars}]}.

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = {
  count: (value) => short.format(value),
  dollars: (value) => `$${short.format(value)}`,
  share: (value) => `${short.format(value * 100)}%`,
  ms: (value) => (value < 1000 ? `${Math.round(value)} ms` : `${short.format(value / 1000)} s`),
};

function colour(node, name, strength = 100) {
  node.style.color = `color-mix(in srgb, var(--${name}) ${strength}%, transparent)`;
  return getComputedStyle(node).color;
}

function draw(node) {
  const { times, hourly, offsets, unit, series } = JSON.parse(node.dataset.chart);
  const step = hourly ? 3600 : 86400;
  // Days are the site's, as in limits. So are hours if it has a time zone, which gives `offsets`; else the visitor's own.
  const parts = hourly ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { month: "short", day: "numeric" };
  const timeZone = hourly && !offsets ? undefined : "UTC";
  const when = (time) => new Date((time + (offsets?.[time] ?? 0)) * 1000).toLocaleString(document.documentElement.lang, { ...parts, timeZone });
  const axis = { stroke: () => colour(node, "muted"), ticks: { show: false }, font: "11px system-ui, sans-serif" };
  const top = (most) => (unit === "share" ? Math.min(1, most * 1.15) : most * 1.1) || 1;
  const plot = new uPlot(
    {
      width: node.clientWidth,
      height: 175,
      padding: [8, 14, 0, 0],
      cursor: { y: false, drag: { x: false } },
      scales: {
        x: { time: false, range: (_, first, last) => [first - step / 2, last + step / 2] },
        y: { range: (_, least, most) => [0, top(most)] },
      },
      axes: [
        {
          ...axis,
          size: 26,
          space: 64,
          grid: { show: false },
          incrs: [1, 2, 3, 4, 6, 7, 10, 14, 30, 60].map((steps) => steps * step),
          values: (_, ticks) => ticks.map(when),
        },
        {
          ...axis,
          size: 46,
          space: 34,
          grid: { stroke: () => colour(node, "line"), width: 1 },
          values: (_, ticks) => ticks.map((tick) => (unit === "count" && tick % 1 ? "" : UNITS[unit](tick))),
        },
      ],
      series: [
        { label: " ", value: (_, time) => (time == null ? "" : when(time)) },
        ...series.map((line) => ({
          label: line.label,
          stroke: () => colour(node, `plot-${line.colour}`),
          fill: () => colour(node, `plot-${line.colour}`, line.bars ? 85 : 7),
          width: line.bars ? 0 : 2,
          paths: line.bars ? uPlot.paths.bars({ size: [0.7, 28], radius: 0.15 }) : undefined,
          points: { show: !line.bars && line.values.includes(null), size: 5, fill: () => colour(node, `plot-${line.colour}`) },
          value: (_, value) => (value == null ? "" : UNITS[unit](value)),
        })),
      ],
      legend: { markers: { width: 0, fill: (_, index) => colour(node, `plot-${series[index - 1].colour}`) } },
    },
    [times, ...series.map((line) => line.values)],
    node,
  );
  new ResizeObserver(() => plot.setSize({ width: node.clientWidth, height: plot.height })).observe(node);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(false, true));
}

document.querySelectorAll(".chart").forEach(draw);
