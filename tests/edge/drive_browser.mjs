// Uses the example page and then the snippet's in headless Chromium, and prints what they showed.
import { readdirSync } from "node:fs";
import { chromium } from "playwright-core";

const [executablePath, origin, folder] = process.argv.slice(1);
const camera = ["--use-fake-device-for-media-stream", `--use-file-for-fake-video-capture=${folder}/camera.mjpeg`];
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", ...camera] });
const page = await browser.newPage({ viewport: { width: 960, height: 660 } });
const seen = { requests: [], errors: [] };
page.on("request", (request) => seen.requests.push(request.url()));
page.on("pageerror", (error) => seen.errors.push(String(error)));
page.setDefaultTimeout(120_000);

const choose = (input, file) => () => page.setInputFiles(input, `${folder}/${file}`);

async function step(name, action, expected = /^(?!Loading)/) {
  await page.evaluate(() => document.getElementById("status")?.replaceChildren("Loading"));
  await action();
  await page.waitForFunction(
    (pattern) => new RegExp(pattern).test(document.getElementById("status").textContent),
    expected.source,
  );
  seen[name] = await page.evaluate(() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const sliders = all("[type=range]").filter((slider) => slider.checkVisibility());
    return {
      ...Object.fromEntries(all("#status, #shown, #camera").map((each) => [each.id, each.textContent])),
      rows: all("li").map((item) => item.textContent),
      markup: all("li *").length,
      chosen: all("[type=file]").flatMap((input) => [...input.files].map((file) => file.name)),
      sliders: Object.fromEntries(sliders.map((slider) => [slider.id, slider.valueAsNumber])),
      numbers: sliders.map((slider) => slider.previousElementSibling.value),
      canvas: document.querySelector("canvas").toDataURL(),
    };
  });
}

await step("start", () => page.goto(`${origin}/docs/browser/`));
await page.screenshot({ path: `${folder}/screenshot.png` });
seen.roles = await page.locator("aside").ariaSnapshot();
await step("narrow", () => page.fill("#sigma", "0.05"));
await step("wide", () => page.fill("#sigma", "1.5"));
await step("strict", () => page.fill("#score_threshold", "0.9"));
for (const file of readdirSync(`${folder}/refused`)) await step(file, choose("#model", `refused/${file}`));
await step("no_picture", choose("#picture", "marked_up.onnx"));
await page.goto(`${origin}/snippet/`);
await step("back", () => page.goBack());

await step("transparent", choose("#picture", "transparent.png"));
await step("wide_frame", choose("#picture", "wide.png"));
await step("marked_up", choose("#model", "marked_up.onnx"));
await step("moved", () => page.fill("#score_threshold", "0.99"));
await step("same_again", choose("#model", "marked_up.onnx"));
await step("unusual", choose("#model", "unusual.onnx"));
await step("rotated", choose("#model", "rotated.onnx"));

await step("framed_again", choose("#model", "docs/browser/demo.softnms.onnx"));
await step("camera_denied", () => page.click("#camera"));
await page.context().grantPermissions(["camera"]);
await step("camera", () => page.click("#camera"), /^6 detections/);
await step("camera_later", () => {}, /^0 detections/);
await step("camera_stopped", async () => {
  await page.click("#camera");
  await page.getByText("Use the camera").waitFor();
}, /./);

seen.snippet = [];
page.on("console", (message) => message.type() === "log" && seen.snippet.push(message.text()));
await page.goto(`${origin}/snippet/`);
await page.evaluate(() => import("./snippet.js"));
await browser.close();
console.log(JSON.stringify(seen));
