// worker.py, for onnxruntime-web. Node.js runs the same WebAssembly build that a browser does.
import { readFileSync } from "node:fs";
import { open } from "node:fs/promises";
import * as ort from "onnxruntime-web";

const job = JSON.parse(readFileSync(0, "utf8"));
const size = job.shape.reduce((a, b) => a * b);
const values = new Float32Array(size * job.photos);
const file = await open(job.pictures);
await file.read(new Uint8Array(values.buffer));
await file.close();
const pictures = Array.from(
  { length: job.photos },
  (_, photo) => new ort.Tensor("float32", values.subarray(photo * size, (photo + 1) * size), job.shape),
);

ort.env.wasm.numThreads = job.threads;
const memory = process.memoryUsage.rss();
const loading = performance.now();
const sessions = [];
for (const path of job.models) {
  const settings = { executionProviders: ["wasm"], logSeverityLevel: 3 };
  sessions.push(await ort.InferenceSession.create(readFileSync(path), settings));
}
const load_ms = performance.now() - loading;

const run = (session, picture) => session.run({ [session.inputNames[0]]: picture });
for (const session of sessions) await run(session, pictures[0]); // the first run allocates
const ms = sessions.map(() => pictures.map(() => Infinity));
const found = sessions.map(() => []);
for (let repeat = 0; repeat < job.repeats; repeat++) {
  for (const [photo, picture] of pictures.entries()) {
    for (const [model, session] of sessions.entries()) {
      const start = performance.now();
      const outputs = await run(session, picture);
      ms[model][photo] = Math.min(ms[model][photo], performance.now() - start);
      found[model][photo] = outputs[session.outputNames[0]].data[0];
    }
  }
}
// Not maxRSS, which starts from the peak of the process that started this one.
const peak = readFileSync("/proc/self/status", "utf8").match(/VmHWM:\s*(\d+)/)[1];
const megabytes = peak / 1024 - memory / 2 ** 20;
console.log(JSON.stringify({ ms, found, load_ms, megabytes }));
