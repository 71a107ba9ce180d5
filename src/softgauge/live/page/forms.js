// The forms. `page` gives the sensor on show, and refreshes it.
import { byId, dayAndTime, element, Refusal, request, sensorPath, withYear } from "./common.js";
import { showComparison } from "./panels.js";

const forms = ["lab-form", "maintenance-form", "sensor-form", "swap-form", "review-form", "drift-form", "warning-form"].map(byId);
const [labForm, maintenanceForm, sensorForm, swapForm, reviewForm, driftForm, warningForm] = forms;
const names = [...document.querySelectorAll("input[name=by]")];

function say(form, text, failed = false, ...buttons) {
  const output = form.querySelector("output");
  output.replaceChildren(...[text, ...buttons].filter(Boolean));
  output.className = failed ? "bad" : "";
}

const explain = (form, error) =>
  say(form, error instanceof Refusal ? error.message : "The service did not answer. Try again; that is safe.", true);

export function setUpForms(page) {
  const lab = labForm.elements;
  const at = (path) => `${sensorPath(page.status.name)}/${path}`;
  let correcting = null;
  let candidate = null;
  const sending = new Set();

  // `time` names the field of the body that may fall in the hour that a clock change repeats.
  // The form is emptied afterwards, unless it only lends its `output` and so is to `keep` what is typed there.
  async function send(form, path, { time, keep, ...options }, done) {
    const sensor = page.status.name;
    const address = at(path);
    if (sending.has(address)) return;
    sending.add(address);
    try {
      const by = new URLSearchParams({ by: names[0].value });
      const answer = await (await request(`${address}?${by}`, { method: "POST", timeout: 120000, ...options })).json();
      if (sensor !== page.status.name) return;
      if (!keep) form.reset();
      await done(answer);
    } catch (error) {
      if (!error.choices) explain(form, error);
      else {
        const buttons = error.choices.map((choice, index) =>
          Object.assign(element("button", "", `${index ? "After" : "Before"} the clocks went back`), {
            type: "button",
            onclick: () => send(form, path, { ...options, body: { ...options.body, [time]: choice } }, done),
          }));
        say(form, `${dayAndTime(error.choices[0])} came twice. Which was it? `, true, ...buttons);
      }
    } finally {
      sending.delete(address);
    }
    page.refresh();
  }

  async function download(form, path, name) {
    try {
      say(form, "");
      const file = await (await request(at(path), { timeout: 600000 })).blob();
      const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    } catch (error) {
      explain(form, error);
    }
  }

  function offerSpan(span) {
    if (![...lab.span.options].some(({ value }) => value === span)) lab.span.add(new Option(`${span} composite`, span));
  }

  // A history in UTC with no known zone takes only times that say so.
  const withZone = (text) => (page.status.zone === "UTC" ? `${text}Z` : text);

  // The table returns to the newest results, unless the one that was saved is not among them.
  async function showSaved(result, text) {
    const listed = () => page.status.labs.some(({ id }) => id === result.id);
    say(labForm, text);
    if (listed()) return;
    page.labsUntil = byId("labs-day").value = "";
    await page.refresh();
    if (!listed()) page.labsUntil = result.sampled_at;
  }

  for (const field of names) {
    field.defaultValue = sessionStorage.getItem("softgauge-name") ?? "";
    field.oninput = () => {
      sessionStorage.setItem("softgauge-name", field.value);
      for (const each of names) each.value = each.defaultValue = field.value;
    };
  }
  labForm.onreset = () => {
    correcting = null;
    byId("lab-submit").textContent = "Enter result";
    byId("lab-cancel").hidden = true;
    say(labForm, "");
  };
  labForm.onsubmit = (event) => {
    event.preventDefault();
    const typed = lab.value.value.trim();
    if (lab.unit.value === "kg/m3" || page.status.typical >= 100) {
      if (/,\d{3}$/.test(typed)) return say(labForm, `Is ${typed} in thousands? Write it without a comma.`, true);
    }
    const value = Number(typed.replace(",", "."));
    if (!typed || !Number.isFinite(value)) return say(labForm, `"${typed}" is not a number.`, true);
    // The field holds neither an offset nor parts of a second, so an untouched time is sent back as it came.
    const untouched = correcting && lab.sampled_at.value === correcting.shown;
    const body = { sampled_at: untouched ? correcting.sampled_at : withZone(lab.sampled_at.value), value, span: lab.span.value };
    if (page.status.density_unit) body.unit = lab.unit.value;
    const saved = `${typed}${body.unit ? ` ${lab.unit.selectedOptions[0].text}` : ""} is saved.`;
    const [path, method] = correcting ? [`labs/${correcting.id}`, "PUT"] : ["labs", "POST"];
    send(labForm, path, { method, body, time: "sampled_at" }, (result) => showSaved(result, saved));
  };
  maintenanceForm.onsubmit = (event) => {
    event.preventDefault();
    const { at, note } = maintenanceForm.elements;
    if (!confirm(`Start the lab correction afresh from ${withYear(at.value)}?`)) return;
    const body = { at: withZone(at.value), note: note.value };
    send(maintenanceForm, "maintenance", { body, time: "at" }, () => say(maintenanceForm, "The event is saved."));
  };
  driftForm.onsubmit = (event) => {
    event.preventDefault();
    send(driftForm, "drift/acknowledgement", { body: {} }, () => say(driftForm, ""));
  };
  // One that is raised after the page last showed them has not been seen.
  warningForm.onsubmit = (event) => {
    event.preventDefault();
    const until = page.status.warnings.at(-1).raised_at;
    send(warningForm, "warnings/acknowledgement", { body: { until } }, () => say(warningForm, ""));
  };
  sensorForm.onsubmit = async (event) => {
    event.preventDefault();
    const [to, sensor] = [event.submitter.value, page.status.name];
    swapForm.reset();
    if (to === "retrain") return send(sensorForm, "retrain", { body: {} }, () => say(sensorForm, ""));
    say(sensorForm, "Comparing the two on the recent history…");
    try {
      const found = await (await request(at(`candidates/${to}`), { timeout: 120000 })).json();
      if (sensor !== page.status.name) return;
      candidate = { to, id: found.id };
      showComparison(found, page.status.sensor.id);
      say(sensorForm, "");
    } catch (error) {
      explain(sensorForm, error);
    }
  };
  swapForm.onreset = () => {
    swapForm.hidden = true;
    say(swapForm, "");
  };
  swapForm.onsubmit = (event) => {
    event.preventDefault();
    say(swapForm, "The sensor is replaying the recent history…");
    const body = { ...candidate, reason: swapForm.elements.reason.value };
    send(swapForm, "swap", { body }, ({ id }) => say(sensorForm, `Sensor ${id} is now in service.`));
  };
  reviewForm.onsubmit = (event) => {
    event.preventDefault();
    download(reviewForm, `review.html?last=${reviewForm.elements.last.value}`, `${page.status.name}-review.html`);
  };
  byId("versions").onclick = () => download(reviewForm, "versions.html", `${page.status.name}-versions.html`);
  byId("download").onclick = () => download(byId("history"), "estimates.csv", `${page.status.name}.csv`);
  for (const field of [lab.sampled_at, maintenanceForm.elements.at]) {
    field.onfocus = () => (field.value ||= page.stale || page.status.replay ? "" : page.status.now.slice(0, 16));
  }

  function showLabsUntil(time) {
    page.labsUntil = time;
    page.refresh();
  }
  byId("labs-older").onclick = () => showLabsUntil(page.status.older_labs);
  byId("labs-newest").onclick = () => showLabsUntil((byId("labs-day").value = ""));
  byId("labs-day").onchange = ({ target }) => target.validity.valid && showLabsUntil(target.value && withZone(`${target.value}T23:59:59`));

  return {
    // What was typed for one sensor must not be sent to another.
    clear(status) {
      for (const option of lab.unit.options) option.defaultSelected = option.value === status.density_unit;
      byId("labs-day").value = "";
      for (const form of forms) {
        form.reset();
        say(form, "");
      }
    },
    // Nothing of one person's may be left for the next.
    forget() {
      sessionStorage.removeItem("softgauge-name");
      for (const field of names) field.defaultValue = "";
      for (const form of forms) form.reset();
    },
    withdrawMaintenance({ id, at, note }) {
      if (!confirm(`Withdraw the event of ${withYear(at)} (${note})?`)) return;
      send(maintenanceForm, `maintenance/${id}`, { method: "DELETE", keep: true }, () => say(maintenanceForm, "The event is withdrawn."));
    },
    setUsualSpan(span) {
      offerSpan(span);
      for (const option of lab.span.options) option.defaultSelected = option.value === span;
    },
    actions: {
      Confirm(result) {
        const which = `${+result.value.toPrecision(6)}, sampled at ${result.when},`;
        if (!confirm(`Has ${which} been checked? The estimate will follow it.`)) return;
        send(labForm, `labs/${result.id}/confirmation`, { body: {}, keep: true }, () => say(labForm, "The result is confirmed."));
      },
      Correct(result) {
        labForm.reset();
        lab.sampled_at.value = result.sampled_at.slice(0, 19);
        const asTyped = result.typed_unit && page.status.density_unit;
        lab.value.value = asTyped ? result.typed : result.value;
        if (asTyped) lab.unit.value = result.typed_unit;
        offerSpan(result.span);
        lab.span.value = result.span;
        correcting = { ...result, shown: lab.sampled_at.value };
        byId("lab-submit").textContent = "Save correction";
        byId("lab-cancel").hidden = false;
        lab.value.focus();
        lab.value.select();
      },
      Withdraw(result) {
        if (!confirm(`Withdraw the result sampled at ${result.when}?`)) return;
        send(labForm, `labs/${result.id}`, { method: "DELETE", keep: correcting?.id !== result.id }, () => say(labForm, "The result is withdrawn."));
      },
    },
  };
}
