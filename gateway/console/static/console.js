// Conveniences only: every page and form also works without this file.

const each = (selector, work) => document.querySelectorAll(selector).forEach(work);
const parse = async (reply) => new DOMParser().parseFromString(await reply.text(), "text/html");
const on = (type, selector, work) =>
  addEventListener(type, (event) => event.target.closest(selector) && work(event.target.closest(selector), event));

// A page that answers a form takes its own address, so that a reload does not send the form again.
if (document.body.dataset.url) history.replaceState(null, "", document.body.dataset.url);

// A time with a title is in the site's zone already. Swedish happens to write dates as 2026-12-31 23:59:59.
each("time[datetime]:not([title])", (time) => {
  time.title = time.textContent;
  time.textContent = new Date(time.dateTime).toLocaleString("sv");
});

each("table.cards", (table) => {
  const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent.trim());
  for (const row of table.tBodies[0].rows) {
    for (const cell of row.cells) if (names[cell.cellIndex]) cell.dataset.label = names[cell.cellIndex];
  }
});

function refuse(form, reason) {
  each(".notice[role]", (old) => old.remove());
  form.prepend(reason);
  form.closest("details")?.setAttribute("open", "");
  reason.scrollIntoView({ block: "center" });
}
each("form[data-refused]", (form) => refuse(form, document.querySelector("[role=alert]")));

// The server never sends a secret back, so a form that holds one stays on the page until it is accepted.
async function sendInPlace(form) {
  const body = new URLSearchParams(new FormData(form));
  const reply = await fetch(form.action, { method: "POST", body, headers: { "X-Keep-Page": "1" } });
  if (reply.ok) return location.assign(reply.headers.get("Location"));
  refuse(form, (await parse(reply)).querySelector("[role=alert]"));
  rest();
}

const rest = () => each("[aria-busy]", (button) => button.removeAttribute("aria-busy"));
addEventListener("pageshow", rest);
on("submit", "form[method=post]", (form, event) => {
  const busy = form.querySelector("[aria-busy]");
  if (busy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  event.submitter?.setAttribute("aria-busy", "true");
  if (!form.querySelector("[data-keep]")) return;
  event.preventDefault();
  sendInPlace(form).catch(() => form.submit());
});

each("[data-reveal]", (button) => (button.hidden = false));
on("click", "[data-reveal]", (button) => {
  const input = button.previousElementSibling;
  button.ariaPressed = input.type === "password";
  input.type = input.type === "password" ? "text" : "password";
});

on("click", ".copy button", async (button) => {
  const text = button.parentNode.querySelector("pre");
  getSelection().selectAllChildren(text);
  // The clipboard API is missing on plain http.
  await (navigator.clipboard?.writeText(text.textContent) ?? document.execCommand("copy"));
  button.dataset.label ??= button.textContent;
  button.textContent = button.dataset.done;
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
});

on("click", "#log tbody tr", (row, event) => {
  if (!event.target.closest("a") && getSelection().isCollapsed) row.querySelector("a").click();
});
on("click", "[data-amount]", (button) => (button.form.amount.value = button.dataset.amount));

// Each cloud has fields of its own. Those of the others are neither shown nor sent.
function fitToPreset(select) {
  select.form.base_url.placeholder = select.selectedOptions[0].dataset.url ?? "";
  each("[data-presets]", (part) => {
    part.hidden = !part.dataset.presets.split(" ").includes(select.value);
    part.querySelector("input")?.toggleAttribute("disabled", part.hidden);
  });
}
each("select[name=preset]", fitToPreset);
on("change", "select[name=preset]", fitToPreset);

each("[data-key-file]", (label) => (label.hidden = false));
on("change", "[data-key-file] input", async (input) => {
  input.form.keys.value = (await input.files[0]?.text()) ?? "";
});

on("change", "select[name=pick_model]", (select) => {
  const listed = select.form.models.value.split(/[,，、]/).map((name) => name.trim());
  select.form.models.value = [...new Set([...listed, select.value])].filter(Boolean).join(", ");
  select.value = "";
});

on("input", "[data-filter]", (input) =>
  each(input.dataset.filter, (node) => (node.hidden = !node.textContent.toLowerCase().includes(input.value.trim().toLowerCase()))),
);
on("change", "[data-tick]", (box) => each(".choices label:not([hidden]) input:enabled", (one) => (one.checked = box.checked)));

// A customer's key is put into the settings here, and never sent. Another client or model leaves it in its field.
function fill(input) {
  each(".copy pre", (text) => {
    text.dataset.blank ??= text.textContent;
    const key = input.value.replace(/[^\w.+/=:-]/g, ""); // what is left is safe in a shell, JSON and TOML
    text.textContent = text.dataset.blank.replaceAll(input.dataset.fill, key || input.dataset.fill);
  });
}
each("[data-fill]", fill);
on("input", "[data-fill]", fill);
on("input", "[data-fill]", (input) => {
  // A key's option ends as the key does.
  const picker = input.form.key_id;
  const own = [...(picker?.options ?? [])].find((option) => option.text.endsWith(`...${input.value.trim().slice(-4)}`));
  if (!own || own.selected) return;
  own.selected = true;
  picker.dispatchEvent(new Event("change", { bubbles: true }));
});
on("keydown", "[data-fill]", (_, event) => event.key === "Enter" && event.preventDefault());
on("change", "#connect select", (select) => select.form.requestSubmit(document.querySelector("#client [aria-current]")));
on("submit", "#connect", async (form, event) => {
  event.preventDefault();
  const url = `${form.action}?${new URLSearchParams(new FormData(form, event.submitter))}`;
  const fresh = (await parse(await fetch(url))).querySelectorAll("#client, #model");
  if (!fresh.length) return location.assign(url);
  for (const part of fresh) document.getElementById(part.id).replaceWith(part);
  history.replaceState(null, "", url);
  each("[data-fill]", fill);
});

// An open order shows its payment as soon as that is known.
each("[data-await]", (node) =>
  setInterval(async () => {
    if (document.hidden) return;
    const page = await parse(await fetch(node.dataset.await));
    if (!page.querySelector("[data-await]")) location.replace(node.dataset.await);
  }, 3000),
);
