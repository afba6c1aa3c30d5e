// Compiles WGSL with Tint, Chrome's compiler, on Dawn's null backend, within WebGPU's default limits.
// Usage: node tint.mjs FOLDER < sources.json, where npm has installed `webgpu` in FOLDER. It prints each source's errors.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const { create } = await import(pathToFileURL(createRequire(resolve(process.argv[2], "_")).resolve("webgpu")));
globalThis.gpu = create(["backend=null"]); // Dawn needs it to stay alive
const device = await (await gpu.requestAdapter()).requestDevice();

async function errorsOf(code) {
  device.pushErrorScope("validation");
  const module = device.createShaderModule({ code });
  for (const [, entryPoint] of code.matchAll(/@compute.*\s+fn (\w+)/g)) {
    device.createComputePipeline({ layout: "auto", compute: { module, entryPoint } });
  }
  return (await device.popErrorScope())?.message ?? "";
}

const errors = [];
for (const code of JSON.parse(readFileSync(0, "utf8"))) errors.push(await errorsOf(code));
process.stdout.write(JSON.stringify(errors), () => process.exit());
