// Makes an element like a new drawing of it, and keeps what is the user's: the focus, the scroll, an open
// section, and text that is not yet saved. A control with `edited` set holds such text.
const SET_BY_SCRIPTS = ["open", "hidden", "aria-busy", "aria-invalid"];
const FILLED_BY_SCRIPTS = ".outcome, [data-load], [data-own], dialog, softgauge-chart";

const keyOf = (element) => `${element.tagName} ${element.id} ${element.matches(FILLED_BY_SCRIPTS)}`;

export function patchChildren(parent, drawing) {
  const focused = document.activeElement;
  const unpaired = Object.groupBy(parent.children, keyOf);
  const wanted = [...drawing.childNodes].map((node) => {
    const old = node instanceof Element && unpaired[keyOf(node)]?.shift();
    return old ? patch(old, node) : node;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  wanted.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function patch(old, drawing) {
  const isControl = old.matches("input:not([type=file]), select, textarea");
  const { value, checked } = old.edited ? old : drawing;
  for (const name of new Set([...old.getAttributeNames(), ...drawing.getAttributeNames()])) {
    if (SET_BY_SCRIPTS.includes(name) || old.getAttribute(name) === drawing.getAttribute(name)) continue;
    if (drawing.hasAttribute(name)) old.setAttribute(name, drawing.getAttribute(name));
    else old.removeAttribute(name);
  }
  const changedInside = old.innerHTML !== drawing.innerHTML || old.querySelector("input, select, textarea");
  if (changedInside && !old.matches(FILLED_BY_SCRIPTS)) patchChildren(old, drawing);
  if (isControl && old.value !== value) old.value = value;
  if (isControl && old.checked !== checked) old.checked = checked;
  return old;
}
