// Mixes four boxes through a pointmix server on this host, with pointmix.proto loaded at run time:
//   node mix.js [--address HOST:PORT] [--recipe JSON] [--seed N] [--key N] [--points N]
//               [--output PATH]
// Prints the soft labels. Writes points, labels, source_cloud and source_point to PATH, as raw
// float32, float32, int32 and int32.

import assert from "node:assert";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parseArgs, promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTO_PATH = join(import.meta.dirname, "../../proto/pointmix_proto/v1/pointmix.proto");
const TIMEOUT_MS = 120_000;
const CLOUD_COUNT = 4;
const CLASS_COUNT = 4;
const CHANNEL_OPTIONS = {
  // The default of 4 MiB is less than many batches. Sending has no limit by default.
  "grpc.max_receive_message_length": 1 << 30,
  // `http_proxy` would apply even to loopback addresses.
  "grpc.enable_http_proxy": 0,
};
// Typed arrays have the host's byte order, which is the protocol's on x86 and Arm.
const ARRAY_TYPES = { TYPE_FLOAT32: Float32Array, TYPE_INT32: Int32Array };
const LOADER_OPTIONS = { keepCase: true, enums: String, arrays: true };

const definition = await protoLoader.load(PROTO_PATH, LOADER_OPTIONS);
const { MixService, Step } = grpc.loadPackageDefinition(definition).pointmix.v1;

/** Returns a Tensor message that shares the memory of `array`, which may be a subarray. */
function encodeTensor(array, shape) {
  const type = Object.keys(ARRAY_TYPES).find((name) => array instanceof ARRAY_TYPES[name]);
  return { type, shape, data: Buffer.from(array.buffer, array.byteOffset, array.byteLength) };
}

/** Returns a flat typed array. It is a copy, because `data` is an unaligned view of a response. */
function decodeTensor({ type, data }) {
  return new ARRAY_TYPES[type](new Uint8Array(data).buffer);
}

/** Returns `text` if it is a uint64. It stays a string, because a Number is inexact above 2^53. */
function validateUint64(name, text) {
  if (/^\d+$/.test(text) && BigInt(text) < 2n ** 64n) return text;
  throw new RangeError(`${name} must be an integer from 0 to 2^64 - 1, got "${text}"`);
}

/** Returns `steps`, or throws if encoding would silently drop a misspelled name or a step. */
function validateSteps(steps) {
  assert(Array.isArray(steps), `steps must be an array, got ${JSON.stringify(steps)}`);
  for (const step of steps) {
    const text = JSON.stringify(step);
    assert(Object.keys(step).length === 1, `a step must have exactly one key, got ${text}`);
    const error = new Error(`${text} does not match Step in pointmix.proto; check names and types`);
    assert.partialDeepStrictEqual(Step.deserialize(Step.serialize(step)), step, error);
    validateSteps(step.one_of?.steps ?? []);
  }
  return steps;
}

/** Returns (CLOUD_COUNT * pointCount, 3) points: grids, each stretched along x differently. */
function generateBoxes(pointCount) {
  const points = new Float32Array(CLOUD_COUNT * pointCount * 3);
  for (let cloud = 0; cloud < CLOUD_COUNT; cloud++) {
    for (let index = 0; index < pointCount; index++) {
      const point = [(index % 16) * (cloud + 1), (index >> 4) % 16, index >> 8];
      points.set(point, (cloud * pointCount + index) * 3);
    }
  }
  return points;
}

try {
  const { values: options } = parseArgs({
    options: {
      address: { type: "string", default: "127.0.0.1:50051" },
      recipe: { type: "string", default: '[{"patch_mix": {"prob": 1}}, {"scale": {}}]' },
      seed: { type: "string", default: "0" },
      key: { type: "string", default: "0" },
      points: { type: "string", default: "1024" },
      output: { type: "string" },
    },
  });
  const pointCount = Number(validateUint64("--points", options.points));
  const request = {
    clouds: {
      points: encodeTensor(generateBoxes(pointCount), [CLOUD_COUNT * pointCount, 3]),
      sizes: Array(CLOUD_COUNT).fill(pointCount),
    },
    labels: encodeTensor(Int32Array.of(0, 1, 2, 3), [CLOUD_COUNT]),
    num_classes: CLASS_COUNT,
    recipe: validateSteps(JSON.parse(options.recipe)),
    seed: validateUint64("--seed", options.seed),
    key: validateUint64("--key", options.key), // Use a different key for each batch.
  };

  const credentials = grpc.credentials.createInsecure();
  const client = new MixService(options.address, credentials, CHANNEL_OPTIONS);
  const mix = promisify(client.mix).bind(client);
  const deadline = Date.now() + TIMEOUT_MS;
  const response = await mix(request, { deadline }).finally(() => client.close());

  const points = decodeTensor(response.clouds.points);
  const labels = decodeTensor(response.labels);
  const sourceCloud = decodeTensor(response.source_cloud);
  const sourcePoint = decodeTensor(response.source_point);
  for (let cloud = 0; cloud < CLOUD_COUNT; cloud++) {
    const weights = labels.subarray(cloud * CLASS_COUNT, (cloud + 1) * CLASS_COUNT);
    console.log(`cloud ${cloud}:`, ...Array.from(weights, (weight) => weight.toFixed(3)));
  }
  if (options.output) await writeFile(options.output, [points, labels, sourceCloud, sourcePoint]);
} catch (error) {
  // A gRPC error's message has the status and the server's explanation.
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
