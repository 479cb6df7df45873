// A picture that always says what it is.
import { Refusal, clock, colour, fromTemplate, get, word } from "./api.js";

async function decode(base64) {
  const image = Object.assign(new Image(), { src: `data:image/*;base64,${base64}` });
  await image.decode();
  return image;
}

function tint(map) {
  const layer = new OffscreenCanvas(map.width, map.height).getContext("2d", { willReadFrequently: true });
  layer.drawImage(map, 0, 0);
  const pixels = layer.getImageData(0, 0, map.width, map.height);
  const words = new Uint32Array(pixels.data.buffer);
  const tints = [0, 0x802896ff, 0x80ffaa3c, 0x80ff78be];
  for (let at = 0; at < words.length; at++) words[at] = tints[words[at] & 3];
  layer.putImageData(pixels, 0, 0);
  return layer.canvas;
}

export class Screen {
  constructor() {
    this.figure = fromTemplate("screen").firstElementChild;
    this.canvas = this.figure.querySelector("canvas");
    this.region = null;
  }

  label(provenance, trouble, when) {
    this.figure.dataset.provenance = this.figure.querySelector(".provenance").textContent = provenance;
    Object.assign(this.figure.querySelector(".health"), { textContent: trouble, hidden: !trouble });
    this.figure.querySelector(".when").textContent = when;
  }

  async fetch(query) {
    const overdue = setTimeout(() => this.label("stale", "waiting for the server", ""), 2500);
    try {
      await this.show(await get("frame", query));
    } catch (error) {
      if (error instanceof Refusal) this.canvas.width += 0;
      this.label("stale", error instanceof Refusal ? "no picture" : "server lost", "");
      throw error;
    } finally {
      clearTimeout(overdue);
    }
  }

  async show(frame) {
    const [image, map] = await Promise.all([decode(frame.image), frame.map && decode(frame.map)]);
    Object.assign(this.canvas, { width: frame.width, height: frame.height });
    const pen = this.canvas.getContext("2d");
    const unit = Math.max(1, frame.width / 400);
    pen.drawImage(image, 0, 0);
    pen.lineWidth = unit;
    if (map) {
      pen.drawImage(tint(map), 0, 0);
      pen.font = `${9 * unit}px sans-serif`;
      for (const box of frame.objects) {
        pen.strokeStyle = pen.fillStyle = colour(box.kind);
        pen.strokeRect(box.left, box.top, box.width, box.height);
        pen.fillText(`${box.kind} ${box.id}`, box.left, box.top - 2 * unit);
      }
    }
    pen.strokeStyle = "white";
    if (this.region) pen.strokeRect(...this.region);
    const [provenance, health] = [word(frame.provenance), word(frame.health)];
    const age = provenance === "true" ? "" : `, evidence ${(frame.age_ms / 1000).toFixed(1)} s old`;
    this.label(provenance, health === "live" ? "" : health, clock(frame.time_ms) + age);
    this.frame = frame;
  }
}
