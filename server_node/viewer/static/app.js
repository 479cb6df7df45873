// Chooses the view from the address, and keeps the list of streams fresh.
import { element, fromTemplate, get, repeat } from "./api.js";
import { showCamera } from "./camera.js";
import { Screen } from "./screen.js";

const view = document.getElementById("view");
const summaries = new Map();
const chosen = () => new URLSearchParams(location.hash.slice(1)).get("stream");
let open = new AbortController();

function showWall(signal) {
  view.replaceChildren(fromTemplate("wall"));
  const [wall, empty, rates] = [view.querySelector(".wall"), view.querySelector(".empty"), new Map()];
  repeat(signal, 500, () => {
    empty.hidden = summaries.size > 0;
    for (const [stream, { kbps, mode }] of summaries) {
      if (!rates.has(stream)) {
        const [tile, line, screen] = [element("a"), element("p", stream), new Screen()];
        tile.href = `#${new URLSearchParams({ stream })}`;
        rates.set(stream, line.appendChild(element("span")));
        tile.append(screen.figure, line);
        wall.append(tile);
        repeat(signal, 100, () => {
          const { top, bottom } = tile.getBoundingClientRect();
          return bottom > 0 && top < innerHeight && screen.fetch({ stream });
        });
      }
      rates.get(stream).textContent = mode === "uav" ? "UAV" : `${kbps.toFixed(1)} kbit/s`;
    }
  });
}

function route() {
  open.abort();
  open = new AbortController();
  document.getElementById("title").textContent = chosen() ?? "All cameras";
  if (chosen() === null) showWall(open.signal);
  else showCamera(view, chosen(), summaries, open.signal);
}

async function refresh() {
  const trouble = document.getElementById("trouble");
  try {
    const { streams } = await get("streams");
    summaries.clear();
    for (const stream of streams) summaries.set(stream.name, stream);
    const fault = streams.find((stream) => stream.store_fault)?.store_fault;
    const unknown = chosen() !== null && !summaries.has(chosen());
    trouble.textContent = unknown ? "No such stream" : fault ? `History is not being stored: ${fault}` : "";
  } catch {
    trouble.textContent = "The server is not answering";
  }
}

await refresh();
repeat(new AbortController().signal, 1000, refresh);
addEventListener("hashchange", route);
route();
