// What every page does, as its attributes ask:
//   data-load    fill this element from that address; again each second while it holds a data-again
//   data-post    post this form as JSON; the answer goes to data-into or its .outcome, and data-then loads again
//   data-press   once the form is posted and the page has loaded again, press that button
//   data-save    post each control as it changes, and load those elements again
//   data-get     load data-into with this form's values as they change
//   data-upload  send the files that are chosen or dropped here
//   data-filter  hide those elements, unless they hold this box's text
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
export const on = (kind, selector, act) =>
  document.addEventListener(kind, (event) => {
    const element = event.target.closest?.(selector);
    if (element) act(element, event);
  });

const PART_BYTES = 6_000_000;
const refusal = (words) => Object.assign(document.createElement("p"), { className: "warning refusal", role: "alert", textContent: words }).outerHTML;

// Never throws: a failure is a reply whose text says what happened.
export async function ask(url, body) {
  const post = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  try {
    const response = await fetch(url, post), { ok, status, headers } = response, text = await response.text();
    const ours = ok || headers.get("content-type")?.startsWith("text/html");
    return { ok, next: headers.get("location"), text: ours ? text : refusal(`That failed (${status}): ${text.slice(0, 300)}`) };
  } catch {
    return { ok: false, lost: true, text: refusal("The workbench does not answer. Start it again: what was saved is in its folder.") };
  }
}

// The focus stays on the control with the same id, and the controls that a refusal names are marked.
export function show(element, html) {
  if (!element || element.shown === html) return;
  const focused = element.contains(document.activeElement) && document.activeElement;
  element.innerHTML = element.shown = html;
  const first = (focused || document.activeElement === document.body) && $("[data-first]", element);
  (first || (focused && (document.getElementById(focused.id) ?? $("button, a", element))) || null)?.focus();
  for (const marked of $$("[aria-invalid]")) marked.ariaInvalid = null;
  for (const link of $$(".refusal [data-control]")) controlOf(link.dataset.control)?.setAttribute("aria-invalid", "true");
  for (const inner of $$("[data-load]", element)) load(inner);
}

// One request at a time for each element, and only the newest is shown.
export async function load(element) {
  element.wanted = true;
  if (element.ariaBusy) return;
  clearTimeout(element.timer);
  element.ariaBusy = "true";
  element.wanted = false;
  const reply = await ask(element.dataset.load);
  // A button that is replaced between the press and the release would lose its click.
  if (element.matches(":active")) await new Promise((resolve) => setTimeout(resolve, 300));
  element.ariaBusy = null;
  if (element.wanted) return load(element);
  show(element, reply.text);
  if (reply.lost || $("[data-again]", element)) element.timer = setTimeout(load, 1000, element);
}

const loadAll = (selector) => selector && $$(selector).forEach(load);
const controlOf = (name) => document.getElementById(`q-${name}`) ?? document.getElementById(`c-${name}`);

function reveal(name) {
  const control = controlOf(name);
  control?.closest("details")?.setAttribute("open", "");
  control?.focus();
  return control;
}

// Posts go in order, and a link waits for them, so that no step starts from older choices.
let posts = Promise.resolve(), waiting = 0;
export function post(url, body) {
  waiting += 1;
  return (posts = posts.then(() => ask(url, body)).finally(() => (waiting -= 1)));
}

function valuesOf(form, submitter) {
  const values = {};
  for (const [name, value] of new FormData(form, submitter)) (values[name] ??= []).push(value);
  return values;
}

const outcomeOf = (form) => document.getElementById(form.dataset.into) ?? $(".outcome", form) ?? $(".outcome", form.parentElement);

on("submit", "form", async (form, event) => {
  event.preventDefault();
  const { post: url, save, then, press } = { ...form.dataset, ...event.submitter?.dataset };
  if (!url || save !== undefined || form.ariaBusy) return;
  form.ariaBusy = "true";
  const reply = await post(url, valuesOf(form, event.submitter));
  form.ariaBusy = null;
  show(outcomeOf(form), reply.text);
  if (reply.ok && then) loadAll(then);
  else if (reply.ok && press) sessionStorage.setItem("press", press), location.reload();
  else if (reply.next) location.assign(reply.next);
  else if (reply.ok && !reply.text) location.reload();
});

on("change", "form[data-save] [name]", async ({ form, name }) => {
  const reply = await post(form.dataset.post, { [name]: valuesOf(form)[name] ?? [] });
  show(outcomeOf(form), reply.text);
  loadAll(form.dataset.save);
});

function get(form) {
  for (const slider of $$("[type=range]", form)) slider.nextElementSibling.value = (slider.value > 0 ? "+" : "") + slider.value;
  outcomeOf(form).dataset.load = `${form.dataset.get}?${new URLSearchParams(new FormData(form))}`;
  load(outcomeOf(form));
}
on("input", "form[data-get]", get);
on("reset", "form[data-get]", (form) => setTimeout(get, 0, form));

on("click", "a[href]", (link, event) => {
  if (link.dataset.control && reveal(link.dataset.control)) event.preventDefault();
  else if (waiting && !link.target) {
    event.preventDefault();
    posts.then(() => location.assign(link.href));
  }
});

on("input", "[data-filter]", (box) => {
  for (const each of $$(box.dataset.filter)) each.hidden = !each.textContent.toLowerCase().includes(box.value.toLowerCase());
});

const base64 = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result.split("base64,")[1] ?? ""), onerror: reject }).readAsDataURL(blob);
  });

async function upload(zone, files) {
  const outcome = $(".outcome", zone);
  for (const file of files) {
    for (let offset = 0; !offset || offset < file.size; offset += PART_BYTES) {
      show(outcome, `<progress value="${offset}" max="${file.size}" aria-label="Adding"></progress>`);
      const content = await base64(file.slice(offset, offset + PART_BYTES)).catch(() => null);
      if (content === null) return show(outcome, refusal(`${file.name} cannot be read. Add files, not folders.`));
      const reply = await post(zone.dataset.upload, { name: file.name, size: file.size, offset, content });
      if (!reply.ok) return show(outcome, reply.text);
    }
  }
  show(outcome, "");
  if (!$("[data-upload] progress")) location.reload();
}
on("change", "[data-upload] [type=file]", (input) => upload(input.closest("[data-upload]"), [...input.files]));
on("drop", "[data-upload]", (zone, event) => upload(zone, [...event.dataTransfer.files]));
// A file that misses its box would take the page's place.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());

// Each trend shows its reading under the pointer.
on("pointermove", ".lanes", (lanes, event) => {
  const area = $(".lane svg", lanes)?.getBoundingClientRect(), place = area && (1000 * (event.clientX - area.left)) / area.width;
  for (const lane of $$(".lane", lanes)) {
    lane.readings ??= JSON.parse(lane.dataset.readings);
    const [nearest] = lane.readings.filter(([at]) => Math.abs(at - place) < 20).sort((a, b) => Math.abs(a[0] - place) - Math.abs(b[0] - place));
    $("output", lane).value = nearest?.[1] ?? "";
  }
});

$("#zones").append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
document.body.classList.add("ready");
document.getElementById(sessionStorage.getItem("press"))?.click();
sessionStorage.removeItem("press");
Promise.all($$("[data-load]").map(load)).then(() => reveal(location.hash.slice("#c-".length)));
