// What forms do, as their attributes ask:
//   data-post    post this form as JSON when it is submitted; the answer goes to data-into or its .outcome
//   data-save    post each control to that address as it changes, with the form's hidden fields
//   data-get     load that element with this form's values as they change
//   data-upload  send the files that are chosen or dropped here
import { $, $$, AGAIN_MS, ask, controlOf, load, on, redraw, refusal, show } from "./parts.js";

const PART_BYTES = 6_000_000;
const STALE = 409;

// Changes go in order, and a link waits for them, so that no step starts from older choices.
let queue = Promise.resolve(), waiting = 0;
export function inTurn(task) {
  waiting += 1;
  return (queue = queue.then(task).catch(reportError).finally(() => (waiting -= 1)));
}

export const post = (url, body) => ask(url, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

function valuesOf(form, submitter) {
  const values = {};
  for (const [name, value] of new FormData(form, submitter)) (values[name] ??= []).push(value);
  return values;
}

const outcomeOf = (form) => document.getElementById(form.dataset.into) ?? $(".outcome", form) ?? $(".outcome", form.parentElement);

const isUnsaved = (note) => note.matches(".unsaved:not(:empty)") && $$("[name]", note.parentElement).some((control) => control.edited);

// What was said of earlier tries no longer holds, except that something is still not saved.
export function afterChange() {
  for (const note of $$(".outcome")) if (!isUnsaved(note)) show(note, "");
  return redraw();
}

for (const kind of ["input", "change"]) addEventListener(kind, (event) => (event.target.edited = true), true);

// The second click of a double click would land on whatever the first one has put under the pointer.
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-move])")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", ignoreSecondClick, true);

on("submit", "form", (form, event) => {
  event.preventDefault();
  const url = event.submitter?.dataset.post ?? form.dataset.post;
  if (!url || form.ariaBusy) return;
  const values = valuesOf(form, event.submitter);
  form.ariaBusy = "true";
  inTurn(async () => {
    const unsaved = "needsSaved" in form.dataset && $$(".unsaved").find(isUnsaved);
    const reply = unsaved ? { text: refusal("A change on this page is not saved. Correct it or undo it first.") } : await post(url, values);
    if (unsaved) unsaved.scrollIntoView({ block: "center" });
    const outcome = outcomeOf(form);
    if (reply.next) location.assign(reply.next);
    else if (reply.ok) await afterChange();
    show(outcome, reply.text);
    form.ariaBusy = null;
    if (reply.ok && document.activeElement === document.body) $("[data-first]")?.focus();
  });
});

// What was not saved stays as it was typed, and says so where it stands. A lost server is tried again.
async function save(form, name, changed) {
  const controls = $$("[name]", form).filter((control) => control.name === name);
  const values = valuesOf(form);
  const note = $(".unsaved", changed.closest(".field"));
  const context = $$("[type=hidden], [data-context]", form).map((field) => [field.name, values[field.name] ?? []]);
  const sent = controls.filter((control) => control === changed || control !== document.activeElement);
  for (const control of sent) control.edited = false;
  const reply = await post(form.dataset.save, { ...Object.fromEntries(context), [name]: values[name] ?? [] });
  if (reply.ok || reply.status === STALE) {
    show(note, "");
    await afterChange();
  } else for (const control of sent) control.edited = true;
  const isNews = note.shown !== reply.text;
  show(note, reply.text);
  if (isNews && reply.text) note.scrollIntoView({ block: "nearest" });
  if (reply.lost) setTimeout(inTurn, AGAIN_MS, () => save(form, name, changed));
}
on("change", "[data-save] [name]:not([data-context])", (control) => {
  const { form, name } = control;
  inTurn(() => save(form, name, control));
});

on("click", "[data-remove-row]", (button) => {
  const cells = $$("[name]", button.closest(".entry"));
  for (const cell of cells) Object.assign(cell, { value: "", edited: true });
  cells[0].dispatchEvent(new Event("change", { bubbles: true }));
});

function get(form) {
  for (const slider of $$("[type=range]", form)) slider.nextElementSibling.value = (slider.value > 0 ? "+" : "") + slider.value;
  load(Object.assign(document.getElementById(form.dataset.get), { query: new FormData(form) }));
}
on("input", "form[data-get]", get);
on("reset", "form[data-get]", (form) => setTimeout(get, 0, form));

function reveal(name) {
  const control = controlOf(name);
  control?.closest("details")?.setAttribute("open", "");
  control?.focus();
  return control;
}

on("click", "a[href]", (link, event) => {
  if (link.dataset.control && reveal(link.dataset.control)) event.preventDefault();
  else if (waiting && !link.target && !event.defaultPrevented) {
    event.preventDefault();
    queue.then(() => location.assign(link.href));
  }
});

const base64 = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    Object.assign(reader, { onload: () => resolve(reader.result.split("base64,")[1] ?? ""), onerror: reject }).readAsDataURL(blob);
  });

// Returns a refusal, or nothing.
async function send(file, zone) {
  const upload = crypto.randomUUID();
  for (let offset = 0; !offset || offset < file.size; offset += PART_BYTES) {
    show($(".outcome", zone), `<progress value="${offset}" max="${file.size}" aria-label="Adding"></progress>`);
    const content = await base64(file.slice(offset, offset + PART_BYTES)).catch(() => null);
    if (content === null) return refusal(`${file.name} cannot be read. Add files, not folders.`);
    const reply = await post(zone.dataset.upload, { name: file.name, upload, size: file.size, offset, content });
    if (!reply.ok) return reply.text;
  }
  return "";
}

const upload = (zone, files) =>
  inTurn(async () => {
    let refusals = "";
    for (const file of files) refusals += await send(file, zone);
    show($(".outcome", zone), "");
    await afterChange();
    show($(".outcome", zone), refusals);
  });
on("change", "[data-upload] [type=file]", (input) => {
  upload(input.closest("[data-upload]"), [...input.files]);
  input.value = "";
});
on("drop", "[data-upload]", (zone, event) => upload(zone, [...event.dataTransfer.files]));
// A file that misses its box would take the page's place.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());

// Work that went on in the background has changed the folder.
on("shown", "[data-load]", (part) => $("[data-redraw]", part) && inTurn(redraw));
// The folder may have been changed from another tab, or by hand.
addEventListener("focus", () => waiting || inTurn(redraw));
addEventListener("pageshow", (event) => event.persisted && inTurn(redraw));

$("#zones").append(...Intl.supportedValuesOf("timeZone").map((zone) => new Option(zone)));
document.body.classList.add("ready");
Promise.all($$("[data-load]").map(load)).then(() => reveal(location.hash.slice("#c-".length)));
