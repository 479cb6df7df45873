// Ordering true pixels, whole or a dragged region.
import { element, url } from "./api.js";
import { Screen } from "./screen.js";

export function letDragRegion(screen) {
  const { canvas } = screen;
  const pixel = (event) =>
    [[event.offsetX, canvas.width, canvas.clientWidth], [event.offsetY, canvas.height, canvas.clientHeight]].map(
      ([offset, pixels, shown]) => Math.round(Math.min(1, Math.max(0, offset / shown)) * pixels),
    );
  canvas.onpointerdown = (down) => {
    const [x, y] = pixel(down);
    screen.region = null;
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (move) => {
      const [toX, toY] = pixel(move);
      const region = [Math.min(x, toX), Math.min(y, toY), Math.abs(toX - x), Math.abs(toY - y)];
      screen.region = Math.min(region[2], region[3]) > 7 ? region : null;
    };
  };
  canvas.onlostpointercapture = () => (canvas.onpointermove = null);
}

async function* replies(query, signal) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(url("snapshot", query), { method: "POST", headers, signal });
  if (!response.ok) throw new Error(await response.text());
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

export async function fetchSnapshot(panel, query, signal) {
  const [bar, status] = [panel.querySelector("progress"), panel.querySelector(".status")];
  panel.querySelector(".screen")?.remove();
  panel.hidden = bar.hidden = false;
  bar.removeAttribute("value");
  status.textContent = "Asking the edge…";
  try {
    for await (const reply of replies(query, signal)) {
      if (reply.error) throw new Error(reply.error);
      if (reply.total_bytes) {
        Object.assign(bar, { max: reply.total_bytes, value: reply.received_bytes });
        status.textContent = `${reply.received_bytes} of ${reply.total_bytes} bytes`;
      }
      if (reply.frame) {
        const screen = new Screen();
        const file = { href: `data:image/jpeg;base64,${reply.frame.image}`, download: "snapshot.jpg" };
        await screen.show(reply.frame);
        panel.append(screen.figure);
        status.replaceChildren(Object.assign(element("a", "Save the snapshot"), file));
        panel.scrollIntoView({ block: "nearest" });
      }
    }
  } catch (error) {
    status.textContent = `No snapshot: ${error.message}`;
  }
  bar.hidden = true;
}
