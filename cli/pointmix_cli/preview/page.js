"use strict";
// Draws the panels of a preview, all with the same camera. Points are rasterized with a depth
// buffer on a 2D canvas: browsers allow few WebGL contexts, and remote desktops often have none.
const DRAG_PIXELS_PER_RADIAN = 100;
const POINT_SIZE_PER_PANEL_PIXEL = 0.0234;
const WHEEL_ZOOM_FACTOR = 1.15;
const DRAG_PIXELS_BY_KEY = {
  ArrowLeft: [-15, 0],
  ArrowRight: [15, 0],
  ArrowUp: [0, -15],
  ArrowDown: [0, 15],
};

const sheet = JSON.parse(document.getElementById("sheet").textContent);
const zoomSlider = document.getElementById("zoom");
const pointSizeSlider = document.getElementById("point-size");
const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const enlargedPanel = document.getElementById("enlarged-panel");
const pointsByCanvas = new WeakMap();
let { azimuth, elevation } = sheet; // radians
let isRedrawScheduled = false;

function appendElement(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function decodeBase64(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

function drawCanvas(canvas) {
  const { xyz, rgb } = pointsByCanvas.get(canvas);
  const canvasSize = Math.max(1, Math.round(canvas.clientWidth * devicePixelRatio));
  canvas.width = canvas.height = canvasSize;
  const image = new ImageData(canvasSize, canvasSize);
  const depthBuffer = new Float32Array(canvasSize * canvasSize).fill(-Infinity);
  const pixelsPerUnit = 0.48 * canvasSize * zoomSlider.value;
  const pointSpacing = 1 / Math.sqrt(Math.max(xyz.length / 3, 400));
  const sizeFactor = POINT_SIZE_PER_PANEL_PIXEL * sheet.maxPanelPixels;
  const defaultPointSize = sizeFactor * Math.sqrt(pixelsPerUnit * devicePixelRatio) * pointSpacing;
  const pointSize = Math.max(1, Math.round(defaultPointSize * pointSizeSlider.value));
  const origin = (canvasSize - pointSize) / 2;
  const cosAzimuth = Math.cos(azimuth);
  const sinAzimuth = Math.sin(azimuth);
  const cosElevation = Math.cos(elevation);
  const sinElevation = Math.sin(elevation);
  for (let i = 0; i < xyz.length; i += 3) {
    const x = xyz[i] / sheet.coordinateScale;
    const y = xyz[i + 1] / sheet.coordinateScale;
    const z = xyz[i + 2] / sheet.coordinateScale;
    const rotatedX = x * cosAzimuth + y * sinAzimuth;
    const rotatedY = y * cosAzimuth - x * sinAzimuth;
    const depth = z * sinElevation - rotatedY * cosElevation; // increases toward the viewer
    const left = Math.round(origin + pixelsPerUnit * rotatedX);
    const top = Math.round(origin - pixelsPerUnit * (rotatedY * sinElevation + z * cosElevation));
    const right = Math.min(left + pointSize, canvasSize);
    const bottom = Math.min(top + pointSize, canvasSize);
    for (let row = Math.max(top, 0); row < bottom; row++) {
      for (let column = Math.max(left, 0); column < right; column++) {
        const pixelIndex = row * canvasSize + column;
        if (depth <= depthBuffer[pixelIndex]) continue;
        depthBuffer[pixelIndex] = depth;
        for (let c = 0; c < 3; c++) image.data[4 * pixelIndex + c] = rgb[i + c];
        image.data[4 * pixelIndex + 3] = 215 + 50 * depth; // distant points are more transparent
      }
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

function scheduleRedraw() {
  if (isRedrawScheduled) return;
  isRedrawScheduled = true;
  requestAnimationFrame(() => {
    isRedrawScheduled = false;
    (dialog.open ? dialog : main).querySelectorAll("canvas").forEach(drawCanvas);
  });
}

function rotateCamera(deltaXPixels, deltaYPixels) {
  azimuth -= deltaXPixels / DRAG_PIXELS_PER_RADIAN;
  elevation += deltaYPixels / DRAG_PIXELS_PER_RADIAN;
  elevation = Math.max(-Math.PI / 2, Math.min(Math.PI / 2, elevation));
  scheduleRedraw();
}

function enlargePanel(title, panel) {
  if (dialog.open) return;
  enlargedPanel.replaceChildren();
  appendElement(enlargedPanel, "h2", title);
  const canvas = appendPanel(enlargedPanel, title, panel);
  dialog.showModal();
  canvas.focus();
  scheduleRedraw();
}

// Appends a figure for `panel` to `parent`, and returns its canvas.
function appendPanel(parent, title, panel) {
  const figure = appendElement(parent, "figure");
  const canvas = appendElement(figure, "canvas");
  appendElement(figure, "figcaption", panel.caption.join("\n"));
  pointsByCanvas.set(canvas, {
    xyz: new Int16Array(decodeBase64(panel.xyz).buffer),
    rgb: decodeBase64(panel.rgb),
  });
  canvas.tabIndex = 0;
  canvas.setAttribute("aria-label", [title, ...panel.caption].join(", "));
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = (event) => {
    if (canvas.hasPointerCapture(event.pointerId)) rotateCamera(event.movementX, event.movementY);
  };
  canvas.ondblclick = () => enlargePanel(title, panel);
  canvas.onwheel = (event) => {
    if (!dialog.open && !event.ctrlKey) return; // without Ctrl, the wheel scrolls the page
    event.preventDefault();
    zoomSlider.value *= event.deltaY < 0 ? WHEEL_ZOOM_FACTOR : 1 / WHEEL_ZOOM_FACTOR;
    scheduleRedraw();
  };
  canvas.onkeydown = (event) => {
    if (event.key === "Enter") enlargePanel(title, panel);
    else if (event.key in DRAG_PIXELS_BY_KEY) rotateCamera(...DRAG_PIXELS_BY_KEY[event.key]);
    else return;
    event.preventDefault();
  };
  return canvas;
}

const legend = document.getElementById("legend");
if (sheet.legendTitle) appendElement(legend, "strong", sheet.legendTitle);
for (const [text, color] of sheet.legendEntries) {
  appendElement(legend, "span", text).style.borderColor = color;
}
main.style.setProperty("--max-panel-size", `${sheet.maxPanelPixels}px`);
for (const row of sheet.rows) {
  const section = appendElement(main, "section");
  const heading = appendElement(section, "h2", row.title);
  appendElement(heading, "small", row.legend);
  const grid = appendElement(section, "div");
  grid.className = "panels";
  grid.style.setProperty("--column-count", row.panels.length);
  for (const panel of row.panels) appendPanel(grid, row.title, panel);
}
zoomSlider.oninput = pointSizeSlider.oninput = dialog.onclose = window.onresize = scheduleRedraw;
document.getElementById("reset").onclick = () => {
  ({ azimuth, elevation } = sheet);
  zoomSlider.value = pointSizeSlider.value = 1;
  scheduleRedraw();
};
scheduleRedraw();
