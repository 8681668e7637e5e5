// The report's curves. Each row of a ranking has three of Chart.js's datasets: the mean of its
// runs, and the two edges of their band.
(() => {
  "use strict";
  const [STEP, MEAN, LOWEST, HIGHEST] = [0, 1, 2, 3];

  function buildDatasets(curve, row, { names, colours }) {
    const colour = colours[row % colours.length];
    const line = (column) => curve.map((point) => ({ x: point[STEP], y: point[column] }));
    const edge = { row, borderWidth: 0, pointRadius: 0, pointHoverRadius: 0, backgroundColor: `${colour}33` };
    const mean = { row, isMean: true, label: names[row], borderColor: colour, backgroundColor: colour };
    const borderDash = row < colours.length ? [] : [5, 3];
    return [
      { ...mean, data: line(MEAN), borderWidth: 2, borderDash, pointRadius: curve.length < 30 ? 2 : 0 },
      { ...edge, data: line(LOWEST) },
      { ...edge, data: line(HIGHEST), fill: "-1" },
    ];
  }

  /** Returns the steps at which any shown row has a value, in order. */
  function listSteps(chart) {
    const shown = chart.data.datasets.filter((dataset) => !dataset.hidden);
    const steps = new Set(shown.flatMap((dataset) => dataset.data.map((point) => point.x)));
    return [...steps].sort((a, b) => a - b);
  }

  /** Shows the values at a step in the tooltip, and as text under the chart for screen readers. */
  function readOut(chart, step, output) {
    const active = [];
    const parts = [];
    chart.data.datasets.forEach((dataset, datasetIndex) => {
      const index = dataset.data.findIndex((point) => point.x === step);
      if (dataset.isMean && !dataset.hidden && index >= 0) {
        active.push({ datasetIndex, index });
        parts.push(`${dataset.label}: ${dataset.data[index].y}`);
      }
    });
    chart.setActiveElements(active);
    chart.tooltip.setActiveElements(active, { x: 0, y: 0 });
    chart.update();
    output.value = parts.length ? `step ${step}, ${parts.join("; ")}` : "";
  }

  function buildChart(figure, data) {
    const curves = data.curves[figure.dataset.metric];
    const canvas = figure.querySelector("canvas");
    const output = figure.querySelector("output");
    const chart = new Chart(canvas, {
      type: "line",
      data: { datasets: curves.flatMap((curve, row) => buildDatasets(curve, row, data)) },
      options: {
        animation: false,
        maintainAspectRatio: false,
        events: [], // `readOut` handles the pointer and the keys alike.
        scales: { x: { type: "linear", title: { display: true, text: "step" } }, y: { type: "linear" } },
        plugins: {
          legend: { display: false },
          tooltip: { callbacks: { label: (item) => `${item.dataset.label.slice(0, 40)}: ${item.raw.y}` } },
        },
      },
    });

    let step = Infinity;
    function pointAt(event) {
      const target = chart.scales.x.getValueForPixel(event.offsetX);
      const isNearer = (a, b) => Math.abs(a - target) < Math.abs(b - target);
      step = listSteps(chart).reduce((best, other) => (isNearer(other, best) ? other : best), Infinity);
      readOut(chart, step, output);
    }
    canvas.onpointermove = canvas.onpointerdown = pointAt;
    canvas.onmouseleave = canvas.onblur = () => readOut(chart, null, output);
    canvas.onkeydown = (event) => {
      const steps = listSteps(chart);
      const targets = {
        ArrowLeft: steps.findLast((other) => other < step) ?? steps[0],
        ArrowRight: steps.find((other) => other > step) ?? steps.at(-1),
        Home: steps[0],
        End: steps.at(-1),
      };
      if (!(event.key in targets)) return;
      event.preventDefault();
      step = targets[event.key];
      readOut(chart, step, output);
    };
    figure.querySelector(".log").onchange = (event) => {
      chart.options.scales.y.type = event.target.checked ? "logarithmic" : "linear";
      chart.update();
    };
    return chart;
  }

  for (const section of document.querySelectorAll(".leaderboard")) {
    const data = JSON.parse(section.querySelector("script").textContent);
    const charts = [...section.querySelectorAll(".curves figure")].map((figure) => buildChart(figure, data));

    function showCheckedRows() {
      const checked = [...section.querySelectorAll(".curve:checked")].map((box) => Number(box.value));
      for (const chart of charts) {
        for (const dataset of chart.data.datasets) dataset.hidden = !checked.includes(dataset.row);
        chart.update();
      }
    }
    for (const box of section.querySelectorAll(".curve")) box.onchange = showCheckedRows;
    showCheckedRows();
  }
})();
