// One camera: picture, timeline, plots and events.
import { clock, element, fromTemplate, get, repeat, word } from "./api.js";
import { markTimeline, plot } from "./plots.js";
import { Screen } from "./screen.js";
import { fetchSnapshot, letDragRegion } from "./snapshot.js";

const MAX_EVENTS = 50000;

function describe({ type, kind, object_id: id, zone }) {
  return kind ? `${kind} ${id} ${zone ? `entered ${zone}` : type}` : type.replace("_", " ");
}

function showHorizon(panel, horizon) {
  panel.hidden = !horizon;
  if (!horizon) return;
  plot(panel.querySelector(".slots"), [["person", horizon.forecast_db], ["vehicle", horizon.snr_db]], "10 slots");
  const texture = panel.querySelector(".texture");
  while (texture.children.length < 16) texture.append(element("div"));
  [panel.querySelector(".structure"), ...texture.children].forEach((block, at) => {
    block.style.background = `color-mix(in srgb, var(--good) ${100 * horizon.blocks[at]}%, var(--link_lost))`;
  });
}

export function showCamera(view, stream, summaries, signal) {
  view.replaceChildren(fromTemplate("camera"));
  const find = view.querySelector.bind(view);
  const [screen, slider, play] = [new Screen(), find("input[type=range]"), find(".play")];
  let atMs = null; // null is live
  let playedAt = null;
  let events = [];
  find(".picture").append(screen.figure);
  letDragRegion(screen);

  function span() {
    const { first_ms: first, last_ms: last } = summaries.get(stream);
    return [Math.max(Number(first), last - Number(find(".span").value)), Number(last)];
  }

  function seek(timeMs, playing = false) {
    [atMs, playedAt] = [timeMs, playing ? performance.now() : null];
    find(".live").ariaPressed = atMs === null;
    Object.assign(play, { disabled: atMs === null, textContent: playing ? "Pause" : "Play" });
  }

  slider.oninput = () => {
    const [fromMs, toMs] = span();
    seek(slider.value === slider.max ? null : fromMs + ((toMs - fromMs) * slider.value) / slider.max);
  };
  find(".live").onclick = () => seek(null);
  play.onclick = () => seek(atMs, playedAt === null);
  find(".span").onchange = () => (events = []);
  find(".snapshot").onclick = async ({ target }) => {
    const query = { stream, ...(atMs !== null && { time_ms: Math.round(atMs) }) };
    target.disabled = true;
    await fetchSnapshot(find(".truth"), { ...query, ...(screen.region && { region: screen.region }) }, signal);
    target.disabled = false;
  };

  repeat(signal, 40, async () => {
    const [fromMs, toMs] = span();
    if (playedAt !== null) seek(atMs + performance.now() - playedAt, true);
    if (atMs > toMs) seek(null);
    slider.value = atMs === null ? slider.max : Math.min(slider.max - 1, (slider.max * (atMs - fromMs)) / (toMs - fromMs));
    const options = { ...(atMs !== null && { time_ms: Math.round(atMs) }), ...(find(".overlay").checked && { with_map: true }) };
    await screen.fetch({ stream, ...options });
    showHorizon(find(".horizon"), screen.frame.horizon);
  });

  repeat(signal, 1000, async () => {
    const [fromMs, toMs] = span();
    const afterId = events.reduce((most, { id }) => Math.max(most, id), 0);
    const [trend, page] = await Promise.all([get("trend", { stream }), get("events", { stream, since_ms: fromMs, after_id: afterId })]);
    events = [...events, ...page.events].filter((event) => event.time_ms >= fromMs).sort((a, b) => a.time_ms - b.time_ms).slice(-MAX_EVENTS);
    markTimeline(find(".timeline canvas"), events, fromMs, toMs, word(summaries.get(stream).health));
    find(".unit").textContent = `Rate (${summaries.get(stream).mode === "uav" ? "thousand symbols a second" : "kbit/s"})`;
    find(".from").textContent = clock(fromMs);
    [".rate", ".snr", ".age"].forEach((name, at) =>
      plot(find(name), [["vehicle", trend.map((sample) => sample[at + 1])]], `last ${trend.length} s`),
    );
    const entries = Map.groupBy(events.filter(({ zone }) => zone), ({ zone, kind }) => `${zone}, ${kind}`);
    find(".counts").replaceChildren(...[...entries].map(([what, its]) => element("li", `${what}: ${its.length}`)));
    find(".events").replaceChildren(
      ...events.slice(-10).reverse().map((event) => {
        const [item, button] = [element("li"), element("button", `${clock(event.time_ms)} · ${describe(event)}`)];
        button.onclick = () => seek(Number(event.time_ms));
        item.append(button);
        return item;
      }),
    );
  });
}
