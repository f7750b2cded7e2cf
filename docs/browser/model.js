// Two things that onnxruntime-web does not offer, done on the bytes of the file: reading its
// metadata, and feeding an input that has a default.
import "./node_modules/protobufjs/dist/minimal/protobuf.min.js";

const { Reader, Writer } = globalThis.protobuf;

// Field numbers, from onnx.proto.
const MODEL = { graph: 7, metadata: 14 };
const ENTRY = { key: 1, value: 2 };
const GRAPH = { initializer: 5 };
const TENSOR = { name: 8 };
const LENGTH_DELIMITED = 2;
const FIRST_BYTE = 8; // the tag of ir_version, with which a model starts

/** What a patched model says of itself. Nothing if it was not patched. */
export function readManifest(model) {
  if (model[0] !== FIRST_BYTE) throw new Error("This is not an ONNX model.");
  try {
    const entry = fields(model).find(
      ({ number, body }) => number === MODEL.metadata && text(body, ENTRY.key) === "onnxnms",
    );
    return entry && JSON.parse(text(entry.body, ENTRY.value));
  } catch {
    throw new Error("This model is cut off or damaged. Copy or patch it again.");
  }
}

/** The same model, in which these inputs have no default and so can be fed. */
export function withoutDefaults(model, names) {
  const isDefault = ({ number, body }) =>
    number === GRAPH.initializer && names.includes(text(body, TENSOR.name));
  const parts = fields(model).map(({ number, body, whole }) => {
    if (number !== MODEL.graph) return whole;
    const graph = join(fields(body).flatMap((field) => (isDefault(field) ? [] : [field.whole])));
    return Writer.create().uint32((number << 3) | LENGTH_DELIMITED).bytes(graph).finish();
  });
  return join(parts);
}

function fields(message) {
  const reader = Reader.create(message);
  const found = [];
  while (reader.pos < reader.len) {
    const start = reader.pos;
    const tag = reader.uint32();
    const body = (tag & 7) === LENGTH_DELIMITED ? reader.bytes() : void reader.skipType(tag & 7);
    found.push({ number: tag >>> 3, body, whole: message.subarray(start, reader.pos) });
  }
  return found;
}

function text(message, number) {
  return new TextDecoder().decode(fields(message).find((field) => field.number === number)?.body);
}

function join(parts) {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  parts.reduce((at, part) => (joined.set(part, at), at + part.length), 0);
  return joined;
}
