// From a picture to detections in its own pixels, following the model's manifest.
import * as ort from "onnxruntime-web";
import { feeder } from "./feed.js";
import { readManifest, withoutDefaults } from "./model.js";

const NEWEST_FORMAT = 2;

export async function loadDetector(bytes) {
  const manifest = readManifest(bytes);
  const refusal = whyRefused(manifest);
  if (refusal) throw new Error(refusal);
  const { options, layout } = manifest;
  const feed = feeder(manifest);
  const names = [options.method === "gaussian" ? "sigma" : "iou_threshold", "score_threshold"];
  const session = await openSession(withoutDefaults(bytes, names));
  if (session.inputNames.length > names.length + 1) {
    await session.release();
    throw new Error("This model has a second input. Patch it with --frame rgba, which fills it in.");
  }

  async function detect(picture, settings) {
    const { feeds, toPicture } = feed(picture);
    for (const name of names) feeds[name] = new ort.Tensor("float32", [settings[name]], [1]);
    const outputs = await session.run(feeds);
    const count = outputs.num_detections.data[0];
    const detections = Array.from({ length: count }, (_, row) => {
      const index = outputs.detection_classes.data[row];
      return {
        box: toPicture(outputs.detection_boxes.data.subarray(4 * row, 4 * row + 4)),
        angle: outputs.detection_angles?.data[row] ?? 0, // radians, about the box's centre
        score: outputs.detection_scores.data[row],
        name: layout.class_names?.[index] ?? `class ${index}`,
        index,
      };
    });
    const isCut = outputs.exact?.data[0] === 0;
    return { detections, isFull: count === options.max_detections, isCut };
  }
  const settings = Object.fromEntries(names.map((name) => [name, options[name]]));
  return { settings, detect, release: () => session.release() };
}

function whyRefused(manifest) {
  if (!manifest) return "This model is not patched. Run: onnxnms patch MODEL --tunable --frame rgba";
  if (manifest.format_version > NEWEST_FORMAT) return "This model is from a newer onnxnms than the page.";
  if (manifest.kind === "tail") return "This model is decoding and NMS alone. Patch the whole detector.";
  if (manifest.kind === "replaced") {
    return "This model keeps its exporter's outputs. Export it without NMS and patch that.";
  }
  if (!manifest.options.tunable) return "The settings of this model are fixed. Patch it with --tunable.";
  if (!manifest.image) return "No input of this model takes a picture. Patch the whole detector.";
}

async function openSession(bytes) {
  try {
    return await ort.InferenceSession.create(bytes);
  } catch (error) {
    throw new Error(
      /external data/i.test(error)
        ? "The weights of this model are in another file. Patch it with --no-external-data."
        : `onnxruntime-web cannot load this model: ${error.message ?? error}`,
    );
  }
}
