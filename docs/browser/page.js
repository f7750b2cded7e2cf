// The controls change the model, the source or a setting, and `show` makes the page agree with them.
import { loadDetector } from "./detector.js";
import { draw, label } from "./draw.js";
import { openCamera, openPicture } from "./pictures.js";

const element = (id) => document.getElementById(id);
const sliders = [...document.querySelectorAll("[type=range]")];
const usualRanges = sliders.map(({ min, max }) => ({ min, max }));
let detector, source;
let problem; // with the user's last step; it stays in view until the next

async function useModel(file) {
  const loaded = await loadDetector(new Uint8Array(await file.arrayBuffer()));
  await detector?.release();
  detector = { ...loaded, name: file.name };
  sliders.forEach((slider, at) => {
    const [value, { min, max }] = [detector.settings[slider.id], usualRanges[at]];
    slider.parentElement.hidden = value === undefined;
    if (value === undefined) return;
    // The range gives way to the file's own value, and not that to the range.
    Object.assign(slider, { min: Math.min(min, value), max: Math.max(max, value), value });
  });
}

async function useSource(opening) {
  const opened = await opening;
  source?.stop?.();
  source = opened;
}

async function show() {
  const picture = source?.grab();
  let result;
  try {
    result = picture && (await detector?.detect(picture, detector.settings));
  } catch (error) {
    problem = `onnxruntime-web cannot run this model: ${error.message ?? error}`;
    source.stop?.();
  }
  const detections = result?.detections ?? [];
  if (picture) draw(document.querySelector("canvas"), picture, detections);
  // Names come from files, so they are only ever set as text.
  const item = (found) => Object.assign(document.createElement("li"), { textContent: label(found) });
  element("detections").replaceChildren(...detections.map(item));
  element("shown").textContent = result ? `${detector.name} on ${source.name}` : "";
  element("camera").textContent = source?.isLive?.() ? "Stop the camera" : "Use the camera";
  for (const slider of sliders) slider.previousElementSibling.value = detector?.settings[slider.id];
  const status = element("status");
  const text = problem ?? (result ? summary(result) : `Choose a ${detector ? "picture" : "model"}.`);
  if (status.textContent !== text) status.textContent = text; // a screen reader speaks each change
  status.className = problem ? "failed" : "";
  if (source?.isLive?.()) requestAnimationFrame(() => waiting || change());
}

function summary({ detections: { length }, isFull, isCut }) {
  const count = `${length} ${length === 1 ? "detection" : "detections"}`;
  if (isFull) return `${count}: the limit of max_detections, so there may be more`;
  return isCut ? `${count}, but the static form ran out of candidates or rounds` : count;
}

// A session runs one request at a time, so changes wait their turn, and stale ones are not shown.
let queue = Promise.resolve();
let waiting = 0;
function change(action) {
  waiting += 1;
  queue = queue
    .then(() => action && ((problem = undefined), action()))
    .catch((error) => (problem = error.message))
    .then(() => (waiting -= 1) || show());
}

async function fetched(address, remedy) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(`There is no ${address}. ${remedy}`);
  return new File([await response.blob()], address.split("/").at(-1));
}

for (const slider of sliders) {
  slider.addEventListener("input", () => {
    detector.settings[slider.id] = Number(slider.valueAsNumber.toPrecision(3));
    change(() => {});
  });
}
const usePicture = (file) => useSource(openPicture(file));
for (const [input, use] of [[element("model"), useModel], [element("picture"), usePicture]]) {
  input.addEventListener("change", () => {
    const [file] = input.files;
    // Emptied, the input never names a file that is not in use, and takes the same one again.
    input.value = "";
    if (file) change(() => use(file));
  });
}
element("camera").addEventListener("click", () =>
  change(() => (source?.isLive?.() ? source.stop() : useSource(openCamera()))),
);
addEventListener("pagehide", () => source?.stop?.());

change(() => fetched("../../models/demo.png", "Serve the top folder of the checkout.").then(usePicture));
change(() => fetched("demo.softnms.onnx", "Make it as docs/browser.md says, or choose a model.").then(useModel));
