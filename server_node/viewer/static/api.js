// Talking to the server, and repeating things while a view is open.

export const url = (path, query = {}) => {
  const address = new URL(`api/${path}`, location.origin + location.pathname);
  address.search = new URLSearchParams(query);
  return address;
};

export class Refusal extends Error {}

export async function get(path, query) {
  const response = await fetch(url(path, query), { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

// The next turn starts only when the last has ended, so a slow viewer skips frames and queues nothing.
export async function repeat(signal, periodMs, turn) {
  while (!signal.aborted) {
    const started = performance.now();
    let pauseMs = periodMs;
    try {
      if (!document.hidden) await turn();
    } catch {
      pauseMs = 1000; // each turn shows its own failure
    }
    await new Promise((resume) => setTimeout(resume, Math.max(0, started + pauseMs - performance.now())));
  }
}

export const fromTemplate = (id) => document.getElementById(id).content.cloneNode(true);
export const element = (tag, text = "") => Object.assign(document.createElement(tag), { textContent: text });
export const word = (constant) => constant.slice(constant.indexOf("_") + 1).toLowerCase().replace("_", " ");
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function clock(timeMs) {
  const moment = new Date(Number(timeMs));
  return moment.toDateString() === new Date().toDateString() ? moment.toLocaleTimeString() : moment.toLocaleString();
}
