// The server draws every page from its folder. After any change, the page is drawn again and patched.
//   data-load    fill this element from that address; again and again while it holds a data-again
//   data-filter  hide those elements, unless they hold this box's text
import "./chart.js";
import { patchChildren } from "./patch.js";

export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
export const on = (kind, selector, act) =>
  document.addEventListener(kind, (event) => {
    const element = event.target.closest?.(selector);
    if (element) act(element, event);
  });
export const refusal = (words) =>
  Object.assign(document.createElement("p"), { className: "warning refusal", role: "alert", textContent: words }).outerHTML;
export const AGAIN_MS = 1000;

// Never throws: a failure is a reply whose text says what happened.
export async function ask(url, request) {
  try {
    const response = await fetch(url, request);
    const { ok, status, headers } = response;
    const text = await response.text();
    const ours = ok || headers.get("content-type")?.startsWith("text/html");
    return { ok, status, next: headers.get("location"), text: ours ? text : refusal(`That failed (${status}): ${text.slice(0, 300)}`) };
  } catch {
    return { ok: false, lost: true, text: refusal("The workbench does not answer. Start it again: what was saved is in its folder.") };
  }
}

export function show(element, html) {
  if (!element || element.shown === html) return;
  const hadFocus = element.contains(document.activeElement);
  const askedBefore = $(".question", element);
  element.shown = html;
  patchChildren(element, Object.assign(document.createElement("template"), { innerHTML: html }).content);
  if (document.activeElement === document.body) ($("[data-first]", element) ?? (hadFocus ? $("button, a", element) : null))?.focus();
  const question = $(".question", element);
  if (question !== askedBefore) question?.scrollIntoView({ block: "nearest" });
  markRefused();
  $$("[data-load]", element).forEach(load);
  element.dispatchEvent(new Event("shown", { bubbles: true }));
}

// One request at a time for each element, and only the newest is shown.
export async function load(element) {
  element.wanted = true;
  if (element.loading) return;
  clearTimeout(element.timer);
  Object.assign(element, { loading: true, wanted: false, ariaBusy: $("[data-again]", element) ? null : "true" });
  const url = new URL(element.dataset.load, location);
  for (const [name, value] of element.query ?? []) url.searchParams.set(name, value);
  const reply = await ask(url);
  Object.assign(element, { loading: false, ariaBusy: null });
  if (element.wanted) return load(element);
  show(element, reply.text);
  if (element.isConnected && (reply.lost || $("[data-again]", element))) element.timer = setTimeout(load, AGAIN_MS, element);
}

export async function redraw() {
  const reply = await ask(location.href, { headers: { accept: "text/html" } });
  const main = $("main", new DOMParser().parseFromString(reply.text, "text/html"));
  main?.querySelector("noscript").remove();
  if (main) patchChildren($("main"), main);
  $$("[data-filter]").forEach(filter);
  $$("[data-load]").forEach(load);
  document.dispatchEvent(new Event("redrawn"));
}

export const controlOf = (name) => document.getElementById(`q-${name}`) ?? document.getElementById(`c-${name}`);

function markRefused() {
  for (const marked of $$("[aria-invalid]")) marked.ariaInvalid = null;
  for (const link of $$(".refusal [data-control]")) controlOf(link.dataset.control)?.setAttribute("aria-invalid", "true");
}

function filter(box) {
  for (const row of $$(box.dataset.filter)) row.hidden = !row.textContent.toLowerCase().includes(box.value.toLowerCase());
}
on("input", "[data-filter]", filter);
