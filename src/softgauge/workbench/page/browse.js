// The OPC UA server's tree, one folder at a time. It opens where it was left, since tags lie together.
import { inTurn, post } from "./forms.js";
import { $, $$, on, show } from "./parts.js";

const dialog = $("dialog"), { wanted } = $("#browser").elements, trail = [];
let control;

async function list() {
  $("#trail").textContent = ["Objects", ...trail.map((step) => step.name)].join(" / ");
  $("#up").disabled = !trail.length;
  $("#alike").hidden = true;
  show($("#nodes"), '<p class="soft">Asking the server…</p>');
  const reply = await inTurn(() => post("live/browse", { node: [trail.at(-1)?.node ?? ""], wanted: [wanted.value] }));
  show($("#nodes"), reply.text);
  const count = namedAlike().length;
  Object.assign($("#alike"), { hidden: count < 2, textContent: `Use these for the ${count} inputs of the same names` });
  (count < 2 ? $("#nodes :is(button, a)") : $("#alike"))?.focus();
}

// Each input without a node, and the one node here that has its name, as its own or as its identifier.
function namedAlike() {
  const plain = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  return $$("#inputs input").filter((input) => !input.value).flatMap((input) => {
    const alike = $$("[data-address]").filter((node) => [node.textContent, node.dataset.address.split(";s=")[1] ?? ""].map(plain).includes(plain(input.labels[0].textContent)));
    return alike.length === 1 ? [[input, alike[0].dataset.address]] : [];
  });
}

function fill(input, value) {
  input.value = value;
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

function enter(step) {
  if (step) trail.push(step);
  else trail.pop();
  wanted.value = "";
  list();
}

on("click", "[data-browse]", (button) => {
  control = document.getElementById(button.dataset.browse);
  $("#browsing").textContent = `Choose the node for ${control.labels[0].textContent}`;
  wanted.value = "";
  dialog.showModal();
  list();
});
on("click", "[data-node]", (button) => enter({ ...button.dataset }));
on("click", "#up", () => enter());
on("submit", "#browser", list);
on("click", "#close", () => dialog.close());
dialog.addEventListener("click", (event) => event.target.closest("a") && dialog.close());
on("click", "[data-address]", (button) => {
  fill(control, button.dataset.address);
  dialog.close();
});
on("click", "#alike", () => {
  for (const pair of namedAlike()) fill(...pair);
  dialog.close();
});
on("change", "#c-opcua\\.url", () => {
  trail.length = 0;
  const zone = $("#c-\\.timezone");
  if (!zone.value) fill(zone, Intl.DateTimeFormat().resolvedOptions().timeZone);
});

// A check's findings last only while the service stays as it was. A live service's settings are locked.
let state;
on("shown", "#service", (status) => {
  if (state && state !== status.shown && !$("[data-lasts]")) show($("#checked"), "");
  state = status.shown;
  $("#settings").disabled = $("#start").disabled = Boolean($("[data-running]", status));
});
