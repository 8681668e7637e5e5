"use strict";
const byId = (id) => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const canvas = byId("picture");
const context = canvas.getContext("2d");
const LONGER_SIDE = 1024; // The canvas has this size, so lines and text look alike on any image.
const MAX_ROWS = 100;

let file = null;
let threshold = null; // With null, the model uses its own.
let isBusy = false;
let isOutdated = false;

const colourOf = (index) => `rgb(${settings.colours[index]})`;
const classColour = (label) => colourOf(1 + (label % 255));
const nameOf = (index) => settings.classes[index] ?? String(index);
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

/** Returns the image at an address, or null if the browser cannot show it, as with most TIFFs. */
async function loadImage(address) {
  const image = new Image();
  image.src = address;
  return image.decode().then(() => image, () => null);
}

/** Returns an output that is a PNG in base64 as an image, or null for any other output. */
const loadOutput = (base64) => loadImage(`data:image/png;base64,${base64}`);

/** Returns a 16-bit grey PNG in base64 as numbers. A canvas would keep only 8 bits of each. */
async function loadNumbers(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const view = new DataView(bytes.buffer);
  const [width, height] = [view.getUint32(16), view.getUint32(20)];
  const chunks = [];
  for (let at = 8; at < bytes.length; at += 12 + view.getUint32(at)) {
    const type = String.fromCharCode(...bytes.subarray(at + 4, at + 8));
    if (type === "IDAT") chunks.push(bytes.subarray(at + 8, at + 8 + view.getUint32(at)));
  }
  const stream = new Blob(chunks).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = new Uint8Array(await new Response(stream).arrayBuffer());

  // Each row starts with the number of the filter that predicted its bytes from their neighbours.
  const stride = 2 * width + 1;
  const numbers = new Uint16Array(width * height);
  for (let y = 0; y < height; y++) {
    const filter = data[y * stride];
    for (let x = 0, at = y * stride + 1; x < 2 * width; x++, at++) {
      const left = x > 1 ? data[at - 2] : 0;
      const up = y > 0 ? data[at - stride] : 0;
      const corner = x > 1 && y > 0 ? data[at - stride - 2] : 0;
      if (filter === 4) {
        const distance = (value) => Math.abs(left + up - corner - value);
        const nearer = distance(up) <= distance(corner) ? up : corner;
        data[at] += distance(left) <= distance(nearer) ? left : nearer;
      } else {
        data[at] += filter === 3 ? (left + up) >> 1 : filter === 2 ? up : filter * left;
      }
      if (x % 2) numbers[y * width + (x >> 1)] = 256 * data[at - 1] + data[at];
    }
  }
  return { width, height, numbers };
}

/** Clears the canvas to an image's shape, and returns the scale from its pixels to the canvas's. */
function startPicture(width, height, image) {
  const scale = LONGER_SIDE / Math.max(width, height);
  canvas.hidden = false;
  canvas.width = Math.max(1, Math.round(width * scale));
  canvas.height = Math.max(1, Math.round(height * scale));
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (image) context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return scale;
}

function drawCaption(text, x, y, colour) {
  context.font = "22px system-ui, sans-serif";
  const width = context.measureText(text).width + 8;
  const left = Math.max(0, Math.min(x, canvas.width - width));
  const top = y < 28 ? y : y - 28;
  context.fillStyle = "rgb(0 0 0 / 75%)";
  context.fillRect(left, top, width, 28);
  context.fillStyle = colour;
  context.fillRect(left, top + 25, width, 3);
  context.fillStyle = "white";
  context.fillText(text, left + 4, top + 20);
}

function rankScores(answer) {
  const count = settings.classes.length || answer.probabilities.length;
  const indices = [...Array(count).keys()];
  return indices.sort((a, b) => answer.probabilities[b] - answer.probabilities[a]);
}

// For each type of output, a function draws an answer and returns the rows of its table.
// A row is a name, a value and perhaps a colour.
const show = {
  classes(answer) {
    const best = rankScores(answer).slice(0, 5);
    const rows = best.map((index) => [nameOf(index), percent(answer.probabilities[index])]);
    drawCaption(rows[0].join(" "), 0, 0, classColour(best[0]));
    return rows;
  },
  tags(answer) {
    const tags = rankScores(answer).filter((index) => answer.tags[index]);
    drawCaption(tags.map(nameOf).join(", ") || "no tag", 0, 0, "white");
    return tags.map((index) => [nameOf(index), percent(answer.probabilities[index])]);
  },
  values(answer) {
    return answer.value.map((value, index) => [nameOf(index), value]);
  },
  points(answer, scale) {
    context.fillStyle = "#ff3355";
    for (const [x, y] of answer.points) {
      context.beginPath();
      context.arc(x * scale, y * scale, 6, 0, 2 * Math.PI);
      context.fill();
    }
    return answer.points.map(([x, y], index) => [index, `${x.toFixed(1)}, ${y.toFixed(1)}`]);
  },
  boxes(answer, scale) {
    context.lineWidth = 3;
    // The best box is drawn last, on top of the others.
    for (let index = answer.boxes.length - 1; index >= 0; index--) {
      const [x0, y0, x1, y1] = answer.boxes[index].map((value) => value * scale);
      const colour = classColour(answer.labels[index]);
      context.strokeStyle = colour;
      context.strokeRect(x0, y0, x1 - x0, y1 - y0);
      drawCaption(`${answer.names[index]} ${answer.scores[index].toFixed(2)}`, x0, y0, colour);
    }
    return answer.names.map((name, index) => [
      name, answer.scores[index].toFixed(2), classColour(answer.labels[index]),
    ]);
  },
  async instances(answer, scale, original) {
    const { width, height, numbers } = await loadNumbers(answer.instances);
    scale = startPicture(width, height, original);
    const numberAt = (x, y) => {
      const [column, row] = [Math.floor(x / scale), Math.floor(y / scale)];
      return numbers[Math.min(row, height - 1) * width + Math.min(column, width - 1)];
    };
    const layer = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    const pixels = layer.createImageData(canvas.width, canvas.height);
    for (let y = 0, at = 0; y < canvas.height; y++) {
      for (let x = 0; x < canvas.width; x++, at += 4) {
        const number = numberAt(x, y);
        if (!number) continue;
        const neighbours = [[x - 2, y], [x + 2, y], [x, y - 2], [x, y + 2]];
        const isEdge = neighbours.some((point) => numberAt(...point) !== number);
        pixels.data.set(settings.colours[1 + (answer.labels[number - 1] % 255)], at);
        pixels.data[at + 3] = isEdge ? 255 : 50;
      }
    }
    layer.putImageData(pixels, 0, 0);
    context.drawImage(layer.canvas, 0, 0);
    return answer.names.map((name, index) => {
      const measures = `${answer.scores[index].toFixed(2)}, ${answer.areas[index]} px`;
      return [name, measures, classColour(answer.labels[index])];
    });
  },
  async masks(answer, scale, original) {
    const mask = await loadOutput(answer.mask);
    startPicture(mask.width, mask.height, original);
    const layer = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    layer.imageSmoothingEnabled = false;
    layer.drawImage(mask, 0, 0, canvas.width, canvas.height);
    const pixels = layer.getImageData(0, 0, canvas.width, canvas.height);

    // A browser gives a palette's colours and not its indices, so each colour is looked up.
    const toKey = (red, green, blue) => (red << 16) | (green << 8) | blue;
    const labels = new Map(settings.maskPalette.map((colour, label) => [toKey(...colour), label]));
    const counts = settings.classes.map(() => 0);
    const data = pixels.data;
    for (let at = 0; at < data.length; at += 4) {
      const label = labels.get(toKey(data[at], data[at + 1], data[at + 2]));
      const isClass = label < counts.length;
      if (isClass) {
        counts[label]++;
        data.set(settings.colours[label], at);
      }
      data[at + 3] = isClass && label > 0 ? 115 : 0;
    }
    layer.putImageData(pixels, 0, 0);
    context.drawImage(layer.canvas, 0, 0);
    return counts.flatMap((count, label) => {
      const colour = label > 0 ? colourOf(label) : "transparent";
      return count ? [[nameOf(label), percent((4 * count) / data.length), colour]] : [];
    });
  },
  async images(answer) {
    const image = await loadOutput(answer.image);
    if (!image) return [["image", "It has floats, which only the API can return."]];
    startPicture(image.width, image.height, image);
    return [["size", `${image.width}x${image.height}`]];
  },
  plain(answer) {
    const names = Object.keys(answer).filter((name) => !["path", "classes"].includes(name));
    return names.map((name) => [name, JSON.stringify(answer[name]).slice(0, 200)]);
  },
};

function fillTable(rows) {
  const body = byId("rows");
  body.replaceChildren();
  for (const [name, value, colour] of rows.slice(0, MAX_ROWS)) {
    const row = body.insertRow();
    const nameCell = row.insertCell();
    if (colour) {
      const swatch = Object.assign(document.createElement("span"), { className: "swatch" });
      swatch.style.background = colour;
      nameCell.append(swatch);
    }
    nameCell.append(String(name));
    row.insertCell().textContent = value;
  }
}

function setStatus(text, isError = false) {
  byId("status").textContent = text;
  byId("status").className = isError ? "error" : "";
}

async function predictOnce(image) {
  if (image.size > settings.limits.max_bytes) {
    throw new Error(`The file is over ${settings.limits.max_bytes.toLocaleString("en")} bytes.`);
  }
  const query = new URLSearchParams();
  if (threshold !== null) query.set("threshold", threshold);
  if (settings.takesStyle) query.set("style", byId("style").value);
  const response = await fetch(`predict?${query}`, { method: "POST", body: image });
  if (!response.ok) {
    const problem = await response.json().catch(() => ({ detail: response.statusText }));
    throw new Error(problem.detail);
  }
  const answer = await response.json();

  const address = URL.createObjectURL(image);
  const original = await loadImage(address);
  canvas.hidden = true;
  const scale = original ? startPicture(original.width, original.height, original) : 1;
  const rows = await show[settings.output_type](answer, scale, original);
  URL.revokeObjectURL(address);
  fillTable(rows);
  byId("result").hidden = false;

  const count = "boxes" in answer ? `: ${rows.length} object(s)` : "";
  setStatus(image.name + count + (original ? "" : " (this browser cannot show the file)"));
}

/** Predicts with the latest file and settings. Only one request is open at a time. */
async function refresh() {
  isOutdated = true;
  if (isBusy || !file) return;
  isBusy = true;
  byId("result").ariaBusy = "true";
  while (isOutdated) {
    isOutdated = false;
    const image = file;
    await predictOnce(image).catch((error) => {
      byId("result").hidden = true;
      setStatus(`${image.name}: ${error.message}`, true);
    });
  }
  isBusy = false;
  byId("result").ariaBusy = "false";
}

function chooseFile(files) {
  if (!files.length) return;
  file = files[0];
  setStatus(`${file.name}: predicting…`);
  refresh();
}

function setThreshold(value) {
  threshold = value;
  const shown = value ?? settings.threshold;
  byId("threshold").value = shown ?? 0.5;
  byId("shown").textContent = shown === null ? "the model's own" : shown.toFixed(2);
  refresh();
}

byId("file").addEventListener("change", (event) => chooseFile(event.target.files));
document.addEventListener("paste", (event) => chooseFile(event.clipboardData.files));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  byId("drop").classList.add("over");
});
document.addEventListener("dragleave", () => byId("drop").classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  chooseFile(event.dataTransfer.files);
});
byId("style")?.addEventListener("change", refresh);
if (settings.takesThreshold) {
  byId("threshold").addEventListener("input", (event) => setThreshold(event.target.valueAsNumber));
  byId("reset").addEventListener("click", () => setThreshold(null));
  setThreshold(null);
}
